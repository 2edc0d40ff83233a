// One listening port that several threads of a process serve.
//
// The port has an event channel of its own, which every member watches. Whoever reads a request
// deals it to the next member in rotation who has room, and who moves it to their own channel. No
// thread owns the port, so it lasts as long as any member does.
#pragma once

#include <deque>
#include <vector>

#include "event_channel.h"

namespace rdma {

class SharedPort;

// A connection request between its arrival and its adoption by a member.
struct DealtRequest {
  rdma_cm_id* id;
  rdma_conn_param offer;
  std::vector<uint8_t> private_data;
};

struct SharedListener final : Resource {
  static constexpr Kind kKind = Kind::kSharedListener;

  void Detach() override;
  void Destroy() override;
  bool Refused() const override;

  std::shared_ptr<SharedPort> port;
  int doorbell = -1;               // rings when `dealt` has more, or the port has failed
  int port_fd = -1;                // a copy, since a loop can watch each descriptor only once
  std::deque<DealtRequest> dealt;  // guarded by the port's mutex
  bool full = false;               // its server is at its limit; guarded likewise
  Watcher::Owner doorbell_watcher;
  Watcher::Owner port_watcher;
};

void ExportSharedListener(Exports& exports);

}  // namespace rdma
