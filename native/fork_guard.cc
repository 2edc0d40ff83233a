#include "fork_guard.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

namespace rdma {

uint32_t fork_generation = 0;

namespace {

// Never destroyed, since other threads may still run while the process exits.
std::mutex& shielded_mutex = *new std::mutex;
std::set<int>& shielded = *new std::set<int>;

// Also runs between the fork and exec of every spawn, so it must stay async-signal-safe.
void AfterForkInChild() {
  ++fork_generation;
  int silent = shielded.empty() ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (silent >= 0) {
    for (int fd : shielded) dup3(silent, fd, O_CLOEXEC);
    close(silent);
  }
  shielded_mutex.unlock();
}

}  // namespace

void InstallForkGuard() {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { shielded_mutex.lock(); }, [] { shielded_mutex.unlock(); },
                   AfterForkInChild);
  });
}

void ShieldDescriptor(int fd) {
  std::lock_guard lock(shielded_mutex);
  shielded.insert(fd);
}

void UnshieldDescriptor(int fd) {
  std::lock_guard lock(shielded_mutex);
  shielded.erase(fd);
}

// The credentials are checked before the length, so an empty command tests them and does nothing.
bool RefusesThisThread(int fd) { return write(fd, "", 0) < 0 && errno == EACCES; }

}  // namespace rdma
