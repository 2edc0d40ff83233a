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
// Not EINVAL, which from a provider can mean that the connection is closing.
constexpr int kMalformed = -EBADMSG;

// Some providers read the first segment even of a request that has none.
ibv_sge no_segment{};

[[gnu::noinline]] bool FindRegion(const Addon& addon, const ProtectionDomain* domain,
                                  uint32_t handle, RegionShortcut& found) {
  const MemoryRegion* region = addon.handles.Find<MemoryRegion>(handle);
  if (region == nullptr || region->domain.get() != domain) return false;
  found = {handle, region->lkey, reinterpret_cast<uint64_t>(region->data),
           static_cast<int64_t>(region->length), region->mapping != nullptr};
  return true;
}

// Checks a segment of `region`. Providers check little of this themselves.
[[gnu::always_inline]] inline bool SetSegment(const RegionShortcut& region, const Segment& from,
                                              ibv_sge& to) {
  const double offset = from.offset;
  const uint32_t length = from.length;
  if (!(offset >= 0 && offset + length <= static_cast<double>(region.length)) ||
      length > kMaxMessageBytes)
    return false;
  to = {region.start + static_cast<int64_t>(offset), length, region.lkey};
  return true;
}

// Turns the segments of one request after another into scatter/gather lists.
class SegmentReader {
 public:
  // `list` must have room for the segments of a whole batch.
  SegmentReader(const Addon& addon, const ProtectionDomain* domain, uint32_t most, ibv_sge* list)
      : addon_(addon),
        domain_(domain),
        most_(std::min(most, kMaxSegments)),
        listed_(addon.shared->segments),
        next_(list) {}

  template <typename WorkRequest>
  bool Read(const Request& from, WorkRequest& to) {
    const uint32_t count = from.control >> kSegmentsShift;
    if (count > most_) return false;
    to.sg_list = count == 0 ? &no_segment : next_;
    to.num_sge = static_cast<int>(count);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < count; ++i) {
      const Segment& segment = count == 1 ? from.segment : *listed_++;
      if (segment.region != region.handle && !FindRegion(addon_, domain_, segment.region, region)) {
        return false;
      }
      if (!SetSegment(region, segment, *next_++)) return false;
      bytes += segment.length;
    }
    return bytes <= kMaxMessageBytes;
  }

  RegionShortcut region;  // of the segment last read

 private:
  const Addon& addon_;
  const ProtectionDomain* domain_;
  const uint32_t most_;
  const Segment* listed_;
  ibv_sge* next_;
};

uint64_t IdOf(const Request& request) { return uint64_t{request.generation} << 32 | request.slot; }

// siw can return 0 and still refuse part of a chain, so the refused request counts as well.
int PostResult(int result, const void* refused) {
  return result != 0 ? -ErrnoOf(result) : refused != nullptr ? -ENOMEM : 0;
}

[[gnu::always_inline]] inline bool SetRemote(const Request& from, ibv_send_wr& to) {
  if (!(from.remote_offset >= 0 && from.remote_offset < 0x1p53)) return false;
  to.wr.rdma.rkey = from.rkey;
  to.wr.rdma.remote_addr = (uint64_t{from.address_high} << 32 | from.address_low) +
                           static_cast<int64_t>(from.remote_offset);
  return true;
}

// Fills in what depends on the opcode.
bool SetOperands(Addon& addon, const QueuePair& pair, const Request& from, ibv_send_wr& to) {
  switch (to.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
      return true;
    case IBV_WR_RDMA_READ:
      if (pair.reads_need_segment) to.num_sge = std::max(to.num_sge, 1);
      [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return SetRemote(from, to);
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

// Whether it is a send or a write, with or without immediate data.
constexpr bool CarriesData(uint32_t opcode) { return opcode <= IBV_WR_SEND_WITH_IMM; }

[[gnu::always_inline]] inline void SetHeader(const Request& from, ibv_send_wr& to) {
  to.wr_id = IdOf(from);
  to.next = &to + 1;
  to.opcode = static_cast<ibv_wr_opcode>(from.control & 0xff);
  to.send_flags =
      IBV_SEND_SIGNALED | (from.control >> kFlagsShift & (IBV_SEND_FENCE | IBV_SEND_SOLICITED));
  to.imm_data = htonl(from.immediate);
}

// Of a gather list, some providers inline only the first segment.
[[gnu::always_inline]] inline void InlineIfSmall(ibv_send_wr& to, uint32_t length, uint32_t limit) {
  if (length - 1 < limit && CarriesData(to.opcode)) to.send_flags |= IBV_SEND_INLINE;
}

// Finishes a chain from request `first` on, whatever the requests are, and posts it.
[[gnu::noinline]] int PostAnyFrom(Addon& addon, ibv_send_wr* chain, uint32_t first,
                                  uint32_t count) {
  const QueuePair& pair = *addon.posted.pair;
  ibv_sge list[kBatchSize * kMaxSegments];
  SegmentReader segments(addon, pair.domain.get(), pair.granted.max_send_sge, list);
  ibv_send_wr* unposted = chain;
  for (uint32_t i = first; i < count; ++i) {
    const Request& from = addon.shared->requests[i];
    ibv_send_wr& to = chain[i];
    if ((from.control & 0xff) > IBV_WR_SEND_WITH_INV) return kMalformed;
    SetHeader(from, to);
    if (!segments.Read(from, to)) return -EFAULT;
    if (to.num_sge == 1 && segments.region.may_inline) {
      InlineIfSmall(to, to.sg_list->length, addon.posted.max_inline);
    }
    const auto set = addon.posted.datagrams ? SetDestination : SetOperands;
    if (!set(addon, pair, from, to)) return kMalformed;
    if (to.opcode == IBV_WR_BIND_MW) {
      if (int failure = PostChain(pair.qp, unposted, &to)) return failure;
      if (int failure = PostBind(pair.qp, to)) return failure;
      unposted = &to + 1;
    }
  }
  return PostChain(pair.qp, unposted, chain + count);
}

[[gnu::noinline]] int FindSender(Addon& addon, uint32_t handle) {
  const QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  if (pair == nullptr) return -EBADF;
  if (pair->Inherited()) return -ESTALE;
  addon.posted = {
      addon.handles.Stamp(),           handle, pair, pair->qp, pair->granted.max_inline_data,
      pair->qp->qp_type == IBV_QPT_UD, {}};
  return 0;
}

int PostSend(Addon& addon, uint32_t handle, uint32_t count) {
  SendShortcut& sender = addon.posted;
  if (sender.handle != handle || sender.stamp != addon.handles.Stamp()) {
    if (int failure = FindSender(addon, handle)) return failure;
  }
  if (count - 1 >= kBatchSize) return kMalformed;

  ibv_sge list[kBatchSize];
  ibv_send_wr chain[kBatchSize];
  if (sender.datagrams) return PostAnyFrom(addon, chain, 0, count);
  const Request* requests = addon.shared->requests;
  // Sends, writes and reads of one segment, which most requests are, need no switch and no call.
  for (uint32_t i = 0; i < count; ++i) {
    const Request& from = requests[i];
    ibv_send_wr& to = chain[i];
    if (from.control >> kSegmentsShift != 1 || (from.control & 0xff) > IBV_WR_RDMA_READ) {
      return PostAnyFrom(addon, chain, i, count);
    }
    RegionShortcut& region = sender.region;
    if (from.segment.region != region.handle &&
        !FindRegion(addon, sender.pair->domain.get(), from.segment.region, region)) {
      return -EFAULT;
    }
    if (!SetSegment(region, from.segment, list[i])) return -EFAULT;
    if (!SetRemote(from, to)) return kMalformed;
    SetHeader(from, to);
    to.sg_list = &list[i];
    to.num_sge = 1;
    if (region.may_inline) InlineIfSmall(to, list[i].length, sender.max_inline);
  }
  return PostChain(sender.qp, chain, chain + count);
}

int PostStreak(Addon& addon, uint32_t handle, uint32_t count) {
  SendShortcut& sender = addon.posted;
  if (sender.handle != handle || sender.stamp != addon.handles.Stamp()) {
    if (int failure = FindSender(addon, handle)) return failure;
  }
  const uint32_t ring = addon.shared->call.streak;
  const uint32_t first = addon.shared->call.first;
  if (ring >= kStreaks || count - 1 >= kBatchSize || sender.datagrams) return kMalformed;
  const Streak& streak = addon.shared->streaks[ring];
  const uint32_t opcode = streak.opcode;
  const bool reads = opcode == IBV_WR_RDMA_READ;
  if (!reads && opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_SEND) return kMalformed;
  if (streak.region != sender.region.handle &&
      !FindRegion(addon, sender.pair->domain.get(), streak.region, sender.region)) {
    return -EFAULT;
  }

  const RegionShortcut region = sender.region;
  const uint32_t max_inline = region.may_inline && !reads ? sender.max_inline : 0;
  const uint64_t id = uint64_t{streak.generation} << 32 | kStreakFlag | ring << kStreakBits;
  const uint64_t address = uint64_t{streak.address_high} << 32 | streak.address_low;
  const uint32_t rkey = streak.rkey;
  ibv_sge list[kBatchSize];
  ibv_send_wr chain[kBatchSize];
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t index = (first + i) % kStreakLength;
    const StreakEntry& from = streak.entries[index];
    const int64_t offset = from.offset;
    const uint32_t length = from.length;
    if (length - 1 >= kMaxMessageBytes || offset + length > region.length) return -EFAULT;
    list[i] = {region.start + offset, length, region.lkey};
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
  return PostChain(sender.qp, chain, chain + count);
}

// `handle` names a queue pair or a shared receive queue.
int PostReceive(Addon& addon, uint32_t handle, uint32_t count) {
  const QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  const SharedReceiveQueue* shared = addon.handles.Find<SharedReceiveQueue>(handle);
  if (shared == nullptr && (pair == nullptr || pair->srq)) return -EBADF;
  if (shared ? shared->Inherited() : pair->Inherited()) return -ESTALE;
  if (count - 1 >= kBatchSize) return kMalformed;
  const Request* batch = addon.shared->requests;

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
  exports.Constants(
      "limits",
      {{"batchSize", kBatchSize}, {"indexMask", kIndexMask}, {"maxSegments", kMaxSegments}});
  exports.Constants("callLayout", {{"handle", WORD(SharedArrays, call.handle)},
                                   {"count", WORD(SharedArrays, call.count)},
                                   {"streak", WORD(SharedArrays, call.streak)},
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
                                         {"pathBits", WORD(Completion, path_bits)},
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
