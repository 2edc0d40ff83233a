#include "packet.h"

#include "connection_manager.h"
#include "host.h"
#include "queue_pair.h"

namespace simulator {
namespace {

// iWARP has one TCP stream for everything. On RoCE, requests, answers and the connection manager's
// messages each keep their own order, and can pass one another.
uint64_t SequenceOf(const Packet& packet) {
  if (packet.iwarp) return uint64_t{packet.from_qp} * 2;
  if (packet.IsConnectionManagement()) return packet.from_id * 7;
  return uint64_t{packet.from_qp} * 2 + (packet.kind == PacketKind::kAnswer);
}

bool Passes(Packet& packet, Gate* gate, std::vector<Packet> Gate::*held) {
  if (gate == nullptr || !gate->silenced || packet.kind == PacketKind::kLoss) return true;
  ReportLoss(packet);
  if (packet.iwarp || packet.IsConnectionManagement()) (gate->*held).push_back(std::move(packet));
  return false;
}

// Packets leave one after another at the line rate. Within one process, the order of the queue
// pairs' numbers stands for the two directions of the link.
Time ArrivalTime(const Packet& packet) {
  Host& self = host();
  const Settings& link = self.settings;
  if (link.latency == 0 && link.line_rate == 0) return 0;
  Time sent = Now();
  if (link.line_rate > 0 && !packet.payload.empty()) {
    const bool is_back = packet.to_process == self.pid && packet.from_qp > packet.to_qp;
    Time& free_at = self.link_free_at[packet.iwarp][is_back];
    sent = free_at = std::max(free_at, sent) + Time(packet.payload.size() * 8 / link.line_rate);
  }
  return sent + Time(link.latency * kMicrosecond);
}

void Deliver(Packet& packet) {
  if (packet.kind == PacketKind::kConnect) return OnConnectRequest(packet);
  if (packet.kind >= PacketKind::kStandIn) return OnOwnersOrder(packet);
  if (packet.kind == PacketKind::kDatagram) return OnDatagram(packet);
  if (packet.IsConnectionManagement()) {
    CmId* id = AddresseeOf(packet);
    if (id != nullptr && Passes(packet, id->gate.get(), &Gate::inbound)) OnCmPacket(*id, packet);
    return;
  }
  QueuePair* qp = FindQueuePair(packet.to_qp);
  if (qp == nullptr || !qp->IsPeerOf(packet)) {
    if (packet.kind == PacketKind::kRequest) ReportLoss(packet);
  } else if (Passes(packet, qp->gate.get(), &Gate::inbound)) {
    if (packet.kind == PacketKind::kRequest) return OnRequest(*qp, packet);
    if (packet.kind == PacketKind::kAnswer) return OnAnswer(*qp, packet);
    OnLoss(*qp, packet);
  }
}

}  // namespace

void Transmit(Packet packet, Gate* gate) {
  Host& self = host();
  packet.from_process = self.pid;
  ++self.packets_sent[packet.iwarp];
  if (!Passes(packet, gate, &Gate::outbound)) return;
  if (gate != nullptr && gate->packets_until_silence > 0) {
    gate->silenced = --gate->packets_until_silence == 0;
  }
  const bool can_be_lost = !packet.iwarp && packet.qp_type == IBV_QPT_RC;
  if (can_be_lost && self.chance.Happens(self.settings.failure_rate)) return ReportLoss(packet);
  packet.arrives_at = ArrivalTime(packet);
  if (packet.to_process == self.pid) return Arrive(std::move(packet));
  if (self.links.Send(packet)) return;
  if (packet.kind == PacketKind::kRequest) ReportLoss(packet);
  if (packet.kind == PacketKind::kConnect) Arrive(ReplyTo(packet, PacketKind::kNoListener));
  if (packet.kind == PacketKind::kAccept || packet.kind == PacketKind::kStandIn) {
    Arrive(ReplyTo(packet, PacketKind::kGone));
  }
}

void Arrive(Packet packet) {
  const uint64_t sequence = SequenceOf(packet);
  const Time on_link = packet.arrives_at == 0 ? 0 : std::max<Time>(packet.arrives_at - Now(), 0);
  host().scheduler.InSequence(sequence, host().Delay() + on_link,
                              [packet = std::move(packet)]() mutable { Deliver(packet); });
}

void ReportLoss(const Packet& packet) {
  if (packet.qp_type != IBV_QPT_RC) return;
  Packet loss(packet.kind);
  static_cast<PacketHeader&>(loss) = packet;
  loss.kind = PacketKind::kLoss;
  if (packet.kind == PacketKind::kRequest) {
    std::swap(loss.from_process, loss.to_process);
    std::swap(loss.from_qp, loss.to_qp);
  }
  if (loss.to_process == host().pid) return Arrive(std::move(loss));
  host().links.Send(loss);
}

void SetSilenced(Gate& gate, bool silenced) {
  gate.silenced = silenced;
  if (silenced) return;
  for (Packet& packet : std::exchange(gate.outbound, {})) Transmit(std::move(packet), &gate);
  for (Packet& packet : std::exchange(gate.inbound, {})) Deliver(packet);
}

void OnProcessEnded(pid_t process) {
  for (const auto& [serial, id] : host().ids) {
    const bool was_owner = ProcessOf(id->owner_serial) == process;
    if (id->peer_process != process && !was_owner) continue;
    Packet gone(was_owner ? PacketKind::kOwnerGone : PacketKind::kGone);
    gone.to_id = serial;
    Arrive(std::move(gone));
  }
  for (const auto& [number, qp] : host().queue_pairs) {
    if (qp->peer_process == process) LoseAllInFlight(*qp);
  }
}

}  // namespace simulator
