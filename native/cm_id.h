// An rdma_cm identifier. No queue pair is ever attached to it: that would have to live on
// librdmacm's cached context, which all threads share and which is useless after a fork.
#pragma once

#include <pthread.h>

#include <mutex>
#include <optional>

#include "event_channel.h"

namespace rdma {

struct Addon;

struct CmId final : Resource {
  static constexpr Kind kKind = Kind::kCmId;

  void Detach() override { InterruptConnect(); }
  void Destroy() override { DestroyOnce("rdma_destroy_id", rdma_destroy_id, id); }

  void InterruptConnect();

  std::shared_ptr<EventChannel> events;
  rdma_cm_id* id = nullptr;

  std::mutex connecting_mutex;
  std::optional<pthread_t> connecting_thread;
};

// Takes ownership of `id` and returns its handle.
uint32_t AdoptCmId(Addon& addon, std::shared_ptr<EventChannel> events, rdma_cm_id* id);

void ExportCmId(Exports& exports);

}  // namespace rdma
