// Takes work into a send queue, and completes it.
#include "queue_pair.h"

namespace simulator {
namespace {

constexpr uint32_t kLongestPiece = 64 << 10;

bool Supports(const QueuePair& qp, ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_SEND:
      return true;
    case IBV_WR_SEND_WITH_IMM:
      return !qp.IsIwarp();
    case IBV_WR_RDMA_WRITE:
      return qp.qp_type != IBV_QPT_UD;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return qp.qp_type != IBV_QPT_UD && !qp.IsIwarp();
    case IBV_WR_BIND_MW:
      return qp.qp_type != IBV_QPT_UD && DeviceOf(qp.context).Has(kWindowsType1);
    case IBV_WR_RDMA_READ:
    case IBV_WR_SEND_WITH_INV:
      return qp.qp_type == IBV_QPT_RC;
    default:
      return IsAtomic(opcode) && qp.qp_type == IBV_QPT_RC && DeviceOf(qp.context).Has(kAtomics);
  }
}

ibv_wc_opcode CompletionOpcode(ibv_wr_opcode opcode) {
  if (Writes(opcode)) return IBV_WC_RDMA_WRITE;
  if (opcode == IBV_WR_RDMA_READ) return IBV_WC_RDMA_READ;
  if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP) return IBV_WC_COMP_SWAP;
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) return IBV_WC_FETCH_ADD;
  return opcode == IBV_WR_BIND_MW ? IBV_WC_BIND_MW : IBV_WC_SEND;
}

// A message longer than the MTU arrives in several pieces, so that its sender can die in between.
// They are few, since pieces of one MTU each would only be slower.
uint32_t PieceLength(uint32_t length) {
  if (!host().settings.delays) return kLongestPiece;
  return std::clamp<uint32_t>(length / (2 + host().chance.Below(3)), kMtuBytes, kLongestPiece);
}

// How many entries of `sg_list` the provider gives the device.
int SegmentsTaken(const QueuePair& qp, const ibv_send_wr& request) {
  const ibv_wr_opcode opcode = request.opcode;
  if ((request.send_flags & IBV_SEND_INLINE) && qp.Has(kInlinesFirstSegment)) return 1;
  const bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_INV;
  const bool one_sided = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ;
  const bool takes_first =
      (sends && qp.Has(kSendsAbsentSegment)) || (one_sided && qp.Has(kTakesAbsentSegment));
  return std::max(request.num_sge, int{takes_first});
}

int TakeInlineData(Call& call, const QueuePair& qp, Send& send) {
  if (send.length > qp.attributes.cap.max_inline_data || Fetches(send.request.opcode)) {
    return call.Violation("the request cannot be inline");
  }
  for (const ibv_sge& segment : std::exchange(send.segments, {})) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(segment.addr);
    send.inline_data.insert(send.inline_data.end(), bytes, bytes + segment.length);
  }
  return 0;
}

int Enqueue(Call& call, QueuePair& qp, const ibv_send_wr& request) {
  const ibv_wr_opcode opcode = request.opcode;
  const ibv_qp_cap& cap = qp.attributes.cap;
  if (qp.RefusesPosts()) return EINVAL;
  if (qp.state < IBV_QPS_RTS) return call.Violation("the queue pair is not ready to send");
  if (!Supports(qp, opcode)) return call.Violation("the queue pair does not take that opcode");
  const Limits& most = DeviceOf(qp.context).profile->most;
  if (uint32_t(request.num_sge) > cap.max_send_sge ||
      (opcode == IBV_WR_RDMA_READ && uint32_t(request.num_sge) > most.read_segments)) {
    return call.Violation("too many segments");
  }
  if (qp.used_send_slots >= cap.max_send_wr) return ENOMEM;

  Send send{};
  send.request = request;
  send.segments.assign(request.sg_list, request.sg_list + SegmentsTaken(qp, request));
  if (LengthOf(send.segments) > std::min(most.message_bytes, kLargestSegment)) {
    return call.Violation("the message is too long");
  }
  send.length = LengthOf(send.segments);
  if (request.send_flags & IBV_SEND_INLINE) {
    if (int error = TakeInlineData(call, qp, send)) return error;
  }
  if (qp.qp_type == IBV_QPT_UD) {
    const AddressHandle* address = call.Find<AddressHandle>(request.wr.ud.ah);
    if (address == nullptr) return EINVAL;
    send.path = address->path;
    if (send.length > kMtuBytes) send.status = IBV_WC_LOC_LEN_ERR;
  }
  if (IsAtomic(opcode) && send.length != sizeof(uint64_t)) send.status = IBV_WC_LOC_LEN_ERR;
  if (opcode == IBV_WR_RDMA_READ && qp.Has(kChecksEmptyReadSink) && request.num_sge > 0 &&
      host().regions.count(request.sg_list->lkey >> 8) == 0) {
    send.status = IBV_WC_LOC_ACCESS_ERR;
  }
  send.piece_length = PieceLength(send.length);
  uint32_t pieces = send.length == 0 ? 1 : (send.length - 1) / send.piece_length + 1;
  if (opcode == IBV_WR_BIND_MW) {
    const ibv_mw_bind_info& range = request.bind_mw.bind_info;
    if (!call.Find<Window>(request.bind_mw.mw)) return EINVAL;
    if (range.mr != nullptr && !call.Find<Region>(range.mr)) return EINVAL;
    send.bind = {request.bind_mw.rkey, range.mr ? range.mr->lkey : 0, range.addr, range.length,
                 range.mw_access_flags};
    pieces = 0;
  }
  send.first_psn = qp.posted_psn;
  send.end_psn = qp.posted_psn += pieces;
  qp.sends.push_back(std::move(send));
  host().most_sends = std::max(host().most_sends, ++qp.used_send_slots);
  return 0;
}

// The device reads the queue, and the memory that it names, only some time after the post.
void RingDoorbell(QueuePair& qp) {
  if (qp.state == IBV_QPS_ERR) {
    if (!qp.Has(kKeepsSendsAfterError)) FlushSoon(qp);
  } else if (!std::exchange(qp.doorbell_rung, true)) {
    host().Later(qp, [&qp] {
      qp.doorbell_rung = false;
      TransmitSends(qp);
    });
  }
}

}  // namespace

int PostSend(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** refused) {
  Call call("ibv_post_send");
  QueuePair* qp = call.Find<QueuePair>(handle);
  int error = qp == nullptr ? EINVAL : ContextOf(qp->context).opener != credentials ? EACCES : 0;
  if (error != 0) {
    *refused = request;
    return error;
  }
  while (request != nullptr && (error = Enqueue(call, *qp, *request)) == 0) request = request->next;
  if (error != 0) *refused = request;
  RingDoorbell(*qp);
  return PostResult(qp->context, error);
}

int PostWindowBind(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  ibv_send_wr request{}, *refused;
  request.wr_id = bind->wr_id;
  request.opcode = IBV_WR_BIND_MW;
  request.send_flags = bind->send_flags;
  request.bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info};
  const int error = PostSend(qp, &request, &refused);
  if (error == 0) window->rkey = request.bind_mw.rkey;
  return error;
}

void FinishSend(QueuePair& qp, Send& send, ibv_wc_status status) {
  const ibv_send_wr& request = send.request;
  send.finished = true;
  send.segments.clear();
  ++qp.unsignaled_slots;
  const bool signaled = qp.signals_all || (request.send_flags & IBV_SEND_SIGNALED);
  if (status == IBV_WC_SUCCESS && !signaled) return;
  ibv_wc completion = NewCompletion(qp, request.wr_id, status);
  if (status == IBV_WC_SUCCESS) {
    completion.opcode = CompletionOpcode(request.opcode);
    if (!qp.Has(kLeavesGarbage)) completion.wc_flags = 0;
    if (Fetches(request.opcode)) completion.byte_len = send.length;
  }
  static_cast<CompletionQueue*>(qp.send_cq)
      ->Add({completion, &qp, std::exchange(qp.unsignaled_slots, 0)}, false);
}

}  // namespace simulator
