#include "work_requests.h"

#include <arpa/inet.h>

#include "addon.h"
#include "memory_region.h"
#include "queue_pair.h"

namespace rdma {
namespace {

// Checks the shared segments one request at a time. Providers check little of this themselves.
class SegmentReader {
 public:
  SegmentReader(Addon& addon, const ProtectionDomain* domain, uint32_t max_per_request)
      : handles_(addon.handles),
        domain_(domain),
        max_per_request_(std::min(max_per_request, kMaxSegments)),
        next_(addon.shared->segments) {}

  // Sets the request's scatter/gather list, or returns false.
  template <typename WorkRequest>
  bool Read(uint32_t count, WorkRequest& request) {
    if (count > max_per_request_) return false;
    request.sg_list = list_ + used_;
    request.num_sge = static_cast<int>(count);
    bytes = 0;
    borrowed = false;
    for (uint32_t i = 0; i < count; ++i) {
      const Segment& segment = *next_++;
      if (!Select(segment.region)) return false;
      if (!(segment.offset >= 0 && segment.offset + segment.length <= region_length_)) return false;
      const auto offset = static_cast<int64_t>(segment.offset);
      list_[used_++] = {reinterpret_cast<uint64_t>(region_->data + offset), segment.length, lkey_};
      bytes += segment.length;
      borrowed |= region_->mapping == nullptr;
    }
    return bytes <= kMaxMessageBytes;
  }

  // Of the request last read.
  uint64_t bytes = 0;
  bool borrowed = false;

 private:
  static constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 31;

  // A batch mostly uses one region, which is then looked up once.
  bool Select(uint32_t handle) {
    if (region_ != nullptr && region_->handle == handle) return true;
    region_ = handles_.Find<MemoryRegion>(handle);
    if (region_ == nullptr || region_->domain.get() != domain_) return false;
    region_length_ = static_cast<double>(static_cast<int64_t>(region_->length));
    lkey_ = region_->mr->lkey;
    return true;
  }

  const HandleTable& handles_;
  const ProtectionDomain* domain_;
  const uint32_t max_per_request_;
  const Segment* next_;
  const MemoryRegion* region_ = nullptr;
  double region_length_ = 0;
  uint32_t lkey_ = 0;
  uint32_t used_ = 0;
  ibv_sge list_[kBatchSize * kMaxSegments];
};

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

int PostSend(Addon& addon, uint32_t handle, uint32_t count) {
  QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  if (pair == nullptr) return -EBADF;
  if (pair->Inherited()) return -ESTALE;
  if (count == 0 || count > kBatchSize) return -EINVAL;

  SegmentReader segments(addon, pair->domain.get(), pair->granted.max_send_sge);
  ibv_send_wr chain[kBatchSize];
  ibv_sge nothing{};
  for (uint32_t i = 0; i < count; ++i) {
    const Request& from = addon.shared->requests[i];
    ibv_send_wr& to = chain[i];
    if (!segments.Read(from.segment_count, to)) return -EFAULT;
    to.wr_id = IdOf(from);
    to.next = &to + 1;
    to.send_flags = IBV_SEND_SIGNALED | (from.flags & (IBV_SEND_FENCE | IBV_SEND_SOLICITED));
    to.imm_data = htonl(from.immediate);
    // Inlining copies with the CPU, which would fault if borrowed memory had been freed.
    const bool fits_inline =
        segments.bytes - 1 < pair->granted.max_inline_data && !segments.borrowed;
    switch (from.opcode) {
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
        if (to.num_sge == 0 && pair->qp->context->device->transport_type == IBV_TRANSPORT_IWARP) {
          to.sg_list = &nothing;
          to.num_sge = 1;
        }
        break;
      default:
        return -EINVAL;
    }
    to.opcode = static_cast<ibv_wr_opcode>(from.opcode);
  }
  chain[count - 1].next = nullptr;
  ibv_send_wr* refused = nullptr;
  const int result = ibv_post_send(pair->qp, chain, &refused);
  return PostResult(result, refused);
}

int PostReceive(Addon& addon, uint32_t handle, uint32_t count) {
  QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  if (pair == nullptr) return -EBADF;
  if (pair->Inherited()) return -ESTALE;
  if (count == 0 || count > kBatchSize) return -EINVAL;

  SegmentReader segments(addon, pair->domain.get(), pair->granted.max_recv_sge);
  ibv_recv_wr chain[kBatchSize];
  for (uint32_t i = 0; i < count; ++i) {
    const Request& from = addon.shared->requests[i];
    if (!segments.Read(from.segment_count, chain[i])) return -EFAULT;
    chain[i].wr_id = IdOf(from);
    chain[i].next = &chain[i] + 1;
  }
  chain[count - 1].next = nullptr;
  ibv_recv_wr* refused = nullptr;
  const int result = ibv_post_recv(pair->qp, chain, &refused);
  return PostResult(result, refused);
}

}  // namespace

// Positions are given in 32-bit words. Every double lies at an even one.
#define WORD(type, member) (offsetof(type, member) / 4)

void ExportWorkRequests(Exports& exports) {
  exports.FastFunction<PostSend>("postSend");
  exports.FastFunction<PostReceive>("postReceive");
  exports.Constants("limits", {{"batchSize", kBatchSize}, {"maxSegments", kMaxSegments}});
  exports.Constants("requestLayout", {{"start", WORD(SharedArrays, requests)},
                                      {"stride", sizeof(Request) / 4},
                                      {"slot", WORD(Request, slot)},
                                      {"generation", WORD(Request, generation)},
                                      {"opcode", WORD(Request, opcode)},
                                      {"flags", WORD(Request, flags)},
                                      {"segmentCount", WORD(Request, segment_count)},
                                      {"immediate", WORD(Request, immediate)},
                                      {"rkey", WORD(Request, rkey)},
                                      {"addressLow", WORD(Request, address_low)},
                                      {"addressHigh", WORD(Request, address_high)},
                                      {"remoteOffset", WORD(Request, remote_offset)}});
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
                                         {"vendorError", WORD(Completion, vendor_error)}});
  exports.Constants("wokenLayout", {{"start", WORD(SharedArrays, woken_queues)}});
  exports.Constants("requestOpcode", {{"send", IBV_WR_SEND},
                                      {"sendWithImmediate", IBV_WR_SEND_WITH_IMM},
                                      {"write", IBV_WR_RDMA_WRITE},
                                      {"writeWithImmediate", IBV_WR_RDMA_WRITE_WITH_IMM},
                                      {"read", IBV_WR_RDMA_READ}});
  exports.Constants("sendFlag", {{"fence", IBV_SEND_FENCE}, {"solicited", IBV_SEND_SOLICITED}});
}

}  // namespace rdma
