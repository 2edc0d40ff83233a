#include "profiles.h"

#include <algorithm>

namespace simulator {
namespace {

constexpr Transport kRoce = Transport::kRoce, kIwarp = Transport::kIwarp;
constexpr uint32_t kNoVendor = 0xffffff;
constexpr uint32_t kAllOfRoce =
    kAtomics | kUnreliableConnected | kSharedReceives | kWindowsType1 | kWindowsType2;
constexpr uint64_t kEveryNic = kPurgesCompletions | kLeavesGarbage;

// An E810, which has no SRQs, atomics or UC. hw/irdma/verbs.c, irdma_query_device, with the limits
// of user.h, defs.h and icrdma_hw.h. Its node_desc is empty.
constexpr Identity kE810 = {"", "ice", 0x8086, 0x1592, 44};
constexpr Identity kE810WithOldProvider = {"", "ice", 0x8086, 0x1592, 39};
constexpr Limits kE810Limits = {4063, 1048574, 13, 13, 101, 127, 255, (1u << 31) - 1};
constexpr uint64_t kIrdma = kEveryNic | kTakesAbsentSegment;
constexpr uint64_t kIrdmaIwarp = kIrdma | kOffersNoResponderResources | kWaitsForPeerToClose;
constexpr uint64_t kOldIrdma =
    kSendsAbsentSegment | kInlinesFirstSegment | kReportsImmediateAsWrite;

// clang-format off
constexpr Profile kProfiles[] = {
    {"default", kRoce, {"Simulated RoCE", nullptr, kNoVendor, 0},
     {32768, 1 << 22, 30, 30, 512, 16, 16, 1u << 31}, &kExactRings, kAllOfRoce, kPurgesCompletions},
    {"default", kIwarp, {"Simulated iWARP", nullptr, kNoVendor, 0},
     {32768, 1 << 22, 6, 1, 96, 16, 16, 1u << 31}, &kExactRings, kSharedReceives,
     kPurgesCompletions},

    // sw/rxe/rxe_param.h.
    {"rxe", kRoce, {"rxe", nullptr, kNoVendor, 0},
     {1 << 20, 32767, 32, 32, 512, 128, 128, 1u << 31}, &kRxeRings, kAllOfRoce,
     kFlushesAtOnce | kLosesPartialSharedReceive | kKeepsReceivesAfterError | kNoResponderEvents |
     kRetriesForeverAtSeven | kMisflagsInvalidation},
    // sw/siw/siw.h.
    {"siw", kIwarp, {"Software iWARP stack", nullptr, kNoVendor, 0},
     {32768, 3276800, 6, 1, 80, 128, 128, 1u << 31}, &kExactRings, kSharedReceives,
     kFlushesAtOnce | kKeepsSendsAfterError | kKeepsReceivesAfterError | kNoLastWqeEvent |
     kNoResponderEvents | kSiwRejectionCodes | kCompletesWhenSent | kUsesKernelTcp |
     kNegativePostErrors | kNoResize | kRefusesEmptyQueues | kReusesQpNumbers |
     kReadsIntoLocalMemory | kGrantsNoInline},

    // A ConnectX-5. hw/mlx5/main.c, mlx5_ib_query_device, computes the limits from the firmware's,
    // which are assumed to be 2^15 blocks in a queue, 1 KiB in a request and 2^30 in a message.
    {"mlx5", kRoce, {"MT4119 ConnectX5", "mlx5_core", 0x02c9, 4119},
     {8192, (1 << 22) - 1, 30, 30, 828, 16, 16, 1 << 30}, &kMlx5Rings, kAllOfRoce | kDmaBuf,
     kEveryNic | kCopiesSmallReceives | kEmptySharedSegmentIsLargest | kListsRoceV1Gids},
    // A ConnectX-3 Pro. hw/mlx4/main.c, mlx4_ib_query_device, likewise: 2^14 requests in a queue,
    // less MLX4_IB_SQ_MAX_SPARE, and 1 KiB in a request.
    {"mlx4", kRoce, {"MT4103 ConnectX3", "mlx4_core", 0x02c9, 4103},
     {16351, (1 << 22) - 1, 32, 30, 912, 16, 128, 1 << 30}, &kMlx4Rings, kAllOfRoce,
     kEveryNic | kEmptySegmentIsLargest | kEmptySharedSegmentIsLargest | kListsRoceV1Gids |
     kOmitsWindowLimit},

    {"irdma-roce", kRoce, kE810, kE810Limits, &kIrdmaRings, kWindowsType1 | kDmaBuf, kIrdma},
    {"irdma-iwarp", kIwarp, kE810, kE810Limits, &kIrdmaRings, kWindowsType1 | kDmaBuf, kIrdmaIwarp},
    {"irdma-roce-39", kRoce, kE810WithOldProvider, kE810Limits, &kIrdmaRings, kWindowsType1,
     kIrdma | kOldIrdma},
    {"irdma-iwarp-39", kIwarp, kE810WithOldProvider, kE810Limits, &kIrdmaRings, kWindowsType1,
     kIrdmaIwarp | kOldIrdma},

    // A T6. hw/cxgb4/provider.c, c4iw_query_device, with the limits of device.c, t4.h and cm.c.
    {"cxgb4", kIwarp, {"cxgb4 Chelsio Communications", "cxgb4", 0x1425, 0x6407},
     {8190, 65518, 4, 1, 280, 32, 32, UINT32_MAX}, &kCxgb4Rings, kSharedReceives,
     kEveryNic | kFlushesAtOnce | kNoLastWqeEvent | kNegativePostErrors | kNoResize |
     kWaitsForPeerToClose | kRefusesWhenClosing | kChecksEmptyReadSink},
};
// clang-format on

}  // namespace

const Profile* ChooseProfile(std::string_view names, Transport transport) {
  const Profile* chosen = &kProfiles[transport == Transport::kIwarp];
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    bool known = false;
    for (const Profile& profile : kProfiles) {
      if (name != profile.name) continue;
      known = true;
      if (profile.transport == transport) chosen = &profile;
    }
    if (!known) return nullptr;
  }
  return chosen;
}

std::string ProfileNames() {
  std::string names;
  // The first two rows are both the default.
  for (size_t i = 1; i < std::size(kProfiles); ++i) {
    names += (i > 1 ? " " : "") + std::string(kProfiles[i].name);
  }
  return names;
}

}  // namespace simulator
