// The records that cross between TypeScript and C++ on the data path. They hold numbers only:
// memory is named by handle and offset, so a wrong record is refused rather than followed.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rdma {

constexpr uint32_t kBatchSize = 32;
constexpr uint32_t kMaxSegments = 128;  // for one request

// The arguments and result of a data-path call. Passing them here is quicker than through N-API.
struct Call {
  uint32_t handle;
  uint32_t count;
  uint32_t streak;
  uint32_t first;  // the index at which a streak's batch begins
  int32_t result;  // a count, or a negated errno
};

struct Segment {
  uint32_t region;
  uint32_t length;
  double offset;
};

// Where the parts of Request::control begin. The opcode takes the lowest byte.
constexpr uint32_t kFlagsShift = 8;
constexpr uint32_t kSegmentsShift = 16;

struct Request {
  uint32_t slot;
  uint32_t generation;
  uint32_t control;
  uint32_t immediate;
  Segment segment;  // if there is exactly one
  uint32_t address_low;
  uint32_t rkey;  // between the halves, since one load of two fresh stores would stall the CPU
  double remote_offset;
  uint32_t address_high;
  uint32_t target;   // an address handle or a window
  uint64_t operand;  // to add or compare, a datagram's queue pair number, or a window's access
  uint64_t swap;
};

constexpr uint32_t kStreaks = 48;
constexpr uint32_t kStreakBits = 8;
constexpr uint32_t kStreakLength = 1u << kStreakBits;
// A streak's completions have this in their slot, then the ring's number, then the entry's.
constexpr uint32_t kStreakFlag = 1u << 31;

struct StreakEntry {
  uint32_t id;  // for TypeScript alone
  uint32_t offset;
  uint32_t length;
  uint32_t remote_offset;
};

// Sends, writes or reads between one pair of regions.
struct Streak {
  uint32_t generation;
  uint32_t opcode;
  uint32_t region;
  uint32_t address_low;
  uint32_t rkey;
  uint32_t address_high;
  StreakEntry entries[kStreakLength];
};

struct Completion {
  uint32_t slot;
  uint32_t generation;
  uint32_t status;
  uint32_t opcode;
  uint32_t byte_length;
  uint32_t flags;
  uint32_t immediate;
  uint32_t vendor_error;
  uint32_t qp_number;
  uint32_t source_qp_number;
  uint32_t source_lid;
  uint32_t service_level;
  uint32_t path_bits;
};

// One for each environment.
struct SharedArrays {
  Call call;
  Completion completions[kBatchSize];
  uint32_t woken_queues[kBatchSize];
  Request requests[kBatchSize];
  Streak streaks[kStreaks];
  Segment segments[kBatchSize * kMaxSegments];  // of each request that has several, in turn
};

// A word index of a request, entry or completion is unchanged by this mask, and a masked index is
// inside the arrays. JavaScript applies it so that V8 can drop its own range checks.
constexpr uint32_t kIndexMask = 0xffff;
static_assert(offsetof(SharedArrays, segments) / 4 <= kIndexMask);
static_assert(kIndexMask * 4 + sizeof(Request) < sizeof(SharedArrays));

}  // namespace rdma
