// The addon's own threads, for calls that can block.
//
// libuv's pool will not do: it has four threads that a silent peer could hold for minutes, and
// after setuid() the kernel refuses RDMA descriptors to every thread that existed before.
#pragma once

#include <napi.h>
#include <uv.h>

#include <functional>
#include <memory>
#include <unordered_map>

namespace rdma {

class ThreadPool {
 public:
  // Work runs on a thread and may throw SystemError. What it returns runs on the event loop and
  // gives the promise its value; an empty Finish gives undefined.
  using Finish = std::function<Napi::Value(Napi::Env)>;
  using Work = std::function<Finish()>;

  ThreadPool(Napi::Env env, uv_loop_t* loop);

  // Work in progress keeps the process alive.
  Napi::Promise Run(Work work);

  // Leaves later work to new threads, which share the caller's present credentials.
  void RenewThreads();

  // Starts no more work, and waits a while for what is running, calling `interrupt` repeatedly.
  void Stop(const std::function<void()>& interrupt);

  // Follows Stop. Stops reporting, runs `last` off the loop, and calls `closed` when the loop has
  // let go.
  void Close(std::function<void()> last, std::function<void()> closed);

 private:
  struct Job;
  struct Shared;

  void AbandonIfForked();
  void WakeThread();
  void WatchForStall();
  void GrowIfStalled();
  void SettleFinished();
  void UpdateRef();

  Napi::Env env_;
  uv_async_t finished_signal_;
  uv_timer_t stall_timer_;
  uv_prepare_t turn_end_;
  bool owes_wake_ = false;
  std::shared_ptr<Shared> shared_;
  std::unordered_map<uint64_t, Napi::Promise::Deferred> promises_;
  uint64_t next_job_ = 0;
  uint64_t started_at_last_check_ = 0;
  uint32_t fork_generation_;
  int open_handles_ = 3;
  std::function<void()> closed_;
};

}  // namespace rdma
