#pragma once

#include "context.h"

namespace rdma {

struct ProtectionDomain final : Resource {
  static constexpr Kind kKind = Kind::kProtectionDomain;

  void Destroy() override { DestroyOnce("ibv_dealloc_pd", ibv_dealloc_pd, pd); }

  std::shared_ptr<Context> context;
  ibv_pd* pd = nullptr;
};

void ExportProtectionDomain(Exports& exports);

}  // namespace rdma
