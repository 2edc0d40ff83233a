// The records that cross between TypeScript and C++ on the data path. They hold numbers only:
// memory is named by handle and offset, so a wrong record is refused rather than followed.
#pragma once

#include <cstdint>

namespace rdma {

constexpr uint32_t kBatchSize = 32;
constexpr uint32_t kMaxSegments = 128;  // for one request

struct Request {
  uint32_t slot;
  uint32_t generation;
  uint32_t opcode;
  uint32_t flags;
  uint32_t segment_count;
  uint32_t immediate;
  uint32_t rkey;
  uint32_t address_low;
  uint32_t address_high;
  double remote_offset;
};

struct Segment {
  uint32_t region;
  uint32_t length;
  double offset;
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
};

// One for each environment. A call consumes or fills it before it returns.
struct SharedArrays {
  Request requests[kBatchSize];
  Completion completions[kBatchSize];
  uint32_t woken_queues[kBatchSize];
  Segment segments[kBatchSize * kMaxSegments];  // those of each request in turn
};

}  // namespace rdma
