#pragma once

#include "completion_queue.h"
#include "protection_domain.h"

namespace rdma {

struct QueuePair final : Resource {
  static constexpr Kind kKind = Kind::kQueuePair;

  void Destroy() override { DestroyOnce("ibv_destroy_qp", ibv_destroy_qp, qp); }

  std::shared_ptr<ProtectionDomain> domain;
  std::shared_ptr<CompletionQueue> send_cq;
  std::shared_ptr<CompletionQueue> recv_cq;
  ibv_qp* qp = nullptr;
  ibv_qp_cap granted{};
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
