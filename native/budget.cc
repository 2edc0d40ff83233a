#include "budget.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cmath>

#include "addon.h"

namespace rdma {
namespace {

std::atomic<int64_t> used[BudgetShare::kAccounts];
// Negative while the default applies.
std::atomic<double> chosen_limits[BudgetShare::kAccounts] = {{-1}, {-1}, {-1}};

size_t AccountOf(const Napi::Value& value) {
  uint32_t account = Uint32(value);
  if (account >= BudgetShare::kAccounts) throw SystemError{"budget", EINVAL};
  return account;
}

Napi::Value Charge(Addon& addon, const Napi::CallbackInfo& info) {
  bool granted = addon.budget.Charge(AccountOf(info[0]), info[1].As<Napi::Number>().Int64Value(),
                                     info[2].As<Napi::Number>().DoubleValue());
  return Napi::Boolean::New(info.Env(), granted);
}

Napi::Value Used(Addon& addon, const Napi::CallbackInfo& info) {
  return Number(info.Env(), addon.budget.UsedByProcess(AccountOf(info[0])));
}

Napi::Value ChosenLimit(Addon&, const Napi::CallbackInfo& info) {
  return Number(info.Env(), chosen_limits[AccountOf(info[0])].load());
}

Napi::Value ChooseLimit(Addon&, const Napi::CallbackInfo& info) {
  chosen_limits[AccountOf(info[0])] = info[1].As<Napi::Number>().DoubleValue();
  return info.Env().Undefined();
}

bool HasIpcLock() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & (1u << CAP_IPC_LOCK));
}

Napi::Value Memlock(Addon&, const Napi::CallbackInfo& info) {
  rlimit limit;
  Check("getrlimit", getrlimit(RLIMIT_MEMLOCK, &limit));
  Napi::Object result = Napi::Object::New(info.Env());
  result["limit"] =
      limit.rlim_cur == RLIM_INFINITY ? HUGE_VAL : static_cast<double>(limit.rlim_cur);
  result["exempt"] = HasIpcLock();
  return result;
}

}  // namespace

bool BudgetShare::Charge(size_t account, int64_t amount, double limit) {
  int64_t before = UsedByProcess(account);
  do {
    if (amount > 0 && static_cast<double>(before) + static_cast<double>(amount) > limit) {
      return false;
    }
  } while (!used[account].compare_exchange_weak(before, before + amount));
  charged_[account] += amount;
  return true;
}

int64_t BudgetShare::UsedByProcess(size_t account) {
  ForgetOtherThreadsIfForked();
  return used[account];
}

void BudgetShare::RefundAll() {
  for (size_t account = 0; account < kAccounts; ++account) Charge(account, -charged_[account], 0);
}

void BudgetShare::ForgetOtherThreadsIfForked() {
  if (std::exchange(fork_generation_, fork_generation) == fork_generation) return;
  for (size_t account = 0; account < kAccounts; ++account) used[account] = charged_[account];
}

void ExportBudget(Exports& exports) {
  exports.Function<Charge>("charge");
  exports.Function<Used>("used");
  exports.Function<ChosenLimit>("chosenLimit");
  exports.Function<ChooseLimit>("chooseLimit");
  exports.Function<Memlock>("memlock");
}

}  // namespace rdma
