// What travels between queue pairs, and between connection identifiers.
#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <vector>

#include "addresses.h"

namespace simulator {

enum class PacketKind : uint8_t {
  // A piece of a send, write, read or atomic. On RC each gets one answer.
  kRequest,
  kAnswer,
  // Tells a requester that no answer will come. It stands in for a running timer, which a busy
  // machine would make expire for a peer that is merely slow.
  kLoss,
  kDatagram,

  kConnect,
  kAccept,
  kReject,
  kNoListener,
  kReady,
  kDisconnect,
  // The identifier was destroyed, or its process ended.
  kGone,

  // From an identifier to its stand-in. See cm_cluster.cc.
  kStandIn,
  kOwnerDisconnects,
  kOwnerGone,
};

struct PacketHeader {
  PacketKind kind;
  bool iwarp;
  pid_t from_process, to_process;
  uint32_t from_qp, to_qp;
  uint64_t from_id, to_id;
  // On iWARP, tells apart connections between the same queue pair numbers.
  uint64_t stream;
  Ip source, destination;

  uint64_t psn;
  // How often the requester has gone back. Answers to an earlier attempt are ignored.
  uint32_t attempt;
  ibv_qp_type qp_type;
  ibv_wr_opcode opcode;
  ibv_wc_status status;
  bool solicited;
  uint8_t rnr_timer;
  // The place of this piece in its message.
  uint32_t offset, length, message_length;
  uint64_t remote_address, operand, swap;
  uint32_t rkey, immediate, qkey;

  bool datagram_service;
  uint16_t source_port, destination_port;
  uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count, traffic_class;

  // On the clock that all processes share. 0 where no link is modelled.
  int64_t arrives_at;
  uint32_t payload_length;

  bool IsConnectionManagement() const { return kind >= PacketKind::kConnect; }
};

struct Packet : PacketHeader {
  explicit Packet(PacketKind packet_kind) : PacketHeader{} { kind = packet_kind; }

  std::vector<uint8_t> payload;
};

// Where the packets of a queue pair and its identifier stop while it is silenced. Those that TCP or
// the connection manager would send again are held, and the others are lost.
struct Gate {
  bool silenced = false;
  // Unless 0, it is silenced when this many more have left.
  uint32_t packets_until_silence = 0;
  std::vector<Packet> outbound, inbound;
};

void Transmit(Packet packet, Gate* gate);

// Delivers it in this process, after a delay.
void Arrive(Packet packet);

void ReportLoss(const Packet& packet);
void SetSilenced(Gate& gate, bool silenced);
void OnProcessEnded(pid_t process);

}  // namespace simulator
