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
  uint32_t first;  // the sequence number at which a batch of sends begins
  int32_t result;  // a count, or a negated errno
};

// The halves of a wide number lie apart, since one load of two fresh stores would stall the CPU.
struct Segment {
  uint32_t region;
  uint32_t offset_low;
  uint32_t length;
  uint32_t offset_high;
};

// The parts of SendRecord::control. A record whose control is 0 was withdrawn.
constexpr uint32_t kOpcodeMask = 7;  // the ibv_wc_opcode that it completes with
constexpr uint32_t kWithImmediate = 1 << 3;
constexpr uint32_t kWithInvalidate = 1 << 4;
constexpr uint32_t kFence = 1 << 5;
constexpr uint32_t kWide = 1 << 6;  // Without it, the high halves of its offsets count as 0.
constexpr uint32_t kSolicited = 1 << 7;
constexpr uint32_t kSegmentsShift = 16;

// One entry of a send queue's ring, at its sequence number modulo the ring's length.
struct SendRecord {
  uint32_t control;
  uint32_t id;      // for TypeScript alone
  Segment segment;  // if there is exactly one
  uint32_t address_low;
  uint32_t remote_offset_low;
  uint32_t rkey;
  uint32_t address_high;
  uint32_t remote_offset_high;
  uint32_t immediate;
  // To add or compare. A datagram's queue pair number, or a window's access, is the low half.
  uint32_t operand_low;
  uint32_t operand_high;
  uint32_t swap_low;  // or the handle of an address handle or window
  uint32_t swap_high;
};

// The lower half of a wr_id is a slot, and the upper half a sequence number or generation.
// A send has its queue's slot, with this flag. A receive has a slot of its own.
constexpr uint32_t kSendFlag = 1u << 31;
constexpr uint32_t kSequenceMask = (1u << 30) - 1;

struct ReceiveRecord {
  uint32_t slot;
  uint32_t segments;
  uint32_t generation;
  Segment segment;  // if there is exactly one
};

struct Completion {
  uint32_t slot;
  uint32_t sequence;
  uint32_t status;
  uint32_t count;  // Consecutive sends of one queue that succeeded share an entry.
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
  ReceiveRecord receives[kBatchSize];
  Segment segments[kBatchSize * kMaxSegments];  // of each record that has several, in turn
};

// The word index of a completion or receive is unchanged by this mask, and a masked index is
// inside the arrays. JavaScript applies it so that V8 can drop its own range checks.
constexpr uint32_t kIndexMask = 0xfff;
static_assert(offsetof(SharedArrays, segments) / 4 <= kIndexMask);
static_assert(kIndexMask * 4 + sizeof(Completion) < sizeof(SharedArrays));

class Exports;

// For the test that compares them with lib/binding/layouts.ts.
void ExportLayouts(Exports& exports);

}  // namespace rdma
