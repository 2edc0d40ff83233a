#pragma once

#include <napi.h>

namespace rdma {

// False once the environment is ending. Its loop still turns then, before the cleanup hooks run,
// and making an async context there would call the init hooks, whose failure Node treats as fatal.
inline bool CanRunJavaScript(Napi::Env env) {
  Napi::HandleScope scope(env);
  napi_value unused;
  return napi_coerce_to_number(env, env.Undefined(), &unused) == napi_ok;
}

}  // namespace rdma
