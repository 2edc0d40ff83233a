#include "send_requests.h"

#include <arpa/inet.h>

#include "address_handle.h"
#include "memory_window.h"
#include "queue_pair.h"
#include "segments.h"

namespace rdma {
namespace {

constexpr uint32_t kKindMask = kOpcodeMask | kWithImmediate | kWithInvalidate;
constexpr uint32_t kFlagsShift = 5;
constexpr int kNoOpcode = -1;

constexpr int OpcodeOf(uint32_t control) {
  switch (control & kKindMask) {
    case IBV_WC_SEND:
      return IBV_WR_SEND;
    case IBV_WC_SEND | kWithImmediate:
      return IBV_WR_SEND_WITH_IMM;
    case IBV_WC_SEND | kWithInvalidate:
      return IBV_WR_SEND_WITH_INV;
    case IBV_WC_RDMA_WRITE:
      return IBV_WR_RDMA_WRITE;
    case IBV_WC_RDMA_WRITE | kWithImmediate:
      return IBV_WR_RDMA_WRITE_WITH_IMM;
    case IBV_WC_RDMA_READ:
      return IBV_WR_RDMA_READ;
    case IBV_WC_COMP_SWAP:
      return IBV_WR_ATOMIC_CMP_AND_SWP;
    case IBV_WC_FETCH_ADD:
      return IBV_WR_ATOMIC_FETCH_AND_ADD;
    case IBV_WC_BIND_MW:
      return IBV_WR_BIND_MW;
    default:
      return kNoOpcode;
  }
}

// Whether it is a send or a write, with or without immediate data.
constexpr bool CarriesData(uint32_t opcode) { return opcode <= IBV_WR_SEND_WITH_IMM; }

[[gnu::always_inline]] inline void SetHeader(uint64_t id, const SendRecord& from, int opcode,
                                             ibv_send_wr& to) {
  static_assert(kFence >> kFlagsShift == IBV_SEND_FENCE &&
                kSolicited >> kFlagsShift == IBV_SEND_SOLICITED);
  to.wr_id = id;
  to.next = &to + 1;
  to.opcode = static_cast<ibv_wr_opcode>(opcode);
  to.send_flags = IBV_SEND_SIGNALED | (from.control & (kFence | kSolicited)) >> kFlagsShift;
  to.imm_data = htonl(from.immediate);
}

[[gnu::always_inline]] inline void SetRemote(const SendRecord& from, uint32_t offset_high,
                                             ibv_send_wr& to) {
  to.wr.rdma.rkey = from.rkey;
  to.wr.rdma.remote_addr =
      Join(from.address_high, from.address_low) + Join(offset_high, from.remote_offset_low);
}

[[gnu::always_inline]] inline Segment SegmentOf(const SendRecord& from, bool wide) {
  const Segment& only = from.segment;
  return {only.region, only.offset_low, only.length, wide ? only.offset_high : 0};
}

// Of a gather list, some providers inline only the first segment.
[[gnu::always_inline]] inline void InlineIfSmall(ibv_send_wr& to, uint32_t length, uint32_t limit) {
  if (length - 1 < limit && CarriesData(to.opcode)) to.send_flags |= IBV_SEND_INLINE;
}

// Fills in what depends on the opcode.
bool SetOperands(Addon& addon, const QueuePair& pair, const SendRecord& from, ibv_send_wr& to) {
  switch (to.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
      return true;
    case IBV_WR_RDMA_READ:
      // Neither moves a byte, and both complete in their turn.
      if (to.num_sge == 0 && pair.writes_for_empty_reads) to.opcode = IBV_WR_RDMA_WRITE;
      [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      SetRemote(from, from.control & kWide ? from.remote_offset_high : 0, to);
      return true;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      to.wr.atomic = {Join(from.address_high, from.address_low),
                      Join(from.operand_high, from.operand_low),
                      Join(from.swap_high, from.swap_low), from.rkey};
      return to.num_sge == 1 && to.sg_list->length == sizeof(uint64_t);
    case IBV_WR_SEND_WITH_INV:
      to.invalidate_rkey = from.rkey;
      return true;
    case IBV_WR_BIND_MW: {
      // The record's one segment is the range to lend.
      const MemoryWindow* window = addon.handles.Find<MemoryWindow>(from.swap_low);
      if (window == nullptr || window->domain != pair.domain || to.num_sge != 1) return false;
      to.num_sge = 0;
      to.bind_mw.mw = window->mw;
      to.bind_mw.bind_info = {addon.handles.Find<MemoryRegion>(from.segment.region)->mr,
                              to.sg_list->addr, to.sg_list->length, from.operand_low};
      to.imm_data = 0;
      return true;
    }
    default:
      return false;
  }
}

bool SetDestination(Addon& addon, const QueuePair& pair, const SendRecord& from, ibv_send_wr& to) {
  const AddressHandle* address = addon.handles.Find<AddressHandle>(from.swap_low);
  if (address == nullptr || address->domain != pair.domain) return false;
  to.wr.ud = {address->ah, from.operand_low, from.rkey};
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

// Adds the records from `sequence` to `end` to a chain, whatever they are, and posts it.
[[gnu::noinline]] int PostAny(Addon& addon, ibv_send_wr* chain, ibv_send_wr* next,
                              uint32_t sequence, uint32_t end) {
  const SendShortcut& sender = addon.sender;
  const QueuePair& pair = *sender.pair;
  SegmentReader segments(addon, pair.domain.get(), pair.granted.max_send_sge);
  for (; sequence != end; ++sequence) {
    const SendRecord& from = sender.ring[sequence & sender.ring_mask];
    if (from.control == 0) continue;
    const int opcode = OpcodeOf(from.control);
    if (opcode == kNoOpcode) return kMalformed;
    ibv_send_wr& to = *next++;
    SetHeader(Join(sequence & kSequenceMask, sender.slot), from, opcode, to);
    const Segment only = SegmentOf(from, from.control & kWide);
    if (!segments.Read(from.control >> kSegmentsShift, only, to)) return -EFAULT;
    if (to.num_sge == 1 && segments.region.may_inline) {
      InlineIfSmall(to, to.sg_list->length, sender.max_inline);
    }
    const auto set = sender.datagrams ? SetDestination : SetOperands;
    if (!set(addon, pair, from, to)) return kMalformed;
    if (opcode == IBV_WR_BIND_MW) {
      if (int failure = PostChain(pair.qp, chain, &to)) return failure;
      if (int failure = PostBind(pair.qp, to)) return failure;
      chain = next;
    }
  }
  return PostChain(pair.qp, chain, next);
}

[[gnu::noinline]] int FindSender(Addon& addon, uint32_t handle) {
  const QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  if (pair == nullptr || pair->send_ring.array.IsEmpty()) return -EBADF;
  if (pair->Inherited()) return -ESTALE;
  const SendRing& ring = pair->send_ring;
  addon.sender = {addon.handles.Stamp(),
                  handle,
                  pair,
                  pair->qp,
                  pair->granted.max_inline_data,
                  pair->qp->qp_type == IBV_QPT_UD,
                  ring.records,
                  ring.mask,
                  ring.slot,
                  {}};
  return 0;
}

// Posts `count` records of the queue pair's ring, from the sequence number `call.first` on.
int PostSend(Addon& addon, uint32_t handle, uint32_t count) {
  SendShortcut& sender = addon.sender;
  if (sender.handle != handle || sender.stamp != addon.handles.Stamp()) {
    if (int failure = FindSender(addon, handle)) return failure;
  }
  if (count - 1 >= kBatchSize) return kMalformed;

  const uint32_t first = addon.shared->call.first;
  ibv_sge list[kBatchSize];
  ibv_send_wr chain[kBatchSize];
  if (sender.datagrams) return PostAny(addon, chain, chain, first, first + count);
  // Copies, which the compiler need not read again after each store.
  const SendRecord* const ring = sender.ring;
  const uint32_t mask = sender.ring_mask, slot = sender.slot, max_inline = sender.max_inline;
  // Sends, writes and reads of one segment, which most requests are, need no call.
  for (uint32_t i = 0; i < count; ++i) {
    const SendRecord& from = ring[(first + i) & mask];
    const uint32_t control = from.control;
    const unsigned opcode = OpcodeOf(control);
    if ((control & (~0u << kSegmentsShift | kWide)) != 1 << kSegmentsShift ||
        opcode > IBV_WR_RDMA_READ) {
      return PostAny(addon, chain, chain + i, first + i, first + count);
    }
    RegionShortcut& region = sender.region;
    if (from.segment.region != region.handle &&
        !FindRegion(addon, sender.pair->domain.get(), from.segment.region, region)) {
      return -EFAULT;
    }
    const Segment segment = SegmentOf(from, false);
    if (!SetSegment(region, segment, list[i])) return -EFAULT;
    ibv_send_wr& to = chain[i];
    SetHeader(Join((first + i) & kSequenceMask, slot), from, opcode, to);
    if (region.may_inline) InlineIfSmall(to, segment.length, max_inline);
    SetRemote(from, 0, to);
    to.sg_list = &list[i];
    to.num_sge = 1;
  }
  return PostChain(sender.qp, chain, chain + count);
}

// (qp, words, slot). It works on an inherited queue pair too, whose next post is refused.
Napi::Value UseSendRing(Addon& addon, const Napi::CallbackInfo& info) {
  QueuePair* pair = addon.handles.Find<QueuePair>(Uint32(info[0]));
  if (pair == nullptr) throw SystemError{"handle", EBADF};
  const auto words = info[1].As<Napi::Int32Array>();
  const size_t length = words.ByteLength() / sizeof(SendRecord);
  if (length == 0 || (length & (length - 1)) != 0) throw SystemError{"ring", EINVAL};
  pair->send_ring = {Napi::Persistent(words), reinterpret_cast<const SendRecord*>(words.Data()),
                     static_cast<uint32_t>(length - 1), Uint32(info[2]) | kSendFlag};
  addon.sender = {};
  return info.Env().Undefined();
}

}  // namespace

void ExportSendRequests(Exports& exports) {
  exports.Function<UseSendRing>("useSendRing");
  exports.FastFunction<PostSend>("postSend");
}

}  // namespace rdma
