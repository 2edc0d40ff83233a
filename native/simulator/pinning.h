// Pages that count against the memlock limit, as the kernel's ib_umem_get charges them.
#pragma once

#include <cstdint>

namespace simulator {

// The pages that one object has pinned.
class Pinning {
 public:
  // Pins `bytes` in place of what it had, which stays pinned until then. Returns an errno.
  int Replace(uint64_t bytes);
  void Release();

 private:
  uint64_t bytes_ = 0;
};

}  // namespace simulator
