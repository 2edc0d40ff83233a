#include "context.h"

#include <unistd.h>

#include "addon.h"
#include "device.h"

namespace rdma {
namespace {

Napi::Value OpenContext(Addon& addon, const Napi::CallbackInfo& info) {
  auto context = Make<Context>();
  context->verbs = OpenDevice(info[0].As<Napi::String>());
  addon.pool.RenewThreads();
  return Number(info.Env(), addon.handles.Add(context));
}

// Lends a context to a callback, and closes it before returning.
Napi::Value WithDevice(Addon& addon, const Napi::CallbackInfo& info) {
  auto context = Make<Context>();
  context->verbs = OpenDevice(info[0].As<Napi::String>());
  addon.handles.Add(context);
  auto remove = [&](Context* lent) { addon.handles.Remove(lent->handle); };
  std::unique_ptr<Context, decltype(remove)> loan(context.get(), remove);
  return info[1].As<Napi::Function>().Call({Number(info.Env(), context->handle)});
}

Napi::Value WatchContext(Addon& addon, const Napi::CallbackInfo& info) {
  auto context = addon.handles.Get<Context>(info[0]);
  if (context->channel != nullptr) throw SystemError{"ibv_create_comp_channel", EEXIST};
  context->channel =
      Create("ibv_create_comp_channel", [&] { return ibv_create_comp_channel(context->verbs); });
  context->completion_watcher = Watcher::Start(context->channel->fd, info[1].As<Napi::Function>());
  context->event_watcher = Watcher::Start(context->verbs->async_fd, info[2].As<Napi::Function>());
  return info.Env().Undefined();
}

// The handle of the object that an event is about, or the number of its port.
uint32_t SubjectOf(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return HandleIn(event.element.cq->cq_context);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return HandleIn(event.element.qp->qp_context);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return HandleIn(event.element.srq->srq_context);
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE:
      return event.element.port_num;
    default:
      return 0;
  }
}

// The next event, already acknowledged, or undefined.
Napi::Value ReadDeviceEvent(Addon& addon, const Napi::CallbackInfo& info) {
  auto context = addon.handles.Get<Context>(info[0]);
  if (!context->event_watcher) throw SystemError{"ibv_get_async_event", EINVAL};  // would block
  ibv_async_event event;
  if (ibv_get_async_event(context->verbs, &event) != 0) {
    if (errno == EAGAIN) return info.Env().Undefined();
    throw SystemError{"ibv_get_async_event", errno};
  }
  uint32_t subject = SubjectOf(event);
  ibv_ack_async_event(&event);
  Napi::Object result = Napi::Object::New(info.Env());
  result["type"] = Number(info.Env(), event.event_type);
  result["subject"] = subject;
  return result;
}

}  // namespace

void Context::Detach() {
  completion_watcher.reset();
  event_watcher.reset();
}

void Context::Destroy() {
  // A queue that could not be destroyed, as none can be once the device is unplugged, stays counted
  // by its channel. libibverbs then leaves the channel's descriptor open.
  if (channel != nullptr && ibv_destroy_comp_channel(channel) == EBUSY) close(channel->fd);
  channel = nullptr;
  DestroyOnce("ibv_close_device", ibv_close_device, verbs);
}

void ExportContext(Exports& exports) {
  exports.Function<OpenContext>("openContext");
  exports.Function<WithDevice>("withDevice");
  exports.Function<WatchContext>("watchContext");
  exports.Function<ReadDeviceEvent>("readDeviceEvent");
  exports.Constants("deviceEvent", {{"cqError", IBV_EVENT_CQ_ERR},
                                    {"qpFatal", IBV_EVENT_QP_FATAL},
                                    {"qpRequestError", IBV_EVENT_QP_REQ_ERR},
                                    {"qpAccessError", IBV_EVENT_QP_ACCESS_ERR},
                                    {"communicationEstablished", IBV_EVENT_COMM_EST},
                                    {"sendQueueDrained", IBV_EVENT_SQ_DRAINED},
                                    {"pathMigrated", IBV_EVENT_PATH_MIG},
                                    {"pathMigrationError", IBV_EVENT_PATH_MIG_ERR},
                                    {"lastReceiveReached", IBV_EVENT_QP_LAST_WQE_REACHED},
                                    {"srqError", IBV_EVENT_SRQ_ERR},
                                    {"srqLimitReached", IBV_EVENT_SRQ_LIMIT_REACHED},
                                    {"portActive", IBV_EVENT_PORT_ACTIVE},
                                    {"portError", IBV_EVENT_PORT_ERR},
                                    {"lidChange", IBV_EVENT_LID_CHANGE},
                                    {"pkeyChange", IBV_EVENT_PKEY_CHANGE},
                                    {"subnetManagerChange", IBV_EVENT_SM_CHANGE},
                                    {"clientReregister", IBV_EVENT_CLIENT_REREGISTER},
                                    {"gidChange", IBV_EVENT_GID_CHANGE},
                                    {"deviceFatal", IBV_EVENT_DEVICE_FATAL}});
}

}  // namespace rdma
