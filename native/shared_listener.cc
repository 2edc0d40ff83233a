#include "shared_listener.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "addon.h"
#include "cm_id.h"
#include "socket_address.h"

namespace rdma {

// The most requests that wait for one member, whose thread may be busy for long.
constexpr size_t kMaxDealt = 32;

class SharedPort {
 public:
  // Addresses after the first are left out if the machine lacks them.
  void Open(std::vector<SocketAddress> addresses, int type_of_service) {
    channel = Create("rdma_create_event_channel", rdma_create_event_channel);
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    for (SocketAddress& address : addresses) {
      rdma_cm_id* id;
      Check("rdma_create_id", rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
      ids.push_back(id);
      if (type_of_service >= 0) ApplyTypeOfService(id, type_of_service);
      try {
        ListenOn(id, address);
      } catch (const SystemError& error) {
        if (ids.size() == 1 || error.code == EADDRINUSE) throw;
        rdma_destroy_id(id);
        ids.pop_back();
      }
    }
  }

  ~SharedPort() {
    for (DealtRequest& request : unclaimed) rdma_destroy_id(request.id);
    for (rdma_cm_id* id : ids) rdma_destroy_id(id);
    if (channel != nullptr) rdma_destroy_event_channel(channel);
  }

  // The rest is used with the mutex held. Only a member with nothing left to take reads, so there
  // is room for all that it reads. What nobody reads counts against the kernel's backlog.
  void ReadEvents() {
    rdma_cm_event* event;
    for (size_t count = 0; count < kMaxDealt && rdma_get_cm_event(channel, &event) == 0; ++count) {
      if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        const auto* data = static_cast<const uint8_t*>(event->param.conn.private_data);
        const size_t length = data == nullptr ? 0 : event->param.conn.private_data_len;
        unclaimed.push_back({event->id, event->param.conn, {data, data + length}});
      } else if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        device_removed = true;
        WakeMembers();
      } else if (event->event == RDMA_CM_EVENT_ADDR_CHANGE) {
        ++address_changes;
        WakeMembers();
      }
      rdma_ack_cm_event(event);
    }
    Deal();
  }

  void WakeMembers() {
    for (SharedListener* member : members) eventfd_write(member->doorbell, 1);
  }

  void Deal() {
    for (; !unclaimed.empty(); unclaimed.pop_front()) {
      // A full member gets a request, which it will refuse, only if no other can take it.
      SharedListener* member = NextWithRoom(false);
      if (member == nullptr) member = NextWithRoom(true);
      if (member == nullptr) return;
      member->dealt.push_back(std::move(unclaimed.front()));
      eventfd_write(member->doorbell, 1);
    }
  }

  void TakeBack(SharedListener& member) {
    for (DealtRequest& request : member.dealt) unclaimed.push_back(std::move(request));
    member.dealt.clear();
  }

  SharedListener* NextWithRoom(bool full) {
    for (size_t tried = 0; tried < members.size(); ++tried) {
      SharedListener* member = members[next_member++ % members.size()];
      if (member->full == full && member->dealt.size() < kMaxDealt) return member;
    }
    return nullptr;
  }

  std::string key;
  std::mutex mutex;
  rdma_event_channel* channel = nullptr;
  std::vector<rdma_cm_id*> ids;
  std::vector<SharedListener*> members;
  std::deque<DealtRequest> unclaimed;
  size_t next_member = 0;
  bool device_removed = false;
  uint32_t address_changes = 0;
};

namespace {

// Ports open and close under this mutex, so that one who joins never finds a port half closed.
struct Registry {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<SharedPort>> ports;
  uint32_t generation = fork_generation;
};

Registry& TheRegistry() {
  static Registry* registry = new Registry;
  if (registry->generation != fork_generation) registry = new Registry;
  return *registry;
}

// (key, addresses, typeOfService). Resolves to a member's handle.
Napi::Value JoinSharedPort(Addon& addon, const Napi::CallbackInfo& info) {
  const std::string key = info[0].As<Napi::String>();
  Napi::Array list = info[1].As<Napi::Array>();
  std::vector<SocketAddress> addresses;
  for (uint32_t i = 0; i < list.Length(); ++i) addresses.emplace_back(list.Get(i));
  const int type_of_service = info[2].As<Napi::Number>();
  addon.pool.RenewThreads();
  return addon.pool.Run([&addon, key, addresses, type_of_service]() -> ThreadPool::Finish {
    auto member = Make<SharedListener>();
    Registry& registry = TheRegistry();
    std::lock_guard lock(registry.mutex);
    std::shared_ptr<SharedPort> port = registry.ports[key].lock();
    if (!port) {
      registry.ports.erase(key);
      port = std::make_shared<SharedPort>();
      port->key = key;
      port->Open(addresses, type_of_service);
      registry.ports[key] = port;
    }
    member->port = std::move(port);
    return [&addon, member](Napi::Env env) { return Number(env, addon.handles.Add(member)); };
  });
}

// From here on the member is dealt requests. Returns the port's address.
Napi::Value WatchSharedPort(Addon& addon, const Napi::CallbackInfo& info) {
  auto member = addon.handles.Get<SharedListener>(info[0]);
  SharedPort& port = *member->port;
  if (member->doorbell >= 0) throw SystemError{"eventfd", EEXIST};
  if ((member->doorbell = eventfd(0, EFD_CLOEXEC)) < 0) throw SystemError{"eventfd", errno};
  member->port_fd = fcntl(port.channel->fd, F_DUPFD_CLOEXEC, 0);
  if (member->port_fd < 0) throw SystemError{"fcntl", errno};
  member->doorbell_watcher = Watcher::Start(member->doorbell, info[1].As<Napi::Function>());
  member->port_watcher = Watcher::Start(member->port_fd, info[1].As<Napi::Function>());
  {
    std::lock_guard lock(port.mutex);
    port.members.push_back(member.get());
    port.Deal();
  }
  return SocketAddressToJs(info.Env(), rdma_get_local_addr(port.ids.back()));
}

// Where the port is bound, and how often the kernel has said that its address may have moved.
Napi::Value DescribeSharedPort(Addon& addon, const Napi::CallbackInfo& info) {
  auto member = addon.handles.Get<SharedListener>(info[0]);
  SharedPort& port = *member->port;
  std::unique_lock lock(port.mutex);
  const uint32_t address_changes = port.address_changes;
  lock.unlock();
  const rdma_cm_id* id = port.ids.back();
  Napi::Object result = Napi::Object::New(info.Env());
  if (id->verbs != nullptr) result["device"] = ibv_get_device_name(id->verbs->device);
  result["port"] = id->port_num;
  result["addressChanges"] = address_changes;
  return result;
}

// (member, channel, isFull). The member's next request, moved to its channel, or undefined.
Napi::Value TakeSharedRequest(Addon& addon, const Napi::CallbackInfo& info) {
  auto member = addon.handles.Get<SharedListener>(info[0]);
  auto events = addon.handles.Get<EventChannel>(info[1]);
  if (member->Refused()) throw SystemError{"rdma_get_cm_event", EACCES};
  SharedPort& port = *member->port;
  const bool full = info[2].As<Napi::Boolean>();
  std::unique_lock lock(port.mutex);
  if (full && !member->full) port.TakeBack(*member);
  member->full = full;
  port.Deal();
  if (member->dealt.empty()) port.ReadEvents();
  if (port.device_removed) throw SystemError{"rdma_get_cm_event", ENODEV};
  if (member->dealt.empty()) {
    eventfd_t rings;
    eventfd_read(member->doorbell, &rings);
    return info.Env().Undefined();
  }
  DealtRequest request = std::move(member->dealt.front());
  member->dealt.pop_front();
  lock.unlock();
  if (rdma_migrate_id(request.id, events->channel) != 0) {
    rdma_destroy_id(request.id);  // rejects it
    return info.Env().Undefined();
  }
  const uint32_t child = AdoptCmId(addon, events, request.id);
  request.offer.private_data = request.private_data.data();
  Napi::Object event = OfferToJs(info.Env(), request.offer);
  event["child"] = child;
  return event;
}

}  // namespace

// What it was dealt and has not taken goes to the others.
void SharedListener::Detach() {
  doorbell_watcher.reset();
  port_watcher.reset();
  if (Inherited() || !port) return;
  std::lock_guard lock(port->mutex);
  auto& members = port->members;
  members.erase(std::remove(members.begin(), members.end(), this), members.end());
  port->TakeBack(*this);
  port->Deal();
}

void SharedListener::Destroy() {
  for (int* fd : {&doorbell, &port_fd}) {
    if (*fd >= 0) close(std::exchange(*fd, -1));
  }
  if (!port) return;
  Registry& registry = TheRegistry();
  std::lock_guard lock(registry.mutex);
  if (port.use_count() == 1) registry.ports.erase(port->key);
  port.reset();
}

bool SharedListener::Refused() const { return RefusesThisThread(port->channel->fd); }

void ExportSharedListener(Exports& exports) {
  exports.Function<JoinSharedPort>("joinSharedPort");
  exports.Function<WatchSharedPort>("watchSharedPort");
  exports.Function<DescribeSharedPort>("describeSharedPort");
  exports.Function<TakeSharedRequest>("takeSharedRequest");
}

}  // namespace rdma
