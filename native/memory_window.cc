#include "memory_window.h"

#include "addon.h"

namespace rdma {
namespace {

Napi::Value CreateMemoryWindow(Addon& addon, const Napi::CallbackInfo& info) {
  auto window = Make<MemoryWindow>();
  window->domain = addon.handles.Get<ProtectionDomain>(info[0]);
  const ibv_mw_type type = Uint32(info[1]) == 1 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2;
  window->mw = Create("ibv_alloc_mw", [&] { return ibv_alloc_mw(window->domain->pd, type); });
  return Number(info.Env(), addon.handles.Add(window));
}

// Each bind that is posted gives the window a new key.
Napi::Value WindowKey(Addon& addon, const Napi::CallbackInfo& info) {
  return Number(info.Env(), addon.handles.Get<MemoryWindow>(info[0])->mw->rkey);
}

}  // namespace

void ExportMemoryWindow(Exports& exports) {
  exports.Function<CreateMemoryWindow>("createMemoryWindow");
  exports.Function<WindowKey>("windowKey");
}

}  // namespace rdma
