// An open device, with the one completion channel that all its queues share.
#pragma once

#include <infiniband/verbs.h>

#include "resource.h"
#include "watcher.h"

namespace rdma {

class Exports;

struct Context final : Resource {
  static constexpr Kind kKind = Kind::kContext;

  void Detach() override;
  void Destroy() override;
  bool Refused() const override { return RefusesThisThread(verbs->cmd_fd); }

  ibv_context* verbs = nullptr;
  ibv_comp_channel* channel = nullptr;
  Watcher::Owner completion_watcher;
  Watcher::Owner event_watcher;
};

void ExportContext(Exports& exports);

}  // namespace rdma
