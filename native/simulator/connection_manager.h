// The identifiers and event channels of librdmacm, for queue pairs that the caller drives itself.
#pragma once

#include <rdma/rdma_cma.h>

#include "context.h"
#include "packet.h"

namespace simulator {

constexpr uint32_t kCmQkey = 0x01234567;

struct CmEvent : rdma_cm_event, Object {
  using Public = rdma_cm_event;
  static constexpr char kKind[] = "cm_event";

  std::vector<uint8_t> private_data;
  // The identifier that cannot be destroyed until this is acknowledged.
  std::shared_ptr<Object> charged;
};

struct EventChannel : rdma_event_channel, Object {
  using Public = rdma_event_channel;
  static constexpr char kKind[] = "event_channel";

  EventQueue<CmEvent> events;
  uint32_t opener = credentials;
};

enum class CmState {
  kIdle,
  kBound,
  kListening,
  kResolving,
  kAddressResolved,
  kRouteResolved,
  kRequestSent,
  kRequestReceived,
  kReplySent,
  kReplyReceived,
  kEstablished,
  kDisconnectSent,
  kDisconnectReceived,
  kClosed,
};

struct CmId : rdma_cm_id, Object {
  using Public = rdma_cm_id;
  static constexpr char kKind[] = "cm_id";

  bool IsIwarp() const { return verbs != nullptr && DeviceOf(verbs).IsIwarp(); }
  EventChannel& Channel() const { return *static_cast<EventChannel*>(channel); }

  // Unique among all processes.
  uint64_t serial = 0;
  CmState state = CmState::kIdle;
  bool one_family = false;
  uint8_t type_of_service = 0;
  uint8_t ack_timeout = 17;
  // The cells of its port.
  uint32_t first_cell = 0, cell_count = 0;
  std::vector<int> tcp_sockets;
  std::vector<Ip> groups;
  Timer timer;

  bool passive = false;
  pid_t peer_process = 0;
  uint64_t peer_serial = 0;
  uint32_t qp_number = 0, peer_qp_number = 0;
  uint32_t psn = 0, peer_psn = 0;
  // From this side's point of view.
  uint8_t responder_resources = 0, initiator_depth = 0, retry_count = 0, rnr_retry_count = 0;
  std::shared_ptr<Gate> gate;
  // On iWARP, the queue pair that the connection drives.
  QueuePair* driven = nullptr;
  // Whether that queue pair is another process's. `peer_process` is then that process.
  bool has_stand_in = false;
  // Of a stand-in, the identifier that it stands for. Otherwise 0.
  uint64_t owner_serial = 0;
};

inline pid_t ProcessOf(uint64_t serial) { return serial >> 32; }

// cm_id.cc
CmId& NewIdWithoutChannel(rdma_port_space space);
CmId& NewId(EventChannel& channel, rdma_port_space space, void* user_context);
// Null, with errno set, if the identifier cannot be used.
CmId* UsableId(Call& call, rdma_cm_id* handle);
CmEvent NewEvent(CmId& id, rdma_cm_event_type type, int status = 0);
void RaiseEvent(CmId& id, CmEvent event);

// cm_addresses.cc
void AttachToDevice(CmId& id, Device& device);
void ReleasePort(CmId& id);
uint32_t CellOf(bool datagram_service, uint16_t port, int address_index);
ibv_ah_attr PathOf(const CmId& id, const Ip& peer);

// cm_handshake.cc
Packet ReplyTo(const Packet& packet, PacketKind kind);
CmId* AddresseeOf(const Packet& packet);
void OnConnectRequest(const Packet& request);
void OnCmPacket(CmId& id, const Packet& packet);
// Tells the peer of an identifier that is being destroyed.
void LeavePeer(CmId& id);
// Closes an iWARP connection, or the attempt at one.
void EndStream(CmId& id);
// Closes it as rdma_disconnect does.
void DisconnectStream(CmId& id);
bool CanCarryStream(const QueuePair* qp);
void StartStream(CmId& id);

// cm_cluster.cc
// Has the process of the identifier's queue pair send `reply`, and run the connection.
void Delegate(CmId& id, Packet reply);
void OrderStandIn(const CmId& owner, PacketKind kind);
void OnOwnersOrder(const Packet& order);
void RetireStandIn(CmId& id);

// silent_ports.cc
bool UsesSilentPort(const CmId& id);
void SilencePort(uint16_t port, bool silenced);

// tcp_ports.cc
int HoldTcpPort(CmId& id, int address_index, uint16_t port);
bool DialPlainTcpServer(CmId& id, const Packet& request);
void CloseTcpSockets(CmId& id);

}  // namespace simulator
