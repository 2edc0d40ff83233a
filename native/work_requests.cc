#include "work_requests.h"

#include <arpa/inet.h>

#include "addon.h"
#include "address_handle.h"
#include "memory_region.h"
#include "memory_window.h"
#include "queue_pair.h"

namespace rdma {
namespace {

constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 31;

// Checks the segments of one request after another. Providers check little of this themselves.
class SegmentReader {
 public:
  // `list` must have room for the segments of a whole batch.
  SegmentReader(Addon& addon, const ProtectionDomain* domain, uint32_t most, ibv_sge* list)
      : handles_(addon.handles),
        domain_(domain),
        most_(std::min(most, kMaxSegments)),
        listed_(addon.shared->segments),
        next_(list) {}

  // Sets the work request's scatter/gather list, or returns false.
  template <typename WorkRequest>
  [[gnu::always_inline]] bool Read(const Request& from, WorkRequest& to) {
    const uint32_t count = from.control >> kSegmentsShift;
    if (count > most_) return false;
    to.sg_list = next_;
    to.num_sge = static_cast<int>(count);
    bytes = 0;
    borrowed = false;
    if (count == 1) return Append(from.segment);
    for (uint32_t i = 0; i < count; ++i) {
      if (!Append(*listed_++)) return false;
    }
    return true;
  }

  // Of the request last read.
  uint64_t bytes = 0;
  bool borrowed = false;

 private:
  [[gnu::always_inline]] bool Append(const Segment& segment) {
    // A batch mostly uses one region, which is then looked up once.
    if (segment.region != handle_ || handle_ == 0) {
      const MemoryRegion* region = handles_.Find<MemoryRegion>(segment.region);
      if (region == nullptr || region->domain.get() != domain_) return false;
      handle_ = segment.region;
      start_ = reinterpret_cast<uint64_t>(region->data);
      length_ = static_cast<double>(static_cast<int64_t>(region->length));
      lkey_ = region->lkey;
      region_is_borrowed_ = region->mapping == nullptr;
    }
    const double offset = segment.offset;
    const uint32_t length = segment.length;
    if (!(offset >= 0 && offset + length <= length_)) return false;
    *next_++ = {start_ + static_cast<int64_t>(offset), length, lkey_};
    borrowed |= region_is_borrowed_;
    return (bytes += length) <= kMaxMessageBytes;
  }

  const HandleTable& handles_;
  const ProtectionDomain* domain_;
  const uint32_t most_;
  const Segment* listed_;
  ibv_sge* next_;
  uint32_t handle_ = 0;
  uint64_t start_ = 0;
  double length_ = 0;
  uint32_t lkey_ = 0;
  bool region_is_borrowed_ = false;
};

// The lane that the call names, or null if it or the count is out of range.
const Request* BatchOf(const Addon& addon, uint32_t count) {
  const uint32_t lane = addon.shared->call.lane;
  return lane < kLanes && count - 1 < kBatchSize ? addon.shared->requests[lane] : nullptr;
}

uint64_t IdOf(const Request& request) { return uint64_t{request.generation} << 32 | request.slot; }

// siw can return 0 and still refuse part of a chain, so the refused request counts as well.
int PostResult(int result, const void* refused) {
  return result != 0 ? -ErrnoOf(result) : refused != nullptr ? -ENOMEM : 0;
}

bool SetRemote(const Request& from, ibv_send_wr& to) {
  if (!(from.remote_offset >= 0 && from.remote_offset < 0x1p53)) return false;
  to.wr.rdma.rkey = from.rkey;
  to.wr.rdma.remote_addr = (uint64_t{from.address_high} << 32 | from.address_low) +
                           static_cast<int64_t>(from.remote_offset);
  return true;
}

// Fills in what the rarer requests need. Kept out of line, so that the usual ones stay quick.
[[gnu::noinline]] bool SetSpecial(Addon& addon, const QueuePair& pair, const Request& from,
                                  ibv_send_wr& to) {
  switch (to.opcode) {
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      to.wr.atomic = {uint64_t{from.address_high} << 32 | from.address_low, from.operand, from.swap,
                      from.rkey};
      return to.num_sge == 1 && to.sg_list->length == sizeof(uint64_t);
    case IBV_WR_SEND_WITH_INV:
      to.invalidate_rkey = from.rkey;
      return true;
    case IBV_WR_BIND_MW: {
      // The request's one segment is the range to lend.
      const MemoryWindow* window = addon.handles.Find<MemoryWindow>(from.target);
      if (window == nullptr || window->domain != pair.domain || to.num_sge != 1) return false;
      to.num_sge = 0;
      to.bind_mw.mw = window->mw;
      to.bind_mw.bind_info = {addon.handles.Find<MemoryRegion>(from.segment.region)->mr,
                              to.sg_list->addr, to.sg_list->length,
                              static_cast<unsigned>(from.operand)};
      to.imm_data = 0;
      return true;
    }
    default:
      return false;
  }
}

bool SetDestination(Addon& addon, const QueuePair& pair, const Request& from, ibv_send_wr& to) {
  const AddressHandle* address = addon.handles.Find<AddressHandle>(from.target);
  if (address == nullptr || address->domain != pair.domain) return false;
  to.wr.ud = {address->ah, static_cast<uint32_t>(from.operand), from.rkey};
  return to.opcode == IBV_WR_SEND || to.opcode == IBV_WR_SEND_WITH_IMM;
}

int PostChain(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr* end) {
  if (first == end) return 0;
  end[-1].next = nullptr;
  ibv_send_wr* refused = nullptr;
  const int result = ibv_post_send(qp, first, &refused);
  return PostResult(result, refused);
}

// A provider reads the window's present key as it posts, so each bind is posted alone.
int PostBind(ibv_qp* qp, ibv_send_wr& request) {
  ibv_mw* window = request.bind_mw.mw;
  if (window->type == IBV_MW_TYPE_1) {
    ibv_mw_bind bind{request.wr_id, request.send_flags, request.bind_mw.bind_info};
    return -ErrnoOf(ibv_bind_mw(qp, window, &bind));
  }
  request.bind_mw.rkey = ibv_inc_rkey(window->rkey);
  const int result = PostChain(qp, &request, &request + 1);
  window->rkey = request.bind_mw.rkey;
  return result;
}

int PostSend(Addon& addon, uint32_t handle, uint32_t count) {
  QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  if (pair == nullptr) return -EBADF;
  if (pair->Inherited()) return -ESTALE;
  const Request* batch = BatchOf(addon, count);
  if (batch == nullptr) return -EINVAL;

  ibv_qp* qp = pair->qp;
  const bool datagrams = qp->qp_type == IBV_QPT_UD;
  const uint32_t max_inline = pair->granted.max_inline_data;
  ibv_sge list[kBatchSize * kMaxSegments];
  SegmentReader segments(addon, pair->domain.get(), pair->granted.max_send_sge, list);
  ibv_send_wr chain[kBatchSize];
  ibv_send_wr* unposted = chain;
  for (uint32_t i = 0; i < count; ++i) {
    const Request& from = batch[i];
    ibv_send_wr& to = chain[i];
    const uint8_t opcode = from.control;
    if (opcode > IBV_WR_SEND_WITH_INV) return -EINVAL;
    if (!segments.Read(from, to)) return -EFAULT;
    to.wr_id = IdOf(from);
    to.next = &to + 1;
    to.opcode = static_cast<ibv_wr_opcode>(opcode);
    to.send_flags =
        IBV_SEND_SIGNALED | (from.control >> kFlagsShift & (IBV_SEND_FENCE | IBV_SEND_SOLICITED));
    to.imm_data = htonl(from.immediate);
    // Inlining copies with the CPU, which would fault if borrowed memory had been freed.
    const bool fits_inline = segments.bytes - 1 < max_inline && !segments.borrowed;
    if (datagrams && !SetDestination(addon, *pair, from, to)) return -EINVAL;
    switch (opcode) {
      case IBV_WR_RDMA_WRITE:
      case IBV_WR_RDMA_WRITE_WITH_IMM:
        if (!SetRemote(from, to)) return -EINVAL;
        [[fallthrough]];
      case IBV_WR_SEND:
      case IBV_WR_SEND_WITH_IMM:
        if (fits_inline) to.send_flags |= IBV_SEND_INLINE;
        break;
      case IBV_WR_RDMA_READ:
        if (!SetRemote(from, to)) return -EINVAL;
        // Without a segment, siw would take the length from what its ring held before.
        if (to.num_sge == 0 && qp->context->device->transport_type == IBV_TRANSPORT_IWARP) {
          static ibv_sge nothing{};
          to.sg_list = &nothing;
          to.num_sge = 1;
        }
        break;
      default:
        if (!SetSpecial(addon, *pair, from, to)) return -EINVAL;
        if (opcode == IBV_WR_BIND_MW) {
          if (int failure = PostChain(qp, unposted, &to)) return failure;
          if (int failure = PostBind(qp, to)) return failure;
          unposted = &to + 1;
        }
    }
  }
  return PostChain(qp, unposted, chain + count);
}

[[gnu::noinline]] int FindStreakEnds(Addon& addon, uint32_t pair_handle, uint32_t region_handle) {
  const QueuePair* pair = addon.handles.Find<QueuePair>(pair_handle);
  if (pair == nullptr) return -EBADF;
  if (pair->Inherited()) return -ESTALE;
  if (pair->qp->qp_type == IBV_QPT_UD) return -EINVAL;
  const MemoryRegion* region = addon.handles.Find<MemoryRegion>(region_handle);
  if (region == nullptr || region->domain != pair->domain) return -EFAULT;
  addon.posted = {addon.handles.Stamp(),
                  pair_handle,
                  region_handle,
                  pair->qp,
                  reinterpret_cast<uint64_t>(region->data),
                  region->length,
                  region->lkey,
                  region->mapping ? pair->granted.max_inline_data : 0};
  return 0;
}

int PostStreak(Addon& addon, uint32_t handle, uint32_t count) {
  const uint32_t ring = addon.shared->call.lane;
  const uint32_t first = addon.shared->call.first;
  if (ring >= kStreaks || count - 1 >= kBatchSize) return -EINVAL;
  const Streak& streak = addon.shared->streaks[ring];
  const uint32_t opcode = streak.opcode;
  const bool reads = opcode == IBV_WR_RDMA_READ;
  if (!reads && opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_SEND) return -EINVAL;
  const StreakShortcut& ends = addon.posted;
  if (ends.pair_handle != handle || ends.region_handle != streak.region ||
      ends.stamp != addon.handles.Stamp()) {
    if (int failure = FindStreakEnds(addon, handle, streak.region)) return failure;
  }

  const uint32_t max_inline = reads ? 0 : ends.max_inline;
  const uint64_t id = uint64_t{streak.generation} << 32 | kStreakFlag | ring << kStreakBits;
  const uint64_t address = uint64_t{streak.address_high} << 32 | streak.address_low;
  const uint32_t rkey = streak.rkey;
  const uint64_t start = ends.start;
  const uint64_t end = ends.length;
  const uint32_t lkey = ends.lkey;
  ibv_sge list[kBatchSize];
  ibv_send_wr chain[kBatchSize];
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t index = (first + i) % kStreakLength;
    const StreakEntry& from = streak.entries[index];
    const uint64_t offset = from.offset;
    const uint32_t length = from.length;
    if (length - 1 >= kMaxMessageBytes || offset + length > end) return -EFAULT;
    list[i] = {start + offset, length, lkey};
    ibv_send_wr& to = chain[i];
    to.wr_id = id | index;
    to.next = &to + 1;
    to.sg_list = &list[i];
    to.num_sge = 1;
    to.opcode = static_cast<ibv_wr_opcode>(opcode);
    to.send_flags = IBV_SEND_SIGNALED | (length <= max_inline ? IBV_SEND_INLINE : 0);
    to.imm_data = 0;
    to.wr.rdma = {address + from.remote_offset, rkey};
  }
  return PostChain(ends.qp, chain, chain + count);
}

// `handle` names a queue pair or a shared receive queue.
int PostReceive(Addon& addon, uint32_t handle, uint32_t count) {
  const QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  const SharedReceiveQueue* shared = addon.handles.Find<SharedReceiveQueue>(handle);
  if (shared == nullptr && (pair == nullptr || pair->srq)) return -EBADF;
  if (shared ? shared->Inherited() : pair->Inherited()) return -ESTALE;
  const Request* batch = BatchOf(addon, count);
  if (batch == nullptr) return -EINVAL;

  ibv_sge list[kBatchSize * kMaxSegments];
  SegmentReader segments(addon, shared ? shared->domain.get() : pair->domain.get(),
                         shared ? shared->max_segments : pair->granted.max_recv_sge, list);
  ibv_recv_wr chain[kBatchSize];
  for (uint32_t i = 0; i < count; ++i) {
    if (!segments.Read(batch[i], chain[i])) return -EFAULT;
    chain[i].wr_id = IdOf(batch[i]);
    chain[i].next = &chain[i] + 1;
  }
  chain[count - 1].next = nullptr;
  ibv_recv_wr* refused = nullptr;
  const int result = shared ? ibv_post_srq_recv(shared->srq, chain, &refused)
                            : ibv_post_recv(pair->qp, chain, &refused);
  return PostResult(result, refused);
}

}  // namespace

// Positions are given in 32-bit words. Every double lies at an even one.
#define WORD(type, member) (offsetof(type, member) / 4)

void ExportWorkRequests(Exports& exports) {
  exports.FastFunction<PostSend>("postSend");
  exports.FastFunction<PostStreak>("postStreak");
  exports.FastFunction<PostReceive>("postReceive");
  exports.Constants("limits", {{"batchSize", kBatchSize},
                               {"lanes", kLanes},
                               {"indexMask", kIndexMask},
                               {"maxSegments", kMaxSegments}});
  exports.Constants("callLayout", {{"handle", WORD(SharedArrays, call.handle)},
                                   {"count", WORD(SharedArrays, call.count)},
                                   {"lane", WORD(SharedArrays, call.lane)},
                                   {"first", WORD(SharedArrays, call.first)},
                                   {"result", WORD(SharedArrays, call.result)}});
  exports.Constants("streakLayout", {{"start", WORD(SharedArrays, streaks)},
                                     {"stride", sizeof(Streak) / 4},
                                     {"count", kStreaks},
                                     {"bits", kStreakBits},
                                     {"length", kStreakLength},
                                     {"mask", kStreakLength - 1},
                                     {"generation", WORD(Streak, generation)},
                                     {"opcode", WORD(Streak, opcode)},
                                     {"region", WORD(Streak, region)},
                                     {"rkey", WORD(Streak, rkey)},
                                     {"addressLow", WORD(Streak, address_low)},
                                     {"addressHigh", WORD(Streak, address_high)}});
  exports.Constants("entryLayout", {{"start", WORD(SharedArrays, streaks[0].entries)},
                                    {"stride", sizeof(StreakEntry) / 4},
                                    {"id", WORD(StreakEntry, id)},
                                    {"offset", WORD(StreakEntry, offset)},
                                    {"length", WORD(StreakEntry, length)},
                                    {"remoteOffset", WORD(StreakEntry, remote_offset)}});
  exports.Constants("controlShift", {{"flags", kFlagsShift}, {"segments", kSegmentsShift}});
  exports.Constants("requestLayout", {{"start", WORD(SharedArrays, requests)},
                                      {"stride", sizeof(Request) / 4},
                                      {"slot", WORD(Request, slot)},
                                      {"generation", WORD(Request, generation)},
                                      {"control", WORD(Request, control)},
                                      {"segment", WORD(Request, segment)},
                                      {"immediate", WORD(Request, immediate)},
                                      {"rkey", WORD(Request, rkey)},
                                      {"addressLow", WORD(Request, address_low)},
                                      {"addressHigh", WORD(Request, address_high)},
                                      {"remoteOffset", WORD(Request, remote_offset)},
                                      {"target", WORD(Request, target)},
                                      {"operand", WORD(Request, operand)},
                                      {"swap", WORD(Request, swap)}});
  exports.Constants("segmentLayout", {{"start", WORD(SharedArrays, segments)},
                                      {"stride", sizeof(Segment) / 4},
                                      {"region", WORD(Segment, region)},
                                      {"length", WORD(Segment, length)},
                                      {"offset", WORD(Segment, offset)}});
  exports.Constants("completionLayout", {{"start", WORD(SharedArrays, completions)},
                                         {"stride", sizeof(Completion) / 4},
                                         {"slot", WORD(Completion, slot)},
                                         {"generation", WORD(Completion, generation)},
                                         {"status", WORD(Completion, status)},
                                         {"opcode", WORD(Completion, opcode)},
                                         {"byteLength", WORD(Completion, byte_length)},
                                         {"flags", WORD(Completion, flags)},
                                         {"immediate", WORD(Completion, immediate)},
                                         {"vendorError", WORD(Completion, vendor_error)},
                                         {"qpNumber", WORD(Completion, qp_number)},
                                         {"sourceQpNumber", WORD(Completion, source_qp_number)},
                                         {"sourceLid", WORD(Completion, source_lid)},
                                         {"serviceLevel", WORD(Completion, service_level)}});
  exports.Constants("wokenLayout", {{"start", WORD(SharedArrays, woken_queues)}});
  exports.Constants("requestOpcode", {{"send", IBV_WR_SEND},
                                      {"sendWithImmediate", IBV_WR_SEND_WITH_IMM},
                                      {"write", IBV_WR_RDMA_WRITE},
                                      {"writeWithImmediate", IBV_WR_RDMA_WRITE_WITH_IMM},
                                      {"read", IBV_WR_RDMA_READ},
                                      {"compareSwap", IBV_WR_ATOMIC_CMP_AND_SWP},
                                      {"fetchAdd", IBV_WR_ATOMIC_FETCH_AND_ADD},
                                      {"bind", IBV_WR_BIND_MW},
                                      {"sendWithInvalidate", IBV_WR_SEND_WITH_INV}});
  exports.Constants("sendFlag", {{"fence", IBV_SEND_FENCE}, {"solicited", IBV_SEND_SOLICITED}});
}

}  // namespace rdma
