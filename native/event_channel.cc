#include "event_channel.h"

#include "addon.h"
#include "cm_id.h"

namespace rdma {
namespace {

Napi::Value CreateEventChannel(Addon& addon, const Napi::CallbackInfo& info) {
  auto events = Make<EventChannel>();
  events->channel = Create("rdma_create_event_channel", rdma_create_event_channel);
  addon.pool.RenewThreads();
  events->watcher = Watcher::Start(events->channel->fd, info[0].As<Napi::Function>());
  return Number(info.Env(), addon.handles.Add(events));
}

// The next event, copied and acknowledged, or undefined.
Napi::Value ReadCmEvent(Addon& addon, const Napi::CallbackInfo& info) {
  Napi::Env env = info.Env();
  auto events = addon.handles.Get<EventChannel>(info[0]);
  rdma_cm_event* read;
  if (rdma_get_cm_event(events->channel, &read) != 0) {
    if (errno == EAGAIN) return env.Undefined();
    throw SystemError{"rdma_get_cm_event", errno};
  }
  // A bare -1 means that librdmacm's own follow-up call failed.
  const int status = read->status == -1 ? -errno : read->status;
  std::unique_ptr<rdma_cm_event, decltype(&rdma_ack_cm_event)> event(read, rdma_ack_cm_event);

  const bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  const uint32_t id = HandleIn((is_request ? event->listen_id : event->id)->context);
  // The new id gets its owner before any call that can throw.
  const uint32_t child = is_request ? AdoptCmId(addon, events, event->id) : 0;

  Napi::Object result = Napi::Object::New(env);
  result["type"] = Number(env, event->event);
  result["status"] = status;
  result["id"] = id;
  result["child"] = child;
  const rdma_conn_param& peer = event->param.conn;
  result["privateData"] =
      peer.private_data == nullptr
          ? Napi::Buffer<uint8_t>::New(env, 0)
          : Napi::Buffer<uint8_t>::Copy(env, static_cast<const uint8_t*>(peer.private_data),
                                        peer.private_data_len);
  result["responderResources"] = peer.responder_resources;
  result["initiatorDepth"] = peer.initiator_depth;
  result["rnrRetryCount"] = peer.rnr_retry_count;
  return result;
}

// Makes librdmacm let go of removed devices, which cannot be deleted or added again until it does.
Napi::Value RescanDevices(Addon& addon, const Napi::CallbackInfo&) {
  return RunBlocking(addon, [] {
    if (ibv_context** devices = rdma_get_devices(nullptr)) rdma_free_devices(devices);
  });
}

}  // namespace

void EventChannel::Destroy() {
  if (channel != nullptr) rdma_destroy_event_channel(std::exchange(channel, nullptr));
}

void ExportEventChannel(Exports& exports) {
  exports.Function<CreateEventChannel>("createEventChannel");
  exports.Function<ReadCmEvent>("readCmEvent");
  exports.Function<RescanDevices>("rescanDevices");
  exports.Constants("cmEvent", {{"addressResolved", RDMA_CM_EVENT_ADDR_RESOLVED},
                                {"addressError", RDMA_CM_EVENT_ADDR_ERROR},
                                {"routeResolved", RDMA_CM_EVENT_ROUTE_RESOLVED},
                                {"routeError", RDMA_CM_EVENT_ROUTE_ERROR},
                                {"connectRequest", RDMA_CM_EVENT_CONNECT_REQUEST},
                                {"connectResponse", RDMA_CM_EVENT_CONNECT_RESPONSE},
                                {"connectError", RDMA_CM_EVENT_CONNECT_ERROR},
                                {"unreachable", RDMA_CM_EVENT_UNREACHABLE},
                                {"rejected", RDMA_CM_EVENT_REJECTED},
                                {"established", RDMA_CM_EVENT_ESTABLISHED},
                                {"disconnected", RDMA_CM_EVENT_DISCONNECTED},
                                {"deviceRemoval", RDMA_CM_EVENT_DEVICE_REMOVAL}});
}

}  // namespace rdma
