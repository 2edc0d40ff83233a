// Makes and ends connections, and answers datagram lookups.
#include "connection_manager.h"
#include "garbage.h"
#include "queue_pair.h"

namespace simulator {
namespace {

// As measured on rxe and siw.
constexpr Time kRoceGivesUp = 77 * kSecond;
constexpr Time kIwarpGivesUp = 10 * kSecond;

constexpr int kInvalidServiceId = 8, kConsumerRejection = 28;
constexpr int kLookupUnsupported = 1, kLookupRejected = 2;

bool IsLookup(const CmId& id) { return id.ps == RDMA_PS_UDP; }

size_t PrivateDataLimit(const CmId& id, PacketKind kind) {
  if (id.IsIwarp()) return 252;
  if (IsLookup(id)) return kind == PacketKind::kConnect ? 180 : 136;
  return kind == PacketKind::kConnect ? 56 : kind == PacketKind::kAccept ? 196 : 148;
}

Packet PacketFrom(const CmId& id, PacketKind kind) {
  Packet packet(kind);
  packet.iwarp = id.IsIwarp();
  packet.from_id = id.serial;
  packet.to_id = id.peer_serial;
  packet.to_process = id.peer_process;
  packet.from_qp = id.qp_number;
  packet.psn = id.psn;
  return packet;
}

void Tell(const CmId& id, PacketKind kind) {
  if (!id.has_stand_in) return Transmit(PacketFrom(id, kind), id.gate.get());
  OrderStandIn(id,
               kind == PacketKind::kGone ? PacketKind::kOwnerGone : PacketKind::kOwnerDisconnects);
}

// RoCE always delivers the longest private data, filled with zeros.
int SetPrivateData(const CmId& id, Packet& packet, const void* data, size_t length) {
  const size_t limit = PrivateDataLimit(id, packet.kind);
  if (length > limit) return EINVAL;
  const auto* bytes = static_cast<const uint8_t*>(data);
  if (data != nullptr) packet.payload.assign(bytes, bytes + length);
  if (!id.IsIwarp()) packet.payload.resize(limit);
  return 0;
}

// Fills in a request or its acceptance, and ties the identifier to the caller's queue pair.
int Offer(Call& call, CmId& id, const rdma_conn_param* terms, Packet& packet) {
  if (terms == nullptr)
    return call.Violation("the cm_id has no queue pair, so it needs parameters");
  const Limits& most = DeviceOf(id.verbs).profile->most;
  const auto depth = [](uint8_t wanted, uint32_t limit) {
    return wanted == RDMA_MAX_RESP_RES ? limit : wanted;
  };
  const uint32_t resources = depth(terms->responder_resources, most.responder_resources);
  const uint32_t reads = depth(terms->initiator_depth, most.initiator_depth);
  if (resources > most.responder_resources || reads > most.initiator_depth) return EINVAL;
  if (int error = SetPrivateData(id, packet, terms->private_data, terms->private_data_len)) {
    return error;
  }
  QueuePair* qp = FindQueuePair(terms->qp_num);
  const pid_t owner = host().claims.OwnerOfQp(terms->qp_num);
  const bool is_foreign = id.passive && owner != 0 && owner != host().pid;
  if (id.IsIwarp() && !is_foreign && !CanCarryStream(qp)) return EINVAL;
  if (int error = call.InjectedFailure()) return error;
  if (qp != nullptr) id.gate = qp->gate;
  if (qp != nullptr && UsesSilentPort(id)) id.gate->silenced = true;
  if (qp != nullptr && id.IsIwarp()) (id.driven = qp)->id = &id;
  packet.from_qp = id.qp_number = terms->qp_num;
  packet.responder_resources = id.responder_resources = resources;
  packet.initiator_depth = id.initiator_depth = reads;
  packet.rnr_retry_count = std::min<uint8_t>(terms->rnr_retry_count, 7);
  if (!id.passive) packet.retry_count = id.retry_count = std::min<uint8_t>(terms->retry_count, 7);
  return 0;
}

// Takes over what the peer offered, and makes the event that shows it.
CmEvent TakeOffer(CmId& id, const Packet& offer, rdma_cm_event_type type) {
  id.peer_serial = offer.from_id;
  id.peer_qp_number = offer.from_qp;
  id.peer_psn = offer.psn;
  id.responder_resources = offer.initiator_depth;
  id.initiator_depth = offer.responder_resources;
  id.rnr_retry_count = offer.rnr_retry_count;
  CmEvent event = NewEvent(id, type);
  event.private_data = offer.payload;
  if (IsLookup(id)) {
    if (id.passive) return event;
    event.param.ud = {nullptr, 0, PathOf(id, Ip::Of(&id.route.addr.dst_addr)), offer.from_qp,
                      kCmQkey};
    return event;
  }
  rdma_conn_param& terms = event.param.conn;
  terms.responder_resources = id.responder_resources;
  terms.initiator_depth = id.initiator_depth;
  // iWARP has no retries, and its events have zeros there.
  terms.retry_count = id.IsIwarp() ? 0 : offer.retry_count;
  terms.rnr_retry_count = id.IsIwarp() ? 0 : offer.rnr_retry_count;
  terms.qp_num = id.IsIwarp() ? 0 : offer.from_qp;
  const Device& device = DeviceOf(id.verbs);
  if (id.passive && device.Has(kOffersNoResponderResources)) terms.responder_resources = 0;
  if (id.IsIwarp() && device.Has(kLeavesGarbage)) SpoilUndefinedOnIwarp(terms, id.passive);
  return event;
}

void Enter(CmId& id, CmState state) {
  id.timer.Stop();
  id.state = state;
}

void Close(CmId& id) {
  Enter(id, CmState::kClosed);
  CloseTcpSockets(id);
  if (QueuePair* qp = std::exchange(id.driven, nullptr)) {
    qp->id = nullptr;
    qp->closing = false;
    if (qp->state != IBV_QPS_RESET) EnterError(*qp);
  }
}

void CloseWith(CmId& id, rdma_cm_event_type type, int status = 0) {
  Close(id);
  if (id.owner_serial != 0) return RetireStandIn(id);
  RaiseEvent(id, NewEvent(id, type, status));
}

void AwaitPeer(CmId& id, CmState state, rdma_cm_event_type on_timeout) {
  id.state = state;
  id.timer.Start(id.IsIwarp() ? kIwarpGivesUp : kRoceGivesUp, [&id, on_timeout] {
    Tell(id, PacketKind::kGone);
    CloseWith(id, on_timeout, -ETIMEDOUT);
  });
}

void Establish(CmId& id) {
  Enter(id, CmState::kEstablished);
  RaiseEvent(id, NewEvent(id, RDMA_CM_EVENT_ESTABLISHED));
}

void OnAccepted(CmId& id, const Packet& reply) {
  const bool finished = id.IsIwarp() || IsLookup(id);
  const auto type = finished ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE;
  RaiseEvent(id, TakeOffer(id, reply, type));
  Enter(id, IsLookup(id) ? CmState::kClosed
            : finished   ? CmState::kEstablished
                         : CmState::kReplyReceived);
  id.peer_process = reply.from_process;
  if (id.IsIwarp()) StartStream(id);
}

void OnRefused(CmId& id, const Packet& refusal) {
  const bool listens = refusal.kind != PacketKind::kNoListener;
  int status = listens ? kConsumerRejection : kInvalidServiceId;
  if (IsLookup(id)) status = listens ? kLookupRejected : kLookupUnsupported;
  if (id.IsIwarp()) {
    status = listens == DeviceOf(id.verbs).Has(kSiwRejectionCodes) ? -ECONNRESET : -ECONNREFUSED;
  }
  CmEvent event =
      NewEvent(id, IsLookup(id) ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED, status);
  event.private_data = refusal.payload;
  if (!id.IsIwarp()) event.private_data.resize(PrivateDataLimit(id, PacketKind::kReject));
  Close(id);
  RaiseEvent(id, std::move(event));
}

void EnterTimeWait(CmId& id) {
  Close(id);
  RaiseEvent(id, NewEvent(id, RDMA_CM_EVENT_TIMEWAIT_EXIT));
}

void SendFin(CmId& id) {
  id.driven->closing = true;
  Tell(id, PacketKind::kDisconnect);
  AwaitPeer(id, CmState::kDisconnectSent, RDMA_CM_EVENT_DISCONNECTED);
}

// The device answers a FIN with its own, and is done when that has been acknowledged.
void OnFin(CmId& id) {
  if (id.state == CmState::kEstablished) return SendFin(id);
  EndStream(id);
}

// On RoCE the queue pair is left as it is, and the peer gets its reply only from rdma_disconnect.
void OnDisconnected(CmId& id) {
  if (id.IsIwarp()) return CloseWith(id, RDMA_CM_EVENT_DISCONNECTED);
  RaiseEvent(id, NewEvent(id, RDMA_CM_EVENT_DISCONNECTED));
  if (id.state == CmState::kDisconnectSent) return EnterTimeWait(id);
  Enter(id, CmState::kDisconnectReceived);
}

int RoceAttributes(const CmId& id, ibv_qp_attr& attributes, int& mask) {
  const bool knows_peer = id.state > CmState::kRequestSent && id.state != CmState::kClosed;
  if (attributes.qp_state == IBV_QPS_INIT && id.state != CmState::kClosed) {
    mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    attributes.pkey_index = 0;
    attributes.qp_access_flags = knows_peer ? IBV_ACCESS_REMOTE_WRITE : 0;
    if (knows_peer && id.responder_resources > 0) {
      attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
  } else if (attributes.qp_state == IBV_QPS_RTR && knows_peer) {
    mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    attributes.ah_attr = PathOf(id, Ip::Of(&id.route.addr.dst_addr));
    attributes.path_mtu = kActiveMtu;
    attributes.dest_qp_num = id.peer_qp_number;
    attributes.rq_psn = id.peer_psn;
    attributes.max_dest_rd_atomic = id.responder_resources;
    attributes.min_rnr_timer = 0;
  } else if (attributes.qp_state == IBV_QPS_RTS && knows_peer) {
    mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
    attributes.sq_psn = id.psn;
    attributes.timeout = id.ack_timeout;
    attributes.retry_cnt = id.retry_count;
    attributes.rnr_retry = id.rnr_retry_count;
    attributes.max_rd_atomic = id.initiator_depth;
  } else {
    return EINVAL;
  }
  return 0;
}

}  // namespace

Packet ReplyTo(const Packet& packet, PacketKind kind) {
  Packet reply(kind);
  reply.iwarp = packet.iwarp;
  reply.to_process = packet.from_process;
  reply.to_id = packet.from_id;
  return reply;
}

// A client that gives up before the reply does not know the server's identifier.
CmId* AddresseeOf(const Packet& packet) {
  const auto in = [](const auto& table, uint64_t key) -> CmId* {
    const auto found = table.find(key);
    return found == table.end() ? nullptr : found->second;
  };
  return packet.to_id != 0 ? in(host().ids, packet.to_id)
                           : in(host().requests_by_peer, packet.from_id);
}

void OnConnectRequest(const Packet& request) {
  if (host().silent_ports.count(request.destination_port) > 0) return;
  const int address = IndexOfLocal(request.destination);
  const auto& cells = host().ids_by_cell;
  const auto found =
      cells.find(CellOf(request.datagram_service, request.destination_port, address));
  if (found == cells.end() || found->second->state != CmState::kListening) {
    return Transmit(ReplyTo(request, PacketKind::kNoListener), nullptr);
  }
  CmId& listener = *found->second;
  CmId& id = NewId(listener.Channel(), listener.ps, nullptr);
  AttachToDevice(id, *LocalAddresses()[address].device);
  id.route.addr.src_storage = request.destination.WithPort(request.destination_port);
  id.route.addr.dst_storage = request.source.WithPort(request.source_port);
  id.passive = true;
  id.state = CmState::kRequestReceived;
  id.peer_process = request.from_process;
  id.retry_count = request.retry_count;
  id.type_of_service = request.traffic_class;
  host().requests_by_peer[request.from_id] = &id;
  CmEvent event = TakeOffer(id, request, RDMA_CM_EVENT_CONNECT_REQUEST);
  event.listen_id = &listener;
  listener.Channel().events.Push(std::move(event));
}

void OnCmPacket(CmId& id, const Packet& packet) {
  const PacketKind kind = packet.kind;
  if (id.has_stand_in && id.state != CmState::kClosed) {
    return kind == PacketKind::kReady ? Establish(id) : EndStream(id);
  }
  switch (id.state) {
    case CmState::kRequestSent:
      return kind == PacketKind::kAccept ? OnAccepted(id, packet) : OnRefused(id, packet);
    case CmState::kRequestReceived:
      return Close(id);  // A request gets no events until it is accepted.
    case CmState::kReplySent:
    case CmState::kReplyReceived:
      if (kind == PacketKind::kReady) return Establish(id);
      return kind == PacketKind::kDisconnect ? OnDisconnected(id) : OnRefused(id, packet);
    case CmState::kEstablished:
    case CmState::kDisconnectSent:
      if (kind == PacketKind::kDisconnect && id.IsIwarp()) return OnFin(id);
      if (kind != PacketKind::kReady) OnDisconnected(id);
      return;
    default:
      return;
  }
}

void StartStream(CmId& id) {
  QueuePair& qp = *id.driven;
  qp.stream = id.passive ? id.peer_serial : id.serial;
  qp.peer_process = id.peer_process;
  qp.attributes.dest_qp_num = id.peer_qp_number;
  qp.state = IBV_QPS_RTS;
}

bool CanCarryStream(const QueuePair* qp) {
  return qp != nullptr && qp->IsIwarp() && qp->id == nullptr && qp->state <= IBV_QPS_INIT;
}

void DisconnectStream(CmId& id) {
  if (id.driven == nullptr || id.driven->closing) return;
  const bool waits = id.state == CmState::kEstablished && id.driven->Has(kWaitsForPeerToClose);
  return waits ? SendFin(id) : EndStream(id);
}

void LeavePeer(CmId& id) {
  if (id.state < CmState::kRequestSent || id.state == CmState::kClosed) return;
  Tell(id, PacketKind::kGone);
  Close(id);
}

void EndStream(CmId& id) {
  const bool established = id.state >= CmState::kEstablished;
  Tell(id, PacketKind::kGone);
  if (established) return CloseWith(id, RDMA_CM_EVENT_DISCONNECTED);
  CloseWith(id, RDMA_CM_EVENT_CONNECT_ERROR, -ECONNABORTED);
}

EXPORT int rdma_connect(rdma_cm_id* handle, rdma_conn_param* terms) {
  Call call("rdma_connect");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->state != CmState::kRouteResolved) return MinusOneWith(EINVAL);
  if (IsLookup(*id) && id->IsIwarp()) return MinusOneWith(ENOSYS);
  Packet request = PacketFrom(*id, PacketKind::kConnect);
  const rdma_addr& ends = id->route.addr;
  request.datagram_service = IsLookup(*id);
  request.source = Ip::Of(&ends.src_addr);
  request.source_port = PortOf(&ends.src_addr);
  request.destination = Ip::Of(&ends.dst_addr);
  request.destination_port = PortOf(&ends.dst_addr);
  request.traffic_class = id->type_of_service;
  const int address = IndexOfLocal(request.destination);
  if (address < 0) return MinusOneWith(EINVAL);
  if (int error = Offer(call, *id, terms, request)) return MinusOneWith(error);

  const uint32_t cell = CellOf(IsLookup(*id), request.destination_port, address);
  const pid_t owner = host().ids_by_cell.count(cell) > 0 ? host().pid : host().claims.OwnerOf(cell);
  const bool plain_tcp = owner == 0 && id->IsIwarp() && DialPlainTcpServer(*id, request);
  if (owner == 0 && !plain_tcp && DeviceOf(id->verbs).Has(kSiwRejectionCodes)) {
    std::exchange(id->driven, nullptr)->id = nullptr;
    return MinusOneWith(ECONNREFUSED);
  }
  AwaitPeer(*id, CmState::kRequestSent, RDMA_CM_EVENT_UNREACHABLE);
  request.to_process = id->peer_process = owner;
  if (!plain_tcp) Transmit(std::move(request), id->gate.get());
  return 0;
}

EXPORT int rdma_accept(rdma_cm_id* handle, rdma_conn_param* terms) {
  Call call("rdma_accept");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->state != CmState::kRequestReceived) {
    return MinusOneWith(id->IsIwarp() && id->state == CmState::kClosed ? ECONNRESET : EINVAL);
  }
  if (!id->IsIwarp() && !IsLookup(*id) && terms && terms->initiator_depth > id->initiator_depth &&
      terms->initiator_depth != RDMA_MAX_INIT_DEPTH) {
    call.Violation("the initiator depth is above what the request offered");
  }
  Packet reply = PacketFrom(*id, PacketKind::kAccept);
  if (int error = Offer(call, *id, terms, reply)) return MinusOneWith(error);
  if (id->IsIwarp() && id->driven == nullptr) {
    Delegate(*id, std::move(reply));
    return 0;
  }
  Transmit(std::move(reply), id->gate.get());
  if (IsLookup(*id)) {
    Close(*id);
  } else if (id->IsIwarp()) {
    StartStream(*id);
    Establish(*id);
  } else {
    AwaitPeer(*id, CmState::kReplySent, RDMA_CM_EVENT_UNREACHABLE);
  }
  return 0;
}

EXPORT int rdma_reject(rdma_cm_id* handle, const void* data, uint8_t length) {
  Call call("rdma_reject");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->state != CmState::kRequestReceived && id->state != CmState::kReplyReceived) {
    return MinusOneWith(EINVAL);
  }
  Packet refusal = PacketFrom(*id, PacketKind::kReject);
  if (int error = SetPrivateData(*id, refusal, data, length)) return MinusOneWith(error);
  Transmit(std::move(refusal), id->gate.get());
  Close(*id);
  return 0;
}

EXPORT int rdma_establish(rdma_cm_id* handle) {
  Call call("rdma_establish");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->state != CmState::kReplyReceived) return MinusOneWith(EINVAL);
  Tell(*id, PacketKind::kReady);
  Enter(*id, CmState::kEstablished);
  return 0;
}

EXPORT int rdma_notify(rdma_cm_id* handle, ibv_event_type type) {
  Call call("rdma_notify");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (type != IBV_EVENT_COMM_EST || id->state != CmState::kReplySent) {
    return MinusOneWith(id->state == CmState::kEstablished ? EISCONN : EINVAL);
  }
  Establish(*id);
  return 0;
}

EXPORT int rdma_disconnect(rdma_cm_id* handle) {
  Call call("rdma_disconnect");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->state < CmState::kRequestSent || IsLookup(*id)) return MinusOneWith(EINVAL);
  if (id->has_stand_in) {
    Tell(*id, PacketKind::kDisconnect);
  } else if (id->IsIwarp()) {
    DisconnectStream(*id);
  } else if (id->state == CmState::kEstablished) {
    Tell(*id, PacketKind::kDisconnect);
    AwaitPeer(*id, CmState::kDisconnectSent, RDMA_CM_EVENT_DISCONNECTED);
  } else if (id->state == CmState::kDisconnectReceived) {
    Tell(*id, PacketKind::kDisconnect);
    EnterTimeWait(*id);
  }
  return 0;
}

EXPORT int rdma_init_qp_attr(rdma_cm_id* handle, ibv_qp_attr* attributes, int* mask) {
  Call call("rdma_init_qp_attr");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (id->verbs == nullptr) return MinusOneWith(EINVAL);
  if (id->state == CmState::kListening && !IsLookup(*id)) return MinusOneWith(EINVAL);
  attributes->port_num = 1;
  if (IsLookup(*id)) {
    attributes->pkey_index = 0;
    attributes->qkey = kCmQkey;
    *mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  } else if (id->IsIwarp()) {
    attributes->qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    const bool early = attributes->qp_state != IBV_QPS_RTS;
    *mask = IBV_QP_PORT | (early ? IBV_QP_STATE | IBV_QP_ACCESS_FLAGS : 0);
  } else {
    return MinusOneWith(RoceAttributes(*id, *attributes, *mask));
  }
  return 0;
}

}  // namespace simulator
