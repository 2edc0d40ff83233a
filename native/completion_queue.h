#pragma once

#include "context.h"

namespace rdma {

struct CompletionQueue final : Resource {
  static constexpr Kind kKind = Kind::kCompletionQueue;

  // ibv_destroy_cq waits until every event that was read has been acknowledged.
  void Detach() override { AcknowledgeEvents(); }
  void Destroy() override { DestroyOnce("ibv_destroy_cq", ibv_destroy_cq, cq); }

  void AcknowledgeEvents();

  std::shared_ptr<Context> context;
  ibv_cq* cq = nullptr;
  unsigned unacknowledged_events = 0;
};

void ExportCompletionQueue(Exports& exports);

}  // namespace rdma
