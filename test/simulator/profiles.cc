#include "profiles.h"

#include <algorithm>

namespace simulator {
namespace {

// The limits of rxe and siw are those of sw/rxe/rxe_param.h and sw/siw/siw.h.
constexpr Profile kProfiles[] = {
    {"default", Transport::kRoce, "Simulated RoCE", nullptr, kPurgesCompletions, 32768, 1 << 22, 30,
     30, 512, 16},
    {"default", Transport::kIwarp, "Simulated iWARP", nullptr, kPurgesCompletions, 32768, 1 << 22,
     6, 1, 96, 16},
    {"rxe", Transport::kRoce, "rxe", nullptr,
     kFlushesAtOnce | kLosesPartialSharedReceive | kKeepsReceivesAfterError | kNoResponderEvents |
         kRetriesForeverAtSeven | kMisflagsInvalidation | kRoundsDepthsUp,
     1 << 20, 32767, 32, 32, 512, 128},
    {"siw", Transport::kIwarp, "Software iWARP stack", nullptr,
     kFlushesAtOnce | kKeepsSendsAfterError | kKeepsReceivesAfterError | kNoLastWqeEvent |
         kNoResponderEvents | kSiwRejectionCodes | kCompletesWhenSent | kUsesKernelTcp |
         kNegativePostErrors | kNoResize | kRefusesEmptyQueues | kReusesQpNumbers |
         kReadsIntoLocalMemory | kGrantsNoInline,
     32768, 3276800, 6, 1, 80, 128},
};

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

}  // namespace simulator
