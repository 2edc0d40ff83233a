#include "mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "system_error.h"

namespace rdma {
namespace {

// 2 MiB with pages of 4 KiB, and 512 MiB with pages of 64 KiB. 0 if the kernel has none.
size_t ReadHugePageBytes() {
  size_t bytes = 0;
  std::FILE* file = std::fopen("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "re");
  if (file == nullptr) return 0;
  if (std::fscanf(file, "%zu", &bytes) != 1) bytes = 0;
  std::fclose(file);
  return bytes;
}

// Read when the addon loads, since a descriptor may not be free later.
const size_t kHugePageBytes = ReadHugePageBytes();

size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace

Mapping::Mapping(size_t length) : length_(RoundUp(length, sysconf(_SC_PAGESIZE))) {
  // Huge pages pin faster and take fewer of the NIC's translation entries, but need alignment.
  const size_t slack = length_ >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapped =
      mmap(nullptr, length_ + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw SystemError{"mmap", errno};
  data_ = static_cast<uint8_t*>(mapped);
  if (slack > 0) {
    const auto start = reinterpret_cast<uintptr_t>(mapped);
    const size_t lead = RoundUp(start, kHugePageBytes) - start;
    data_ += lead;
    if (lead > 0) munmap(mapped, lead);
    munmap(data_ + length_, slack - lead);
    madvise(data_, length_, MADV_HUGEPAGE);  // Only advice: small pages work too.
  }
  // As with MADV_DONTFORK, a fork neither copies nor shares these pages. Unlike it, a child that
  // touches an inherited Buffer reads zeros instead of crashing.
  if (madvise(data_, length_, MADV_WIPEONFORK) != 0 &&
      madvise(data_, length_, MADV_DONTFORK) != 0) {
    SystemError error{"madvise", errno};
    munmap(data_, length_);
    throw error;
  }
}

Mapping::~Mapping() { munmap(data_, length_); }

}  // namespace rdma
