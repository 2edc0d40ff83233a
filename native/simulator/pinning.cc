#include "pinning.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host.h"

namespace simulator {
namespace {

bool MayExceedMemlock() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct data[2]{};
  return syscall(SYS_capget, &header, data) == 0 && (data[0].effective & 1 << CAP_IPC_LOCK) != 0;
}

}  // namespace

// A user who is not root cannot raise the limit, and on many systems it is 64 KiB. A sanitizer
// calls this before it is ready, so for other limits it must be no more than the system call.
EXPORT __attribute__((no_sanitize("address", "undefined"))) int getrlimit(
    __rlimit_resource_t resource, rlimit* limit) noexcept {
  if (resource != RLIMIT_MEMLOCK || InitialSettings().obeys_memlock) {
    return syscall(SYS_prlimit64, 0, resource, nullptr, limit);
  }
  *limit = {RLIM_INFINITY, RLIM_INFINITY};
  return 0;
}

static_assert(sizeof(rlimit) == sizeof(rlimit64));
EXPORT int getrlimit64(__rlimit_resource_t, rlimit64*) noexcept __attribute__((alias("getrlimit")));

int Pinning::Replace(uint64_t bytes) {
  rlimit limit;
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (bytes > 0 && host().pinned_bytes + bytes > limit.rlim_cur && !MayExceedMemlock()) {
    return limit.rlim_cur == 0 ? EPERM : ENOMEM;
  }
  Release();
  host().pinned_bytes += bytes_ = bytes;
  return 0;
}

void Pinning::Release() { host().pinned_bytes -= std::exchange(bytes_, 0); }

}  // namespace simulator
