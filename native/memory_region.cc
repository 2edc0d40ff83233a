#include "memory_region.h"

#include <unistd.h>

#include "addon.h"
#include "backing_store.h"

namespace rdma {
namespace {

size_t Size(const Napi::Value& value) {
  int64_t size = value.As<Napi::Number>().Int64Value();
  if (size < 0) throw SystemError{"ibv_reg_mr", EINVAL};
  return static_cast<size_t>(size);
}

ibv_mr* RegisterPages(const MemoryRegion& region, uint32_t access) {
  ibv_pd* pd = region.domain->pd;
  if (region.dma_buf < 0) {
    return Create("ibv_reg_mr", [&] { return ibv_reg_mr(pd, region.data, region.length, access); });
  }
  const auto offset = reinterpret_cast<uint64_t>(region.data);
  return Create("ibv_reg_dmabuf_mr", [&] {
    return ibv_reg_dmabuf_mr(pd, offset, region.length, offset, region.dma_buf, access);
  });
}

// Every way to register takes (domain, access, inBackground) first. A region without data gets
// new pages, and its result an ArrayBuffer over them.
Napi::Value Register(Addon& addon, const Napi::CallbackInfo& info,
                     std::shared_ptr<MemoryRegion> region) {
  region->domain = addon.handles.Get<ProtectionDomain>(info[0]);
  ThreadPool::Work work = [&addon, region, access = Uint32(info[1])]() -> ThreadPool::Finish {
    std::shared_ptr<Mapping> pages;
    if (region->data == nullptr && region->dma_buf < 0) {
      region->memory = pages = std::make_shared<Mapping>(region->length);
      region->data = pages->data();
    }
    region->mr = RegisterPages(*region, access);
    region->lkey = region->mr->lkey;
    return [&addon, region, pages](Napi::Env env) {
      Napi::Object result = Napi::Object::New(env);
      result["address"] = Napi::BigInt::New(env, reinterpret_cast<uint64_t>(region->data));
      result["rkey"] = region->mr->rkey;
      if (pages) result["pages"] = ArrayBufferOver(env, pages, region->length);
      result["handle"] = addon.handles.Add(region);
      return result;
    };
  };
  region.reset();
  return RunHereOrInBackground(addon, info[2], std::move(work));
}

Napi::Value AllocateRegion(Addon& addon, const Napi::CallbackInfo& info) {
  auto region = Make<MemoryRegion>();
  region->length = Size(info[3]);
  return Register(addon, info, std::move(region));
}

Napi::Value BorrowRegion(Addon& addon, const Napi::CallbackInfo& info) {
  auto region = Make<MemoryRegion>();
  Napi::Uint8Array view = info[3].As<Napi::Uint8Array>();
  region->data = view.Data();
  region->length = view.ElementLength();
  if (region->data == nullptr) throw SystemError{"ibv_reg_mr", EINVAL};
  region->memory = HoldMemory(view);
  return Register(addon, info, std::move(region));
}

// Registers a part of another region's pages again.
Napi::Value ShareRegion(Addon& addon, const Napi::CallbackInfo& info) {
  auto source = addon.handles.Get<MemoryRegion>(info[3]);
  const size_t offset = Size(info[4]);
  auto region = Make<MemoryRegion>();
  region->length = Size(info[5]);
  if (source->dma_buf >= 0) throw SystemError{"ibv_reg_mr", EOPNOTSUPP};
  if (offset > source->length || region->length > source->length - offset) {
    throw SystemError{"ibv_reg_mr", ERANGE};
  }
  region->memory = source->memory;
  region->data = source->data + offset;
  return Register(addon, info, std::move(region));
}

// (domain, access, inBackground, fd, offset, length). A peer addresses it from `offset`.
Napi::Value RegisterDmaBuf(Addon& addon, const Napi::CallbackInfo& info) {
  auto region = Make<MemoryRegion>();
  region->dma_buf = info[3].As<Napi::Number>();
  region->data = reinterpret_cast<uint8_t*>(Size(info[4]));
  region->length = Size(info[5]);
  if (region->dma_buf < 0) throw SystemError{"ibv_reg_dmabuf_mr", EBADF};
  return Register(addon, info, std::move(region));
}

// How far into its first page a view starts, which decides how many pages it pins.
Napi::Value PageOffset(Addon&, const Napi::CallbackInfo& info) {
  auto address = reinterpret_cast<uintptr_t>(info[0].As<Napi::Uint8Array>().Data());
  return Number(info.Env(), address % sysconf(_SC_PAGESIZE));
}

}  // namespace

void MemoryRegion::Destroy() {
  try {
    DestroyOnce("ibv_dereg_mr", ibv_dereg_mr, mr);
  } catch (const SystemError&) {
    new std::shared_ptr<void>(memory);  // The device may still use the pages: never free them.
    throw;
  }
}

void ExportMemoryRegion(Exports& exports) {
  exports.Function<AllocateRegion>("allocateRegion");
  exports.Function<BorrowRegion>("borrowRegion");
  exports.Function<ShareRegion>("shareRegion");
  exports.Function<RegisterDmaBuf>("registerDmaBuf");
  exports.Function<PageOffset>("pageOffset");
  exports.Constants("access", {{"localWrite", IBV_ACCESS_LOCAL_WRITE},
                               {"remoteRead", IBV_ACCESS_REMOTE_READ},
                               {"remoteWrite", IBV_ACCESS_REMOTE_WRITE},
                               {"remoteAtomic", IBV_ACCESS_REMOTE_ATOMIC},
                               {"windows", IBV_ACCESS_MW_BIND},
                               {"onDemand", IBV_ACCESS_ON_DEMAND},
                               {"relaxedOrdering", IBV_ACCESS_RELAXED_ORDERING}});
}

}  // namespace rdma
