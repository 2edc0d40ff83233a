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

struct RegionShortcut {
  uint32_t handle = 0;
  uint32_t lkey = 0;
  uint64_t start = 0;
  int64_t length = -1;  // No range fits, until a region has been found.
  // Inlining copies with the CPU, which cannot reach a dma-buf.
  bool may_inline = false;
};

struct ProtectionDomain;
struct QueuePair;
struct SendRecord;

struct SendShortcut {
  uint64_t stamp = 0;
  uint32_t handle = 0;
  const QueuePair* pair = nullptr;
  ibv_qp* qp = nullptr;
  uint32_t max_inline = 0;
  bool datagrams = false;
  const SendRecord* ring = nullptr;
  uint32_t ring_mask = 0;
  uint32_t slot = 0;
  RegionShortcut region;  // in that queue pair's domain
};

struct ReceiveShortcut {
  uint64_t stamp = 0;
  uint32_t handle = 0;
  ibv_qp* qp = nullptr;  // one of these two
  ibv_srq* srq = nullptr;
  const ProtectionDomain* domain = nullptr;
  uint32_t max_segments = 0;
  RegionShortcut region;  // in that domain
};

}  // namespace rdma
