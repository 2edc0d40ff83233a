// Who holds each port and each block of queue pair numbers, among the processes of a fabric.
// A claim is a lock on bytes of one file, so the kernel names its owner and ends it with the
// process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace simulator {

// Each of the two devices has half of a process's block.
constexpr int kQpBlockBits = 15;
constexpr uint32_t kQueuePairsPerDevice = 1 << (kQpBlockBits - 1);

class Claims {
 public:
  // Claims a block of queue pair numbers. Returns an errno.
  int Open();

  uint32_t first_qp_number() const { return block_ << kQpBlockBits; }
  // 0 if there is none.
  pid_t OwnerOfQp(uint32_t number) const;
  std::vector<pid_t> OtherProcesses() const;

  // A cell is one port of one address. These see only what other processes hold.
  bool Take(uint32_t first_cell, uint32_t count) const;
  void Release(uint32_t first_cell, uint32_t count) const;
  pid_t OwnerOf(uint32_t cell) const;

 private:
  uint32_t block_ = 0;
};

}  // namespace simulator
