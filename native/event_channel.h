// The descriptor on which the connection manager reports events.
#pragma once

#include <rdma/rdma_cma.h>

#include "resource.h"
#include "watcher.h"

namespace rdma {

class Exports;

struct EventChannel final : Resource {
  static constexpr Kind kKind = Kind::kEventChannel;

  void Detach() override { watcher.reset(); }
  void Destroy() override;
  bool Refused() const override { return RefusesThisThread(channel->fd); }

  rdma_event_channel* channel = nullptr;
  Watcher::Owner watcher;
};

// What a peer sent with its request or reply.
Napi::Object OfferToJs(Napi::Env env, const rdma_conn_param& peer);

void ExportEventChannel(Exports& exports);

}  // namespace rdma
