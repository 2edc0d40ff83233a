// Protection domains, regions and windows, and the device's access to memory through their keys.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "context.h"

namespace simulator {

struct SharedReceiveQueue;

struct Domain : ibv_pd, Object {
  using Public = ibv_pd;
  static constexpr char kKind[] = "pd";

  std::set<QueuePair*> queue_pairs;
  std::set<SharedReceiveQueue*> shared_queues;
};

inline Domain& DomainOf(ibv_pd* pd) { return *static_cast<Domain*>(pd); }

struct Region : ibv_mr, Object {
  using Public = ibv_mr;
  static constexpr char kKind[] = "mr";

  uint64_t iova = 0;
  unsigned access = 0;
  // For a dma-buf, how far into the device's own mapping it starts.
  std::optional<uint64_t> dma_buf_offset;
  // A real device goes on using the pinned pages, which the process no longer sees.
  bool unmapped = false;
};

struct Window : ibv_mw, Object {
  using Public = ibv_mw;
  static constexpr char kKind[] = "mw";

  // Null unless it is bound.
  Region* region = nullptr;
  uint32_t bound_key = 0;
  uint64_t address = 0, length = 0;
  unsigned access = 0;
  // The only queue pair through which a window of type 2 can be reached.
  uint32_t qp_number = 0;
};

// A posted bind names its objects by key, since they can be gone when its turn comes.
struct WindowBind {
  uint32_t new_key, region_key;
  uint64_t address, length;
  unsigned access;
};

using Segments = std::vector<ibv_sge>;

constexpr uint32_t kLargestSegment = 1u << 31;

uint64_t LengthOf(const Segments& segments);

// These copy bytes from `offset` in the list on. False if a key, a range or `access` is wrong.
bool Gather(ibv_pd* pd, const Segments& from, uint64_t offset, uint8_t* to, size_t length);
bool Scatter(ibv_pd* pd, const Segments& to, uint64_t offset, const uint8_t* from, size_t length,
             unsigned access = IBV_ACCESS_LOCAL_WRITE);

// The region behind a peer's key, or null if the peer may not have that access to the whole range.
Region* FindRemote(const ibv_qp& qp, uint32_t rkey, uint64_t address, uint64_t length,
                   unsigned access);
void ReadRegion(const Region& region, uint64_t address, void* to, size_t length);
void WriteRegion(const Region& region, uint64_t address, const void* from, size_t length);

void OnUnmap(uint64_t start, uint64_t length);

ibv_mw* AllocateWindow(ibv_pd* pd, ibv_mw_type type);
int DeallocateWindow(ibv_mw* window);
bool BindWindow(const ibv_qp& qp, const WindowBind& bind);
bool InvalidateWindow(const ibv_qp& qp, uint32_t rkey);

}  // namespace simulator
