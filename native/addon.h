// The state of one Node environment, and the means to export functions that use it.
#pragma once

#include <napi.h>

#include <atomic>
#include <initializer_list>

#include "budget.h"
#include "resource.h"
#include "shared_arrays.h"
#include "shortcuts.h"
#include "system_error.h"
#include "thread_pool.h"

namespace rdma {

struct Addon {
  Addon(Napi::Env env, uv_loop_t* loop) : env(env), pool(env, loop) {}

  const napi_env env;
  HandleTable handles;
  ThreadPool pool;
  BudgetShare budget;
  SharedArrays* shared = nullptr;
  Napi::Reference<Napi::ArrayBuffer> shared_buffer;
  PollShortcut polled;
  SendShortcut sender;
  ReceiveShortcut receiver;
};

// Finds an environment's addon sooner than N-API or thread-local storage does. Environments may
// compete for a slot, and the loser asks N-API.
class AddonSlot {
 public:
  static AddonSlot& For(napi_env env) {
    static AddonSlot slots[64];
    return slots[reinterpret_cast<uintptr_t>(env) * 0x9e3779b97f4a7c15 >> 58];
  }

  void Claim(Addon& addon) {
    napi_env nobody = nullptr;
    if (env_.compare_exchange_strong(nobody, addon.env)) addon_ = &addon;
  }

  void Leave(napi_env env) { env_.compare_exchange_strong(env, nullptr); }

  // Only the thread that claimed the slot can match it.
  Addon* Find(napi_env env) const {
    return env_.load(std::memory_order_relaxed) == env ? addon_ : nullptr;
  }

 private:
  std::atomic<napi_env> env_{nullptr};
  Addon* addon_ = nullptr;
};

inline uint32_t Uint32(const Napi::Value& value) { return value.As<Napi::Number>().Uint32Value(); }

template <typename T>
Napi::Number Number(Napi::Env env, T value) {
  return Napi::Number::New(env, static_cast<double>(value));
}

// Runs a call that has no result on the addon's threads.
template <typename Call>
Napi::Value RunBlocking(Addon& addon, Call call) {
  return addon.pool.Run([call = std::move(call)]() mutable -> ThreadPool::Finish {
    call();
    return nullptr;
  });
}

// Runs `work` on the addon's threads and gives a promise, or else runs it here and gives its
// result.
inline Napi::Value RunHereOrInBackground(Addon& addon, const Napi::Value& in_background,
                                         ThreadPool::Work work) {
  if (in_background.As<Napi::Boolean>()) return addon.pool.Run(std::move(work));
  return work()(addon.env);
}

class Exports {
 public:
  using Entries = std::initializer_list<std::pair<const char*, uint64_t>>;

  Exports(Addon& addon, Napi::Object object) : addon_(addon), object_(object) {}

  template <Napi::Value (*kFunction)(Addon&, const Napi::CallbackInfo&)>
  void Function(const char* name) {
    object_[name] = Napi::Function::New<Call<kFunction>>(object_.Env(), name, &addon_);
  }

  // For the data path: arguments and result are in the shared `call`, and nothing is thrown.
  template <int (*kFunction)(Addon&, uint32_t handle, uint32_t count)>
  void FastFunction(const char* name) {
    napi_value function;
    napi_status status = napi_create_function(object_.Env(), name, NAPI_AUTO_LENGTH,
                                              FastCall<kFunction>, &addon_, &function);
    NAPI_THROW_IF_FAILED_VOID(object_.Env(), status);
    object_[name] = function;
  }

  void Constants(const char* name, Entries entries) {
    Napi::Object group = Napi::Object::New(object_.Env());
    for (const auto& [key, value] : entries) group[key] = Number(object_.Env(), value);
    object_[name] = group;
  }

 private:
  template <Napi::Value (*kFunction)(Addon&, const Napi::CallbackInfo&)>
  static Napi::Value Call(const Napi::CallbackInfo& info) {
    try {
      return kFunction(*static_cast<Addon*>(info.Data()), info);
    } catch (const SystemError& error) {
      throw error.ToJs(info.Env());
    } catch (const std::bad_alloc&) {
      throw SystemError{"malloc", ENOMEM}.ToJs(info.Env());
    }
  }

  template <int (*kFunction)(Addon&, uint32_t, uint32_t)>
  static napi_value FastCall(napi_env env, napi_callback_info info) {
    Addon* addon = AddonSlot::For(env).Find(env);
    if (addon == nullptr) {
      void* data;
      if (napi_get_cb_info(env, info, nullptr, nullptr, nullptr, &data) != napi_ok) return nullptr;
      addon = static_cast<Addon*>(data);
    }
    rdma::Call& call = addon->shared->call;
    call.result = kFunction(*addon, call.handle, call.count);
    return nullptr;
  }

  Addon& addon_;
  Napi::Object object_;
};

}  // namespace rdma
