#include "claims.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "host.h"

namespace simulator {
namespace {

// The last block is left out, since it holds the number that means multicast.
constexpr uint32_t kBlocks = (1 << (24 - kQpBlockBits)) - 1;
constexpr uint32_t kFirstBlockCell = 1 << 24;

// Never closed, which would end all of the process's locks. A forked child has none, and reuses it.
int claims_file = -1;

flock RangeOf(short type, uint32_t first_cell, uint32_t count) {
  flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = off_t{InitialSettings().fabric} << 32 | first_cell;
  range.l_len = count;
  return range;
}

void CollectOwners(uint32_t first_cell, uint32_t end_cell, std::vector<pid_t>& owners) {
  if (first_cell == end_cell) return;
  flock range = RangeOf(F_WRLCK, first_cell, end_cell - first_cell);
  if (fcntl(claims_file, F_GETLK, &range) != 0 || range.l_type == F_UNLCK) return;
  owners.push_back(range.l_pid);
  // The kernel joins a process's adjacent locks, so the one it names can reach past both ends.
  const auto start = static_cast<uint32_t>(range.l_start);
  CollectOwners(first_cell, std::max(start, first_cell), owners);
  CollectOwners(std::min<uint32_t>(start + range.l_len, end_cell), end_cell, owners);
}

}  // namespace

int Claims::Open() {
  if (block_ != 0) return 0;
  if (claims_file < 0)
    claims_file = open(InitialSettings().claims_path.c_str(), O_RDWR | O_CLOEXEC);
  if (claims_file < 0) return errno;
  for (uint32_t block = 1; block < kBlocks; ++block) {
    if (!Take(kFirstBlockCell + block, 1)) continue;
    block_ = block;
    return 0;
  }
  return EUSERS;
}

pid_t Claims::OwnerOfQp(uint32_t number) const {
  const uint32_t block = number >> kQpBlockBits;
  return block == block_ ? host().pid : OwnerOf(kFirstBlockCell + block);
}

std::vector<pid_t> Claims::OtherProcesses() const {
  std::vector<pid_t> owners;
  CollectOwners(kFirstBlockCell, kFirstBlockCell + kBlocks, owners);
  return owners;
}

bool Claims::Take(uint32_t first_cell, uint32_t count) const {
  flock range = RangeOf(F_WRLCK, first_cell, count);
  return fcntl(claims_file, F_SETLK, &range) == 0;
}

void Claims::Release(uint32_t first_cell, uint32_t count) const {
  flock range = RangeOf(F_UNLCK, first_cell, count);
  fcntl(claims_file, F_SETLK, &range);
}

pid_t Claims::OwnerOf(uint32_t cell) const {
  std::vector<pid_t> owners;
  CollectOwners(cell, cell + 1, owners);
  return owners.empty() ? 0 : owners[0];
}

}  // namespace simulator
