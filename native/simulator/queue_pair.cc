#include "queue_pair.h"

#include "connection_manager.h"
#include "garbage.h"

namespace simulator {
namespace {

struct Masks {
  int required, optional;
};

// The attributes that a transition takes, from the table of "Modify Queue Pair" in the InfiniBand
// specification. Alternate paths and SQD are not simulated.
std::optional<Masks> MasksFor(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  const bool ud = type == IBV_QPT_UD, rc = type == IBV_QPT_RC;
  const int rights = ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int place = IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights;
  const int while_ready = IBV_QP_CUR_STATE | rights | (rc ? IBV_QP_MIN_RNR_TIMER : 0);
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Masks{0, 0};
  if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) return Masks{place, 0};
  if (from == IBV_QPS_INIT && to == IBV_QPS_INIT) return Masks{0, place};
  if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
    const int peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const int reliable = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    return Masks{(ud ? 0 : peer) | (rc ? reliable : 0), IBV_QP_PKEY_INDEX | rights};
  }
  if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
    const int reliable =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    return Masks{IBV_QP_SQ_PSN | (rc ? reliable : 0), while_ready};
  }
  if (from == IBV_QPS_RTS && to == IBV_QPS_RTS) return Masks{0, while_ready};
  return std::nullopt;
}

int CheckChange(const QueuePair& qp, const ibv_qp_attr& wanted, int mask, ibv_qp_state to) {
  // An iWARP driver takes the queue pair to RTS itself, and has no use for the attributes.
  if (qp.IsIwarp()) return to == IBV_QPS_ERR || qp.state <= IBV_QPS_INIT ? 0 : EINVAL;
  const auto masks = MasksFor(qp.qp_type, qp.state, to);
  if (!masks || (mask & masks->required) != masks->required) return EINVAL;
  if (mask & ~(masks->required | masks->optional | IBV_QP_STATE)) return EINVAL;
  const Limits& most = DeviceOf(qp.context).profile->most;
  const bool invalid =
      ((mask & IBV_QP_PORT) && wanted.port_num != 1) ||
      ((mask & IBV_QP_PKEY_INDEX) && wanted.pkey_index != 0) ||
      ((mask & IBV_QP_PATH_MTU) && (wanted.path_mtu < 1 || wanted.path_mtu > IBV_MTU_4096)) ||
      ((mask & IBV_QP_TIMEOUT) && wanted.timeout > 31) ||
      ((mask & IBV_QP_MIN_RNR_TIMER) && wanted.min_rnr_timer > 31) ||
      ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && wanted.max_rd_atomic > most.initiator_depth) ||
      ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && wanted.max_dest_rd_atomic > most.responder_resources);
  if (invalid) return EINVAL;
  return mask & IBV_QP_AV ? CheckPath(qp.context, wanted.ah_attr) : 0;
}

void ApplyChange(QueuePair& qp, const ibv_qp_attr& wanted, int mask) {
  const auto copy = [&](int flag, auto member) {
    if (mask & flag) qp.attributes.*member = wanted.*member;
  };
  copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
  copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  if (mask & IBV_QP_DEST_QPN) qp.peer_process = host().claims.OwnerOfQp(wanted.dest_qp_num);
  if (mask & IBV_QP_RQ_PSN) qp.expected_psn = wanted.rq_psn & 0xffffff;
  if (mask & IBV_QP_SQ_PSN) {
    qp.unanswered_psn = qp.next_psn = qp.posted_psn = wanted.sq_psn & 0xffffff;
  }
}

void StopTransmitting(QueuePair& qp) {
  qp.retry_timer.Stop();
  qp.waits_to_retry = false;
  qp.cursor = qp.bytes_in_flight = qp.retries = qp.rnr_retries = 0;
  qp.lengths_in_flight.clear();
  qp.lost_psn.reset();
  qp.stalled_since.reset();
  ++qp.attempt;
  if (qp.id != nullptr) EndStream(*qp.id);
}

// Drops all work with no completion.
void Reset(QueuePair& qp) {
  qp.state = IBV_QPS_RESET;
  StopTransmitting(qp);
  qp.sends.clear();
  qp.receives.clear();
  qp.filling.reset();
  qp.atomic_results.clear();
  qp.used_send_slots = qp.unsignaled_slots = 0;
  qp.has_received = false;
  static_cast<CompletionQueue*>(qp.send_cq)->Forget(qp);
  static_cast<CompletionQueue*>(qp.recv_cq)->Forget(qp);
}

void FlushSends(QueuePair& qp) {
  for (Send& send : qp.sends) {
    if (!send.finished) FinishSend(qp, send, IBV_WC_WR_FLUSH_ERR);
  }
  qp.sends.clear();
}

void FlushReceives(QueuePair& qp) {
  if (qp.srq != nullptr && qp.Has(kLosesPartialSharedReceive)) qp.filling.reset();
  while (qp.filling || (qp.srq == nullptr && TakeReceive(qp))) FailReceive(qp, IBV_WC_WR_FLUSH_ERR);
}

// 0 if all are taken.
uint32_t FreeQpNumber(const Device& device) {
  Host& self = host();
  const uint32_t first = self.claims.first_qp_number() + device.index * kQueuePairsPerDevice;
  for (uint32_t i = 0; i < kQueuePairsPerDevice; ++i) {
    const uint32_t index = device.Has(kReusesQpNumbers) ? i : self.last_qp_index++;
    const uint32_t number = first + index % kQueuePairsPerDevice;
    if (self.queue_pairs.count(number) == 0) return number;
  }
  return 0;
}

int CheckCapacity(const Device& device, const ibv_qp_init_attr& wanted) {
  const ibv_qp_type type = wanted.qp_type;
  const bool offered = type == IBV_QPT_RC || (type == IBV_QPT_UD && !device.IsIwarp()) ||
                       (type == IBV_QPT_UC && device.Has(kUnreliableConnected));
  if (!offered) return EOPNOTSUPP;
  const Limits& most = device.profile->most;
  const ibv_qp_cap& cap = wanted.cap;
  const bool own_receives = wanted.srq == nullptr;
  const bool empty = cap.max_send_wr == 0 || (own_receives && cap.max_recv_wr == 0);
  const bool too_large =
      cap.max_send_wr > most.depth || cap.max_send_sge > most.segments ||
      cap.max_inline_data > most.inline_bytes ||
      (own_receives && (cap.max_recv_wr > most.depth || cap.max_recv_sge > most.segments));
  return too_large || (empty && device.Has(kRefusesEmptyQueues)) ? EINVAL : 0;
}

bool CopiesSmallReceives(const Device& device, ibv_qp_type type) {
  if (!device.Has(kCopiesSmallReceives) || type == IBV_QPT_UD) return false;
  const char* setting = getenv("MLX5_SCATTER_TO_CQE");
  return setting == nullptr || strcmp(setting, "0") != 0;
}

// For the caller's own move to ERR. Returns an errno.
int MoveToError(QueuePair& qp) {
  const bool refused = qp.closing && qp.Has(kRefusesWhenClosing);
  if (qp.id != nullptr && qp.state == IBV_QPS_RTS && !refused) ++host().tcp_resets_sent;
  EnterError(qp);
  return refused ? EINVAL : 0;
}

void CountAsChild(QueuePair& qp, int change) {
  DomainOf(qp.pd).children += change;
  static_cast<CompletionQueue*>(qp.send_cq)->children += change;
  static_cast<CompletionQueue*>(qp.recv_cq)->children += change;
  if (qp.srq != nullptr) static_cast<SharedReceiveQueue*>(qp.srq)->children += change;
}

}  // namespace

bool QueuePair::IsPeerOf(const Packet& packet) const {
  return packet.qp_type == qp_type && packet.iwarp == IsIwarp() && packet.stream == stream &&
         packet.from_qp == attributes.dest_qp_num;
}

Packet QueuePair::PacketToPeer(PacketKind packet_kind) const {
  Packet packet(packet_kind);
  packet.iwarp = IsIwarp();
  packet.qp_type = qp_type;
  packet.stream = stream;
  packet.from_qp = qp_num;
  packet.to_qp = attributes.dest_qp_num;
  packet.to_process = peer_process;
  return packet;
}

void QueuePair::Raise(ibv_event_type type) {
  ibv_async_event event{{}, type};
  event.element.qp = this;
  ContextOf(context).Raise(*this, event);
}

QueuePair* FindQueuePair(uint32_t number) {
  const auto found = host().queue_pairs.find(number);
  return found == host().queue_pairs.end() ? nullptr : found->second;
}

int PostResult(ibv_context* context, int error) {
  return DeviceOf(context).Has(kNegativePostErrors) ? -error : error;
}

void FlushSoon(QueuePair& qp) {
  // The two queues of a pair have no order between them.
  const auto flush = [&qp, sends_first = host().chance.Below(2) == 0] {
    if (qp.state != IBV_QPS_ERR) return;
    if (sends_first) FlushSends(qp);
    FlushReceives(qp);
    FlushSends(qp);
  };
  if (qp.Has(kFlushesAtOnce)) return flush();
  host().Later(qp, flush, host().settings.flush_delay * kMillisecond);
}

void EnterError(QueuePair& qp) {
  if (std::exchange(qp.state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  StopTransmitting(qp);
  FlushSoon(qp);
  if (qp.srq != nullptr && !qp.Has(kNoLastWqeEvent)) qp.Raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  Call call("ibv_create_qp");
  if (!call.Find<Domain>(pd) || !call.Find<CompletionQueue>(wanted->send_cq) ||
      !call.Find<CompletionQueue>(wanted->recv_cq) ||
      (wanted->srq != nullptr && !call.Find<SharedReceiveQueue>(wanted->srq))) {
    return NullWith(EINVAL);
  }
  if (wanted->send_cq->context != pd->context || wanted->recv_cq->context != pd->context ||
      (wanted->srq != nullptr && wanted->srq->context != pd->context)) {
    return NullWith(call.Violation("its queues and its domain are of different contexts"));
  }
  const Device& device = DeviceOf(pd->context);
  if (int error = CheckCapacity(device, *wanted)) return NullWith(error);
  if (int error = call.InjectedFailure()) return NullWith(error);
  const uint32_t number = FreeQpNumber(device);
  if (number == 0) return NullWith(ENOMEM);

  ibv_qp_cap cap = wanted->cap;
  if (wanted->srq != nullptr) cap.max_recv_wr = 0;
  const int64_t ring_bytes = device.profile->rings->queue_pair(cap, wanted->qp_type);
  if (ring_bytes < 0) return NullWith(EINVAL);
  Pinning pinning;
  if (int error = pinning.Replace(ring_bytes)) return NullWith(error);
  if (device.Has(kGrantsNoInline)) cap.max_inline_data = 0;
  wanted->cap = cap;
  if (device.Has(kLeavesGarbage)) SpoilUndefined(*wanted);

  QueuePair* qp = host().Create<QueuePair>();
  qp->pinning = pinning;
  qp->copies_small_receives = CopiesSmallReceives(device, wanted->qp_type);
  qp->context = pd->context;
  qp->qp_context = wanted->qp_context;
  qp->pd = pd;
  qp->send_cq = wanted->send_cq;
  qp->recv_cq = wanted->recv_cq;
  qp->srq = wanted->srq;
  qp->qp_num = number;
  qp->qp_type = wanted->qp_type;
  qp->attributes.cap = cap;
  qp->signals_all = wanted->sq_sig_all != 0;
  host().queue_pairs[number] = qp;
  DomainOf(pd).queue_pairs.insert(qp);
  CountAsChild(*qp, 1);
  return qp;
}

EXPORT int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* wanted, int mask) {
  Call call("ibv_modify_qp");
  QueuePair* qp = call.Find<QueuePair>(handle);
  if (qp == nullptr) return EINVAL;
  const ibv_qp_state to = mask & IBV_QP_STATE ? wanted->qp_state : qp->state;
  if (int error = CheckChange(*qp, *wanted, mask, to)) return error;
  if (to == IBV_QPS_RESET) {
    Reset(*qp);
  } else if (to != IBV_QPS_ERR) {
    if (int error = call.InjectedFailure()) return error;
    ApplyChange(*qp, *wanted, mask);
    qp->state = qp->IsIwarp() ? IBV_QPS_INIT : to;
  } else if (qp->state != IBV_QPS_ERR) {
    return MoveToError(*qp);
  } else if (!qp->Has(kKeepsSendsAfterError)) {
    FlushSoon(*qp);
  }
  return 0;
}

EXPORT int ibv_query_qp(ibv_qp* handle, ibv_qp_attr* attributes, int, ibv_qp_init_attr* created) {
  Call call("ibv_query_qp");
  const QueuePair* qp = call.Find<QueuePair>(handle);
  if (qp == nullptr) return EINVAL;
  *attributes = qp->attributes;
  attributes->qp_state = attributes->cur_qp_state = qp->state;
  *created = {qp->qp_context,  qp->send_cq, qp->recv_cq,    qp->srq,
              attributes->cap, qp->qp_type, qp->signals_all};
  if (qp->Has(kLeavesGarbage)) SpoilUndefined(*qp, *attributes);
  return 0;
}

EXPORT int ibv_destroy_qp(ibv_qp* handle) {
  Call call("ibv_destroy_qp");
  QueuePair* qp = call.Find<QueuePair>(handle);
  if (qp == nullptr) return EINVAL;
  if (!qp->groups.empty()) return call.Violation("it is attached to a multicast group", EBUSY);
  if (int error = call.PrepareToDestroy(*qp)) return error;
  Reset(*qp);
  ContextOf(qp->context).WithdrawEventsOf(*qp);
  host().queue_pairs.erase(qp->qp_num);
  DomainOf(qp->pd).queue_pairs.erase(qp);
  CountAsChild(*qp, -1);
  host().Destroy(*qp);
  return 0;
}

}  // namespace simulator
