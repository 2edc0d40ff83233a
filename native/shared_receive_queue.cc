#include "shared_receive_queue.h"

#include "addon.h"

namespace rdma {
namespace {

Napi::Value CreateSharedReceiveQueue(Addon& addon, const Napi::CallbackInfo& info) {
  auto queue = Make<SharedReceiveQueue>();
  queue->domain = addon.handles.Get<ProtectionDomain>(info[0]);
  ibv_srq_init_attr wanted{};
  wanted.attr.max_wr = Uint32(info[1]);
  wanted.attr.max_sge = queue->max_segments = Uint32(info[2]);
  queue->srq = Create("ibv_create_srq", [&] { return ibv_create_srq(queue->domain->pd, &wanted); });
  queue->srq->srq_context = AsUserContext(addon.handles.Add(queue));
  return Number(info.Env(), queue->handle);
}

Napi::Value SetReceiveLimit(Addon& addon, const Napi::CallbackInfo& info) {
  ibv_srq_attr attributes{};
  attributes.srq_limit = Uint32(info[1]);
  Check("ibv_modify_srq", ibv_modify_srq(addon.handles.Get<SharedReceiveQueue>(info[0])->srq,
                                         &attributes, IBV_SRQ_LIMIT));
  return info.Env().Undefined();
}

}  // namespace

void ExportSharedReceiveQueue(Exports& exports) {
  exports.Function<CreateSharedReceiveQueue>("createSharedReceiveQueue");
  exports.Function<SetReceiveLimit>("setReceiveLimit");
}

}  // namespace rdma
