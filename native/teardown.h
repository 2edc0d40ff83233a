// Releases what an environment leaves open, when its JavaScript can no longer run.
#pragma once

#include <napi.h>

namespace rdma {

// The cleanup hook. It deletes the Addon that `data` points to.
void TearDown(napi_async_cleanup_hook_handle hook, void* data);

}  // namespace rdma
