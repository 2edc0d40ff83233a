#include "protection_domain.h"

#include "addon.h"

namespace rdma {
namespace {

Napi::Value CreateProtectionDomain(Addon& addon, const Napi::CallbackInfo& info) {
  auto domain = Make<ProtectionDomain>();
  domain->context = addon.handles.Get<Context>(info[0]);
  domain->pd = Create("ibv_alloc_pd", [&] { return ibv_alloc_pd(domain->context->verbs); });
  return Number(info.Env(), addon.handles.Add(domain));
}

}  // namespace

void ExportProtectionDomain(Exports& exports) {
  exports.Function<CreateProtectionDomain>("createProtectionDomain");
}

}  // namespace rdma
