// Events behind a descriptor that is readable while there are any.
#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <optional>

#include "host.h"

namespace simulator {

template <typename Event>
class EventQueue {
 public:
  // Takes over an eventfd.
  void Open(int fd) { fd_ = fd; }
  void Close() {
    events_.clear();
    close(fd_);
  }

  void Push(Event event) {
    if (events_.empty()) eventfd_write(fd_, 1);
    events_.push_back(std::move(event));
  }

  // Blocks unless the descriptor is non-blocking. Sets errno if it gives nothing.
  std::optional<Event> Pop(Call& call) {
    while (events_.empty()) {
      if (!call.AwaitReadable(fd_)) return std::nullopt;
    }
    Event event = std::move(events_.front());
    events_.pop_front();
    if (events_.empty()) Quiet();
    return event;
  }

  // Takes out the unread events that match, as the kernel does for an object that is destroyed.
  template <typename Predicate>
  std::list<Event> Withdraw(Predicate matches) {
    std::list<Event> taken;
    for (auto next = events_.begin(); next != events_.end();) {
      const auto each = next++;
      if (matches(*each)) taken.splice(taken.end(), events_, each);
    }
    if (events_.empty() && !taken.empty()) Quiet();
    return taken;
  }

 private:
  void Quiet() {
    eventfd_t count;
    eventfd_read(fd_, &count);
  }

  int fd_ = -1;
  std::list<Event> events_;
};

}  // namespace simulator
