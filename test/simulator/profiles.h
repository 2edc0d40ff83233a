// What tells one simulated device from another.
#pragma once

#include <cstdint>
#include <string_view>

namespace simulator {

enum class Transport { kRoce, kIwarp };

// Where a driver departs from the strictest reading of the specification. "Measured" means on
// Linux 6.12 in the lab; paths are under the kernel's drivers/infiniband or rdma-core's providers.
enum Habit : uint32_t {
  // Destroying a queue pair removes its completions. mlx5/cq.c, __mlx5_cq_clean.
  kPurgesCompletions = 1 << 0,
  // The flush is over when the move to ERR returns. Measured on rxe and siw.
  kFlushesAtOnce = 1 << 1,
  // A shared receive that is partly filled when its queue pair dies never completes. Measured on
  // rxe.
  kLosesPartialSharedReceive = 1 << 2,
  // A send posted in ERR is accepted and never completes. Measured on siw.
  kKeepsSendsAfterError = 1 << 3,
  // A receive posted in ERR is accepted and not flushed. Measured on rxe and siw.
  kKeepsReceivesAfterError = 1 << 4,
  // LAST_WQE_REACHED is never sent. Measured on siw.
  kNoLastWqeEvent = 1 << 5,
  // A responder fails with no asynchronous event, after an overrun of receives too. Measured on rxe
  // and siw.
  kNoResponderEvents = 1 << 6,
  // A rejection is -ECONNRESET, and a closed port fails rdma_connect with ECONNREFUSED.
  // sw/siw/siw_cm.c. The kernel's rule is the reverse, and both are events: core/cma.c.
  kSiwRejectionCodes = 1 << 7,
  // Sends and writes complete once TCP has them, even before an earlier read. Measured on siw.
  kCompletesWhenSent = 1 << 8,
  // Connections are the kernel's TCP sockets, and show in its tables. sw/siw/siw_cm.c.
  kUsesKernelTcp = 1 << 9,
  // A retry count of 7 never runs out. Measured on rxe.
  kRetriesForeverAtSeven = 1 << 10,
  // An invalidation is flagged 0x4 instead of IBV_WC_WITH_INV. Measured on rxe.
  kMisflagsInvalidation = 1 << 11,
  // Depths are granted as 2^k - 1. sw/rxe/rxe_queue.c.
  kRoundsDepthsUp = 1 << 12,
  // A refused post returns a negative errno. siw/siw.c, siw_post_send.
  kNegativePostErrors = 1 << 13,
  // Completion queues cannot be resized. Measured on siw.
  kNoResize = 1 << 14,
  // A send queue of depth 0 and a receive with no segment are refused. sw/siw/siw_verbs.c.
  kRefusesEmptyQueues = 1 << 15,
  // The lowest free queue pair number is used again at once. sw/siw/siw_qp.c, siw_qp_add.
  kReusesQpNumbers = 1 << 16,
  // A read's sink needs no remote write access. sw/siw/siw_qp_rx.c.
  kReadsIntoLocalMemory = 1 << 17,
  // The grant of inline data reads 0. Measured on siw.
  kGrantsNoInline = 1 << 18,
};

struct Profile {
  const char* name;
  Transport transport;
  // What sysfs shows as node_desc and as the parent device's driver, by which a library knows it.
  const char* description;
  const char* driver;
  uint32_t habits;
  uint32_t max_depth;
  uint32_t max_completions;
  uint32_t max_segments;
  uint32_t max_read_segments;
  uint32_t max_inline;
  uint32_t max_read_depth;

  bool Has(Habit habit) const { return (habits & habit) != 0; }
};

// The profile for a transport among the comma-separated `names`, or else the default. Null if a
// name is unknown.
const Profile* ChooseProfile(std::string_view names, Transport transport);

}  // namespace simulator
