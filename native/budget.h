// The counters behind the process-wide budget. They are native because workers and other copies of
// the package share them, and because a terminated worker runs no JavaScript that could give its
// share back.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "fork_guard.h"

namespace rdma {

class Exports;

// What one environment has charged.
class BudgetShare {
 public:
  static constexpr size_t kAccounts = 3;

  BudgetShare();

  // Adds `amount`, unless it is positive and would take the account past `limit`.
  bool Charge(size_t account, int64_t amount, double limit);
  int64_t UsedByProcess(size_t account);
  void RefundAll();

 private:
  void ChargeAgainIfForked();

  std::array<int64_t, kAccounts> charged_{};
  uint32_t fork_generation_ = fork_generation;
};

void ExportBudget(Exports& exports);

}  // namespace rdma
