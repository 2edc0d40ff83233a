#include "watcher.h"

#include "environment.h"
#include "fork_guard.h"
#include "system_error.h"

namespace rdma {

Watcher::Watcher(int fd, Napi::Function on_readable)
    : fd_(fd), on_readable_(Napi::Persistent(on_readable)) {
  uv_loop_t* loop = nullptr;
  napi_get_uv_event_loop(on_readable.Env(), &loop);
  int result = uv_poll_init(loop, &poll_, fd);  // Also makes the descriptor non-blocking.
  if (result != 0) throw SystemError{"uv_poll_init", -result};
  poll_.data = this;
  ShieldDescriptor(fd);
  uv_poll_start(&poll_, UV_READABLE, OnPoll);
  uv_unref(reinterpret_cast<uv_handle_t*>(&poll_));
}

Watcher::Owner Watcher::Start(int fd, Napi::Function on_readable) {
  return Owner(new Watcher(fd, on_readable));
}

void Watcher::Stop::operator()(Watcher* watcher) const {
  watcher->context_.reset();
  watcher->on_readable_.Reset();
  uv_close(reinterpret_cast<uv_handle_t*>(&watcher->poll_),
           [](uv_handle_t* handle) { delete static_cast<Watcher*>(handle->data); });
  UnshieldDescriptor(watcher->fd_);
}

void Watcher::OnPoll(uv_poll_t* poll, int status, int) {
  auto* watcher = static_cast<Watcher*>(poll->data);
  const Napi::Env env = watcher->on_readable_.Env();
  Napi::HandleScope scope(env);
  if (watcher->Report(env, status < 0) || CanRunJavaScript(env)) return;
  // Nobody will read the descriptor, and the loop would spin until the cleanup hook runs.
  if (!uv_is_closing(reinterpret_cast<uv_handle_t*>(poll))) uv_poll_stop(poll);
}

// Raw N-API, because in a terminating worker these calls may fail, and that is no error.
bool Watcher::Report(Napi::Env env, bool failed) {
  napi_value callback, argument, thrown;
  if (napi_get_reference_value(env, on_readable_, &callback) != napi_ok ||
      napi_get_boolean(env, failed, &argument) != napi_ok) {
    return false;
  }
  if (!context_) {
    // Made here, it inherits nothing from whichever caller opened a descriptor that many share.
    if (!CanRunJavaScript(env)) return false;
    context_ = std::make_shared<Napi::AsyncContext>(env, "RDMA", Napi::Object(env, callback));
  }
  const auto context = context_;  // The callback may stop the watcher.
  const napi_status status =
      napi_make_callback(env, *context, callback, callback, 1, &argument, nullptr);
  if (status == napi_pending_exception &&
      napi_get_and_clear_last_exception(env, &thrown) == napi_ok) {
    napi_fatal_exception(env, thrown);
  }
  return status == napi_ok;
}

}  // namespace rdma
