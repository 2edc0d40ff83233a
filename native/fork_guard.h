// Keeps a forked child from touching what belongs to its parent.
#pragma once

#include <cstdint>

namespace rdma {

// Rises in the child at every fork. Only the one thread of a new child ever writes it.
extern uint32_t fork_generation;

void InstallForkGuard();

// In a child, each shielded descriptor is replaced by one that never becomes readable. The child
// can then neither steal the parent's events nor remove its watches from their shared epoll set.
void ShieldDescriptor(int fd);
void UnshieldDescriptor(int fd);

// The kernel refuses write() on an RDMA descriptor from any credentials but the opener's.
bool RefusesThisThread(int fd);

}  // namespace rdma
