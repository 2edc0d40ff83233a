#include "host.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

namespace simulator {
namespace {

constexpr size_t kQuarantineLength = 256;
constexpr size_t kMaxViolations = 1000;
// Another thread may be between reading an event and acknowledging it.
constexpr Time kAcknowledgementWait = 2 * kSecond;

std::mutex host_mutex;
// Never deleted, since threads still run while the process exits.
std::atomic<Host*> current_host;

// A forked child starts afresh. What it inherited stays the parent's.
void ForgetHostInChild() {
  if (Host* inherited = current_host.exchange(nullptr)) inherited->poller.Abandon();
  ++credentials;
  host_mutex.unlock();
}

void FinishAtExit() {
  if (!HostExists()) return;
  Call call("exit");
  host().links.Finish();
  for (const std::string& text : host().violations) {
    fprintf(stderr, "RDMA contract violation: %s\n", text.c_str());
  }
}

void* RunDevice(void* poller) {
  pthread_setname_np(pthread_self(), "rdma-simulator");
  for (;;) static_cast<Poller*>(poller)->Serve();
}

}  // namespace

std::atomic<uint32_t> credentials;

Host::Host() : pid(getpid()), settings(InitialSettings()) { chance.Reseed(settings.seed); }

Host& host() {
  if (!HostExists()) current_host = new Host;
  return *current_host.load(std::memory_order_relaxed);
}

bool HostExists() { return current_host.load(std::memory_order_relaxed) != nullptr; }

bool HasSpareDescriptor() {
  const int fd = eventfd(0, EFD_CLOEXEC);
  return fd >= 0 && close(fd) == 0;
}

int Host::Start() {
  if (started_) return 0;
  int error = poller.IsOpen() ? 0 : poller.Open();
  if (error != 0 || (error = links.Open()) != 0 || (error = claims.Open()) != 0) return error;
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread;
  error = pthread_create(&thread, nullptr, RunDevice, &poller);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  started_ = error == 0;
  if (started_) pthread_detach(thread);
  return error;
}

// Mostly none, which keeps runs quick, and now and then longer than a turn of the event loop.
Time Host::Delay() {
  if (!settings.delays) return 0;
  const uint64_t percentile = chance.Below(100);
  if (percentile < 70) return 0;
  return chance.Below((percentile < 92 ? 50 : percentile < 99 ? 300 : 2000) * kMicrosecond);
}

// The floor keeps endless retries from taking a whole processor.
Time Host::Scaled(Time timeout) const {
  return std::max(static_cast<Time>(timeout * settings.timeout_scale), 100 * kMicrosecond);
}

void Host::Later(Object& object, Scheduler::Task task, Time extra_delay) {
  scheduler.InSequence(reinterpret_cast<uintptr_t>(&object), Delay() + extra_delay,
                       [owner = object.shared_from_this(), task = std::move(task)] {
                         if (!owner->destroyed) task();
                       });
}

void Host::Violation(const std::string& text) {
  if (violations.size() < kMaxViolations) violations.push_back(text);
}

void Host::Quarantine(std::shared_ptr<Object> object) {
  quarantine_.push_back(std::move(object));
  if (quarantine_.size() > kQuarantineLength) quarantine_.pop_front();
}

Call::Call(const char* name) : name_(name), lock_(host_mutex, std::defer_lock) {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { host_mutex.lock(); }, [] { host_mutex.unlock(); }, ForgetHostInChild);
    atexit(FinishAtExit);
  });
  lock_.lock();
}

Call::~Call() {
  const int error = errno;
  host().scheduler.RunDue();
  host().poller.WakeBy(host().scheduler.NextTime());
  errno = error;
}

int Call::Violation(const std::string& what, int error) {
  host().Violation(name_ + (": " + what));
  return error;
}

int Call::InjectedFailure() {
  auto& planned = host().planned_failures;
  const auto found = planned.find(name_);
  if (found != planned.end() && found->second.calls_to_skip-- == 0) {
    return planned.extract(found).mapped().error;
  }
  return host().chance.Happens(host().settings.failure_rate) ? ENOMEM : 0;
}

int Call::PrepareToDestroy(Object& object) {
  const std::string subject = std::string("the ") + object.kind;
  const auto kept = object.shared_from_this();
  for (const Time start = Now(); object.unacknowledged > 0;) {
    if (Now() - start > kAcknowledgementWait) {
      Violation(subject + " has unacknowledged events, so a real call would never return");
      break;
    }
    lock_.unlock();
    usleep(100);
    lock_.lock();
  }
  if (object.destroyed) return Violation(subject + " was destroyed by two threads at once");
  if (object.children == 0) return 0;
  return Violation(subject + " is still used by " + std::to_string(object.children), EBUSY);
}

bool Call::AwaitReadable(int fd) {
  if (fcntl(fd, F_GETFL) & O_NONBLOCK) {
    errno = EAGAIN;
    return false;
  }
  lock_.unlock();
  pollfd readable{fd, POLLIN, 0};
  const bool ready = poll(&readable, 1, -1) > 0;
  lock_.lock();
  return ready;
}

}  // namespace simulator
