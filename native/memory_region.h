#pragma once

#include "protection_domain.h"

namespace rdma {

struct MemoryRegion final : Resource {
  static constexpr Kind kKind = Kind::kMemoryRegion;

  void Destroy() override;

  std::shared_ptr<ProtectionDomain> domain;
  std::shared_ptr<void> memory;  // keeps `data` from being freed, and is null for a dma-buf
  uint8_t* data = nullptr;       // for a dma-buf, an offset that only the device may follow
  int dma_buf = -1;
  size_t length = 0;
  uint32_t lkey = 0;
  ibv_mr* mr = nullptr;
};

void ExportMemoryRegion(Exports& exports);

}  // namespace rdma
