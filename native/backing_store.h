// The owners of JavaScript's memory. A transfer moves an ArrayBuffer's memory to another
// ArrayBuffer, even in another thread, and N-API can neither follow nor forbid that. V8's
// BackingStore moves with the memory, and frees it when its last owner has gone.
#pragma once

#include <napi.h>

#include <memory>

#include "mapping.h"

namespace rdma {

// Keeps the memory under `view` from being freed. Any thread may drop the result.
std::shared_ptr<void> HoldMemory(Napi::TypedArray view);

// Keeps the pages mapped for as long as any thread's JavaScript can reach them.
Napi::Value ArrayBufferOver(Napi::Env env, std::shared_ptr<Mapping> mapping, size_t length);

}  // namespace rdma
