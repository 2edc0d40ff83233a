// Completion queues, and the channels that they wake.
#pragma once

#include <deque>

#include "context.h"
#include "memory.h"

namespace simulator {

// A message that is in its completion, until polling copies it out.
struct CarriedMessage {
  Segments segments;
  std::vector<uint8_t> bytes;
};

struct CompletionQueue : ibv_cq, Object {
  using Public = ibv_cq;
  static constexpr char kKind[] = "cq";

  struct Entry {
    ibv_wc completion;
    // Null once it is destroyed.
    QueuePair* qp;
    // As on hardware, places in the send queue come back only when their completion is polled.
    uint32_t send_slots;
    std::shared_ptr<CarriedMessage> carried = nullptr;
  };

  enum class Arming { kNone, kSolicited, kAny };

  void Add(const Entry& entry, bool solicited);
  void Forget(const QueuePair& qp);

  std::deque<Entry> entries;
  Arming arming = Arming::kNone;
  bool overrun = false;
};

struct CompletionChannel : ibv_comp_channel, Object {
  using Public = ibv_comp_channel;
  static constexpr char kKind[] = "comp_channel";

  EventQueue<CompletionQueue*> events;
};

// Garbage, except for the fields that even a failed completion defines.
ibv_wc NewCompletion(const ibv_qp& qp, uint64_t id, ibv_wc_status status);

int PollCq(ibv_cq* cq, int limit, ibv_wc* completions);
int ArmCq(ibv_cq* cq, int solicited_only);

}  // namespace simulator
