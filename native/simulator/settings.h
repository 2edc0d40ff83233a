// What the environment asks of the simulator.
#pragma once

#include <cstdint>
#include <string>

namespace simulator {

struct Settings {
  uint64_t seed;
  bool delays;
  // Multiplies the device's own timeouts: retry, receiver-not-ready and connect.
  double timeout_scale;
  // The chance that a call which allocates fails, or that a RoCE packet is lost.
  double failure_rate;
  // Milliseconds that a flush takes at least, unless the profile flushes at once.
  double flush_delay = 0;
  // The model of a link: microseconds one way, and gigabits a second, where 0 is no limit.
  double latency = 0, line_rate = 0;
  // Microseconds that a registration sleeps, and that it sleeps more for each MiB.
  double register_cost = 0, register_cost_per_mib = 0;
  // Whether TCP, UDP and DNS may go beyond loopback, other than to the simulated subnets.
  bool reaches_network;
  // Whether the process's own memlock limit applies. Otherwise it seems to have none.
  bool obeys_memlock;
  std::string profiles;
  // Processes with the same number reach each other, and no others.
  uint32_t fabric;
  // The file whose byte ranges the processes lock.
  std::string claims_path;
};

const Settings& InitialSettings();

}  // namespace simulator
