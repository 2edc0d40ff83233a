// The path to a peer, to and from JavaScript.
#pragma once

#include <infiniband/verbs.h>
#include <napi.h>

namespace rdma {

// A path with a `gid` gets a global route header.
ibv_ah_attr AddressVectorFromJs(const Napi::Object& path);
Napi::Object AddressVectorToJs(Napi::Env env, const ibv_ah_attr& vector);

}  // namespace rdma
