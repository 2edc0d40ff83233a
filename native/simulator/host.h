// The simulator's state in one process, and the lock that guards all of it.
#pragma once

#include <atomic>
#include <cerrno>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>

#include "chance.h"
#include "claims.h"
#include "links.h"
#include "pinning.h"
#include "poller.h"
#include "scheduler.h"
#include "settings.h"

namespace simulator {

struct CmId;
struct QueuePair;
struct Region;
struct Window;

// Anything that a caller creates and destroys. Each type has a `kKind`, as `rdma res` names it.
struct Object : std::enable_shared_from_this<Object> {
  virtual ~Object() = default;

  const char* kind = nullptr;
  bool destroyed = false;
  // Objects that must be destroyed before this one.
  int children = 0;
  // Events that were read and not acknowledged.
  int64_t unacknowledged = 0;
  Pinning pinning;
};

struct PlannedFailure {
  int error;
  uint32_t calls_to_skip;
};

struct Host {
  Host();

  // Joins the fabric and starts the device's thread, unless that is done. Returns an errno.
  int Start();

  // How long the next step of the device takes.
  Time Delay();
  // One of the device's own timeouts, as the settings scale it.
  Time Scaled(Time timeout) const;
  // Runs `task` after a delay and after the object's earlier tasks, unless it is destroyed by then.
  void Later(Object& object, Scheduler::Task task, Time extra_delay = 0);

  template <typename T>
  T* Create() {
    auto object = std::make_shared<T>();
    object->kind = T::kKind;
    objects[static_cast<typename T::Public*>(object.get())] = object;
    return object.get();
  }

  template <typename T>
  void Destroy(T& object) {
    object.destroyed = true;
    object.pinning.Release();
    Quarantine(objects.extract(static_cast<typename T::Public*>(&object)).mapped());
  }

  void Violation(const std::string& text);

  const pid_t pid;
  Settings settings;
  Chance chance;
  Scheduler scheduler;
  Poller poller;
  Claims claims;
  Links links;

  // By the address that the caller knows.
  std::unordered_map<const void*, std::shared_ptr<Object>> objects;
  std::map<uint32_t, QueuePair*> queue_pairs;
  uint32_t last_qp_index = 0;
  // By a key without its lowest byte.
  std::unordered_map<uint32_t, Region*> regions;
  std::unordered_map<uint32_t, Window*> windows;
  std::multimap<uint64_t, Region*> regions_by_address;
  uint32_t last_key_index = 0;
  uint64_t pinned_bytes = 0;
  std::map<uint64_t, CmId*> ids;
  std::unordered_map<uint64_t, CmId*> requests_by_peer;
  std::unordered_map<uint32_t, CmId*> ids_by_cell;
  uint32_t last_id = 0;
  std::set<uint16_t> silent_ports;

  // By transport and direction, when the link has sent all that it has been given.
  Time link_free_at[2][2] = {};
  std::array<uint64_t, 2> packets_sent{};
  uint64_t tcp_resets_sent = 0;
  // The most requests that any send queue has held at once.
  uint32_t most_sends = 0;
  std::map<std::string, PlannedFailure, std::less<>> planned_failures;
  std::vector<std::string> violations;
  // What was last asked for, of the settings that change nothing here.
  struct {
    int vector = 0;
    unsigned access = 0;
  } last_request;

 private:
  void Quarantine(std::shared_ptr<Object> object);

  bool started_ = false;
  // The latest destroyed objects, kept so that a use of one is a report instead of a crash.
  std::deque<std::shared_ptr<Object>> quarantine_;
};

// Only within a Call.
Host& host();

// Whether this process has used the simulator. It needs no lock.
bool HostExists();

// Counts changes of user or group, after which the kernel refuses descriptors opened before.
extern std::atomic<uint32_t> credentials;

// One call into the simulator. It holds the lock, and at its end runs the tasks that are due.
class Call {
 public:
  explicit Call(const char* name);
  ~Call();

  // Null, and a violation, unless `pointer` is a live object of that type.
  template <typename T>
  T* Find(const typename T::Public* pointer) {
    const auto found = host().objects.find(pointer);
    if (found != host().objects.end() && found->second->kind == T::kKind) {
      return static_cast<T*>(found->second.get());
    }
    Violation(std::string("the ") + T::kKind + " is destroyed, or is not this process's");
    return nullptr;
  }

  // Reports that the caller broke the contract, and returns `error`.
  int Violation(const std::string& what, int error = EINVAL);

  // The errno with which the settings make this call fail, or 0.
  int InjectedFailure();

  // Refuses an object with children, and waits for its events to be acknowledged, as the libraries
  // do. Returns an errno.
  int PrepareToDestroy(Object& object);

  // Gives up the lock until `fd` is readable. False, with errno set, if `fd` is non-blocking.
  bool AwaitReadable(int fd);

 private:
  const char* name_;
  std::unique_lock<std::mutex> lock_;
};

// The two ways of failing that set errno.
inline std::nullptr_t NullWith(int error) {
  errno = error;
  return nullptr;
}

inline int MinusOneWith(int error) {
  if (error == 0) return 0;
  errno = error;
  return -1;
}

// For calls whose real versions open a file or a socket for a moment. False, with errno set, if the
// process has no descriptor left.
bool HasSpareDescriptor();

// A timeout that can be started again or stopped.
class Timer {
 public:
  void Start(Time timeout, Scheduler::Task task) {
    Stop();
    ticket_ = host().scheduler.After(host().Scaled(timeout), std::move(task));
  }
  void Stop() {
    if (ticket_.second != 0) host().scheduler.Cancel(std::exchange(ticket_, {}));
  }

 private:
  Scheduler::Ticket ticket_;
};

}  // namespace simulator

// What the simulator defines in place of libibverbs, librdmacm and the C library.
#define EXPORT extern "C" __attribute__((visibility("default")))
