#include "poller.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "host.h"

namespace simulator {

int Poller::Open() {
  const int alarm = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (alarm < 0) return errno;
  if ((epoll_ = epoll_create1(EPOLL_CLOEXEC)) < 0) {
    const int error = errno;
    close(alarm);
    return error;
  }
  Watch(alarm_ = alarm, [this] {
    uint64_t expirations;
    if (read(alarm_, &expirations, sizeof expirations) > 0) alarm_time_ = kNever;
  });
  return 0;
}

void Poller::Watch(int fd, std::function<void()> on_ready) {
  epoll_event event{EPOLLIN, {}};
  event.data.fd = fd;
  epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event);
  handlers_[fd] = std::move(on_ready);
}

void Poller::WatchWritable(int fd, bool on) {
  epoll_event event{on ? EPOLLIN | EPOLLOUT : EPOLLIN, {}};
  event.data.fd = fd;
  epoll_ctl(epoll_, EPOLL_CTL_MOD, fd, &event);
}

void Poller::Close(int fd) {
  epoll_ctl(epoll_, EPOLL_CTL_DEL, fd, nullptr);
  handlers_.erase(fd);
  close(fd);
}

void Poller::WakeBy(Time time) {
  if (time >= alarm_time_ || !IsOpen()) return;
  alarm_time_ = time;
  const itimerspec setting{{}, {time / kSecond, time % kSecond}};
  timerfd_settime(alarm_, TFD_TIMER_ABSTIME, &setting, nullptr);
}

void Poller::Serve() {
  epoll_event events[16];
  const int count = epoll_wait(epoll_, events, 16, -1);
  Call call("the device");
  for (int i = 0; i < count; ++i) {
    const auto found = handlers_.find(events[i].data.fd);
    if (found == handlers_.end() || !found->second) continue;
    const auto handler = found->second;  // It may close its own descriptor.
    handler();
  }
}

void Poller::Abandon() {
  for (const auto& entry : handlers_) close(entry.first);
  if (IsOpen()) close(epoll_);
}

}  // namespace simulator
