// UD queue pairs, address handles and multicast.
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "queue_pair.h"

namespace simulator {
namespace {

uint16_t ChecksumOf(const iphdr& header) {
  uint16_t words[sizeof header / 2];
  memcpy(words, &header, sizeof header);
  uint32_t sum = 0;
  for (uint16_t word : words) sum += word;
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return ~sum;
}

// The 40 bytes before a datagram. An IPv4 header takes the last 20, and the rest is undefined.
std::vector<uint8_t> RouteHeaderOf(const Packet& packet) {
  std::vector<uint8_t> bytes(sizeof(ip6_hdr));
  if (packet.source.IsV4()) {
    iphdr header{};
    header.version = 4;
    header.ihl = 5;
    header.tos = packet.traffic_class;
    header.ttl = 64;
    header.protocol = IPPROTO_UDP;
    memcpy(&header.saddr, &packet.source.bytes[12], 4);
    memcpy(&header.daddr, &packet.destination.bytes[12], 4);
    header.check = ChecksumOf(header);
    host().chance.Scramble(bytes.data(), 20);
    memcpy(&bytes[20], &header, sizeof header);
  } else {
    ip6_hdr header{};
    header.ip6_flow = htonl(6 << 28 | packet.traffic_class << 20);
    header.ip6_nxt = IPPROTO_UDP;
    header.ip6_hlim = 64;
    memcpy(&header.ip6_src, packet.source.bytes.data(), 16);
    memcpy(&header.ip6_dst, packet.destination.bytes.data(), 16);
    memcpy(bytes.data(), &header, sizeof header);
  }
  return bytes;
}

void ReceiveDatagram(QueuePair& qp, const Packet& packet) {
  const bool ready = qp.state == IBV_QPS_RTR || qp.state == IBV_QPS_RTS;
  if (qp.qp_type != IBV_QPT_UD || !ready || qp.gate->silenced) return;
  if (packet.qkey != qp.attributes.qkey || !TakeReceive(qp)) return;
  std::vector<uint8_t> bytes = RouteHeaderOf(packet);
  bytes.insert(bytes.end(), packet.payload.begin(), packet.payload.end());
  const ibv_wc_status status = FillReceive(qp, 0, bytes);
  if (status == IBV_WC_SUCCESS) return FinishReceive(qp, packet);
  FailReceive(qp, status);
  EnterError(qp);
}

std::vector<Ip>::iterator FindGroup(QueuePair& qp, const Ip& group) {
  return std::find(qp.groups.begin(), qp.groups.end(), group);
}

}  // namespace

int CheckPath(ibv_context* context, const ibv_ah_attr& path) {
  const std::vector<Ip> gids = GidsOf(DeviceOf(context));
  if (!path.is_global || path.port_num != 1 || path.grh.sgid_index >= gids.size()) return EINVAL;
  const Ip peer = Ip::Of(path.grh.dgid);
  if (peer.IsV4() != gids[path.grh.sgid_index].IsV4()) return EINVAL;
  if (peer.IsMulticast() || std::count(gids.begin(), gids.end(), peer) > 0) return 0;
  return IsOnASubnet(peer) ? ETIMEDOUT : ENETUNREACH;
}

void TransmitDatagram(QueuePair& qp, const Send& send, Packet packet) {
  const auto& target = send.request.wr.ud;
  packet.kind = PacketKind::kDatagram;
  packet.to_qp = target.remote_qpn;
  // A key with its top bit set stands for the sender's own.
  packet.qkey = target.remote_qkey >> 31 ? qp.attributes.qkey : target.remote_qkey;
  packet.source = GidsOf(DeviceOf(qp.context))[send.path.grh.sgid_index];
  packet.destination = Ip::Of(send.path.grh.dgid);
  packet.traffic_class = send.path.grh.traffic_class;
  if (packet.destination.IsMulticast()) {
    for (pid_t process : host().claims.OtherProcesses()) {
      packet.to_process = process;
      Transmit(packet, qp.gate.get());
    }
    packet.to_process = host().pid;
  } else {
    packet.to_process = host().claims.OwnerOfQp(packet.to_qp);
  }
  Transmit(std::move(packet), qp.gate.get());
}

void OnDatagram(const Packet& packet) {
  if (!packet.destination.IsMulticast()) {
    if (QueuePair* qp = FindQueuePair(packet.to_qp)) ReceiveDatagram(*qp, packet);
  } else if (packet.to_qp == kMulticastQp) {
    for (const auto& [number, qp] : host().queue_pairs) {
      if (FindGroup(*qp, packet.destination) != qp->groups.end()) ReceiveDatagram(*qp, packet);
    }
  }
}

EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* path) {
  Call call("ibv_create_ah");
  Domain* domain = call.Find<Domain>(pd);
  if (domain == nullptr) return NullWith(EINVAL);
  if (DeviceOf(pd->context).IsIwarp()) return NullWith(EOPNOTSUPP);
  if (int error = CheckPath(pd->context, *path)) return NullWith(error);
  if (int error = call.InjectedFailure()) return NullWith(error);
  AddressHandle* address = host().Create<AddressHandle>();
  address->context = pd->context;
  address->pd = pd;
  address->path = *path;
  ++domain->children;
  return address;
}

EXPORT int ibv_destroy_ah(ibv_ah* ah) {
  Call call("ibv_destroy_ah");
  AddressHandle* address = call.Find<AddressHandle>(ah);
  if (address == nullptr) return EINVAL;
  for (const QueuePair* qp : DomainOf(ah->pd).queue_pairs) {
    if (qp->qp_type != IBV_QPT_UD || qp->state == IBV_QPS_ERR) continue;
    const auto names_it = [&](const Send& send) { return send.request.wr.ud.ah == ah; };
    if (std::any_of(qp->sends.begin(), qp->sends.end(), names_it)) {
      call.Violation("posted work names the address handle");
    }
  }
  --DomainOf(ah->pd).children;
  host().Destroy(*address);
  return 0;
}

EXPORT int ibv_attach_mcast(ibv_qp* handle, const ibv_gid* gid, uint16_t) {
  Call call("ibv_attach_mcast");
  QueuePair* qp = call.Find<QueuePair>(handle);
  const Ip group = Ip::Of(*gid);
  if (qp == nullptr || qp->qp_type != IBV_QPT_UD || !group.IsMulticast()) return EINVAL;
  if (int error = call.InjectedFailure()) return error;
  if (FindGroup(*qp, group) == qp->groups.end()) qp->groups.push_back(group);
  return 0;
}

EXPORT int ibv_detach_mcast(ibv_qp* handle, const ibv_gid* gid, uint16_t) {
  Call call("ibv_detach_mcast");
  QueuePair* qp = call.Find<QueuePair>(handle);
  if (qp == nullptr) return EINVAL;
  const auto found = FindGroup(*qp, Ip::Of(*gid));
  if (found == qp->groups.end()) return EINVAL;
  qp->groups.erase(found);
  return 0;
}

}  // namespace simulator
