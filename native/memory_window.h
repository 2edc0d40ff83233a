#pragma once

#include "protection_domain.h"

namespace rdma {

struct MemoryWindow final : Resource {
  static constexpr Kind kKind = Kind::kMemoryWindow;

  void Destroy() override { DestroyOnce("ibv_dealloc_mw", ibv_dealloc_mw, mw); }

  std::shared_ptr<ProtectionDomain> domain;
  ibv_mw* mw = nullptr;
};

void ExportMemoryWindow(Exports& exports);

}  // namespace rdma
