#pragma once

#include "protection_domain.h"

namespace rdma {

struct SharedReceiveQueue final : Resource {
  static constexpr Kind kKind = Kind::kSharedReceiveQueue;

  void Destroy() override { DestroyOnce("ibv_destroy_srq", ibv_destroy_srq, srq); }

  std::shared_ptr<ProtectionDomain> domain;
  ibv_srq* srq = nullptr;
  uint32_t max_segments = 0;
};

void ExportSharedReceiveQueue(Exports& exports);

}  // namespace rdma
