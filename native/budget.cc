#include "budget.h"

#include <dlfcn.h>
#include <link.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "addon.h"

namespace rdma {

// Other releases of the addon use this layout too. A change to it needs a new symbol.
struct BudgetCounters {
  std::atomic<int64_t> used[BudgetShare::kAccounts];
  // Negative while the default applies.
  std::atomic<double> chosen_limits[BudgetShare::kAccounts];
};

extern "C" {
__attribute__((visibility("default")))
BudgetCounters node_rdma_budget_v1 = {{}, {{-1}, {-1}, {-1}}};
}

namespace {

// In the order of loading.
std::vector<std::string> LoadedAddons() {
  std::vector<std::string> paths;
  auto collect = [](dl_phdr_info* object, size_t, void* found) {
    std::string_view path = object->dlpi_name != nullptr ? object->dlpi_name : "";
    if (path.find(".node") != path.npos) {
      static_cast<std::vector<std::string>*>(found)->emplace_back(path);
    }
    return 0;
  };
  dl_iterate_phdr(collect, &paths);
  return paths;
}

// Every copy of the package has its own addon. None is ever unloaded, so all of them agree on which
// came first, and use its counters.
BudgetCounters& CountersOfFirstCopy() {
  for (const std::string& path : LoadedAddons()) {
    void* addon = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (addon == nullptr) continue;
    void* found = dlsym(addon, "node_rdma_budget_v1");
    dlclose(addon);
    if (found != nullptr) return *static_cast<BudgetCounters*>(found);
  }
  return node_rdma_budget_v1;
}

// Set when the first share is made.
BudgetCounters* counters = nullptr;

// The other threads do not exist in a child. Each share that does adds its charges again.
void ClearCountersInChild() {
  for (auto& used : counters->used) used = 0;
}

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
  return Number(info.Env(), counters->chosen_limits[AccountOf(info[0])].load());
}

Napi::Value ChooseLimit(Addon&, const Napi::CallbackInfo& info) {
  counters->chosen_limits[AccountOf(info[0])] = info[1].As<Napi::Number>().DoubleValue();
  return info.Env().Undefined();
}

bool HasIpcLock() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & (1u << CAP_IPC_LOCK));
}

// The kernel numbers every namespace but the initial ones from 0xF0000000.
bool InOwnUserNamespace() {
  struct stat status;
  return stat("/proc/self/ns/user", &status) == 0 && status.st_ino >= 0xF0000000;
}

// The capability counts only in the initial user namespace, so not in a rootless container.
bool IsExemptFromMemlock() {
  static const bool capabilities_count = !InOwnUserNamespace();
  return capabilities_count && HasIpcLock();
}

Napi::Value Memlock(Addon&, const Napi::CallbackInfo& info) {
  rlimit limit;
  Check("getrlimit", getrlimit(RLIMIT_MEMLOCK, &limit));
  Napi::Object result = Napi::Object::New(info.Env());
  result["limit"] =
      limit.rlim_cur == RLIM_INFINITY ? HUGE_VAL : static_cast<double>(limit.rlim_cur);
  result["exempt"] = IsExemptFromMemlock();
  return result;
}

}  // namespace

BudgetShare::BudgetShare() {
  static std::once_flag once;
  std::call_once(once, [] {
    counters = &CountersOfFirstCopy();
    pthread_atfork(nullptr, nullptr, ClearCountersInChild);
  });
}

bool BudgetShare::Charge(size_t account, int64_t amount, double limit) {
  int64_t before = UsedByProcess(account);
  do {
    if (amount > 0 && static_cast<double>(before) + static_cast<double>(amount) > limit) {
      return false;
    }
  } while (!counters->used[account].compare_exchange_weak(before, before + amount));
  charged_[account] += amount;
  return true;
}

int64_t BudgetShare::UsedByProcess(size_t account) {
  ChargeAgainIfForked();
  return counters->used[account];
}

void BudgetShare::RefundAll() {
  for (size_t account = 0; account < kAccounts; ++account) Charge(account, -charged_[account], 0);
}

void BudgetShare::ChargeAgainIfForked() {
  if (std::exchange(fork_generation_, fork_generation) == fork_generation) return;
  for (size_t account = 0; account < kAccounts; ++account)
    counters->used[account] += charged_[account];
}

void ExportBudget(Exports& exports) {
  exports.Function<Charge>("charge");
  exports.Function<Used>("used");
  exports.Function<ChosenLimit>("chosenLimit");
  exports.Function<ChooseLimit>("chooseLimit");
  exports.Function<Memlock>("memlock");
}

}  // namespace rdma
