// Following a handle is a chain of dependent loads, which is most of what a small call costs. So
// the hottest calls remember what they last found and checked, until HandleTable::Stamp changes.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace rdma {

struct PollShortcut {
  uint64_t stamp = 0;
  uint32_t handle = 0;
  ibv_cq* cq = nullptr;
};

struct StreakShortcut {
  uint64_t stamp = 0;
  uint32_t pair_handle = 0;
  uint32_t region_handle = 0;
  ibv_qp* qp = nullptr;
  uint64_t start = 0;
  uint64_t length = 0;
  uint32_t lkey = 0;
  uint32_t max_inline = 0;
};

}  // namespace rdma
