// Checks the memory that a record names, and turns it into a scatter/gather list.
#pragma once

#include <algorithm>

#include "addon.h"
#include "memory_region.h"

namespace rdma {

constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 31;
// Not EINVAL, which from a provider can mean that the connection is closing.
constexpr int kMalformed = -EBADMSG;

constexpr uint64_t Join(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

// siw can return 0 and still refuse part of a chain, so the refused request counts as well.
inline int PostResult(int result, const void* refused) {
  return result != 0 ? -ErrnoOf(result) : refused != nullptr ? -ENOMEM : 0;
}

[[gnu::noinline]] inline bool FindRegion(const Addon& addon, const ProtectionDomain* domain,
                                         uint32_t handle, RegionShortcut& found) {
  const MemoryRegion* region = addon.handles.Find<MemoryRegion>(handle);
  if (region == nullptr || region->domain.get() != domain) return false;
  found = {handle, region->lkey, reinterpret_cast<uint64_t>(region->data),
           static_cast<int64_t>(region->length), region->memory != nullptr};
  return true;
}

// Checks a segment of `region`. Providers check little of this themselves.
[[gnu::always_inline]] inline bool SetSegment(const RegionShortcut& region, const Segment& from,
                                              ibv_sge& to) {
  const int64_t offset = Join(from.offset_high, from.offset_low);
  const uint32_t length = from.length;
  if (offset < 0 || offset > region.length - length || length > kMaxMessageBytes) return false;
  to = {region.start + offset, length, region.lkey};
  return true;
}

// Reads the segments of one record after another.
class SegmentReader {
 public:
  SegmentReader(const Addon& addon, const ProtectionDomain* domain, uint32_t most)
      : addon_(addon),
        domain_(domain),
        most_(std::min(most, kMaxSegments)),
        listed_(addon.shared->segments) {}

  // The list lasts as long as the reader, which has room for one batch.
  template <typename WorkRequest>
  bool Read(uint32_t count, const Segment& only, WorkRequest& to) {
    // Some providers read the first segment even of a request that has none.
    static ibv_sge no_segment{};
    if (count > most_) return false;
    to.sg_list = count == 0 ? &no_segment : next_;
    to.num_sge = static_cast<int>(count);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < count; ++i) {
      const Segment& segment = count == 1 ? only : *listed_++;
      if (segment.region != region.handle && !FindRegion(addon_, domain_, segment.region, region)) {
        return false;
      }
      if (!SetSegment(region, segment, *next_++)) return false;
      bytes += segment.length;
    }
    return bytes <= kMaxMessageBytes;
  }

  RegionShortcut region;  // of the segment last read

 private:
  const Addon& addon_;
  const ProtectionDomain* domain_;
  const uint32_t most_;
  const Segment* listed_;
  ibv_sge* next_ = list_;
  ibv_sge list_[kBatchSize * kMaxSegments];
};

}  // namespace rdma
