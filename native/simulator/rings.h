// How each vendor's provider sizes its rings. Paths are under rdma-core's providers.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace simulator {

// Each raises what was asked to what is granted, and returns the bytes that are pinned for it.
struct Rings {
  // Or -1 if the rings would be too large.
  int64_t (*queue_pair)(ibv_qp_cap& cap, ibv_qp_type type);
  int64_t (*completion_queue)(uint32_t& entries);
  int64_t (*shared_receive_queue)(ibv_srq_attr& size);
};

extern const Rings kExactRings, kRxeRings, kMlx5Rings, kMlx4Rings, kIrdmaRings, kCxgb4Rings;

}  // namespace simulator
