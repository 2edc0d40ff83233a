// A stand-in for libibverbs that completes each request at once and moves no data, so that a
// benchmark sees the binding's own cost. Preloaded, it takes the library's place. Required, it is
// an addon with the two yardsticks: an empty N-API call, and the same work as a C loop.
#include <infiniband/verbs.h>
#include <node_api.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <deque>

#undef ibv_query_port
#undef ibv_reg_mr

namespace {

constexpr uint32_t kEntries = 256;

struct Channel : ibv_comp_channel {
  std::deque<ibv_cq*> events;
};

struct Entry {
  uint64_t id;
  ibv_wc_opcode opcode;
  uint32_t length;
};

template <typename T>
struct Ring {
  bool Empty() const { return head == tail; }
  void Push(T item) { items[tail++ % kEntries] = item; }
  T Pop() { return items[head++ % kEntries]; }

  T items[kEntries];
  uint32_t head, tail;
};

struct Queue : ibv_cq {
  Ring<Entry> entries;
  bool armed;
};

// It is its own peer. A message that finds no receive waits for the next.
struct Pair : ibv_qp {
  Ring<uint64_t> receives;
  uint32_t early_messages, message_length;
};

void Notify(Queue* queue) {
  if (!queue->armed) return;
  queue->armed = false;
  static_cast<Channel*>(queue->channel)->events.push_back(queue);
  eventfd_write(queue->channel->fd, 1);
}

void Deliver(Pair* pair) {
  auto* queue = static_cast<Queue*>(pair->recv_cq);
  for (; pair->early_messages > 0 && !pair->receives.Empty(); --pair->early_messages) {
    queue->entries.Push({pair->receives.Pop(), IBV_WC_RECV, pair->message_length});
    Notify(queue);
  }
}

int PostSend(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr**) {
  auto* pair = static_cast<Pair*>(qp);
  auto* queue = static_cast<Queue*>(qp->send_cq);
  for (; request != nullptr; request = request->next) {
    queue->entries.Push({request->wr_id, IBV_WC_RDMA_WRITE, 0});
    if (request->opcode != IBV_WR_SEND) continue;
    ++pair->early_messages;
    pair->message_length = request->sg_list->length;
  }
  Notify(queue);
  if (pair->early_messages > 0) Deliver(pair);
  return 0;
}

int PostReceive(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr**) {
  auto* pair = static_cast<Pair*>(qp);
  for (; request != nullptr; request = request->next) pair->receives.Push(request->wr_id);
  if (pair->early_messages > 0) Deliver(pair);
  return 0;
}

int Poll(ibv_cq* cq, int limit, ibv_wc* completions) {
  auto* queue = static_cast<Queue*>(cq);
  int count = 0;
  for (; count < limit && !queue->entries.Empty(); ++count) {
    const Entry entry = queue->entries.Pop();
    completions[count] = {};
    completions[count].wr_id = entry.id;
    completions[count].opcode = entry.opcode;
    completions[count].byte_len = entry.length;
  }
  return count;
}

int Arm(ibv_cq* cq, int) {
  static_cast<Queue*>(cq)->armed = true;
  return 0;
}

ibv_device device{{}, IBV_NODE_CA, IBV_TRANSPORT_IB, "stand_in0", {}, {}, {}};
ibv_device* device_list[] = {&device, nullptr};

template <typename T>
int Delete(T* object) {
  delete object;
  return 0;
}

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 1;
  return device_list;
}
void ibv_free_device_list(ibv_device**) {}
const char* ibv_get_device_name(ibv_device*) { return device.name; }
__be64 ibv_get_device_guid(ibv_device*) { return 1; }

ibv_context* ibv_open_device(ibv_device*) {
  auto* context = new ibv_context{};
  context->device = &device;
  context->cmd_fd = -1;
  context->async_fd = eventfd(0, 0);
  context->ops.post_send = PostSend;
  context->ops.post_recv = PostReceive;
  context->ops.poll_cq = Poll;
  context->ops.req_notify_cq = Arm;
  return context;
}

int ibv_close_device(ibv_context* context) {
  close(context->async_fd);
  return Delete(context);
}

int ibv_get_async_event(ibv_context*, ibv_async_event*) {
  errno = EAGAIN;
  return -1;
}

int ibv_query_device(ibv_context*, ibv_device_attr* limits) {
  limits->phys_port_cnt = 1;
  limits->max_qp_wr = limits->max_cqe = kEntries;
  limits->max_sge = limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = 16;
  return 0;
}

int ibv_query_port(ibv_context*, uint8_t, _compat_ibv_port_attr* result) {
  auto* port = reinterpret_cast<ibv_port_attr*>(result);
  port->state = IBV_PORT_ACTIVE;
  port->active_mtu = port->max_mtu = IBV_MTU_4096;
  port->lid = 1;
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context, 0}; }
int ibv_dealloc_pd(ibv_pd* pd) { return Delete(pd); }
ibv_mr* ibv_reg_mr_iova2(ibv_pd*, void*, size_t, uint64_t, unsigned) { return new ibv_mr{}; }
ibv_mr* ibv_reg_mr(ibv_pd*, void*, size_t, int) { return new ibv_mr{}; }
int ibv_dereg_mr(ibv_mr* mr) { return Delete(mr); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context*) {
  auto* channel = new Channel{};
  channel->fd = eventfd(0, EFD_SEMAPHORE);
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  close(channel->fd);
  return Delete(static_cast<Channel*>(channel));
}

int ibv_get_cq_event(ibv_comp_channel* base, ibv_cq** cq, void** user_context) {
  auto* channel = static_cast<Channel*>(base);
  eventfd_t one;
  if (eventfd_read(channel->fd, &one) != 0) return -1;
  *cq = channel->events.front();
  *user_context = (*cq)->cq_context;
  channel->events.pop_front();
  return 0;
}

void ibv_ack_cq_events(ibv_cq*, unsigned) {}

ibv_cq* ibv_create_cq(ibv_context* context, int, void*, ibv_comp_channel* channel, int) {
  auto* queue = new Queue{};
  queue->context = context;
  queue->channel = channel;
  return queue;
}

int ibv_destroy_cq(ibv_cq*) { return 0; }  // Never freed, since an unread event may name it.

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  auto* qp = new Pair{};
  qp->context = pd->context;
  qp->send_cq = wanted->send_cq;
  qp->recv_cq = wanted->recv_cq;
  qp->qp_type = wanted->qp_type;
  qp->qp_num = 2;
  return qp;
}

int ibv_modify_qp(ibv_qp*, ibv_qp_attr*, int) { return 0; }
int ibv_destroy_qp(ibv_qp* qp) { return Delete(static_cast<Pair*>(qp)); }

}  // extern "C"

namespace {

napi_value Empty(napi_env, napi_callback_info) { return nullptr; }

// cLoop(operations): posts 64-byte writes 32 to a chain, and polls them.
napi_value CLoop(napi_env env, napi_callback_info info) {
  size_t count = 1;
  napi_value argument;
  uint32_t operations = 0;
  napi_get_cb_info(env, info, &count, &argument, nullptr, nullptr);
  napi_get_value_uint32(env, argument, &operations);

  static ibv_context* context = ibv_open_device(&device);
  static ibv_cq* cq = ibv_create_cq(context, kEntries, nullptr, nullptr, 0);
  static ibv_qp* qp = [] {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = cq;
    return ibv_create_qp(ibv_alloc_pd(context), &wanted);
  }();
  constexpr int kDepth = 32;
  ibv_sge segments[kDepth];
  ibv_send_wr chain[kDepth], *refused;
  ibv_wc completions[kDepth];
  for (uint32_t done = 0; done < operations; done += ibv_poll_cq(cq, kDepth, completions)) {
    for (int i = 0; i < kDepth; ++i) {
      segments[i] = {4096, 64, 1};
      chain[i].wr_id = done + i;
      chain[i].next = i + 1 < kDepth ? &chain[i + 1] : nullptr;
      chain[i].sg_list = &segments[i];
      chain[i].num_sge = 1;
      chain[i].opcode = IBV_WR_RDMA_WRITE;
      chain[i].send_flags = IBV_SEND_SIGNALED;
      chain[i].wr.rdma = {8192, 1};
    }
    ibv_post_send(qp, chain, &refused);
  }
  return nullptr;
}

}  // namespace

NAPI_MODULE_INIT() {
  napi_value function;
  napi_create_function(env, "empty", NAPI_AUTO_LENGTH, Empty, nullptr, &function);
  napi_set_named_property(env, exports, "empty", function);
  napi_create_function(env, "cLoop", NAPI_AUTO_LENGTH, CLoop, nullptr, &function);
  napi_set_named_property(env, exports, "cLoop", function);
  return exports;
}
