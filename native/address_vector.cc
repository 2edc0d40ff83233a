#include "address_vector.h"

#include <arpa/inet.h>

#include "fields.h"
#include "system_error.h"

namespace rdma {
namespace {

const Fields kPathFields = {
    {"port", RDMA_MEMBER(ibv_ah_attr, port_num)},
    {"lid", RDMA_MEMBER(ibv_ah_attr, dlid)},
    {"serviceLevel", RDMA_MEMBER(ibv_ah_attr, sl)},
    {"staticRate", RDMA_MEMBER(ibv_ah_attr, static_rate)},
    {"pathBits", RDMA_MEMBER(ibv_ah_attr, src_path_bits)},
    {"gidIndex", RDMA_MEMBER(ibv_ah_attr, grh.sgid_index)},
    {"trafficClass", RDMA_MEMBER(ibv_ah_attr, grh.traffic_class)},
    {"hopLimit", RDMA_MEMBER(ibv_ah_attr, grh.hop_limit)},
};

}  // namespace

ibv_ah_attr AddressVectorFromJs(const Napi::Object& path) {
  ibv_ah_attr vector{};
  FieldsFromJs(path, &vector, kPathFields);
  Napi::Value gid = path.Get("gid");
  if (gid.IsUndefined()) return vector;
  vector.is_global = 1;
  if (inet_pton(AF_INET6, gid.As<Napi::String>().Utf8Value().c_str(), vector.grh.dgid.raw) != 1) {
    throw SystemError{"inet_pton", EINVAL};
  }
  return vector;
}

Napi::Object AddressVectorToJs(Napi::Env env, const ibv_ah_attr& vector) {
  Napi::Object path = FieldsToJs(env, &vector, kPathFields);
  char text[INET6_ADDRSTRLEN];
  if (vector.is_global) path["gid"] = inet_ntop(AF_INET6, vector.grh.dgid.raw, text, sizeof text);
  return path;
}

}  // namespace rdma
