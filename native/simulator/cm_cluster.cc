// On iWARP, a process can accept a request with another process's queue pair, as a cluster's
// primary does. The connection then runs in that other process, on a stand-in for the identifier.
// The stand-in takes its owner's orders, and tells it when the connection starts and ends.
#include "connection_manager.h"
#include "queue_pair.h"

namespace simulator {
namespace {

void TellOwner(const CmId& stand_in, PacketKind kind) {
  Packet packet(kind);
  packet.iwarp = true;
  packet.to_id = stand_in.owner_serial;
  packet.to_process = ProcessOf(stand_in.owner_serial);
  packet.from_qp = stand_in.qp_number;
  Transmit(std::move(packet), nullptr);
}

void CreateStandIn(const Packet& order) {
  QueuePair* qp = FindQueuePair(order.from_qp);
  if (!CanCarryStream(qp)) return Transmit(ReplyTo(order, PacketKind::kGone), nullptr);
  CmId& id = NewIdWithoutChannel(RDMA_PS_TCP);
  id.verbs = qp->context;
  id.route.addr.src_storage = order.source.WithPort(order.source_port);
  id.route.addr.dst_storage = order.destination.WithPort(order.destination_port);
  id.passive = true;
  id.state = CmState::kEstablished;
  id.owner_serial = order.from_id;
  id.peer_serial = order.stream;
  id.peer_process = ProcessOf(order.stream);
  id.qp_number = order.from_qp;
  id.peer_qp_number = order.to_qp;
  id.gate = qp->gate;
  (id.driven = qp)->id = &id;
  host().requests_by_peer[id.owner_serial] = &id;
  StartStream(id);
  TellOwner(id, PacketKind::kReady);

  Packet reply = order;
  reply.kind = PacketKind::kAccept;
  reply.from_id = id.serial;
  reply.to_id = id.peer_serial;
  reply.to_process = id.peer_process;
  Transmit(std::move(reply), id.gate.get());
}

}  // namespace

void Delegate(CmId& id, Packet reply) {
  const rdma_addr& ends = id.route.addr;
  reply.kind = PacketKind::kStandIn;
  reply.to_id = 0;
  reply.to_process = id.peer_process = host().claims.OwnerOfQp(id.qp_number);
  reply.stream = id.peer_serial;
  reply.to_qp = id.peer_qp_number;
  reply.source = Ip::Of(&ends.src_addr);
  reply.source_port = PortOf(&ends.src_addr);
  reply.destination = Ip::Of(&ends.dst_addr);
  reply.destination_port = PortOf(&ends.dst_addr);
  id.has_stand_in = true;
  id.state = CmState::kReplySent;
  Transmit(std::move(reply), nullptr);
}

void OrderStandIn(const CmId& owner, PacketKind kind) {
  Packet order(kind);
  order.iwarp = true;
  order.from_id = owner.serial;
  order.from_qp = owner.qp_number;
  order.to_process = owner.peer_process;
  Transmit(std::move(order), nullptr);
}

void OnOwnersOrder(const Packet& order) {
  if (order.kind == PacketKind::kStandIn) return CreateStandIn(order);
  CmId* id = AddresseeOf(order);
  if (id == nullptr) return;
  if (order.kind == PacketKind::kOwnerDisconnects) return DisconnectStream(*id);
  EndStream(*id);
}

void RetireStandIn(CmId& id) {
  TellOwner(id, PacketKind::kGone);
  host().requests_by_peer.erase(id.owner_serial);
  host().ids.erase(id.serial);
  host().Destroy(id);
}

}  // namespace simulator
