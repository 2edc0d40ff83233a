#include "event_channel.h"

#include "addon.h"
#include "address_vector.h"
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

  const bool datagrams = event->id->qp_type == IBV_QPT_UD;
  const bool multicast =
      event->event == RDMA_CM_EVENT_MULTICAST_JOIN || event->event == RDMA_CM_EVENT_MULTICAST_ERROR;
  // A multicast event's private data is no data, but the pointer given when joining.
  Napi::Object result = OfferToJs(env, multicast ? rdma_conn_param{} : event->param.conn);
  result["type"] = Number(env, event->event);
  result["status"] = status;
  result["id"] = id;
  result["child"] = child;
  if (datagrams) {
    Napi::Object destination = AddressVectorToJs(env, event->param.ud.ah_attr);
    destination["qpNumber"] = event->param.ud.qp_num;
    destination["qkey"] = event->param.ud.qkey;
    result["destination"] = destination;
  }
  return result;
}

// Makes librdmacm let go of removed devices, which cannot be deleted or added again until it does.
Napi::Value RescanDevices(Addon& addon, const Napi::CallbackInfo&) {
  return RunBlocking(addon, [] {
    if (ibv_context** devices = rdma_get_devices(nullptr)) rdma_free_devices(devices);
  });
}

}  // namespace

Napi::Object OfferToJs(Napi::Env env, const rdma_conn_param& peer) {
  const auto* data = static_cast<const uint8_t*>(peer.private_data);
  Napi::Object result = Napi::Object::New(env);
  result["privateData"] = data == nullptr
                              ? Napi::Buffer<uint8_t>::New(env, 0)
                              : Napi::Buffer<uint8_t>::Copy(env, data, peer.private_data_len);
  result["responderResources"] = peer.responder_resources;
  result["initiatorDepth"] = peer.initiator_depth;
  result["rnrRetryCount"] = peer.rnr_retry_count;
  return result;
}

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
                                {"multicastJoin", RDMA_CM_EVENT_MULTICAST_JOIN},
                                {"addressChange", RDMA_CM_EVENT_ADDR_CHANGE},
                                {"deviceRemoval", RDMA_CM_EVENT_DEVICE_REMOVAL}});
}

}  // namespace rdma
