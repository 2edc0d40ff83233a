// Notices what a process does to its credentials and its memory, as the kernel would.
#include <grp.h>
#include <sys/mman.h>
#include <unistd.h>

#include "connection_manager.h"
#include "memory.h"
#include "original.h"

namespace simulator {
namespace {

int NoteCredentials(int result) {
  if (result == 0) ++credentials;
  return result;
}

bool WasOpenedWithOtherCredentials(int fd) {
  Call call("write");
  for (const auto& [address, object] : host().objects) {
    if (object->kind == Context::kKind) {
      const auto& context = static_cast<const Context&>(*object);
      if (context.cmd_fd == fd) return context.opener != credentials;
    } else if (object->kind == EventChannel::kKind) {
      const auto& channel = static_cast<const EventChannel&>(*object);
      if (channel.fd == fd) return channel.opener != credentials;
    }
  }
  return false;
}

}  // namespace

EXPORT int setuid(uid_t user) noexcept { return NoteCredentials(ORIGINAL(setuid)(user)); }
EXPORT int seteuid(uid_t user) noexcept { return NoteCredentials(ORIGINAL(seteuid)(user)); }
EXPORT int setgid(gid_t group) noexcept { return NoteCredentials(ORIGINAL(setgid)(group)); }
EXPORT int setegid(gid_t group) noexcept { return NoteCredentials(ORIGINAL(setegid)(group)); }

EXPORT int setgroups(size_t count, const gid_t* groups) noexcept {
  return NoteCredentials(ORIGINAL(setgroups)(count, groups));
}

// An empty command is how a program asks whether the kernel still accepts its descriptor.
EXPORT ssize_t write(int fd, const void* data, size_t length) {
  if (length == 0 && credentials > 0 && HostExists() && WasOpenedWithOtherCredentials(fd)) {
    return MinusOneWith(EACCES);
  }
  return ORIGINAL(write)(fd, data, length);
}

EXPORT int munmap(void* start, size_t length) noexcept {
  if (HostExists()) {
    Call call("munmap");
    OnUnmap(reinterpret_cast<uint64_t>(start), length);
  }
  return ORIGINAL(munmap)(start, length);
}

}  // namespace simulator
