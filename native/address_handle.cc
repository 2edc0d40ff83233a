#include "address_handle.h"

#include "addon.h"
#include "address_vector.h"

namespace rdma {
namespace {

// On RoCE this looks up the neighbour, which can take a second.
Napi::Value CreateAddressHandle(Addon& addon, const Napi::CallbackInfo& info) {
  auto address = Make<AddressHandle>();
  address->domain = addon.handles.Get<ProtectionDomain>(info[0]);
  ibv_ah_attr path = AddressVectorFromJs(info[1].As<Napi::Object>());
  return addon.pool.Run(
      [&addon, address = std::move(address), path]() mutable -> ThreadPool::Finish {
        address->ah =
            Create("ibv_create_ah", [&] { return ibv_create_ah(address->domain->pd, &path); });
        return [&addon, address](Napi::Env env) { return Number(env, addon.handles.Add(address)); };
      });
}

}  // namespace

void ExportAddressHandle(Exports& exports) {
  exports.Function<CreateAddressHandle>("createAddressHandle");
}

}  // namespace rdma
