#include "addon.h"

#include <unistd.h>

#include "address_handle.h"
#include "cm_id.h"
#include "completion_queue.h"
#include "context.h"
#include "device.h"
#include "event_channel.h"
#include "memory_region.h"
#include "memory_window.h"
#include "protection_domain.h"
#include "queue_pair.h"
#include "receive_requests.h"
#include "send_requests.h"
#include "shared_listener.h"
#include "shared_receive_queue.h"
#include "teardown.h"

namespace rdma {
namespace {

// The handle is dead at once. The kernel object goes with the last reference, normally this one.
auto Releaser(Addon& addon, const Napi::Value& handle) {
  return [resource = addon.handles.Remove(Uint32(handle))] {
    if (resource.use_count() == 1 && !resource->Inherited()) resource->Destroy();
  };
}

Napi::Value Release(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, Releaser(addon, info[0]));
}

Napi::Value ReleaseNow(Addon& addon, const Napi::CallbackInfo& info) {
  Releaser(addon, info[0])();
  return info.Env().Undefined();
}

Napi::Value Unwatch(Addon& addon, const Napi::CallbackInfo& info) {
  addon.handles.Any(Uint32(info[0])).Detach();
  return info.Env().Undefined();
}

Napi::Value IsStale(Addon& addon, const Napi::CallbackInfo& info) {
  const Resource& resource = addon.handles.Any(Uint32(info[0]));
  return Napi::Boolean::New(info.Env(), resource.Inherited() || resource.Refused());
}

Napi::Object Initialize(Napi::Env env, Napi::Object object) {
  // N-API's promise of a stable ABI does not cover libuv, whose handles the addon embeds.
  if (uv_version() >> 16 != UV_VERSION_MAJOR) {
    throw Napi::Error::New(env, "The addon was compiled for another major version of libuv.");
  }
  InstallForkGuard();
  uv_loop_t* loop = nullptr;
  NAPI_THROW_IF_FAILED(env, napi_get_uv_event_loop(env, &loop), object);
  auto* addon = new Addon(env, loop);
  NAPI_THROW_IF_FAILED(env, napi_add_async_cleanup_hook(env, TearDown, addon, nullptr), object);

  Napi::ArrayBuffer shared = Napi::ArrayBuffer::New(env, sizeof(SharedArrays));
  addon->shared = static_cast<SharedArrays*>(shared.Data());
  addon->shared_buffer = Napi::Persistent(shared);
  AddonSlot::For(env).Claim(*addon);
  object["sharedArrays"] = shared;
  object["pageSize"] = Number(env, sysconf(_SC_PAGESIZE));

  Exports exports(*addon, object);
  exports.Function<Release>("release");
  exports.Function<ReleaseNow>("releaseNow");
  exports.Function<Unwatch>("unwatch");
  exports.Function<IsStale>("isStale");
  ExportBudget(exports);
  ExportDevices(exports);
  ExportContext(exports);
  ExportProtectionDomain(exports);
  ExportMemoryRegion(exports);
  ExportMemoryWindow(exports);
  ExportAddressHandle(exports);
  ExportSharedReceiveQueue(exports);
  ExportCompletionQueue(exports);
  ExportQueuePair(exports);
  ExportLayouts(exports);
  ExportSendRequests(exports);
  ExportReceiveRequests(exports);
  ExportEventChannel(exports);
  ExportCmId(exports);
  ExportSharedListener(exports);
  return object;
}

}  // namespace

NODE_API_MODULE(rdma, Initialize)

}  // namespace rdma
