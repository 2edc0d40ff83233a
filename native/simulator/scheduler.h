// Tasks in the order of their time.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <utility>

namespace simulator {

// Nanoseconds, on CLOCK_MONOTONIC where they mean a moment.
using Time = int64_t;

constexpr Time kMicrosecond = 1000;
constexpr Time kMillisecond = 1000 * kMicrosecond;
constexpr Time kSecond = 1000 * kMillisecond;
constexpr Time kNever = INT64_MAX;

inline Time Now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Scheduler {
 public:
  using Task = std::function<void()>;
  using Ticket = std::pair<Time, uint64_t>;

  Ticket After(Time delay, Task task) { return At(Now() + delay, std::move(task)); }
  void Cancel(Ticket ticket) { tasks_.erase(ticket); }

  // Tasks of one sequence run in the order in which they were given, whatever their delays.
  void InSequence(uint64_t sequence, Time delay, Task task) {
    Time& last = last_in_sequence_[sequence % last_in_sequence_.size()];
    last = std::max(last, Now() + delay);
    last_in_any_ = std::max(last_in_any_, last);
    At(last, std::move(task));
  }

  void AfterAllSequences(Task task) { At(std::max(last_in_any_, Now()), std::move(task)); }

  Time NextTime() const { return tasks_.empty() ? kNever : tasks_.begin()->first.first; }

  // Bounded, so that a long transfer does not keep one caller or the lock.
  void RunDue() {
    for (int count = 0; count < 256 && !tasks_.empty() && NextTime() <= Now(); ++count) {
      tasks_.extract(tasks_.begin()).mapped()();
    }
  }

 private:
  Ticket At(Time time, Task task) {
    return tasks_.emplace(Ticket{time, ++given_}, std::move(task)).first->first;
  }

  std::map<Ticket, Task> tasks_;
  uint64_t given_ = 0;
  // Sequences that share an entry only lose some freedom of order.
  std::array<Time, 1021> last_in_sequence_{};
  Time last_in_any_ = 0;
};

}  // namespace simulator
