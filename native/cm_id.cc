#include "cm_id.h"

#include <signal.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "addon.h"
#include "fields.h"
#include "queue_pair.h"
#include "socket_address.h"

namespace rdma {
namespace {

const Fields kHandshakeFields = {
    {"qpNumber", RDMA_MEMBER(rdma_conn_param, qp_num)},
    {"responderResources", RDMA_MEMBER(rdma_conn_param, responder_resources)},
    {"initiatorDepth", RDMA_MEMBER(rdma_conn_param, initiator_depth)},
    {"retryCount", RDMA_MEMBER(rdma_conn_param, retry_count)},
    {"rnrRetryCount", RDMA_MEMBER(rdma_conn_param, rnr_retry_count)},
};

// A copy of the parameters that a thread can use while JavaScript goes on.
class Handshake {
 public:
  explicit Handshake(const Napi::Value& value) {
    Napi::Object object = value.As<Napi::Object>();
    FieldsFromJs(object, &parameters_, kHandshakeFields);
    Napi::Uint8Array data = object.Get("privateData").As<Napi::Uint8Array>();
    if (data.ElementLength() > UINT8_MAX) throw SystemError{"private data", EMSGSIZE};
    private_data_.assign(data.Data(), data.Data() + data.ElementLength());
  }

  rdma_conn_param* get() {
    parameters_.private_data = private_data_.empty() ? nullptr : private_data_.data();
    parameters_.private_data_len = static_cast<uint8_t>(private_data_.size());
    return &parameters_;
  }

 private:
  rdma_conn_param parameters_{};
  std::vector<uint8_t> private_data_;
};

// librdmacm dereferences NULL in several calls if the id has no device yet.
std::shared_ptr<CmId> GetBound(Addon& addon, const Napi::Value& handle) {
  auto cm = addon.handles.Get<CmId>(handle);
  if (cm->id->verbs == nullptr) throw SystemError{"rdma_cm", ENODEV};
  return cm;
}

Napi::Value CreateCmId(Addon& addon, const Napi::CallbackInfo& info) {
  auto events = addon.handles.Get<EventChannel>(info[0]);
  rdma_cm_id* id;
  const rdma_port_space space = info[1].ToBoolean() ? RDMA_PS_UDP : RDMA_PS_TCP;
  Check("rdma_create_id", rdma_create_id(events->channel, &id, nullptr, space));
  return Number(info.Env(), AdoptCmId(addon, events, id));
}

Napi::Value DescribeCmId(Addon& addon, const Napi::CallbackInfo& info) {
  Napi::Env env = info.Env();
  rdma_cm_id* id = addon.handles.Get<CmId>(info[0])->id;
  Napi::Object result = Napi::Object::New(env);
  if (id->verbs != nullptr) result["device"] = ibv_get_device_name(id->verbs->device);
  result["port"] = id->port_num;
  result["local"] = SocketAddressToJs(env, rdma_get_local_addr(id));
  result["remote"] = SocketAddressToJs(env, rdma_get_peer_addr(id));
  return result;
}

Napi::Value Listen(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(
      addon, [cm = addon.handles.Get<CmId>(info[0]), address = SocketAddress(info[1])]() mutable {
        ListenOn(cm->id, address);
      });
}

Napi::Value SetTypeOfService(Addon& addon, const Napi::CallbackInfo& info) {
  ApplyTypeOfService(addon.handles.Get<CmId>(info[0])->id, Uint32(info[1]));
  return info.Env().Undefined();
}

// The group is left when the id is destroyed.
Napi::Value JoinMulticast(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(
      addon, [cm = GetBound(addon, info[0]), group = SocketAddress(info[1])]() mutable {
        if (group.get() == nullptr) throw SystemError{"rdma_join_multicast", EINVAL};
        Check("rdma_join_multicast", rdma_join_multicast(cm->id, group.get(), nullptr));
        cm->group = group;
      });
}

Napi::Value ResolveAddress(Addon& addon, const Napi::CallbackInfo& info) {
  SocketAddress source(info[1]), destination(info[2]);
  if (destination.get() == nullptr) throw SystemError{"rdma_resolve_addr", EINVAL};
  Check("rdma_resolve_addr", rdma_resolve_addr(addon.handles.Get<CmId>(info[0])->id, source.get(),
                                               destination.get(), Uint32(info[3])));
  return info.Env().Undefined();
}

Napi::Value ResolveRoute(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, [cm = GetBound(addon, info[0]), timeout = Uint32(info[1])] {
    Check("rdma_resolve_route", rdma_resolve_route(cm->id, timeout));
  });
}

// What the connection manager gives for moving a queue pair to a state. It holds no pointer.
struct Route {
  ibv_qp_attr attributes;
  int mask;
};

Route RouteTo(rdma_cm_id* id, ibv_qp_state state) {
  Route route{};
  route.attributes.qp_state = state;
  Check("rdma_init_qp_attr", rdma_init_qp_attr(id, &route.attributes, &route.mask));
  return route;
}

void Follow(ibv_qp* qp, Route route, const QpChange& change) {
  change.Override(route.attributes, route.mask);
  Check("ibv_modify_qp", ibv_modify_qp(qp, &route.attributes, route.mask));
}

// (id, qp, ...changes) moves a queue pair through states, with the attributes that the connection
// manager gives for each.
Napi::Value Transition(Addon& addon, const Napi::CallbackInfo& info) {
  std::vector<QpChange> changes;
  for (size_t i = 2; i < info.Length(); ++i) changes.emplace_back(info[i].As<Napi::Object>());
  return RunBlocking(addon,
                     [cm = GetBound(addon, info[0]), pair = addon.handles.Get<QueuePair>(info[1]),
                      changes = std::move(changes)] {
                       for (const QpChange& change : changes)
                         Follow(pair->qp, RouteTo(cm->id, change.attributes.qp_state), change);
                     });
}

// The two halves of a transition, for an id and a queue pair that are in different processes.
Napi::Value PlanTransition(Addon& addon, const Napi::CallbackInfo& info) {
  const auto state = static_cast<ibv_qp_state>(Uint32(info[1]));
  return addon.pool.Run([cm = GetBound(addon, info[0]), state]() -> ThreadPool::Finish {
    return [route = RouteTo(cm->id, state)](Napi::Env env) {
      return Napi::Buffer<Route>::Copy(env, &route, 1);
    };
  });
}

// (qp, plan, change)
Napi::Value ApplyTransition(Addon& addon, const Napi::CallbackInfo& info) {
  Napi::Uint8Array plan = info[1].As<Napi::Uint8Array>();
  Route route;
  if (plan.ElementLength() != sizeof route) throw SystemError{"ibv_modify_qp", EINVAL};
  std::memcpy(&route, plan.Data(), sizeof route);
  return RunBlocking(
      addon, [pair = addon.handles.Get<QueuePair>(info[0]), route,
              change = QpChange(info[2].As<Napi::Object>())] { Follow(pair->qp, route, change); });
}

// Whether nothing has this port on any address. Binding the wildcard waits for no device.
Napi::Value IsPortFree(Addon&, const Napi::CallbackInfo& info) {
  SocketAddress address(info[0]);
  if (address.get() == nullptr) throw SystemError{"rdma_bind_addr", EINVAL};
  std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)> channel(
      Create("rdma_create_event_channel", rdma_create_event_channel), rdma_destroy_event_channel);
  rdma_cm_id* id;
  Check("rdma_create_id", rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP));
  const bool is_free = rdma_bind_addr(id, address.get()) == 0;
  rdma_destroy_id(id);
  return Napi::Boolean::New(info.Env(), is_free);
}

// Node cannot make one, and a cluster's own channel closes before its workers have drained.
Napi::Value SocketPair(Addon&, const Napi::CallbackInfo& info) {
  std::array<int, 2> ends;
  Check("socketpair", socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  Napi::Array result = Napi::Array::New(info.Env());
  for (uint32_t i = 0; i < ends.size(); ++i) result[i] = ends[i];
  return result;
}

// On siw, rdma_connect waits minutes for a silent peer, and only a signal ends that wait. SIGURG
// serves because its default is to be ignored, so that a late one can do no harm.
constexpr int kInterruptSignal = SIGURG;

class Interruptible {
 public:
  explicit Interruptible(CmId& cm) : cm_(cm) { Become(pthread_self(), SIG_UNBLOCK); }
  ~Interruptible() { Become(std::nullopt, SIG_BLOCK); }

 private:
  void Become(std::optional<pthread_t> thread, int masking) {
    std::lock_guard lock(cm_.connecting_mutex);
    cm_.connecting_thread = thread;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, kInterruptSignal);
    pthread_sigmask(masking, &signals, nullptr);
  }

  CmId& cm_;
};

Napi::Value Connect(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, [cm = GetBound(addon, info[0]), own = Handshake(info[1])]() mutable {
    Interruptible interruptible(*cm);
    Check("rdma_connect", rdma_connect(cm->id, own.get()));
  });
}

Napi::Value InterruptConnect(Addon& addon, const Napi::CallbackInfo& info) {
  addon.handles.Get<CmId>(info[0])->InterruptConnect();
  return info.Env().Undefined();
}

Napi::Value Accept(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, [cm = GetBound(addon, info[0]), own = Handshake(info[1])]() mutable {
    Check("rdma_accept", rdma_accept(cm->id, own.get()));
  });
}

Napi::Value Reject(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, [cm = GetBound(addon, info[0]), own = Handshake(info[1])]() mutable {
    const rdma_conn_param* reply = own.get();
    Check("rdma_reject", rdma_reject(cm->id, reply->private_data, reply->private_data_len));
  });
}

Napi::Value Establish(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(
      addon, [cm = GetBound(addon, info[0])] { Check("rdma_establish", rdma_establish(cm->id)); });
}

Napi::Value NotifyEstablished(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, [cm = GetBound(addon, info[0])] {
    Check("rdma_notify", rdma_notify(cm->id, IBV_EVENT_COMM_EST));
  });
}

Napi::Value Disconnect(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, [cm = GetBound(addon, info[0])] {
    Check("rdma_disconnect", rdma_disconnect(cm->id));
  });
}

}  // namespace

void ApplyTypeOfService(rdma_cm_id* id, uint8_t value) {
  Check("rdma_set_option",
        rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, sizeof value));
}

void ListenOn(rdma_cm_id* id, SocketAddress& address) {
  if (address.get() == nullptr) throw SystemError{"rdma_bind_addr", EINVAL};
  int one_family = 1;  // IPv4 gets an id of its own, on the same port.
  Check("rdma_set_option",
        rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one_family, sizeof one_family));
  Check("rdma_bind_addr", rdma_bind_addr(id, address.get()));
  Check("rdma_listen", rdma_listen(id, 0));  // 0 asks for the largest backlog
}

void CmId::Destroy() {
  if (group) rdma_leave_multicast(id, std::exchange(group, std::nullopt)->get());
  DestroyOnce("rdma_destroy_id", rdma_destroy_id, id);
}

void CmId::InterruptConnect() {
  if (Inherited()) return;
  std::lock_guard lock(connecting_mutex);
  if (!connecting_thread) return;
  struct sigaction action {};
  sigaction(kInterruptSignal, nullptr, &action);
  if (action.sa_handler == SIG_DFL) {
    action = {};
    action.sa_handler = [](int) {};
    sigaction(kInterruptSignal, &action, nullptr);
  } else if (action.sa_flags & SA_RESTART) {
    return;  // The application handles this signal itself.
  }
  pthread_kill(*connecting_thread, kInterruptSignal);
}

uint32_t AdoptCmId(Addon& addon, std::shared_ptr<EventChannel> events, rdma_cm_id* id) {
  auto cm = Make<CmId>();
  cm->events = std::move(events);
  cm->id = id;
  id->context = AsUserContext(addon.handles.Add(cm));
  return cm->handle;
}

void ExportCmId(Exports& exports) {
  exports.Function<CreateCmId>("createCmId");
  exports.Function<DescribeCmId>("describeCmId");
  exports.Function<Listen>("listen");
  exports.Function<SetTypeOfService>("setTypeOfService");
  exports.Function<JoinMulticast>("joinMulticast");
  exports.Function<ResolveAddress>("resolveAddress");
  exports.Function<ResolveRoute>("resolveRoute");
  exports.Function<Transition>("transition");
  exports.Function<PlanTransition>("planTransition");
  exports.Function<ApplyTransition>("applyTransition");
  exports.Function<IsPortFree>("isPortFree");
  exports.Function<SocketPair>("socketPair");
  exports.Function<Connect>("connect");
  exports.Function<InterruptConnect>("interruptConnect");
  exports.Function<Accept>("accept");
  exports.Function<Reject>("reject");
  exports.Function<Establish>("establish");
  exports.Function<NotifyEstablished>("notifyEstablished");
  exports.Function<Disconnect>("disconnect");
}

}  // namespace rdma
