#pragma once

#include "protection_domain.h"

namespace rdma {

struct AddressHandle final : Resource {
  static constexpr Kind kKind = Kind::kAddressHandle;

  void Destroy() override { DestroyOnce("ibv_destroy_ah", ibv_destroy_ah, ah); }

  std::shared_ptr<ProtectionDomain> domain;
  ibv_ah* ah = nullptr;
};

void ExportAddressHandle(Exports& exports);

}  // namespace rdma
