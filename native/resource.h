// Reference-counted kernel objects, and the handles by which JavaScript names them.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "fork_guard.h"
#include "system_error.h"

namespace rdma {

// In the order of teardown at exit. A bound window keeps its queue pair from being destroyed, as
// an identifier does on iWARP, and regions outlast the queues whose work names them.
enum class Kind : uint8_t {
  kMemoryWindow,
  kSharedListener,
  kCmId,
  kQueuePair,
  kSharedReceiveQueue,
  kMemoryRegion,
  kAddressHandle,
  kCompletionQueue,
  kProtectionDomain,
  kContext,
  kEventChannel,
};

// A child holds a shared_ptr to each parent, and a running call holds one to each argument.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  // Runs on the event loop, at the latest when the handle is given up. Must not block.
  virtual void Detach() {}
  // Runs on any thread once nothing else refers to the object. Does nothing the second time.
  virtual void Destroy() = 0;
  // Whether the credentials have changed since the object's descriptor was opened.
  virtual bool Refused() const { return false; }

  bool Inherited() const { return generation_ != fork_generation; }

  uint32_t handle = 0;

 private:
  const uint32_t generation_ = fork_generation;
};

void Dispose(Resource* resource);

template <typename T, typename... Args>
std::shared_ptr<T> Make(Args&&... args) {
  return std::shared_ptr<T>(new T(std::forward<Args>(args)...), Dispose);
}

// Destroys `object` unless that was done before. EIO means that the device is gone, and it too.
template <typename T>
void DestroyOnce(const char* syscall, int (*destroy)(T*), T*& object) {
  if (object == nullptr) return;
  int code = ErrnoOf(destroy(std::exchange(object, nullptr)));
  if (code != 0 && code != EIO) throw SystemError{syscall, code};
}

// A handle is an index and a generation in 31 bits, never 0. Used on the event loop alone.
class HandleTable {
 public:
  template <typename T>
  uint32_t Add(std::shared_ptr<T> resource) {
    return Add(std::move(resource), T::kKind);
  }

  // Null unless the handle names a live object of this kind.
  template <typename T>
  T* Find(uint32_t handle) const {
    const Entry* entry = EntryOf(handle);
    return entry && entry->kind == T::kKind ? static_cast<T*>(entry->resource.get()) : nullptr;
  }

  template <typename T>
  std::shared_ptr<T> Get(const Napi::Value& value) const {
    uint32_t handle = value.As<Napi::Number>().Uint32Value();
    T* found = Find<T>(handle);
    if (found == nullptr) throw SystemError{"handle", EBADF};
    if (found->Inherited()) throw SystemError{"handle", ESTALE};
    return std::static_pointer_cast<T>(EntryOf(handle)->resource);
  }

  template <typename T>
  std::vector<std::shared_ptr<T>> All() const {
    std::vector<std::shared_ptr<T>> all;
    for (const Entry& entry : entries_) {
      if (entry.resource && entry.kind == T::kKind) {
        all.push_back(std::static_pointer_cast<T>(entry.resource));
      }
    }
    return all;
  }

  // Never 0. It changes whenever an object that was found may have become unusable.
  uint64_t Stamp() const { return removals_ + fork_generation + 1; }

  Resource& Any(uint32_t handle) const;
  std::shared_ptr<Resource> Remove(uint32_t handle);
  // Empties the table. The result is in teardown order.
  std::vector<std::shared_ptr<Resource>> RemoveAll();

 private:
  static constexpr uint32_t kIndexBits = 22;
  static constexpr uint32_t kIndexMask = (1u << kIndexBits) - 1;
  static constexpr uint32_t kGenerations = 511;

  struct Entry {
    std::shared_ptr<Resource> resource;
    uint32_t handle = 0;
    Kind kind = Kind::kContext;
  };

  uint32_t Add(std::shared_ptr<Resource> resource, Kind kind);

  const Entry* EntryOf(uint32_t handle) const {
    uint32_t index = handle & kIndexMask;
    if (index >= entries_.size()) return nullptr;
    const Entry& entry = entries_[index];
    return entry.handle == handle && entry.resource ? &entry : nullptr;
  }

  std::vector<Entry> entries_;
  std::vector<uint32_t> free_;
  uint64_t removals_ = 0;
};

// Kernel objects carry their handle, never a pointer, so that a late event finds nothing.
inline void* AsUserContext(uint32_t handle) {
  return reinterpret_cast<void*>(static_cast<uintptr_t>(handle));
}
inline uint32_t HandleIn(void* user_context) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(user_context));
}

}  // namespace rdma
