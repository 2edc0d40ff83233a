#include "backing_store.h"

// V8's own headers inline layouts that change with each major of Node. These five functions have
// the same symbols from Node 20 to 26, so one binary can link to them.
#pragma GCC visibility push(default)
namespace v8 {

template <typename T>
struct Local {
  T* address;  // the same bits as a napi_value
};

class Isolate {
 public:
  static Isolate* GetCurrent();
};

class BackingStore {
 public:
  ~BackingStore();
  // V8 allocates a larger object than it declares, so deleting must not pass a size.
  static void operator delete(void* store) { ::operator delete(store); }
};

class ArrayBuffer {
 public:
  using Deleter = void (*)(void* data, size_t length, void* owner);

  static std::unique_ptr<BackingStore> NewBackingStore(void* data, size_t length, Deleter deleter,
                                                       void* owner);
  static Local<ArrayBuffer> New(Isolate* isolate, std::shared_ptr<BackingStore> store);
  std::shared_ptr<BackingStore> GetBackingStore();
};

}  // namespace v8
#pragma GCC visibility pop

namespace rdma {

std::shared_ptr<void> HoldMemory(Napi::TypedArray view) {
  const napi_value buffer = view.ArrayBuffer();
  return reinterpret_cast<v8::ArrayBuffer*>(buffer)->GetBackingStore();
}

// N-API's external buffers would not do: their finalizers run when the creating thread ends.
Napi::Value ArrayBufferOver(Napi::Env env, std::shared_ptr<Mapping> mapping, size_t length) {
  using Owner = std::shared_ptr<Mapping>;
  const auto drop = [](void*, size_t, void* owner) { delete static_cast<Owner*>(owner); };
  uint8_t* data = mapping->data();
  auto store = v8::ArrayBuffer::NewBackingStore(data, length, drop, new Owner(std::move(mapping)));
  const auto buffer = v8::ArrayBuffer::New(v8::Isolate::GetCurrent(), std::move(store));
  return Napi::Value(env, reinterpret_cast<napi_value>(buffer.address));
}

}  // namespace rdma
