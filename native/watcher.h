// Calls JavaScript when a descriptor is readable. It never keeps the process alive.
#pragma once

#include <napi.h>
#include <uv.h>

#include <memory>

namespace rdma {

class Watcher {
 public:
  struct Stop {
    void operator()(Watcher* watcher) const;
  };
  // Reset it on the event loop, and before the descriptor closes.
  using Owner = std::unique_ptr<Watcher, Stop>;

  // `on_readable` gets true if the descriptor has failed, after which it is not called again.
  static Owner Start(int fd, Napi::Function on_readable);

 private:
  Watcher(int fd, Napi::Function on_readable);
  static void OnPoll(uv_poll_t* poll, int status, int events);
  // Returns whether the callback ran to its end.
  bool Report(Napi::Env env, bool failed);

  uv_poll_t poll_;
  int fd_;
  Napi::FunctionReference on_readable_;
  std::shared_ptr<Napi::AsyncContext> context_;
};

}  // namespace rdma
