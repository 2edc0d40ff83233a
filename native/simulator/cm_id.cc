// Creates and destroys identifiers, and carries their events.
#include "connection_manager.h"

namespace simulator {
namespace {

CmId& ChargedId(const rdma_cm_event& event) {
  return *static_cast<CmId*>(event.listen_id ? event.listen_id : event.id);
}

std::list<CmEvent> WithdrawEvents(CmId& id) {
  return id.Channel().events.Withdraw([&](const CmEvent& each) { return &ChargedId(each) == &id; });
}

void DestroyId(CmId& id) {
  LeavePeer(id);
  id.timer.Stop();
  ReleasePort(id);
  CloseTcpSockets(id);
  for (const CmEvent& unread : WithdrawEvents(id)) {
    if (unread.listen_id != nullptr) DestroyId(*static_cast<CmId*>(unread.id));
  }
  --id.Channel().children;
  if (id.passive) host().requests_by_peer.erase(id.peer_serial);
  host().ids.erase(id.serial);
  host().Destroy(id);
}

EventChannel* UsableChannel(Call& call, rdma_event_channel* handle) {
  EventChannel* channel = call.Find<EventChannel>(handle);
  if (channel == nullptr) return NullWith(EINVAL);
  return channel->opener == credentials ? channel : NullWith(EACCES);
}

}  // namespace

CmId& NewIdWithoutChannel(rdma_port_space space) {
  Host& self = host();
  CmId& id = *self.Create<CmId>();
  id.ps = space;
  id.qp_type = space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC;
  id.serial = uint64_t(self.pid) << 32 | ++self.last_id;
  id.psn = self.chance.Below(1 << 24);
  self.ids[id.serial] = &id;
  return id;
}

CmId& NewId(EventChannel& channel, rdma_port_space space, void* user_context) {
  CmId& id = NewIdWithoutChannel(space);
  id.channel = &channel;
  id.context = user_context;
  ++channel.children;
  return id;
}

CmId* UsableId(Call& call, rdma_cm_id* handle) {
  CmId* id = call.Find<CmId>(handle);
  if (id == nullptr) return NullWith(EINVAL);
  return id->Channel().opener == credentials ? id : NullWith(EACCES);
}

CmEvent NewEvent(CmId& id, rdma_cm_event_type type, int status) {
  CmEvent event{};
  event.id = &id;
  event.event = type;
  event.status = status;
  // librdmacm does clear the private data of an event that has none.
  host().chance.Scramble(&event.param, sizeof event.param);
  event.param.conn.private_data = nullptr;
  event.param.conn.private_data_len = 0;
  return event;
}

void RaiseEvent(CmId& id, CmEvent event) {
  host().Later(id, [&id, event = std::move(event)] { id.Channel().events.Push(event); });
}

EXPORT rdma_event_channel* rdma_create_event_channel() {
  Call call("rdma_create_event_channel");
  if (int error = host().Start()) return NullWith(error);
  if (int error = call.InjectedFailure()) return NullWith(error);
  const int fd = eventfd(0, EFD_CLOEXEC);
  if (fd < 0) return nullptr;
  EventChannel* channel = host().Create<EventChannel>();
  channel->events.Open(channel->fd = fd);
  return channel;
}

EXPORT void rdma_destroy_event_channel(rdma_event_channel* handle) {
  Call call("rdma_destroy_event_channel");
  EventChannel* channel = call.Find<EventChannel>(handle);
  if (channel == nullptr) return;
  // After a change of credentials, closing the channel is the only way to release them.
  if (channel->children > 0 && channel->opener == credentials) {
    call.Violation("the event_channel still has identifiers");
  }
  // Oldest first, so that a listener takes its unread requests with it.
  while (channel->children > 0) {
    const auto is_its = [&](const auto& entry) { return entry.second->channel == channel; };
    DestroyId(*std::find_if(host().ids.begin(), host().ids.end(), is_its)->second);
  }
  channel->events.Close();
  host().Destroy(*channel);
}

EXPORT int rdma_create_id(rdma_event_channel* handle, rdma_cm_id** id, void* user_context,
                          rdma_port_space space) {
  Call call("rdma_create_id");
  EventChannel* channel = UsableChannel(call, handle);
  if (channel == nullptr) return -1;
  if (int error = call.InjectedFailure()) return MinusOneWith(error);
  *id = &NewId(*channel, space, user_context);
  return 0;
}

EXPORT int rdma_destroy_id(rdma_cm_id* handle) {
  Call call("rdma_destroy_id");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (int error = call.PrepareToDestroy(*id)) return MinusOneWith(error);
  DestroyId(*id);
  return 0;
}

EXPORT int rdma_migrate_id(rdma_cm_id* handle, rdma_event_channel* destination) {
  Call call("rdma_migrate_id");
  EventChannel* channel = UsableChannel(call, destination);
  CmId* id = channel ? UsableId(call, handle) : nullptr;
  if (id == nullptr) return -1;
  const auto move = [&](CmId& moved) {
    --moved.Channel().children;
    moved.channel = channel;
    ++channel->children;
  };
  for (CmEvent& unread : WithdrawEvents(*id)) {
    if (unread.listen_id != nullptr) move(*static_cast<CmId*>(unread.id));
    channel->events.Push(std::move(unread));
  }
  move(*id);
  return 0;
}

EXPORT int rdma_set_option(rdma_cm_id* handle, int level, int name, void* value, size_t length) {
  Call call("rdma_set_option");
  CmId* id = UsableId(call, handle);
  if (id == nullptr) return -1;
  if (level != RDMA_OPTION_ID || name > RDMA_OPTION_ID_ACK_TIMEOUT) return MinusOneWith(ENOSYS);
  const bool one_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
  if (length != (one_byte ? 1 : sizeof(int))) return MinusOneWith(EINVAL);
  if (name == RDMA_OPTION_ID_TOS) id->type_of_service = *static_cast<uint8_t*>(value);
  if (name == RDMA_OPTION_ID_ACK_TIMEOUT) id->ack_timeout = *static_cast<uint8_t*>(value);
  if (name == RDMA_OPTION_ID_AFONLY) id->one_family = *static_cast<int*>(value) != 0;
  return 0;
}

EXPORT int rdma_get_cm_event(rdma_event_channel* handle, rdma_cm_event** result) {
  Call call("rdma_get_cm_event");
  EventChannel* channel = UsableChannel(call, handle);
  if (channel == nullptr) return -1;
  auto next = channel->events.Pop(call);
  if (!next) return -1;
  CmEvent* event = host().Create<CmEvent>();
  static_cast<rdma_cm_event&>(*event) = *next;
  event->private_data = std::move(next->private_data);
  if (!event->private_data.empty()) {
    event->param.conn.private_data = event->private_data.data();
    event->param.conn.private_data_len = event->private_data.size();
  }
  if (event->listen_id != nullptr) event->id->context = event->listen_id->context;
  event->charged = ChargedId(*event).shared_from_this();
  ++event->charged->unacknowledged;
  *result = event;
  return 0;
}

EXPORT int rdma_ack_cm_event(rdma_cm_event* handle) {
  Call call("rdma_ack_cm_event");
  CmEvent* event = call.Find<CmEvent>(handle);
  if (event == nullptr) return MinusOneWith(EINVAL);
  --std::exchange(event->charged, nullptr)->unacknowledged;
  // The private data dies with the event.
  host().chance.Scramble(event->private_data.data(), event->private_data.size());
  host().Destroy(*event);
  return 0;
}

}  // namespace simulator
