#pragma once

#include "completion_queue.h"
#include "protection_domain.h"
#include "shared_arrays.h"
#include "shared_receive_queue.h"

namespace rdma {

// The records of a send queue, which TypeScript writes into an array that it shows to nobody.
struct SendRing {
  Napi::Reference<Napi::Int32Array> array;
  const SendRecord* records = nullptr;
  uint32_t mask = 0;
  uint32_t slot = 0;
};

struct QueuePair final : Resource {
  static constexpr Kind kKind = Kind::kQueuePair;

  void Detach() override { send_ring.array.Reset(); }
  void Destroy() override;

  std::shared_ptr<ProtectionDomain> domain;
  std::shared_ptr<CompletionQueue> send_cq;
  std::shared_ptr<CompletionQueue> recv_cq;
  std::shared_ptr<SharedReceiveQueue> srq;
  std::vector<ibv_ah_attr> groups;  // A queue pair cannot be destroyed while attached to one.
  ibv_qp* qp = nullptr;
  ibv_qp_cap granted{};
  bool writes_for_empty_reads = false;
  SendRing send_ring;
};

// Attributes for ibv_modify_qp, with the mask of those that are set.
struct QpChange {
  explicit QpChange(const Napi::Object& properties);

  // Replaces those of `target`'s attributes that both masks name.
  void Override(ibv_qp_attr& target, int target_mask) const;

  ibv_qp_attr attributes{};
  int mask = 0;
};

void ExportQueuePair(Exports& exports);

}  // namespace rdma
