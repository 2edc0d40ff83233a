#include "context.h"

#include <endian.h>

#include "completion_queue.h"
#include "garbage.h"
#include "memory.h"
#include "queue_pair.h"

#undef ibv_query_port

namespace simulator {
namespace {

Object* FindSubject(Call& call, const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return call.Find<CompletionQueue>(event.element.cq);
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return call.Find<SharedReceiveQueue>(event.element.srq);
    default:
      return call.Find<QueuePair>(event.element.qp);
  }
}

}  // namespace

void Context::Raise(Object& subject, ibv_async_event event) {
  host().Later(subject, [this, &subject, event] { events.Push({event, &subject}); });
}

void Context::WithdrawEventsOf(const Object& subject) {
  events.Withdraw([&](const Event& each) { return each.subject == &subject; });
}

std::vector<Ip> GidsOf(const Device& device) {
  // An iWARP device has one, which is its Ethernet address.
  if (device.IsIwarp()) return {Ip::Parse("200:0:2::")};
  // As on real devices, the link-local one comes first and is seldom the one to use.
  const auto& local = LocalAddresses();
  std::vector<Ip> gids;
  for (int first : {4, 0, 2}) {
    gids.insert(gids.end(), device.Has(kListsRoceV1Gids) ? 2 : 1, local[first + device.index].ip);
  }
  return gids;
}

EXPORT ibv_device** ibv_get_device_list(int* count) {
  if (!HasSpareDescriptor()) return nullptr;
  if (count != nullptr) *count = Devices().size();
  return new ibv_device* [] { &Devices()[0], &Devices()[1], nullptr };
}

EXPORT ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
EXPORT void ibv_free_device_list(ibv_device** list) { delete[] list; }
EXPORT const char* ibv_get_device_name(ibv_device* device) { return device->name; }

EXPORT __be64 ibv_get_device_guid(ibv_device* device) {
  return htobe64(0x020000fffe000001 + static_cast<Device*>(device)->index);
}

EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  Call call("ibv_open_device");
  if (int error = host().Start()) return NullWith(error);
  if (int error = call.InjectedFailure()) return NullWith(error);
  const int fd = eventfd(0, EFD_CLOEXEC);
  if (fd < 0) return nullptr;
  Context* context = host().Create<Context>();
  context->device = device;
  context->events.Open(context->cmd_fd = context->async_fd = fd);
  context->num_comp_vectors = 4;
  context->ops.poll_cq = PollCq;
  context->ops.req_notify_cq = ArmCq;
  context->ops.post_send = PostSend;
  context->ops.post_recv = PostReceive;
  context->ops.post_srq_recv = PostSharedReceive;
  if (DeviceOf(context).Has(kWindowsType1)) {
    context->ops.alloc_mw = AllocateWindow;
    context->ops.bind_mw = PostWindowBind;
    context->ops.dealloc_mw = DeallocateWindow;
  }
  return context;
}

EXPORT int ibv_close_device(ibv_context* handle) {
  Call call("ibv_close_device");
  Context* context = call.Find<Context>(handle);
  if (context == nullptr) return MinusOneWith(EINVAL);
  if (int error = call.PrepareToDestroy(*context)) return MinusOneWith(error);
  context->events.Close();
  host().Destroy(*context);
  return 0;
}

EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  Call call("ibv_query_device");
  if (call.Find<Context>(context) == nullptr) return EINVAL;
  const Device& device = DeviceOf(context);
  const Limits& most = device.profile->most;
  *attributes = {};
  snprintf(attributes->fw_ver, sizeof attributes->fw_ver, "0.0.0");
  attributes->node_guid = attributes->sys_image_guid = ibv_get_device_guid(context->device);
  attributes->vendor_id = device.profile->identity.vendor;
  attributes->vendor_part_id = device.profile->identity.part;
  attributes->phys_port_cnt = 1;
  attributes->max_mr_size = UINT64_MAX;
  attributes->max_qp = kQueuePairsPerDevice;
  attributes->max_cq = attributes->max_mr = attributes->max_pd = 1 << 20;
  attributes->max_qp_wr = attributes->max_srq_wr = most.depth;
  attributes->max_sge = attributes->max_srq_sge = most.segments;
  attributes->max_sge_rd = most.read_segments;
  attributes->max_cqe = most.completions;
  attributes->max_qp_rd_atom = most.responder_resources;
  attributes->max_qp_init_rd_atom = most.initiator_depth;
  if (device.Has(kSharedReceives)) attributes->max_srq = 1 << 20;
  if (device.Has(kAtomics)) attributes->atomic_cap = IBV_ATOMIC_HCA;
  if (device.Has(kWindowsType1)) attributes->device_cap_flags |= IBV_DEVICE_MEM_WINDOW;
  if (device.Has(kWindowsType2)) attributes->device_cap_flags |= IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  if (device.Has(kWindowsType1) && !device.Has(kOmitsWindowLimit)) attributes->max_mw = 1 << 20;
  if (!device.IsIwarp()) {
    attributes->max_ah = 1 << 20;
    attributes->max_mcast_grp = 8192;
    attributes->max_pkeys = 1;
  }
  if (device.Has(kLeavesGarbage)) SpoilUndefined(device, *attributes);
  return 0;
}

// verbs.h passes a whole, zeroed ibv_port_attr.
EXPORT int ibv_query_port(ibv_context* context, uint8_t number, _compat_ibv_port_attr* result) {
  Call call("ibv_query_port");
  if (call.Find<Context>(context) == nullptr || number != 1) return EINVAL;
  const bool iwarp = DeviceOf(context).IsIwarp();
  auto* port = reinterpret_cast<ibv_port_attr*>(result);
  port->state = IBV_PORT_ACTIVE;
  port->max_mtu = IBV_MTU_4096;
  port->active_mtu = kActiveMtu;
  port->gid_tbl_len = iwarp ? 1 : 16;
  port->pkey_tbl_len = iwarp ? 0 : 1;
  port->max_msg_sz = DeviceOf(context).profile->most.message_bytes;
  port->active_width = port->active_speed = 1;
  port->phys_state = 5;
  port->link_layer = IBV_LINK_LAYER_ETHERNET;
  port->flags = iwarp ? 0 : IBV_QPF_GRH_REQUIRED;
  if (DeviceOf(context).Has(kLeavesGarbage)) SpoilUndefined(*port);
  return 0;
}

EXPORT int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey) {
  Call call("ibv_query_pkey");
  if (call.Find<Context>(context) == nullptr) return MinusOneWith(EINVAL);
  if (port != 1 || index != 0 || DeviceOf(context).IsIwarp()) return MinusOneWith(ENOENT);
  *pkey = 0xffff;
  return 0;
}

EXPORT ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room,
                                    uint32_t, size_t) {
  Call call("ibv_query_gid_table");
  if (call.Find<Context>(context) == nullptr) return -EINVAL;
  const Device& device = DeviceOf(context);
  const std::vector<Ip> gids = GidsOf(device);
  if (gids.size() > room) return -EINVAL;
  for (uint32_t i = 0; i < gids.size(); ++i) {
    const bool v1 = device.Has(kListsRoceV1Gids) && i % 2 == 0;
    const uint32_t type = device.IsIwarp() ? IBV_GID_TYPE_IB
                          : v1             ? IBV_GID_TYPE_ROCE_V1
                                           : IBV_GID_TYPE_ROCE_V2;
    entries[i] = {gids[i].Gid(), i, 1, type, device.interface_index};
  }
  return gids.size();
}

EXPORT int ibv_get_async_event(ibv_context* handle, ibv_async_event* event) {
  Call call("ibv_get_async_event");
  Context* context = call.Find<Context>(handle);
  if (context == nullptr) return MinusOneWith(EINVAL);
  const auto next = context->events.Pop(call);
  if (!next) return -1;
  ++next->subject->unacknowledged;
  *event = next->event;
  return 0;
}

EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  Call call("ibv_ack_async_event");
  Object* subject = FindSubject(call, *event);
  if (subject == nullptr) return;
  if (subject->unacknowledged == 0) call.Violation("the event was acknowledged already");
  subject->unacknowledged = std::max<int64_t>(subject->unacknowledged - 1, 0);
}

}  // namespace simulator
