#include "protection_domain.h"

#include "addon.h"

namespace rdma {
namespace {

// (context, inBackground)
Napi::Value CreateProtectionDomain(Addon& addon, const Napi::CallbackInfo& info) {
  auto domain = Make<ProtectionDomain>();
  domain->context = addon.handles.Get<Context>(info[0]);
  return RunHereOrInBackground(
      addon, info[1], [&addon, domain = std::move(domain)]() -> ThreadPool::Finish {
        domain->pd = Create("ibv_alloc_pd", [&] { return ibv_alloc_pd(domain->context->verbs); });
        return [&addon, domain](Napi::Env env) { return Number(env, addon.handles.Add(domain)); };
      });
}

}  // namespace

void ExportProtectionDomain(Exports& exports) {
  exports.Function<CreateProtectionDomain>("createProtectionDomain");
}

}  // namespace rdma
