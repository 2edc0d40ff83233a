// Turns a send queue into packets, and goes back to the first unanswered one when it must.
#include "queue_pair.h"

namespace simulator {
namespace {

constexpr size_t kWindowPackets = 256;
constexpr uint32_t kWindowBytes = 256 << 10;
// With Linux's default of 15 retransmissions.
constexpr Time kTcpGivesUp = 924 * kSecond;

// The codes run 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on, and 0 stands for 32.
Time RnrDelay(uint8_t code) {
  if (code == 1) return 10 * kMicrosecond;
  const int step = code == 0 ? 32 : code;
  return ((step % 2 == 0 ? 10 : 15) * kMicrosecond) << step / 2;
}

void FailOldest(QueuePair& qp, ibv_wc_status status) {
  FinishSend(qp, qp.sends.front(), status);
  EnterError(qp);
}

void DropFinished(QueuePair& qp) {
  for (; !qp.sends.empty() && qp.sends.front().finished; --qp.cursor) qp.sends.pop_front();
}

void GoBack(QueuePair& qp) {
  ++qp.attempt;
  qp.next_psn = qp.unanswered_psn;
  qp.cursor = qp.bytes_in_flight = 0;
  qp.lengths_in_flight.clear();
  qp.lost_psn.reset();
  qp.waits_to_retry = true;
}

void Resume(QueuePair& qp) {
  qp.waits_to_retry = false;
  TransmitSends(qp);
}

void AwaitTimeoutIfLost(QueuePair& qp) {
  if (qp.lost_psn != qp.unanswered_psn) return;
  GoBack(qp);
  if (qp.attributes.timeout == 0) return;  // which means forever
  qp.retry_timer.Start(Time{4096} << qp.attributes.timeout, [&qp] {
    const uint32_t allowed = qp.attributes.retry_cnt;
    const bool forever = allowed == 7 && qp.Has(kRetriesForeverAtSeven);
    if (qp.retries++ >= allowed && !forever) return FailOldest(qp, IBV_WC_RETRY_EXC_ERR);
    Resume(qp);
  });
}

void AwaitReceiver(QueuePair& qp, uint8_t rnr_timer) {
  const uint32_t allowed = qp.attributes.rnr_retry;
  if (qp.rnr_retries++ >= allowed && allowed != 7) return FailOldest(qp, IBV_WC_RNR_RETRY_EXC_ERR);
  GoBack(qp);
  qp.retry_timer.Start(RnrDelay(rnr_timer), [&qp] { Resume(qp); });
}

// A NIC keeps the link full, so the window has room for a round trip's bytes too.
double WindowBytes() {
  const Settings& link = host().settings;
  const double bytes_per_microsecond = (link.line_rate > 0 ? link.line_rate : 400) * 125;
  return kWindowBytes + std::min(2 * link.latency * bytes_per_microsecond, 1e9);
}

bool MustWait(const QueuePair& qp, const Send& send) {
  // A retry sends one packet first, since the rest would mostly be dropped again.
  const size_t window = qp.retries + qp.rnr_retries > 0 ? 1 : kWindowPackets;
  if (qp.lengths_in_flight.size() >= window || qp.bytes_in_flight >= WindowBytes()) return true;
  return (send.request.send_flags & IBV_SEND_FENCE) &&
         std::any_of(qp.sends.begin(), qp.sends.begin() + qp.cursor, [](const Send& earlier) {
           return !earlier.finished && Fetches(earlier.request.opcode);
         });
}

// Sets the send's status instead if the device cannot.
void TransmitPiece(QueuePair& qp, Send& send) {
  const ibv_send_wr& request = send.request;
  Packet packet = qp.PacketToPeer(PacketKind::kRequest);
  packet.psn = qp.next_psn;
  packet.attempt = qp.attempt;
  packet.opcode = request.opcode;
  packet.solicited = request.send_flags & IBV_SEND_SOLICITED;
  packet.immediate = request.imm_data;
  packet.message_length = send.length;
  packet.offset = (qp.next_psn - send.first_psn) * send.piece_length;
  packet.length = std::min(send.piece_length, send.length - packet.offset);
  if (IsAtomic(request.opcode)) {
    packet.remote_address = request.wr.atomic.remote_addr;
    packet.rkey = request.wr.atomic.rkey;
    packet.operand = request.wr.atomic.compare_add;
    packet.swap = request.wr.atomic.swap;
  } else if (Writes(request.opcode) || Fetches(request.opcode)) {
    packet.remote_address = request.wr.rdma.remote_addr;
    packet.rkey = request.wr.rdma.rkey;
  }
  if (Fetches(request.opcode)) {
    if (!qp.IsIwarp() && qp.attributes.max_rd_atomic == 0) send.status = IBV_WC_LOC_QP_OP_ERR;
  } else if (request.send_flags & IBV_SEND_INLINE) {
    packet.payload = send.inline_data;
  } else {
    packet.payload.resize(packet.length);
    if (!Gather(qp.pd, send.segments, packet.offset, packet.payload.data(), packet.length)) {
      send.status = IBV_WC_LOC_PROT_ERR;
    }
  }
  if (send.status != IBV_WC_SUCCESS) return;

  const bool reliable = qp.qp_type == IBV_QPT_RC;
  if (reliable) {
    qp.lengths_in_flight.push_back(packet.length);
    qp.bytes_in_flight += packet.length;
  }
  if (qp.qp_type == IBV_QPT_UD) {
    TransmitDatagram(qp, send, std::move(packet));
  } else {
    Transmit(std::move(packet), qp.gate.get());
  }
  if (++qp.next_psn < send.end_psn) return;
  ++qp.cursor;
  if (!reliable || (qp.Has(kCompletesWhenSent) && !Fetches(request.opcode))) {
    FinishSend(qp, send, IBV_WC_SUCCESS);
  }
}

bool PlaceFetchedData(QueuePair& qp, const Send& send, const Packet& answer) {
  // iWARP answers a read with a write to the sink.
  const bool as_write = qp.IsIwarp() && !qp.Has(kReadsIntoLocalMemory);
  return Scatter(qp.pd, send.segments, answer.offset, answer.payload.data(), answer.payload.size(),
                 as_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_LOCAL_WRITE);
}

}  // namespace

void TransmitSends(QueuePair& qp) {
  while (qp.state == IBV_QPS_RTS && !qp.waits_to_retry) {
    DropFinished(qp);
    if (qp.cursor == qp.sends.size()) return;
    Send& send = qp.sends[qp.cursor];
    const bool binds = send.request.opcode == IBV_WR_BIND_MW;
    if (!binds && send.status == IBV_WC_SUCCESS) {
      if (MustWait(qp, send)) return;
      TransmitPiece(qp, send);
    } else if (qp.cursor > 0) {
      return;
    } else if (binds && BindWindow(qp, send.bind)) {
      FinishSend(qp, send, IBV_WC_SUCCESS);
      ++qp.cursor;
    } else {
      FailOldest(qp, binds ? IBV_WC_MW_BIND_ERR : send.status);
    }
  }
}

void OnAnswer(QueuePair& qp, const Packet& answer) {
  if (qp.state != IBV_QPS_RTS || qp.lengths_in_flight.empty()) return;
  if (answer.attempt != qp.attempt || answer.psn != qp.unanswered_psn) return;
  qp.retries = 0;
  if (answer.status == IBV_WC_RNR_RETRY_EXC_ERR) return AwaitReceiver(qp, answer.rnr_timer);
  if (answer.status != IBV_WC_SUCCESS) return FailOldest(qp, answer.status);
  qp.rnr_retries = 0;
  qp.stalled_since.reset();
  qp.retry_timer.Stop();
  ++qp.unanswered_psn;
  qp.bytes_in_flight -= qp.lengths_in_flight.front();
  qp.lengths_in_flight.pop_front();
  // The send is gone already if it completed when it was sent.
  if (!qp.sends.empty() && qp.sends.front().first_psn <= answer.psn) {
    Send& send = qp.sends.front();
    if (!PlaceFetchedData(qp, send, answer)) return FailOldest(qp, IBV_WC_LOC_PROT_ERR);
    if (qp.unanswered_psn == send.end_psn) FinishSend(qp, send, IBV_WC_SUCCESS);
    DropFinished(qp);
  }
  AwaitTimeoutIfLost(qp);
  TransmitSends(qp);
}

void OnLoss(QueuePair& qp, const Packet& loss) {
  if (qp.state != IBV_QPS_RTS || loss.attempt != qp.attempt) return;
  if (loss.psn < qp.unanswered_psn || loss.psn >= qp.next_psn) return;
  if (!qp.IsIwarp()) {
    qp.lost_psn = std::min(loss.psn, qp.lost_psn.value_or(loss.psn));
    AwaitTimeoutIfLost(qp);
  } else if (!qp.stalled_since) {
    qp.stalled_since = Now();
    qp.retry_timer.Start(kTcpGivesUp, [&qp] { EnterError(qp); });
  }
}

void LoseAllInFlight(QueuePair& qp) {
  Packet loss(PacketKind::kLoss);
  loss.attempt = qp.attempt;
  loss.psn = qp.unanswered_psn;
  if (qp.qp_type == IBV_QPT_RC) OnLoss(qp, loss);
}

}  // namespace simulator
