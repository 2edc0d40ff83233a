#include "settings.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "profiles.h"

namespace simulator {
namespace {

[[noreturn]] void RefuseSetting(const char* name, const char* expected) {
  fprintf(stderr, "%s must be %s, but is '%s'.\n", name, expected, getenv(name));
  _exit(2);
}

std::string TextSetting(const char* name) {
  const char* value = getenv(name);
  return value == nullptr ? "" : value;
}

double NumberSetting(const char* name, double otherwise, double most) {
  const std::string text = TextSetting(name);
  if (text.empty()) return otherwise;
  char* end;
  const double value = strtod(text.c_str(), &end);
  if (*end != '\0' || !(value >= 0 && value <= most)) {
    RefuseSetting(name, ("a number from 0 to " + std::to_string(uint64_t(most))).c_str());
  }
  return value;
}

Settings ReadSettings() {
  Settings settings;
  settings.seed = NumberSetting("RDMA_SIMULATOR_SEED", 1, 0x1p53);
  settings.delays = NumberSetting("RDMA_SIMULATOR_DELAYS", 1, 1) != 0;
  settings.timeout_scale = NumberSetting("RDMA_SIMULATOR_TIMEOUT_SCALE", 1, 1000);
  settings.failure_rate = NumberSetting("RDMA_SIMULATOR_FAILURE_RATE", 0, 1);
  settings.latency = NumberSetting("RDMA_SIMULATOR_LATENCY", 0, 1e6);
  settings.line_rate = NumberSetting("RDMA_SIMULATOR_LINE_RATE", 0, 1e4);
  settings.register_cost = NumberSetting("RDMA_SIMULATOR_REGISTER_COST", 0, 1e6);
  settings.register_cost_per_mib = NumberSetting("RDMA_SIMULATOR_REGISTER_COST_PER_MIB", 0, 1e6);
  settings.fabric = NumberSetting("RDMA_SIMULATOR_FABRIC", 0, (1 << 30) - 1);
  settings.claims_path = TextSetting("RDMA_SIMULATOR_CLAIMS");
  settings.reaches_network = NumberSetting("RDMA_SIMULATOR_NETWORK", 0, 1) != 0;
  settings.obeys_memlock = NumberSetting("RDMA_SIMULATOR_MEMLOCK", 1, 1) != 0;
  settings.profiles = TextSetting("RDMA_SIMULATOR_PROFILE");
  if (ChooseProfile(settings.profiles, Transport::kRoce) == nullptr) {
    RefuseSetting("RDMA_SIMULATOR_PROFILE",
                  ("one or two of " + ProfileNames() + ", with a comma between").c_str());
  }
  return settings;
}

}  // namespace

const Settings& InitialSettings() {
  static const Settings* settings = new Settings(ReadSettings());
  return *settings;
}

}  // namespace simulator
