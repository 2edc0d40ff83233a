// What tells one simulated device from another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "rings.h"

namespace simulator {

enum class Transport { kRoce, kIwarp };

// Where a driver departs from the strictest reading of the specification. "Measured" means on
// Linux 6.12 in the lab; paths are under the kernel's drivers/infiniband or rdma-core's providers.
enum Habit : uint64_t {
  // Destroying a queue pair removes its completions. mlx5/cq.c, __mlx5_cq_clean; mlx4/cq.c,
  // __mlx4_cq_clean; irdma/uverbs.c, irdma_clean_cqes; cxgb4/cq.c, poll_cq.
  kPurgesCompletions = 1ull << 0,
  // The flush is over when the move to ERR returns. Measured on rxe and siw; cxgb4/qp.c,
  // c4iw_flush_qp.
  kFlushesAtOnce = 1ull << 1,
  // A shared receive that is partly filled when its queue pair dies never completes. Measured on
  // rxe.
  kLosesPartialSharedReceive = 1ull << 2,
  // A send posted in ERR is accepted and never completes. Measured on siw.
  kKeepsSendsAfterError = 1ull << 3,
  // A receive posted in ERR is accepted and not flushed. Measured on rxe and siw.
  kKeepsReceivesAfterError = 1ull << 4,
  // LAST_WQE_REACHED is never sent. Measured on siw; hw/cxgb4/qp.c, flush_qp.
  kNoLastWqeEvent = 1ull << 5,
  // A responder fails with no asynchronous event, after an overrun of receives too. Measured on rxe
  // and siw.
  kNoResponderEvents = 1ull << 6,
  // A rejection is -ECONNRESET, and a closed port fails rdma_connect with ECONNREFUSED.
  // sw/siw/siw_cm.c. The kernel's rule is the reverse, and both are events: core/cma.c.
  kSiwRejectionCodes = 1ull << 7,
  // Sends and writes complete once TCP has them, even before an earlier read. Measured on siw.
  kCompletesWhenSent = 1ull << 8,
  // Connections are the kernel's TCP sockets, and show in its tables. sw/siw/siw_cm.c.
  kUsesKernelTcp = 1ull << 9,
  // A retry count of 7 never runs out. Measured on rxe.
  kRetriesForeverAtSeven = 1ull << 10,
  // An invalidation is flagged 0x4 instead of IBV_WC_WITH_INV. Measured on rxe.
  kMisflagsInvalidation = 1ull << 11,
  // A refused post returns a negative errno. siw/siw.c, siw_post_send; cxgb4/qp.c.
  kNegativePostErrors = 1ull << 12,
  // Completion queues cannot be resized. Measured on siw; cxgb4/dev.c.
  kNoResize = 1ull << 13,
  // A send queue of depth 0 and a receive with no segment are refused. sw/siw/siw_verbs.c.
  kRefusesEmptyQueues = 1ull << 14,
  // The lowest free queue pair number is used again at once. sw/siw/siw_qp.c, siw_qp_add.
  kReusesQpNumbers = 1ull << 15,
  // A read's sink needs no remote write access. sw/siw/siw_qp_rx.c.
  kReadsIntoLocalMemory = 1ull << 16,
  // The grant of inline data reads 0. Measured on siw.
  kGrantsNoInline = 1ull << 17,
  // A send of up to 32 bytes arrives in its completion, and polling copies it to the segments'
  // addresses, unless MLX5_SCATTER_TO_CQE is 0. mlx5/cq.c, handle_responder; hw/mlx5/qp.c.
  kCopiesSmallReceives = 1ull << 18,
  // A receive's segment of length 0 is 2 GiB long. mlx4/qp.c, __set_data_seg.
  kEmptySegmentIsLargest = 1ull << 19,
  // The same in a shared queue. mlx5/srq.c, mlx5_post_srq_recv; mlx4/srq.c, mlx4_post_srq_recv.
  kEmptySharedSegmentIsLargest = 1ull << 20,
  // A write without immediate data, a read and a receive take sg_list[0] even if num_sge is 0.
  // irdma/uk.c, irdma_uk_rdma_write, irdma_uk_rdma_read and irdma_uk_post_receive.
  kTakesAbsentSegment = 1ull << 21,
  // So does a send without immediate data. irdma/uk.c of rdma-core 39, irdma_uk_send.
  kSendsAbsentSegment = 1ull << 22,
  // Inline data is the first segment alone. irdma/uverbs.c of rdma-core 39, irdma_upost_send.
  kInlinesFirstSegment = 1ull << 23,
  // Any receive with immediate data is reported as a write's. irdma/uk.c of rdma-core 39,
  // irdma_uk_cq_poll_cmpl.
  kReportsImmediateAsWrite = 1ull << 24,
  // A request offers 0 responder resources. hw/irdma/cm.c, irdma_send_cm_event.
  kOffersNoResponderResources = 1ull << 25,
  // An iWARP close lasts until the peer has closed too. A move to ERR before that resets the
  // connection. hw/irdma/verbs.c, irdma_modify_qp; hw/cxgb4/cm.c, peer_close.
  kWaitsForPeerToClose = 1ull << 26,
  // From the first FIN on, posts fail with EINVAL, and so does a move to ERR until the close is
  // over. cxgb4/qp.c, t4_wq_in_error; hw/cxgb4/qp.c, c4iw_modify_qp.
  kRefusesWhenClosing = 1ull << 27,
  // A read of no length names its sink's key if it has a segment. cxgb4/qp.c, build_rdma_read. That
  // the NIC then checks the key is inferred.
  kChecksEmptyReadSink = 1ull << 28,
  // Each address has a RoCE v1 GID before its v2 one. core/roce_gid_mgmt.c; hw/mlx5/main.c,
  // get_core_cap_flags.
  kListsRoceV1Gids = 1ull << 29,
  // max_mw is 0, though there are windows. hw/mlx4/main.c, mlx4_ib_query_device.
  kOmitsWindowLimit = 1ull << 30,
  // Beyond completions and events, what the specification leaves undefined in queried and granted
  // attributes is garbage. Drivers leave different things there: irdma reports a LID of 1 on
  // Ethernet, and cxgb4 nothing of a queue pair but its state.
  kLeavesGarbage = 1ull << 31,
};

// What a device offers beyond RC sends, writes and reads, and on RoCE UD and immediate data.
enum Feature : uint32_t {
  kAtomics = 1 << 0,
  kUnreliableConnected = 1 << 1,
  kSharedReceives = 1 << 2,
  kWindowsType1 = 1 << 3,
  kWindowsType2 = 1 << 4,
  kDmaBuf = 1 << 5,
};

// How a library knows the device.
struct Identity {
  // What sysfs shows as node_desc, and as the driver of the parent device.
  const char* description;
  const char* driver;
  uint32_t vendor, part;
  // The major version that the name of libibverbs shows.
  int rdma_core = 64;
};

struct Limits {
  uint32_t depth, completions, segments, read_segments, inline_bytes;
  uint32_t responder_resources, initiator_depth;
  uint32_t message_bytes;
};

struct Profile {
  const char* name;
  Transport transport;
  Identity identity;
  Limits most;
  const Rings* rings;
  uint32_t features;
  uint64_t habits;

  bool Has(Habit habit) const { return (habits & habit) != 0; }
  bool Has(Feature feature) const { return (features & feature) != 0; }
};

// The profile for a transport among the comma-separated `names`, or else the default. Null if a
// name is unknown.
const Profile* ChooseProfile(std::string_view names, Transport transport);

std::string ProfileNames();

}  // namespace simulator
