// Queue pairs, shared receive queues and address handles.
#pragma once

#include <deque>
#include <optional>

#include "completion_queue.h"
#include "memory.h"
#include "packet.h"

namespace simulator {

constexpr uint32_t kMulticastQp = 0xffffff;

struct Receive {
  uint64_t id;
  Segments segments;
  std::shared_ptr<CarriedMessage> carried = nullptr;
};

struct SharedReceiveQueue : ibv_srq, Object {
  using Public = ibv_srq;
  static constexpr char kKind[] = "srq";

  ibv_srq_attr attributes{};
  std::deque<Receive> receives;
};

struct AddressHandle : ibv_ah, Object {
  using Public = ibv_ah;
  static constexpr char kKind[] = "ah";

  ibv_ah_attr path{};
};

struct Send {
  // Its pointers are stale, and are only compared.
  ibv_send_wr request;
  // Empty if the data is inline, and once the send has finished.
  Segments segments;
  std::vector<uint8_t> inline_data;
  ibv_ah_attr path;
  WindowBind bind;
  uint32_t length, piece_length;
  uint64_t first_psn, end_psn;
  // A local error, to be reported when the send is the oldest.
  ibv_wc_status status;
  bool finished;
};

struct QueuePair : ibv_qp, Object {
  using Public = ibv_qp;
  static constexpr char kKind[] = "qp";

  bool IsIwarp() const { return DeviceOf(context).IsIwarp(); }
  bool Has(Habit habit) const { return DeviceOf(context).Has(habit); }
  bool RefusesPosts() const {
    return Has(kRefusesWhenClosing) && (closing || state == IBV_QPS_ERR);
  }
  bool IsPeerOf(const Packet& packet) const;
  Packet PacketToPeer(PacketKind kind) const;
  void Raise(ibv_event_type type);

  ibv_qp_attr attributes{};
  bool signals_all = false;
  pid_t peer_process = 0;
  std::shared_ptr<Gate> gate = std::make_shared<Gate>();
  std::vector<Ip> groups;
  // On iWARP, the connection that drives it.
  CmId* id = nullptr;
  uint64_t stream = 0;
  // Whether a FIN has been sent or received, and the close is not yet over.
  bool closing = false;

  // As a requester.
  std::deque<Send> sends;
  // The send that `next_psn` is in.
  size_t cursor = 0;
  uint64_t unanswered_psn = 0, next_psn = 0, posted_psn = 0;
  std::optional<uint64_t> lost_psn;
  std::deque<uint32_t> lengths_in_flight;
  uint32_t bytes_in_flight = 0;
  uint32_t attempt = 0, retries = 0, rnr_retries = 0;
  uint32_t used_send_slots = 0, unsignaled_slots = 0;
  bool doorbell_rung = false, waits_to_retry = false;
  Timer retry_timer;
  // On iWARP, since when TCP has had no answer.
  std::optional<Time> stalled_since;

  // As a responder.
  std::deque<Receive> receives;
  std::optional<Receive> filling;
  uint64_t expected_psn = 0;
  // On UC, whether the rest of the present message is dropped.
  bool dropping = false;
  bool has_received = false;
  bool copies_small_receives = false;
  // For answering an atomic again without repeating it.
  std::map<uint64_t, uint64_t> atomic_results;
};

inline bool IsAtomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

inline bool Fetches(ibv_wr_opcode opcode) { return opcode == IBV_WR_RDMA_READ || IsAtomic(opcode); }

inline bool Writes(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

inline bool HasImmediate(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

// queue_pair.cc
QueuePair* FindQueuePair(uint32_t number);
int PostResult(ibv_context* context, int error);
void EnterError(QueuePair& qp);
void FlushSoon(QueuePair& qp);

// send_queue.cc
int PostSend(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused);
int PostWindowBind(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind);
void FinishSend(QueuePair& qp, Send& send, ibv_wc_status status);

// receive_queue.cc
int PostReceive(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** refused);
int PostSharedReceive(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** refused);
// Makes the next receive `qp.filling`, unless there is one. False if none is posted.
bool TakeReceive(QueuePair& qp);
ibv_wc_status FillReceive(QueuePair& qp, uint64_t offset, const std::vector<uint8_t>& bytes);
void FinishReceive(QueuePair& qp, const Packet& last);
void FailReceive(QueuePair& qp, ibv_wc_status status);

// requester.cc
void TransmitSends(QueuePair& qp);
void OnAnswer(QueuePair& qp, const Packet& answer);
void OnLoss(QueuePair& qp, const Packet& loss);
void LoseAllInFlight(QueuePair& qp);

// responder.cc
void OnRequest(QueuePair& qp, const Packet& request);

// datagrams.cc
int CheckPath(ibv_context* context, const ibv_ah_attr& path);
void TransmitDatagram(QueuePair& qp, const Send& send, Packet packet);
void OnDatagram(const Packet& packet);

}  // namespace simulator
