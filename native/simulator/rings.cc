#include "rings.h"

#include <unistd.h>

#include <algorithm>

namespace simulator {
namespace {

constexpr uint32_t kSegmentBytes = 16;

int64_t RoundUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }
int64_t WholePages(int64_t bytes) { return RoundUp(bytes, sysconf(_SC_PAGESIZE)); }

int64_t PowerOfTwo(int64_t least) {
  int64_t power = 1;
  while (power < least) power *= 2;
  return power;
}

// To 2^k - 1, for a ring that always leaves one entry empty. Returns the ring's size.
int64_t LeaveOneEmpty(uint32_t& depth) { return (depth = PowerOfTwo(depth + 1) - 1) + 1; }

// mlx5/verbs.c, mlx5_calc_rq_size; mlx4/qp.c, mlx4_alloc_qp_buf.
int64_t MellanoxReceives(ibv_qp_cap& cap) {
  if (cap.max_recv_wr == 0) return 0;
  cap.max_recv_wr = PowerOfTwo(cap.max_recv_wr);
  cap.max_recv_sge = PowerOfTwo(cap.max_recv_sge);
  return int64_t{cap.max_recv_wr} * cap.max_recv_sge * kSegmentBytes;
}

// mlx5/verbs.c and mlx4/verbs.c, create_cq.
int64_t MellanoxCompletions(uint32_t& entries) { return WholePages(LeaveOneEmpty(entries) * 64); }

// mlx5/srq.c, mlx5_alloc_srq_buf; mlx4/srq.c, mlx4_alloc_srq_buf.
int64_t MellanoxSharedReceives(ibv_srq_attr& size) {
  const int64_t entry = PowerOfTwo(std::max(32u, kSegmentBytes * (1 + size.max_sge)));
  return WholePages(LeaveOneEmpty(size.max_wr) * entry);
}

// mlx5/verbs.c, mlx5_calc_sq_size. An RC or UC request has room to bind a window.
int64_t Mlx5QueuePair(ibv_qp_cap& cap, ibv_qp_type type) {
  constexpr int64_t kBlock = 64, kMostBlocks = 32768;
  const int64_t header = type == IBV_QPT_UD ? 64 : 192;
  const int64_t payload = std::max(cap.max_send_sge * kSegmentBytes, cap.max_inline_data + 4);
  const int64_t entry = RoundUp(header + payload, kBlock);
  const int64_t sends = PowerOfTwo(cap.max_send_wr * entry);
  if (sends > kBlock * kMostBlocks) return -1;
  cap.max_send_wr = sends / entry;
  cap.max_inline_data = entry - header - 4;
  return WholePages(sends + MellanoxReceives(cap));
}

// mlx4/qp.c, mlx4_calc_sq_wqe_size and mlx4_set_sq_sizes. 2 KiB stay free for prefetching.
int64_t Mlx4QueuePair(ibv_qp_cap& cap, ibv_qp_type type) {
  const int64_t header = type == IBV_QPT_UD ? 64 : 32;
  const auto inline_headers = [](int64_t bytes) { return RoundUp(bytes, 64) / 64 * 4; };
  const int64_t inlined = cap.max_inline_data + inline_headers(header + cap.max_inline_data);
  const int64_t payload = std::max<int64_t>(cap.max_send_sge * kSegmentBytes, inlined);
  const int64_t entry = PowerOfTwo(std::max<int64_t>(header + payload, 64));
  const int64_t spare = 2048 / entry + 1;
  const int64_t entries = PowerOfTwo(cap.max_send_wr + spare);
  cap.max_send_wr = entries - spare;
  cap.max_send_sge = (entry - header) / kSegmentBytes;
  cap.max_inline_data = entry - header - inline_headers(entry - header);
  return WholePages(entries * entry + MellanoxReceives(cap));
}

// irdma/uk.c, irdma_get_wqe_shift, irdma_get_sqdepth and irdma_get_rqdepth.
int64_t IrdmaRing(uint32_t& depth, uint32_t segments, uint32_t inlined, int64_t reserved) {
  const int64_t quanta = segments <= 1 && inlined <= 8   ? 1
                         : segments < 4 && inlined <= 39 ? 2
                         : segments < 8                  ? 4
                                                         : 8;
  const int64_t ring = std::max(PowerOfTwo(depth * quanta + reserved), 8 * quanta);
  depth = (ring - reserved) / quanta;
  return WholePages(ring * 32);
}

// irdma/uverbs.c, irdma_vmapped_qp. Immediate data takes a segment, and the shadow area a page.
int64_t IrdmaQueuePair(ibv_qp_cap& cap, ibv_qp_type) {
  return IrdmaRing(cap.max_send_wr, cap.max_send_sge + 1, cap.max_inline_data, 258) +
         IrdmaRing(cap.max_recv_wr, cap.max_recv_sge, 0, 1) + WholePages(1);
}

// irdma/uverbs.c, get_cq_size. A completion with immediate data takes two entries.
int64_t IrdmaCompletions(uint32_t& entries) {
  return WholePages((int64_t{entries} + 1) * 2 * 32) + WholePages(1);
}

// The kernel's hw/cxgb4/qp.c, c4iw_create_qp, which allocates the rings itself.
int64_t Cxgb4QueuePair(ibv_qp_cap& cap, ibv_qp_type) {
  cap.max_send_wr = std::max(cap.max_send_wr, 7u);
  cap.max_recv_wr = std::max(cap.max_recv_wr, 7u);
  cap.max_inline_data = 280;
  return 0;
}

// The kernel's sw/rxe/rxe_queue.c.
int64_t RxeRing(uint32_t& depth) {
  LeaveOneEmpty(depth);
  return 0;
}

constexpr auto kAsAsked = [](auto&, auto...) -> int64_t { return 0; };

}  // namespace

const Rings kExactRings = {kAsAsked, kAsAsked, kAsAsked};
const Rings kRxeRings = {[](ibv_qp_cap& cap, ibv_qp_type) {
                           return RxeRing(cap.max_send_wr) + RxeRing(cap.max_recv_wr);
                         },
                         RxeRing, [](ibv_srq_attr& size) { return RxeRing(size.max_wr); }};
const Rings kMlx5Rings = {Mlx5QueuePair, MellanoxCompletions, MellanoxSharedReceives};
const Rings kMlx4Rings = {Mlx4QueuePair, MellanoxCompletions, MellanoxSharedReceives};
const Rings kIrdmaRings = {IrdmaQueuePair, IrdmaCompletions, kAsAsked};
const Rings kCxgb4Rings = {Cxgb4QueuePair, kAsAsked, kAsAsked};

}  // namespace simulator
