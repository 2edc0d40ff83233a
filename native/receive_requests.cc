#include "receive_requests.h"

#include "queue_pair.h"
#include "segments.h"

namespace rdma {
namespace {

// `handle` names a queue pair or a shared receive queue.
[[gnu::noinline]] int FindReceiver(Addon& addon, uint32_t handle) {
  const uint64_t stamp = addon.handles.Stamp();
  if (const auto* shared = addon.handles.Find<SharedReceiveQueue>(handle)) {
    if (shared->Inherited()) return -ESTALE;
    addon.receiver = {
        stamp, handle, nullptr, shared->srq, shared->domain.get(), shared->max_segments, {}};
    return 0;
  }
  const QueuePair* pair = addon.handles.Find<QueuePair>(handle);
  if (pair == nullptr || pair->srq) return -EBADF;
  if (pair->Inherited()) return -ESTALE;
  addon.receiver = {
      stamp, handle, pair->qp, nullptr, pair->domain.get(), pair->granted.max_recv_sge, {}};
  return 0;
}

[[gnu::always_inline]] inline int PostChain(const ReceiveShortcut& receiver, ibv_recv_wr* chain,
                                            uint32_t count) {
  chain[count - 1].next = nullptr;
  ibv_recv_wr* refused = nullptr;
  const int result = receiver.srq != nullptr ? ibv_post_srq_recv(receiver.srq, chain, &refused)
                                             : ibv_post_recv(receiver.qp, chain, &refused);
  return PostResult(result, refused);
}

// Posts the batch, however many segments its records have.
[[gnu::noinline]] int PostAny(Addon& addon, uint32_t count) {
  SegmentReader segments(addon, addon.receiver.domain, addon.receiver.max_segments);
  ibv_recv_wr chain[kBatchSize];
  for (uint32_t i = 0; i < count; ++i) {
    const ReceiveRecord& from = addon.shared->receives[i];
    if (!segments.Read(from.segments, from.segment, chain[i])) return -EFAULT;
    chain[i].wr_id = Join(from.generation, from.slot);
    chain[i].next = &chain[i] + 1;
  }
  return PostChain(addon.receiver, chain, count);
}

int PostReceive(Addon& addon, uint32_t handle, uint32_t count) {
  ReceiveShortcut& receiver = addon.receiver;
  if (receiver.handle != handle || receiver.stamp != addon.handles.Stamp()) {
    if (int failure = FindReceiver(addon, handle)) return failure;
  }
  if (count - 1 >= kBatchSize) return kMalformed;

  ibv_sge list[kBatchSize];
  ibv_recv_wr chain[kBatchSize];
  for (uint32_t i = 0; i < count; ++i) {
    const ReceiveRecord& from = addon.shared->receives[i];
    if (from.segments != 1) return PostAny(addon, count);
    RegionShortcut& region = receiver.region;
    if (from.segment.region != region.handle &&
        !FindRegion(addon, receiver.domain, from.segment.region, region)) {
      return -EFAULT;
    }
    if (!SetSegment(region, from.segment, list[i])) return -EFAULT;
    chain[i] = {Join(from.generation, from.slot), &chain[i] + 1, &list[i], 1};
  }
  return PostChain(receiver, chain, count);
}

}  // namespace

void ExportReceiveRequests(Exports& exports) { exports.FastFunction<PostReceive>("postReceive"); }

}  // namespace rdma
