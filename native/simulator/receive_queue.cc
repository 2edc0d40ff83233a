// Takes receives into a queue pair's own queue or a shared one, and completes them.
#include "queue_pair.h"

namespace simulator {
namespace {

constexpr uint32_t kRouteHeaderBytes = 40;
constexpr size_t kLongestCarried = 32;

// As the device reads them.
Segments SegmentsOf(const Device& device, const ibv_recv_wr& request, Habit empty_is_largest) {
  const int count = std::max(request.num_sge, int{device.Has(kTakesAbsentSegment)});
  Segments segments(request.sg_list, request.sg_list + count);
  for (ibv_sge& segment : segments) {
    if (segment.length == 0 && device.Has(empty_is_largest)) segment.length = kLargestSegment;
  }
  return segments;
}

int EnqueueReceives(Call& call, ibv_context* context, std::deque<Receive>& queue, uint32_t depth,
                    uint32_t max_segments, Habit empty_is_largest, ibv_recv_wr* request,
                    ibv_recv_wr** refused) {
  for (; request != nullptr; request = request->next) {
    int error = queue.size() >= depth ? ENOMEM : 0;
    if (uint32_t(request->num_sge) > max_segments) error = call.Violation("too many segments");
    if (request->num_sge == 0 && DeviceOf(context).Has(kRefusesEmptyQueues)) error = EINVAL;
    if (error != 0) {
      *refused = request;
      return PostResult(context, error);
    }
    queue.push_back({request->wr_id, SegmentsOf(DeviceOf(context), *request, empty_is_largest)});
  }
  return 0;
}

void CompleteReceive(QueuePair& qp, const ibv_wc& completion, bool solicited) {
  const CompletionQueue::Entry entry{completion, &qp, 0, std::move(qp.filling->carried)};
  qp.filling.reset();
  static_cast<CompletionQueue*>(qp.recv_cq)->Add(entry, solicited);
}

}  // namespace

int PostReceive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  Call call("ibv_post_recv");
  QueuePair* qp = call.Find<QueuePair>(handle);
  if (qp == nullptr || qp->srq != nullptr || qp->state == IBV_QPS_RESET) {
    *refused = request;
    return qp == nullptr ? EINVAL : call.Violation("the queue pair is in RESET, or has an SRQ");
  }
  if (qp->RefusesPosts()) {
    *refused = request;
    return PostResult(qp->context, EINVAL);
  }
  const ibv_qp_cap& cap = qp->attributes.cap;
  const int result = EnqueueReceives(call, qp->context, qp->receives, cap.max_recv_wr,
                                     cap.max_recv_sge, kEmptySegmentIsLargest, request, refused);
  if (qp->state == IBV_QPS_ERR && !qp->Has(kKeepsReceivesAfterError)) FlushSoon(*qp);
  return result;
}

int PostSharedReceive(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** refused) {
  Call call("ibv_post_srq_recv");
  SharedReceiveQueue* queue = call.Find<SharedReceiveQueue>(srq);
  if (queue == nullptr) {
    *refused = request;
    return EINVAL;
  }
  return EnqueueReceives(call, srq->context, queue->receives, queue->attributes.max_wr,
                         queue->attributes.max_sge, kEmptySharedSegmentIsLargest, request, refused);
}

bool TakeReceive(QueuePair& qp) {
  if (qp.filling) return true;
  auto* shared = static_cast<SharedReceiveQueue*>(qp.srq);
  std::deque<Receive>& queue = shared ? shared->receives : qp.receives;
  if (queue.empty()) return false;
  qp.filling = std::move(queue.front());
  queue.pop_front();
  if (shared != nullptr && queue.size() < shared->attributes.srq_limit) {
    shared->attributes.srq_limit = 0;
    ibv_async_event event{{}, IBV_EVENT_SRQ_LIMIT_REACHED};
    event.element.srq = shared;
    ContextOf(qp.context).Raise(*shared, event);
  }
  return true;
}

ibv_wc_status FillReceive(QueuePair& qp, uint64_t offset, const std::vector<uint8_t>& bytes) {
  const Segments& segments = qp.filling->segments;
  if (offset + bytes.size() > LengthOf(segments)) return IBV_WC_LOC_LEN_ERR;
  // The first piece of a longer message is longer than this.
  if (qp.copies_small_receives && offset == 0 && bytes.size() <= kLongestCarried) {
    qp.filling->carried = std::make_shared<CarriedMessage>(CarriedMessage{segments, bytes});
    return IBV_WC_SUCCESS;
  }
  ibv_pd* pd = qp.srq ? qp.srq->pd : qp.pd;
  return Scatter(pd, segments, offset, bytes.data(), bytes.size()) ? IBV_WC_SUCCESS
                                                                   : IBV_WC_LOC_PROT_ERR;
}

void FinishReceive(QueuePair& qp, const Packet& last) {
  ibv_wc completion = NewCompletion(qp, qp.filling->id, IBV_WC_SUCCESS);
  const bool as_write =
      Writes(last.opcode) || (HasImmediate(last.opcode) && qp.Has(kReportsImmediateAsWrite));
  completion.opcode = as_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  completion.byte_len = last.message_length;
  completion.wc_flags = 0;
  if (HasImmediate(last.opcode)) {
    completion.wc_flags = IBV_WC_WITH_IMM;
    completion.imm_data = last.immediate;
  } else if (last.opcode == IBV_WR_SEND_WITH_INV) {
    completion.wc_flags = qp.Has(kMisflagsInvalidation) ? IBV_WC_IP_CSUM_OK : IBV_WC_WITH_INV;
    completion.invalidated_rkey = last.immediate;
  }
  if (qp.qp_type == IBV_QPT_UD) {
    completion.wc_flags |= IBV_WC_GRH;
    completion.byte_len += kRouteHeaderBytes;
    completion.src_qp = last.from_qp;
    // Ethernet has neither.
    if (!qp.Has(kLeavesGarbage)) completion.slid = completion.sl = 0;
  }
  CompleteReceive(qp, completion, last.solicited);
}

void FailReceive(QueuePair& qp, ibv_wc_status status) {
  CompleteReceive(qp, NewCompletion(qp, qp.filling->id, status), false);
}

EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  Call call("ibv_create_srq");
  Domain* domain = call.Find<Domain>(pd);
  if (domain == nullptr) return NullWith(EINVAL);
  const Device& device = DeviceOf(pd->context);
  ibv_srq_attr& size = wanted->attr;
  const Limits& most = device.profile->most;
  if (!device.Has(kSharedReceives)) return NullWith(EOPNOTSUPP);
  if (size.max_wr - 1 >= most.depth || size.max_sge > most.segments) return NullWith(EINVAL);
  if (int error = call.InjectedFailure()) return NullWith(error);
  Pinning pinning;
  if (int error = pinning.Replace(device.profile->rings->shared_receive_queue(size))) {
    return NullWith(error);
  }
  SharedReceiveQueue* queue = host().Create<SharedReceiveQueue>();
  queue->pinning = pinning;
  queue->context = pd->context;
  queue->srq_context = wanted->srq_context;
  queue->pd = pd;
  queue->attributes = {size.max_wr, size.max_sge, 0};
  domain->shared_queues.insert(queue);
  ++domain->children;
  return queue;
}

EXPORT int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* wanted, int mask) {
  Call call("ibv_modify_srq");
  SharedReceiveQueue* queue = call.Find<SharedReceiveQueue>(srq);
  if (queue == nullptr || mask != IBV_SRQ_LIMIT || wanted->srq_limit > queue->attributes.max_wr) {
    return EINVAL;
  }
  queue->attributes.srq_limit = wanted->srq_limit;
  return 0;
}

EXPORT int ibv_destroy_srq(ibv_srq* srq) {
  Call call("ibv_destroy_srq");
  SharedReceiveQueue* queue = call.Find<SharedReceiveQueue>(srq);
  if (queue == nullptr) return EINVAL;
  if (int error = call.PrepareToDestroy(*queue)) return error;
  ContextOf(srq->context).WithdrawEventsOf(*queue);
  DomainOf(srq->pd).shared_queues.erase(queue);
  --DomainOf(srq->pd).children;
  host().Destroy(*queue);
  return 0;
}

}  // namespace simulator
