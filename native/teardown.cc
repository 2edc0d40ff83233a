#include "teardown.h"

#include "addon.h"
#include "cm_id.h"
#include "queue_pair.h"

namespace rdma {
namespace {

// Another addon may free its external buffers with the environment, which waits only so long for
// objects to be destroyed. In the error state a queue pair touches no memory.
void StopQueuePairs(const HandleTable& handles) {
  for (const auto& pair : handles.All<QueuePair>()) {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    if (!pair->Inherited()) ibv_modify_qp(pair->qp, &attributes, IBV_QP_STATE);
  }
}

// A running call would keep its arguments from being destroyed in their turn.
void StopCalls(Addon& addon) {
  addon.pool.Stop([ids = addon.handles.All<CmId>()] {
    for (const auto& cm : ids) cm->InterruptConnect();
  });
}

}  // namespace

void TearDown(napi_async_cleanup_hook_handle hook, void* data) {
  auto* addon = static_cast<Addon*>(data);
  AddonSlot::For(addon->env).Leave(addon->env);
  addon->shared_buffer.Reset();
  StopQueuePairs(addon->handles);
  StopCalls(*addon);
  // Shared, because a copy of the function must not keep the objects alive.
  auto resources =
      std::make_shared<std::vector<std::shared_ptr<Resource>>>(addon->handles.RemoveAll());
  addon->pool.Close(
      [resources, budget = addon->budget]() mutable {
        for (auto& resource : *resources) resource.reset();
        budget.RefundAll();
      },
      [addon, hook] {
        delete addon;
        napi_remove_async_cleanup_hook(hook);
      });
}

}  // namespace rdma
