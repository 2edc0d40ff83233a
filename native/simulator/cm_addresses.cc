// Binds identifiers to ports, and resolves addresses, routes and multicast groups.
#include "connection_manager.h"
#include "queue_pair.h"

namespace simulator {
namespace {

constexpr uint16_t kFirstFreePort = 32768;
constexpr uint16_t kFreePorts = 28232;

// librdmacm's own contexts. Here they only name their device, and any other use is a violation.
ibv_context* CmContextOf(Device& device) {
  static std::array<ibv_context, 2> contexts;
  contexts[device.index].device = &device;
  return &contexts[device.index];
}

bool IsIpFamily(const sockaddr* address) {
  return address->sa_family == AF_INET || address->sa_family == AF_INET6;
}

int TakePort(CmId& id, uint16_t port, int first_address, int count) {
  Host& self = host();
  const uint32_t first = CellOf(id.ps == RDMA_PS_UDP, port, first_address);
  // The kernel tells a clash with a wildcard from one with the same address.
  const int taken = count > 1 ? EADDRNOTAVAIL : EADDRINUSE;
  for (int i = 0; i < count; ++i) {
    const auto found = self.ids_by_cell.find(first + i);
    if (found != self.ids_by_cell.end())
      return found->second->cell_count > 1 ? EADDRNOTAVAIL : taken;
  }
  if (!self.claims.Take(first, count)) return taken;
  for (int i = 0; i < count; ++i) self.ids_by_cell[first + i] = &id;
  id.first_cell = first;
  id.cell_count = count;
  return 0;
}

int BindId(CmId& id, const Ip& ip, uint16_t port) {
  if (id.state != CmState::kIdle) return EINVAL;
  // The kernel takes a loopback address as the wildcard.
  const bool everywhere = ip.IsWildcard() || ip.IsLoopback();
  int first = IndexOfLocal(ip), count = 1;
  if (everywhere) {
    first = !ip.IsV4() && id.one_family ? kV4Addresses : 0;
    count = (ip.IsV4() ? kV4Addresses : kLocalAddresses) - first;
  }
  if (first < 0) return EADDRNOTAVAIL;
  if (port != 0 && port < 1024 && geteuid() != 0) return EACCES;
  if (port != 0) {
    if (int error = TakePort(id, port, first, count)) return error;
  } else {
    // Processes that share a seed must not choose alike.
    const uint32_t start = (host().chance.Below(kFreePorts) + host().pid) % kFreePorts;
    for (uint32_t i = 0; id.cell_count == 0; ++i) {
      if (i == kFreePorts) return EADDRNOTAVAIL;
      TakePort(id, port = kFirstFreePort + (start + i) % kFreePorts, first, count);
    }
  }
  id.route.addr.src_storage = ip.WithPort(port);
  if (!everywhere) AttachToDevice(id, *LocalAddresses()[first].device);
  id.state = CmState::kBound;
  return 0;
}

void FailToResolve(CmId& id, int error) {
  id.state = id.cell_count > 0 ? CmState::kBound : CmState::kIdle;
  RaiseEvent(id, NewEvent(id, RDMA_CM_EVENT_ADDR_ERROR, -error));
}

int Resolve(CmId& id, const Ip& peer, int timeout_ms) {
  const int local = IndexOfLocal(peer);
  if (local >= 0 && id.state == CmState::kIdle) {
    if (int error = BindId(id, peer, 0)) return error;
  }
  id.state = CmState::kResolving;
  const bool on_its_device =
      id.verbs != nullptr &&
      (peer.IsMulticast() || (local >= 0 && LocalAddresses()[local].device == id.verbs->device));
  // The kernel resolves a loopback address to no device, and only the next step fails.
  if (on_its_device || (id.verbs == nullptr && (peer.IsLoopback() || peer.IsWildcard()))) {
    id.state = CmState::kAddressResolved;
    RaiseEvent(id, NewEvent(id, RDMA_CM_EVENT_ADDR_RESOLVED));
  } else if (local < 0 && IsOnASubnet(peer)) {
    id.timer.Start(timeout_ms * kMillisecond, [&id] { FailToResolve(id, ETIMEDOUT); });
  } else {
    FailToResolve(id, ENETUNREACH);
  }
  return 0;
}

}  // namespace

uint32_t CellOf(bool datagram_service, uint16_t port, int address_index) {
  return datagram_service << 19 | port << 3 | address_index;
}

void AttachToDevice(CmId& id, Device& device) {
  id.verbs = CmContextOf(device);
  id.port_num = 1;
}

void ReleasePort(CmId& id) {
  if (id.cell_count == 0) return;
  for (uint32_t i = 0; i < id.cell_count; ++i) host().ids_by_cell.erase(id.first_cell + i);
  host().claims.Release(id.first_cell, std::exchange(id.cell_count, 0));
}

ibv_ah_attr PathOf(const CmId& id, const Ip& peer) {
  const std::vector<Ip> gids = GidsOf(DeviceOf(id.verbs));
  const Ip own = Ip::Of(&id.route.addr.src_addr);
  ibv_ah_attr path{};
  path.is_global = path.port_num = 1;
  path.grh.dgid = peer.Gid();
  // The last, since the connection manager prefers RoCE v2.
  path.grh.sgid_index = gids.rend() - std::find(gids.rbegin(), gids.rend(), own) - 1;
  path.grh.hop_limit = 64;
  path.grh.traffic_class = id.type_of_service;
  return path;
}

EXPORT ibv_context** rdma_get_devices(int* count) {
  Call call("rdma_get_devices");
  if (count != nullptr) *count = Devices().size();
  return new ibv_context* [] { CmContextOf(Devices()[0]), CmContextOf(Devices()[1]), nullptr };
}

EXPORT void rdma_free_devices(ibv_context** list) { delete[] list; }

EXPORT int rdma_bind_addr(rdma_cm_id* handle, sockaddr* address) {
  Call call("rdma_bind_addr");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (!IsIpFamily(address)) return MinusOneWith(EAFNOSUPPORT);
  if (int error = call.InjectedFailure()) return MinusOneWith(error);
  return MinusOneWith(BindId(*id, Ip::Of(address), PortOf(address)));
}

EXPORT int rdma_listen(rdma_cm_id* handle, int) {
  Call call("rdma_listen");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->state != CmState::kBound) return MinusOneWith(EINVAL);
  if (int error = call.InjectedFailure()) return MinusOneWith(error);
  for (uint32_t i = 0; i < id->cell_count && id->ps == RDMA_PS_TCP; ++i) {
    const int address = (id->first_cell + i) % 8;
    if (!LocalAddresses()[address].device->IsIwarp()) continue;
    if (int error = HoldTcpPort(*id, address, PortOf(&id->route.addr.src_addr))) {
      CloseTcpSockets(*id);
      return MinusOneWith(error);
    }
  }
  id->state = CmState::kListening;
  return 0;
}

EXPORT int rdma_resolve_addr(rdma_cm_id* handle, sockaddr* source, sockaddr* destination,
                             int timeout_ms) {
  Call call("rdma_resolve_addr");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->state > CmState::kBound || !IsIpFamily(destination)) return MinusOneWith(EINVAL);
  if (int error = call.InjectedFailure()) return MinusOneWith(error);
  if (source != nullptr && source->sa_family != AF_UNSPEC) {
    if (source->sa_family != destination->sa_family) return MinusOneWith(EINVAL);
    // For a wildcard, the route gives the address. Every peer here is local, so that is its own.
    const bool is_wildcard = Ip::Of(source).IsWildcard();
    if (!is_wildcard || (PortOf(source) != 0 && IndexOfLocal(Ip::Of(destination)) >= 0)) {
      const Ip own = Ip::Of(is_wildcard ? destination : source);
      if (int error = BindId(*id, own, PortOf(source))) return MinusOneWith(error);
    }
  }
  const Ip peer = Ip::Of(destination);
  id->route.addr.dst_storage = peer.WithPort(PortOf(destination));
  return MinusOneWith(Resolve(*id, peer, timeout_ms));
}

EXPORT int rdma_resolve_route(rdma_cm_id* handle, int) {
  Call call("rdma_resolve_route");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->verbs == nullptr) return MinusOneWith(call.Violation("the cm_id has no device"));
  if (id->state != CmState::kAddressResolved) return MinusOneWith(EINVAL);
  if (int error = call.InjectedFailure()) return MinusOneWith(error);
  id->state = CmState::kRouteResolved;
  RaiseEvent(*id, NewEvent(*id, RDMA_CM_EVENT_ROUTE_RESOLVED));
  return 0;
}

EXPORT int rdma_join_multicast(rdma_cm_id* handle, sockaddr* address, void* user_context) {
  Call call("rdma_join_multicast");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->verbs == nullptr || id->ps != RDMA_PS_UDP) return MinusOneWith(EINVAL);
  if (id->IsIwarp()) return MinusOneWith(ENOSYS);
  const Ip group = Ip::Of(address);
  // RoCE v2 takes only IPv4 groups.
  if (!group.IsV4() || !group.IsMulticast()) return MinusOneWith(EINVAL);
  if (int error = call.InjectedFailure()) return MinusOneWith(error);
  id->groups.push_back(group);
  CmEvent event = NewEvent(*id, RDMA_CM_EVENT_MULTICAST_JOIN);
  event.param.ud = {user_context, 0, PathOf(*id, group), kMulticastQp, kCmQkey};
  RaiseEvent(*id, std::move(event));
  return 0;
}

EXPORT int rdma_leave_multicast(rdma_cm_id* handle, sockaddr* address) {
  Call call("rdma_leave_multicast");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  const auto found = std::find(id->groups.begin(), id->groups.end(), Ip::Of(address));
  if (found == id->groups.end()) return MinusOneWith(EADDRNOTAVAIL);
  id->groups.erase(found);
  return 0;
}

}  // namespace simulator
