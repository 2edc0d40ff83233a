#include "thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "environment.h"
#include "fork_guard.h"
#include "system_error.h"

namespace rdma {
namespace {

// Most calls are quick, so further threads start only when the queue has stopped moving.
constexpr size_t kEagerThreads = 4;
constexpr size_t kMaxThreads = 1024;
constexpr uint64_t kStallMs = 20;
constexpr size_t kStackBytes = 1 << 20;
constexpr auto kIdleLifetime = std::chrono::seconds(2);
// An environment's exit waits this long for running calls, and then for its teardown. What is left
// of either goes on unwatched.
constexpr auto kStopWait = std::chrono::seconds(1);
constexpr auto kExitWait = std::chrono::seconds(2);
// A signal that arrives just before its system call is lost.
constexpr auto kInterruptInterval = std::chrono::milliseconds(20);

// The thread starts with every signal blocked, leaving them to Node.
bool StartThread(std::function<void()> body) {
  auto owned = std::make_unique<std::function<void()>>(std::move(body));
  auto run = [](void* argument) -> void* {
    std::unique_ptr<std::function<void()>> body(static_cast<std::function<void()>*>(argument));
    pthread_setname_np(pthread_self(), "node-rdma");
    (*body)();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  bool started = pthread_create(&thread, &attributes, run, owned.get()) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  pthread_attr_destroy(&attributes);
  if (started) owned.release();
  return started;
}

}  // namespace

struct ThreadPool::Job {
  uint64_t id = 0;
  Work work;
  Finish finish;
  std::optional<SystemError> error;

  void Execute() {
    try {
      finish = work();
    } catch (const SystemError& thrown) {
      error = thrown;
    } catch (const std::bad_alloc&) {
      error = SystemError{"malloc", ENOMEM};
    }
    work = nullptr;  // Its references must be gone before JavaScript hears that it is done.
  }
};

// What the threads use. They can outlive the pool, and its environment.
struct ThreadPool::Shared : std::enable_shared_from_this<Shared> {
  explicit Shared(uv_async_t* signal) : finished_signal(signal) {}

  std::mutex mutex;
  std::condition_variable wake;
  std::condition_variable none_running;
  std::deque<Job> queued;
  std::vector<Job> finished;
  uv_async_t* finished_signal;
  uint64_t generation = 0;  // Only threads of the present generation take work and are counted.
  size_t threads = 0;
  size_t idle = 0;
  size_t running = 0;  // in threads of every generation
  uint64_t started = 0;

  // These are called with the mutex held, or while there is no thread.
  void Fail(uint64_t id, SystemError error) {
    finished.push_back({id, nullptr, nullptr, error});
    uv_async_send(finished_signal);
  }
  void AddThread() {
    if (StartThread(
            [self = shared_from_this(), generation = generation] { self->Serve(generation); }))
      ++threads;
  }
  void RetireThreads() {
    ++generation;
    threads = idle = 0;
    wake.notify_all();
  }

  void Serve(uint64_t own_generation) {
    std::unique_lock lock(mutex);
    while (generation == own_generation) {
      ++idle;
      bool woken = wake.wait_for(lock, kIdleLifetime,
                                 [&] { return generation != own_generation || !queued.empty(); });
      if (generation != own_generation) return;
      --idle;
      if (!woken) {
        --threads;
        return;
      }
      Job job = std::move(queued.front());
      queued.pop_front();
      ++started;
      ++running;
      const bool has_more = !queued.empty();
      lock.unlock();
      if (has_more) wake.notify_one();
      job.Execute();
      lock.lock();
      if (--running == 0) none_running.notify_one();
      if (finished_signal == nullptr) {
        lock.unlock();  // Dropping the result may destroy a kernel object.
        return;
      }
      finished.push_back(std::move(job));
      uv_async_send(finished_signal);
    }
  }
};

ThreadPool::ThreadPool(Napi::Env env, uv_loop_t* loop)
    : env_(env),
      shared_(std::make_shared<Shared>(&finished_signal_)),
      fork_generation_(fork_generation) {
  finished_signal_.data = stall_timer_.data = turn_end_.data = this;
  uv_async_init(loop, &finished_signal_, [](uv_async_t* handle) {
    static_cast<ThreadPool*>(handle->data)->SettleFinished();
  });
  uv_prepare_init(loop, &turn_end_);
  uv_unref(reinterpret_cast<uv_handle_t*>(&turn_end_));
  uv_timer_init(loop, &stall_timer_);
  uv_unref(reinterpret_cast<uv_handle_t*>(&stall_timer_));
  UpdateRef();
}

Napi::Promise ThreadPool::Run(Work work) {
  AbandonIfForked();
  auto deferred = Napi::Promise::Deferred::New(env_);
  bool waits;
  {
    std::lock_guard lock(shared_->mutex);
    waits = shared_->queued.size() >= shared_->idle;
    if (waits && shared_->threads < kEagerThreads) shared_->AddThread();
    if (shared_->threads > 0) {
      shared_->queued.push_back({next_job_, std::move(work), nullptr, std::nullopt});
    } else {
      shared_->Fail(next_job_, {"pthread_create", EAGAIN});  // Only settling frees a deferred.
    }
  }
  WakeThread();
  promises_.emplace(next_job_++, deferred);
  UpdateRef();
  if (waits) WatchForStall();
  return deferred.Promise();
}

// Waking a thread costs more than most calls. So only the first job of a turn of the event loop
// wakes one at once, and the rest share a wake-up at its end.
void ThreadPool::WakeThread() {
  owes_wake_ = uv_is_active(reinterpret_cast<uv_handle_t*>(&turn_end_));
  if (owes_wake_) return;
  shared_->wake.notify_one();
  uv_prepare_start(&turn_end_, [](uv_prepare_t* handle) {
    auto* pool = static_cast<ThreadPool*>(handle->data);
    uv_prepare_stop(handle);
    pool->AbandonIfForked();
    if (pool->owes_wake_) pool->shared_->wake.notify_one();
  });
}

void ThreadPool::RenewThreads() {
  AbandonIfForked();
  std::lock_guard lock(shared_->mutex);
  shared_->RetireThreads();
  if (shared_->queued.empty()) return;
  shared_->AddThread();
  WatchForStall();
}

void ThreadPool::WatchForStall() {
  if (uv_is_active(reinterpret_cast<uv_handle_t*>(&stall_timer_))) return;
  auto check = [](uv_timer_t* timer) { static_cast<ThreadPool*>(timer->data)->GrowIfStalled(); };
  uv_timer_start(&stall_timer_, check, kStallMs, kStallMs);
}

void ThreadPool::GrowIfStalled() {
  AbandonIfForked();
  std::lock_guard lock(shared_->mutex);
  if (shared_->queued.empty()) {
    uv_timer_stop(&stall_timer_);
  } else if (shared_->started == started_at_last_check_) {
    size_t more = std::min({shared_->queued.size(), std::max<size_t>(shared_->threads, 1),
                            kMaxThreads - shared_->threads});
    while (more-- > 0) shared_->AddThread();
  }
  started_at_last_check_ = shared_->started;
}

// A child has none of the threads, and the mutex may have been held at the fork.
void ThreadPool::AbandonIfForked() {
  if (fork_generation_ == fork_generation) return;
  fork_generation_ = fork_generation;
  new std::shared_ptr<Shared>(std::exchange(shared_, std::make_shared<Shared>(&finished_signal_)));
  for (const auto& promise : promises_) shared_->Fail(promise.first, {"fork", ESTALE});
}

void ThreadPool::SettleFinished() {
  if (!CanRunJavaScript(env_)) return;
  AbandonIfForked();
  std::vector<Job> jobs;
  {
    std::lock_guard lock(shared_->mutex);
    jobs.swap(shared_->finished);
  }
  try {
    Napi::HandleScope handles(env_);
    Napi::AsyncContext context(env_, "RDMA");
    Napi::CallbackScope continuations_run_at_end(env_, context);
    for (Job& job : jobs) {
      Napi::Promise::Deferred deferred = promises_.extract(job.id).mapped();
      try {
        if (job.error) throw *job.error;
        deferred.Resolve(job.finish ? job.finish(env_) : env_.Undefined());
      } catch (const SystemError& error) {
        deferred.Reject(error.ToJs(env_).Value());
      } catch (const Napi::Error& error) {
        deferred.Reject(error.Value());
      }
    }
    jobs.clear();
    UpdateRef();
  } catch (const Napi::Error&) {
    // The worker is being terminated, so nothing waits for these promises any more.
  }
}

void ThreadPool::UpdateRef() {
  auto* handle = reinterpret_cast<uv_handle_t*>(&finished_signal_);
  if (!promises_.empty()) {
    uv_ref(handle);
  } else {
    uv_unref(handle);
  }
}

void ThreadPool::Stop(const std::function<void()>& interrupt) {
  AbandonIfForked();
  std::unique_lock lock(shared_->mutex);
  shared_->RetireThreads();
  const auto deadline = std::chrono::steady_clock::now() + kStopWait;
  while (shared_->running > 0 && std::chrono::steady_clock::now() < deadline) {
    interrupt();
    shared_->none_running.wait_for(lock, kInterruptInterval);
  }
}

void ThreadPool::Close(std::function<void()> last, std::function<void()> closed) {
  {
    auto done = std::make_shared<bool>(false);
    auto finish = [shared = shared_, last = std::move(last), done] {
      // No thread touches these any more. Dropping a job drops its references.
      shared->queued.clear();
      shared->finished.clear();
      last();
      std::lock_guard lock(shared->mutex);
      *done = true;
      shared->wake.notify_all();
    };
    std::unique_lock lock(shared_->mutex);
    shared_->finished_signal = nullptr;
    if (StartThread(finish)) {
      shared_->wake.wait_for(lock, kExitWait, [&] { return *done; });
    } else {
      lock.unlock();
      finish();
    }
  }
  closed_ = std::move(closed);
  auto count_closed = [](uv_handle_t* handle) {
    auto* pool = static_cast<ThreadPool*>(handle->data);
    if (--pool->open_handles_ == 0) std::exchange(pool->closed_, nullptr)();
  };
  uv_close(reinterpret_cast<uv_handle_t*>(&finished_signal_), count_closed);
  uv_close(reinterpret_cast<uv_handle_t*>(&stall_timer_), count_closed);
  uv_close(reinterpret_cast<uv_handle_t*>(&turn_end_), count_closed);
}

}  // namespace rdma
