// Makes a host vanish as a test knows it: by a port number, at either end of its connections.
#include "connection_manager.h"

namespace simulator {
namespace {

bool UsesPort(const CmId& id, uint16_t port) {
  return PortOf(&id.route.addr.src_addr) == port || PortOf(&id.route.addr.dst_addr) == port;
}

}  // namespace

bool UsesSilentPort(const CmId& id) {
  const auto& ports = host().silent_ports;
  return std::any_of(ports.begin(), ports.end(), [&](uint16_t port) { return UsesPort(id, port); });
}

void SilencePort(uint16_t port, bool silenced) {
  if (silenced) {
    host().silent_ports.insert(port);
  } else {
    host().silent_ports.erase(port);
  }
  // The packets that a gate lets go can end identifiers, so the gates are gathered first.
  std::vector<std::shared_ptr<Gate>> gates;
  for (const auto& [serial, id] : host().ids) {
    if (id->gate && UsesPort(*id, port) && UsesSilentPort(*id) == silenced) {
      gates.push_back(id->gate);
    }
  }
  for (const auto& gate : gates) SetSilenced(*gate, silenced);
}

}  // namespace simulator
