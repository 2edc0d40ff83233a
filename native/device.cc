#include "device.h"

#include <arpa/inet.h>
#include <endian.h>
#include <net/if.h>

#include "addon.h"
#include "context.h"
#include "fields.h"

namespace rdma {
namespace {

const Fields kDeviceFields = {
    {"vendorId", RDMA_MEMBER(ibv_device_attr, vendor_id)},
    {"vendorPartId", RDMA_MEMBER(ibv_device_attr, vendor_part_id)},
    {"hardwareVersion", RDMA_MEMBER(ibv_device_attr, hw_ver)},
    {"capabilityFlags", RDMA_MEMBER(ibv_device_attr, device_cap_flags)},
    {"atomicCapability", RDMA_MEMBER(ibv_device_attr, atomic_cap)},
    {"portCount", RDMA_MEMBER(ibv_device_attr, phys_port_cnt)},
    {"maxMrSize", RDMA_MEMBER(ibv_device_attr, max_mr_size)},
    {"maxQp", RDMA_MEMBER(ibv_device_attr, max_qp)},
    {"maxQpWr", RDMA_MEMBER(ibv_device_attr, max_qp_wr)},
    {"maxSge", RDMA_MEMBER(ibv_device_attr, max_sge)},
    {"maxReadSge", RDMA_MEMBER(ibv_device_attr, max_sge_rd)},
    {"maxCq", RDMA_MEMBER(ibv_device_attr, max_cq)},
    {"maxCqe", RDMA_MEMBER(ibv_device_attr, max_cqe)},
    {"maxMr", RDMA_MEMBER(ibv_device_attr, max_mr)},
    {"maxPd", RDMA_MEMBER(ibv_device_attr, max_pd)},
    {"maxResponderResources", RDMA_MEMBER(ibv_device_attr, max_qp_rd_atom)},
    {"maxInitiatorDepth", RDMA_MEMBER(ibv_device_attr, max_qp_init_rd_atom)},
    {"maxMw", RDMA_MEMBER(ibv_device_attr, max_mw)},
    {"maxAh", RDMA_MEMBER(ibv_device_attr, max_ah)},
    {"maxMulticastGroups", RDMA_MEMBER(ibv_device_attr, max_mcast_grp)},
    {"maxSrq", RDMA_MEMBER(ibv_device_attr, max_srq)},
    {"maxSrqWr", RDMA_MEMBER(ibv_device_attr, max_srq_wr)},
    {"maxSrqSge", RDMA_MEMBER(ibv_device_attr, max_srq_sge)},
};

const Fields kPortFields = {
    {"state", RDMA_MEMBER(ibv_port_attr, state)},
    {"maxMtu", RDMA_MEMBER(ibv_port_attr, max_mtu)},
    {"activeMtu", RDMA_MEMBER(ibv_port_attr, active_mtu)},
    {"gidTableLength", RDMA_MEMBER(ibv_port_attr, gid_tbl_len)},
    {"pkeyTableLength", RDMA_MEMBER(ibv_port_attr, pkey_tbl_len)},
    {"maxMessageSize", RDMA_MEMBER(ibv_port_attr, max_msg_sz)},
    {"lid", RDMA_MEMBER(ibv_port_attr, lid)},
    {"activeWidth", RDMA_MEMBER(ibv_port_attr, active_width)},
    {"activeSpeed", RDMA_MEMBER(ibv_port_attr, active_speed)},
    {"linkLayer", RDMA_MEMBER(ibv_port_attr, link_layer)},
    {"flags", RDMA_MEMBER(ibv_port_attr, flags)},
};

using DeviceList = std::unique_ptr<ibv_device*[], decltype(&ibv_free_device_list)>;

DeviceList GetDeviceList() {
  return {Create("ibv_get_device_list", [] { return ibv_get_device_list(nullptr); }),
          ibv_free_device_list};
}

Napi::Value ListDevices(Addon&, const Napi::CallbackInfo& info) {
  DeviceList devices = GetDeviceList();
  Napi::Array list = Napi::Array::New(info.Env());
  for (uint32_t i = 0; devices[i] != nullptr; ++i) {
    Napi::Object device = Napi::Object::New(info.Env());
    device["name"] = ibv_get_device_name(devices[i]);
    device["guid"] = Napi::BigInt::New(info.Env(), be64toh(ibv_get_device_guid(devices[i])));
    device["iwarp"] = devices[i]->transport_type == IBV_TRANSPORT_IWARP;
    list[i] = device;
  }
  return list;
}

Napi::Value CopiesOnFork(Addon&, const Napi::CallbackInfo& info) {
  return Napi::Boolean::New(info.Env(), ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
}

Napi::Value QueryDevice(Addon& addon, const Napi::CallbackInfo& info) {
  ibv_device_attr_ex extended{};
  Check("ibv_query_device_ex",
        ibv_query_device_ex(addon.handles.Get<Context>(info[0])->verbs, nullptr, &extended));
  const ibv_device_attr& attributes = extended.orig_attr;
  Napi::Object result = FieldsToJs(info.Env(), &attributes, kDeviceFields);
  result["onDemandPaging"] = (extended.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0;
  result["firmware"] = std::string(attributes.fw_ver, strnlen(attributes.fw_ver, 64));
  return result;
}

Napi::Value QueryPort(Addon& addon, const Napi::CallbackInfo& info) {
  ibv_port_attr attributes{};
  Check("ibv_query_port",
        ibv_query_port(addon.handles.Get<Context>(info[0])->verbs, Uint32(info[1]), &attributes));
  return FieldsToJs(info.Env(), &attributes, kPortFields);
}

Napi::Value QueryPkey(Addon& addon, const Napi::CallbackInfo& info) {
  __be16 pkey;
  Check("ibv_query_pkey", ibv_query_pkey(addon.handles.Get<Context>(info[0])->verbs,
                                         Uint32(info[1]), Uint32(info[2]), &pkey));
  return Number(info.Env(), ntohs(pkey));
}

// The entries in use, of every port. The second argument is the tables' total length.
Napi::Value QueryGids(Addon& addon, const Napi::CallbackInfo& info) {
  std::vector<ibv_gid_entry> entries(Uint32(info[1]));
  ssize_t count = ibv_query_gid_table(addon.handles.Get<Context>(info[0])->verbs, entries.data(),
                                      entries.size(), 0);
  if (count < 0) throw SystemError{"ibv_query_gid_table", static_cast<int>(-count)};
  Napi::Array list = Napi::Array::New(info.Env());
  for (uint32_t i = 0; i < count; ++i) {
    char text[INET6_ADDRSTRLEN];
    Napi::Object entry = Napi::Object::New(info.Env());
    entry["port"] = entries[i].port_num;
    entry["index"] = entries[i].gid_index;
    entry["type"] = entries[i].gid_type;
    entry["gid"] = inet_ntop(AF_INET6, entries[i].gid.raw, text, sizeof text);
    // The lookup takes a socket. An entry without an interface would misreport a lack of those.
    if (entries[i].ndev_ifindex != 0) {
      if (if_indextoname(entries[i].ndev_ifindex, text) != nullptr) {
        entry["interface"] = text;
      } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) {
        throw SystemError{"if_indextoname", errno};
      }
    }
    list[i] = entry;
  }
  return list;
}

}  // namespace

ibv_context* OpenDevice(const std::string& name) {
  DeviceList devices = GetDeviceList();
  for (size_t i = 0; devices[i] != nullptr; ++i) {
    if (name != ibv_get_device_name(devices[i])) continue;
    return Create("ibv_open_device", [&] { return ibv_open_device(devices[i]); });
  }
  throw SystemError{"ibv_open_device", ENODEV};
}

void ExportDevices(Exports& exports) {
  exports.Function<ListDevices>("listDevices");
  exports.Function<CopiesOnFork>("copiesOnFork");
  exports.Function<QueryDevice>("queryDevice");
  exports.Function<QueryPort>("queryPort");
  exports.Function<QueryPkey>("queryPkey");
  exports.Function<QueryGids>("queryGids");
  exports.Constants("portState", {{"down", IBV_PORT_DOWN},
                                  {"init", IBV_PORT_INIT},
                                  {"armed", IBV_PORT_ARMED},
                                  {"active", IBV_PORT_ACTIVE}});
  exports.Constants("deviceFlag", {{"windowType1", IBV_DEVICE_MEM_WINDOW},
                                   {"windowType2", IBV_DEVICE_MEM_WINDOW_TYPE_2A |
                                                       IBV_DEVICE_MEM_WINDOW_TYPE_2B}});
  exports.Constants("portFlag", {{"needsGlobalRoute", IBV_QPF_GRH_REQUIRED}});
  exports.Constants("linkLayer", {{"ethernet", IBV_LINK_LAYER_ETHERNET}});
  exports.Constants("gidType", {{"ib", IBV_GID_TYPE_IB},
                                {"roce-v1", IBV_GID_TYPE_ROCE_V1},
                                {"roce-v2", IBV_GID_TYPE_ROCE_V2}});
}

}  // namespace rdma
