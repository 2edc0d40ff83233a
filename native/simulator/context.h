// An open device, and its asynchronous events.
#pragma once

#include <infiniband/verbs.h>

#include "addresses.h"
#include "event_queue.h"
#include "host.h"

namespace simulator {

struct Context : ibv_context, Object {
  using Public = ibv_context;
  static constexpr char kKind[] = "context";

  struct Event {
    ibv_async_event event;
    Object* subject;
  };

  // Queues the event after a delay.
  void Raise(Object& subject, ibv_async_event event);
  void WithdrawEventsOf(const Object& subject);

  EventQueue<Event> events;
  uint32_t opener = credentials;
};

inline Context& ContextOf(ibv_context* context) { return *static_cast<Context*>(context); }
inline Device& DeviceOf(ibv_context* context) { return *static_cast<Device*>(context->device); }

// The addresses in the device's GID table, by index.
std::vector<Ip> GidsOf(const Device& device);

}  // namespace simulator
