#include "completion_queue.h"

#include <arpa/inet.h>
#include <sched.h>

#include <algorithm>

#include "addon.h"

namespace rdma {
namespace {

// Acknowledging takes a mutex, so it is done for many events at once.
constexpr unsigned kEventsPerAcknowledgement = 64;

// (context, entries, n, inBackground) takes the nth completion vector, counting round.
Napi::Value CreateCompletionQueue(Addon& addon, const Napi::CallbackInfo& info) {
  auto queue = Make<CompletionQueue>();
  queue->context = addon.handles.Get<Context>(info[0]);
  const int entries = info[1].As<Napi::Number>();
  ibv_context* verbs = queue->context->verbs;
  const int vector = Uint32(info[2]) % std::max(verbs->num_comp_vectors, 1);
  return RunHereOrInBackground(
      addon, info[3],
      [&addon, queue = std::move(queue), verbs, entries, vector]() -> ThreadPool::Finish {
        queue->cq = Create("ibv_create_cq", [&] {
          return ibv_create_cq(verbs, entries, nullptr, queue->context->channel, vector);
        });
        return [&addon, queue](Napi::Env env) {
          queue->cq->cq_context = AsUserContext(addon.handles.Add(queue));
          return Number(env, queue->handle);
        };
      });
}

Napi::Value ResizeCompletionQueue(Addon& addon, const Napi::CallbackInfo& info) {
  Check("ibv_resize_cq",
        ibv_resize_cq(addon.handles.Get<CompletionQueue>(info[0])->cq, info[1].As<Napi::Number>()));
  return info.Env().Undefined();
}

// Fills the shared `woken_queues` with the handles of up to `limit` queues that have an event.
int ReadCompletionEvents(Addon& addon, uint32_t handle, uint32_t limit) {
  Context* context = addon.handles.Find<Context>(handle);
  if (context == nullptr || !context->completion_watcher) return -EBADF;
  if (context->Inherited()) return -ESTALE;
  int count = 0;
  for (uint32_t read = 0; read < std::min(limit, kBatchSize); ++read) {
    ibv_cq* cq;
    void* user_context;
    if (ibv_get_cq_event(context->channel, &cq, &user_context) != 0) {
      return count > 0 || errno == EAGAIN ? count : -errno;
    }
    CompletionQueue* queue = addon.handles.Find<CompletionQueue>(HandleIn(user_context));
    if (queue == nullptr || queue->cq != cq) {
      ibv_ack_cq_events(cq, 1);  // A thread is destroying it, and waits for this.
      continue;
    }
    if (++queue->unacknowledged_events == kEventsPerAcknowledgement) queue->AcknowledgeEvents();
    addon.shared->woken_queues[count++] = queue->handle;
  }
  return count;
}

int Arm(Addon& addon, uint32_t handle, uint32_t solicited_only) {
  CompletionQueue* queue = addon.handles.Find<CompletionQueue>(handle);
  if (queue == nullptr) return -EBADF;
  if (queue->Inherited()) return -ESTALE;
  return -ErrnoOf(ibv_req_notify_cq(queue->cq, solicited_only != 0));
}

// Takes up to `limit` completions, and returns how many. The shared `completions` describe them.
int Poll(Addon& addon, uint32_t handle, uint32_t limit) {
  PollShortcut& last = addon.polled;
  if (last.handle != handle || last.stamp != addon.handles.Stamp()) {
    const CompletionQueue* queue = addon.handles.Find<CompletionQueue>(handle);
    if (queue == nullptr) return -EBADF;
    if (queue->Inherited()) return -ESTALE;
    last = {addon.handles.Stamp(), handle, queue->cq};
  }
  ibv_wc polled[kBatchSize];
  const int count = ibv_poll_cq(last.cq, std::min(limit, kBatchSize), polled);
  if (count < 0) return -EIO;
  Completion* next = addon.shared->completions;
  for (int i = 0; i < count;) {
    const ibv_wc& from = polled[i++];
    Completion& to = *next++;
    to.slot = static_cast<uint32_t>(from.wr_id);
    to.sequence = static_cast<uint32_t>(from.wr_id >> 32);
    to.status = from.status;
    if (from.status == IBV_WC_SUCCESS && (from.wr_id & kSendFlag) != 0) {
      // Of a successful send, TypeScript knows the rest already.
      uint64_t run = 1;
      for (; i < count && polled[i].status == IBV_WC_SUCCESS; ++i, ++run) {
        if (polled[i].wr_id != from.wr_id + (run << 32)) break;
      }
      to.count = run;
      continue;
    }
    to.count = 1;
    to.opcode = from.opcode;
    to.byte_length = from.byte_len;
    to.flags = from.wc_flags;
    to.immediate = from.wc_flags & IBV_WC_WITH_IMM ? ntohl(from.imm_data) : from.invalidated_rkey;
    to.vendor_error = from.vendor_err;
    to.qp_number = from.qp_num;
    to.source_qp_number = from.src_qp;
    to.source_lid = from.slid;
    to.service_level = from.sl;
    to.path_bits = from.dlid_path_bits;
  }
  return count;
}

int Yield(Addon&, uint32_t, uint32_t) { return sched_yield(); }

}  // namespace

void CompletionQueue::AcknowledgeEvents() {
  if (unacknowledged_events == 0 || Inherited()) return;
  ibv_ack_cq_events(cq, std::exchange(unacknowledged_events, 0));
}

void ExportCompletionQueue(Exports& exports) {
  exports.Function<CreateCompletionQueue>("createCompletionQueue");
  exports.Function<ResizeCompletionQueue>("resizeCompletionQueue");
  exports.FastFunction<ReadCompletionEvents>("readCompletionEvents");
  exports.FastFunction<Arm>("arm");
  exports.FastFunction<Poll>("poll");
  exports.FastFunction<Yield>("yieldProcessor");
}

}  // namespace rdma
