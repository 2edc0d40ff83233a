// An rdma_cm identifier. No queue pair is ever attached to it: that would have to live on
// librdmacm's cached context, which all threads share and which is useless after a fork.
#pragma once

#include <pthread.h>

#include <mutex>
#include <optional>

#include "event_channel.h"
#include "socket_address.h"

namespace rdma {

struct Addon;

struct CmId final : Resource {
  static constexpr Kind kKind = Kind::kCmId;

  void Detach() override { InterruptConnect(); }
  void Destroy() override;

  void InterruptConnect();

  std::shared_ptr<EventChannel> events;
  rdma_cm_id* id = nullptr;
  std::optional<SocketAddress> group;

  std::mutex connecting_mutex;
  std::optional<pthread_t> connecting_thread;
};

void ListenOn(rdma_cm_id* id, SocketAddress& address);
void ApplyTypeOfService(rdma_cm_id* id, uint8_t value);

// Takes ownership of `id` and returns its handle.
uint32_t AdoptCmId(Addon& addon, std::shared_ptr<EventChannel> events, rdma_cm_id* id);

void ExportCmId(Exports& exports);

}  // namespace rdma
