#include "completion_queue.h"

#include "queue_pair.h"

namespace simulator {
namespace {

bool FitsDevice(ibv_context* context, int entries) {
  return entries >= 1 && uint32_t(entries) <= DeviceOf(context).profile->most.completions;
}

// Returns an errno.
int SizeRing(ibv_context* context, int wanted, int& granted, Pinning& pinning) {
  uint32_t entries = wanted;
  const int error = pinning.Replace(DeviceOf(context).profile->rings->completion_queue(entries));
  if (error == 0) granted = entries;
  return error;
}

// As the provider does it: to the addresses themselves, whatever their keys stand for.
void CopyOut(const CarriedMessage& message) {
  size_t done = 0;
  for (const ibv_sge& segment : message.segments) {
    const size_t part = std::min<size_t>(segment.length, message.bytes.size() - done);
    if (part > 0) memcpy(reinterpret_cast<void*>(segment.addr), &message.bytes[done], part);
    done += part;
  }
}

}  // namespace

void CompletionQueue::Add(const Entry& entry, bool solicited) {
  if (entries.size() >= size_t(cqe)) {
    if (std::exchange(overrun, true)) return;
    host().Violation("a completion queue of " + std::to_string(cqe) + " entries was overrun");
    ibv_async_event event{{}, IBV_EVENT_CQ_ERR};
    event.element.cq = this;
    return ContextOf(context).Raise(*this, event);
  }
  entries.push_back(entry);
  const bool urgent = solicited || entry.completion.status != IBV_WC_SUCCESS;
  if (arming == Arming::kNone || (arming == Arming::kSolicited && !urgent)) return;
  arming = Arming::kNone;
  if (channel == nullptr) return;
  host().Later(*this, [this] { static_cast<CompletionChannel*>(channel)->events.Push(this); });
}

void CompletionQueue::Forget(const QueuePair& qp) {
  const auto is_its = [&](const Entry& entry) { return entry.qp == &qp; };
  if (qp.Has(kPurgesCompletions)) {
    entries.erase(std::remove_if(entries.begin(), entries.end(), is_its), entries.end());
  }
  for (Entry& entry : entries) {
    if (is_its(entry)) entry.qp = nullptr;
  }
}

ibv_wc NewCompletion(const ibv_qp& qp, uint64_t id, ibv_wc_status status) {
  ibv_wc completion;
  host().chance.Scramble(&completion, sizeof completion);
  // Within the range of its enumeration, which C++ requires.
  completion.opcode = static_cast<ibv_wc_opcode>(host().chance.Below(256));
  completion.wr_id = id;
  completion.status = status;
  completion.qp_num = qp.qp_num;
  if (status != IBV_WC_SUCCESS && !DeviceOf(qp.context).Has(kLeavesGarbage)) {
    completion.vendor_err = 0;
  }
  return completion;
}

int PollCq(ibv_cq* cq, int limit, ibv_wc* completions) {
  Call call("ibv_poll_cq");
  CompletionQueue* queue = call.Find<CompletionQueue>(cq);
  if (queue == nullptr) return -EINVAL;
  int count = 0;
  for (; count < limit && !queue->entries.empty(); queue->entries.pop_front()) {
    const CompletionQueue::Entry& entry = queue->entries.front();
    if (entry.qp != nullptr) entry.qp->used_send_slots -= entry.send_slots;
    if (entry.carried != nullptr) CopyOut(*entry.carried);
    completions[count++] = entry.completion;
  }
  return count;
}

int ArmCq(ibv_cq* cq, int solicited_only) {
  Call call("ibv_req_notify_cq");
  CompletionQueue* queue = call.Find<CompletionQueue>(cq);
  if (queue == nullptr) return EINVAL;
  using Arming = CompletionQueue::Arming;
  queue->arming = std::max(queue->arming, solicited_only ? Arming::kSolicited : Arming::kAny);
  return 0;
}

EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* handle) {
  Call call("ibv_create_comp_channel");
  Context* context = call.Find<Context>(handle);
  if (context == nullptr) return NullWith(EINVAL);
  if (int error = call.InjectedFailure()) return NullWith(error);
  const int fd = eventfd(0, EFD_CLOEXEC);
  if (fd < 0) return nullptr;
  CompletionChannel* channel = host().Create<CompletionChannel>();
  channel->context = context;
  channel->events.Open(channel->fd = fd);
  ++context->children;
  return channel;
}

EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* handle) {
  Call call("ibv_destroy_comp_channel");
  CompletionChannel* channel = call.Find<CompletionChannel>(handle);
  if (channel == nullptr) return EINVAL;
  if (int error = call.PrepareToDestroy(*channel)) return error;
  channel->events.Close();
  --ContextOf(channel->context).children;
  host().Destroy(*channel);
  return 0;
}

EXPORT ibv_cq* ibv_create_cq(ibv_context* handle, int entries, void* user_context,
                             ibv_comp_channel* channel, int vector) {
  Call call("ibv_create_cq");
  Context* context = call.Find<Context>(handle);
  if (context == nullptr || !FitsDevice(context, entries)) return NullWith(EINVAL);
  if (vector < 0 || vector >= context->num_comp_vectors) return NullWith(EINVAL);
  if (channel != nullptr && !call.Find<CompletionChannel>(channel)) return NullWith(EINVAL);
  if (int error = call.InjectedFailure()) return NullWith(error);
  Pinning pinning;
  if (int error = SizeRing(context, entries, entries, pinning)) return NullWith(error);
  CompletionQueue* queue = host().Create<CompletionQueue>();
  queue->pinning = pinning;
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = user_context;
  queue->cqe = entries;
  host().last_request.vector = vector;
  ++context->children;
  if (channel != nullptr) ++static_cast<CompletionChannel*>(channel)->children;
  return queue;
}

EXPORT int ibv_resize_cq(ibv_cq* cq, int entries) {
  Call call("ibv_resize_cq");
  CompletionQueue* queue = call.Find<CompletionQueue>(cq);
  if (queue == nullptr) return EINVAL;
  if (DeviceOf(cq->context).Has(kNoResize)) return EOPNOTSUPP;
  if (!FitsDevice(cq->context, entries) || size_t(entries) < queue->entries.size()) return EINVAL;
  if (int error = call.InjectedFailure()) return error;
  return SizeRing(cq->context, entries, queue->cqe, queue->pinning);
}

EXPORT int ibv_destroy_cq(ibv_cq* cq) {
  Call call("ibv_destroy_cq");
  CompletionQueue* queue = call.Find<CompletionQueue>(cq);
  if (queue == nullptr) return EINVAL;
  if (int error = call.PrepareToDestroy(*queue)) return error;
  if (auto* channel = static_cast<CompletionChannel*>(cq->channel)) {
    channel->events.Withdraw([&](CompletionQueue* each) { return each == queue; });
    --channel->children;
  }
  ContextOf(cq->context).WithdrawEventsOf(*queue);
  --ContextOf(cq->context).children;
  host().Destroy(*queue);
  return 0;
}

EXPORT int ibv_get_cq_event(ibv_comp_channel* handle, ibv_cq** cq, void** user_context) {
  Call call("ibv_get_cq_event");
  CompletionChannel* channel = call.Find<CompletionChannel>(handle);
  if (channel == nullptr) return MinusOneWith(EINVAL);
  const auto queue = channel->events.Pop(call);
  if (!queue) return -1;
  ++(*queue)->unacknowledged;
  *cq = *queue;
  *user_context = (*queue)->cq_context;
  return 0;
}

EXPORT void ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
  Call call("ibv_ack_cq_events");
  CompletionQueue* queue = call.Find<CompletionQueue>(cq);
  if (queue == nullptr) return;
  if (count > queue->unacknowledged) call.Violation("more events than were read");
  queue->unacknowledged = std::max<int64_t>(queue->unacknowledged - count, 0);
}

}  // namespace simulator
