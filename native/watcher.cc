#include "watcher.h"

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
  watcher->on_readable_.Reset();
  uv_close(reinterpret_cast<uv_handle_t*>(&watcher->poll_),
           [](uv_handle_t* handle) { delete static_cast<Watcher*>(handle->data); });
  UnshieldDescriptor(watcher->fd_);
}

// Raw N-API, because in a terminating worker any of these calls may fail, and that is no error.
void Watcher::OnPoll(uv_poll_t* poll, int status, int) {
  auto* watcher = static_cast<Watcher*>(poll->data);
  napi_env env = watcher->on_readable_.Env();
  napi_handle_scope scope;
  if (napi_open_handle_scope(env, &scope) != napi_ok) return;
  napi_value callback, failed, thrown;
  if (napi_get_reference_value(env, watcher->on_readable_, &callback) == napi_ok &&
      napi_get_boolean(env, status < 0, &failed) == napi_ok &&
      napi_make_callback(env, nullptr, callback, callback, 1, &failed, nullptr) ==
          napi_pending_exception &&
      napi_get_and_clear_last_exception(env, &thrown) == napi_ok) {
    napi_fatal_exception(env, thrown);
  }
  napi_close_handle_scope(env, scope);
}

}  // namespace rdma
