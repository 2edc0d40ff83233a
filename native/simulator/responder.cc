// Carries out the requests that reach an RC or UC queue pair.
#include "queue_pair.h"

namespace simulator {
namespace {

// No requester has more in flight.
constexpr size_t kKeptAtomicResults = 256;

// The status that stands for "receiver not ready" in an answer.
constexpr ibv_wc_status kNotReady = IBV_WC_RNR_RETRY_EXC_ERR;

bool Allows(const QueuePair& qp, unsigned access) {
  return qp.IsIwarp() || (qp.attributes.qp_access_flags & access) != 0;
}

Region* TargetOf(const QueuePair& qp, const Packet& request, unsigned access) {
  if (!Allows(qp, access)) return nullptr;
  return FindRemote(qp, request.rkey, request.remote_address, request.message_length, access);
}

bool IsLastPiece(const Packet& request) {
  return request.offset + request.length == request.message_length;
}

// Each of these returns the status that the requester is to see.

ibv_wc_status ServeSend(QueuePair& qp, const Packet& request) {
  if (!TakeReceive(qp)) return kNotReady;
  ibv_wc_status status = FillReceive(qp, request.offset, request.payload);
  if (status == IBV_WC_SUCCESS && IsLastPiece(request)) {
    const bool invalidates = request.opcode == IBV_WR_SEND_WITH_INV;
    if (invalidates && !InvalidateWindow(qp, request.immediate)) status = IBV_WC_REM_INV_REQ_ERR;
    if (status == IBV_WC_SUCCESS) FinishReceive(qp, request);
  }
  if (status == IBV_WC_SUCCESS) return status;
  FailReceive(qp, status);
  return status == IBV_WC_LOC_PROT_ERR ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR;
}

// An operation of no length touches no memory, and its key is not checked.
ibv_wc_status ServeWrite(QueuePair& qp, const Packet& request) {
  const Region* region = TargetOf(qp, request, IBV_ACCESS_REMOTE_WRITE);
  if (region == nullptr && request.message_length > 0) return IBV_WC_REM_ACCESS_ERR;
  const bool notifies = HasImmediate(request.opcode) && IsLastPiece(request);
  if (notifies && !TakeReceive(qp)) return kNotReady;
  if (request.length > 0) {
    WriteRegion(*region, request.remote_address + request.offset, request.payload.data(),
                request.length);
  }
  if (notifies) FinishReceive(qp, request);
  return IBV_WC_SUCCESS;
}

ibv_wc_status ServeRead(QueuePair& qp, const Packet& request, Packet& answer) {
  if (request.message_length == 0) return IBV_WC_SUCCESS;
  const Region* region = TargetOf(qp, request, IBV_ACCESS_REMOTE_READ);
  if (region == nullptr) return IBV_WC_REM_ACCESS_ERR;
  answer.payload.resize(request.length);
  ReadRegion(*region, request.remote_address + request.offset, answer.payload.data(),
             request.length);
  return IBV_WC_SUCCESS;
}

ibv_wc_status ServeAtomic(QueuePair& qp, const Packet& request, Packet& answer) {
  if (request.psn == qp.expected_psn) {
    if (request.remote_address % sizeof(uint64_t) != 0) return IBV_WC_REM_INV_REQ_ERR;
    const Region* region = TargetOf(qp, request, IBV_ACCESS_REMOTE_ATOMIC);
    if (region == nullptr) return IBV_WC_REM_ACCESS_ERR;
    uint64_t before;
    ReadRegion(*region, request.remote_address, &before, sizeof before);
    const bool adds = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const uint64_t after = adds ? before + request.operand : request.swap;
    if (adds || before == request.operand) {
      WriteRegion(*region, request.remote_address, &after, sizeof after);
    }
    if (qp.atomic_results.size() == kKeptAtomicResults) {
      qp.atomic_results.erase(qp.atomic_results.begin());
    }
    qp.atomic_results[request.psn] = before;
  }
  const auto result = qp.atomic_results.find(request.psn);
  if (result == qp.atomic_results.end()) return IBV_WC_REM_INV_REQ_ERR;
  answer.payload.resize(sizeof(uint64_t));
  memcpy(answer.payload.data(), &result->second, sizeof(uint64_t));
  return IBV_WC_SUCCESS;
}

ibv_wc_status Serve(QueuePair& qp, const Packet& request, Packet& answer) {
  if (Fetches(request.opcode)) {
    if (!qp.IsIwarp() && qp.attributes.max_dest_rd_atomic == 0) return IBV_WC_REM_INV_REQ_ERR;
    return IsAtomic(request.opcode) ? ServeAtomic(qp, request, answer)
                                    : ServeRead(qp, request, answer);
  }
  if (request.psn < qp.expected_psn) return IBV_WC_SUCCESS;  // Only its answer was lost.
  return Writes(request.opcode) ? ServeWrite(qp, request) : ServeSend(qp, request);
}

// UC drops a message that it cannot place, or of which it missed a piece.
void ServeUnreliably(QueuePair& qp, const Packet& request) {
  qp.dropping = request.offset > 0 && (qp.dropping || request.psn != qp.expected_psn);
  qp.expected_psn = request.psn + 1;
  if (qp.dropping) return;
  const bool writes = Writes(request.opcode);
  const ibv_wc_status status = writes ? ServeWrite(qp, request) : ServeSend(qp, request);
  qp.dropping = status != IBV_WC_SUCCESS;
  if (qp.dropping && !writes && status != kNotReady) EnterError(qp);
}

// An error that no receive's completion shows is an asynchronous event.
void FailResponder(QueuePair& qp, const Packet& request, ibv_wc_status status) {
  const bool shown = !Writes(request.opcode) && !Fetches(request.opcode) && status != kNotReady;
  if (!shown && !qp.Has(kNoResponderEvents)) {
    qp.Raise(status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
             : status == kNotReady           ? IBV_EVENT_QP_FATAL
                                             : IBV_EVENT_QP_REQ_ERR);
  }
  EnterError(qp);
}

}  // namespace

void OnRequest(QueuePair& qp, const Packet& request) {
  if (qp.state != IBV_QPS_RTR && qp.state != IBV_QPS_RTS) return ReportLoss(request);
  if (!std::exchange(qp.has_received, true) && qp.state == IBV_QPS_RTR)
    qp.Raise(IBV_EVENT_COMM_EST);
  if (qp.qp_type == IBV_QPT_UC) return ServeUnreliably(qp, request);
  if (request.psn > qp.expected_psn) return ReportLoss(request);

  Packet answer = qp.PacketToPeer(PacketKind::kAnswer);
  answer.psn = request.psn;
  answer.attempt = request.attempt;
  answer.offset = request.offset;
  answer.rnr_timer = qp.attributes.min_rnr_timer;
  const ibv_wc_status status = answer.status = Serve(qp, request, answer);
  const bool served = status == IBV_WC_SUCCESS;
  if (served && request.psn == qp.expected_psn) ++qp.expected_psn;
  // iWARP has no negative answer and no retry: it ends the connection.
  if (served || !qp.IsIwarp()) Transmit(std::move(answer), qp.gate.get());
  if (!served && (qp.IsIwarp() || status != kNotReady)) FailResponder(qp, request, status);
}

}  // namespace simulator
