// The descriptors and the alarm that the simulator's own thread waits for.
#pragma once

#include <functional>
#include <map>

#include "scheduler.h"

namespace simulator {

class Poller {
 public:
  // Returns an errno.
  int Open();
  bool IsOpen() const { return epoll_ >= 0; }

  // Both take the descriptor over. `on_ready` can be called when there is nothing to do.
  void Watch(int fd, std::function<void()> on_ready);
  void Keep(int fd) { handlers_[fd] = nullptr; }
  void WatchWritable(int fd, bool on);
  void Close(int fd);

  void WakeBy(Time time);

  // Waits without the lock, then calls the handlers with it.
  void Serve();

  // For a forked child, which shares the epoll instance and must not change it.
  void Abandon();

 private:
  int epoll_ = -1;
  int alarm_ = -1;
  Time alarm_time_ = kNever;
  std::map<int, std::function<void()>> handlers_;
};

}  // namespace simulator
