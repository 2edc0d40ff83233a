#include "queue_pair.h"

#include <algorithm>
#include <cstring>

#include "addon.h"
#include "address_vector.h"
#include "fields.h"

namespace rdma {
namespace {

const Fields kCapacityFields = {
    {"maxSendWr", RDMA_MEMBER(ibv_qp_cap, max_send_wr)},
    {"maxRecvWr", RDMA_MEMBER(ibv_qp_cap, max_recv_wr)},
    {"maxSendSge", RDMA_MEMBER(ibv_qp_cap, max_send_sge)},
    {"maxRecvSge", RDMA_MEMBER(ibv_qp_cap, max_recv_sge)},
    {"maxInlineData", RDMA_MEMBER(ibv_qp_cap, max_inline_data)},
};

const Fields kAttributeFields = {
    {"state", RDMA_MEMBER(ibv_qp_attr, qp_state), IBV_QP_STATE},
    {"port", RDMA_MEMBER(ibv_qp_attr, port_num), IBV_QP_PORT},
    {"pkeyIndex", RDMA_MEMBER(ibv_qp_attr, pkey_index), IBV_QP_PKEY_INDEX},
    {"qkey", RDMA_MEMBER(ibv_qp_attr, qkey), IBV_QP_QKEY},
    {"access", RDMA_MEMBER(ibv_qp_attr, qp_access_flags), IBV_QP_ACCESS_FLAGS},
    {"mtu", RDMA_MEMBER(ibv_qp_attr, path_mtu), IBV_QP_PATH_MTU},
    {"remoteQpNumber", RDMA_MEMBER(ibv_qp_attr, dest_qp_num), IBV_QP_DEST_QPN},
    {"receivePsn", RDMA_MEMBER(ibv_qp_attr, rq_psn), IBV_QP_RQ_PSN},
    {"sendPsn", RDMA_MEMBER(ibv_qp_attr, sq_psn), IBV_QP_SQ_PSN},
    {"responderResources", RDMA_MEMBER(ibv_qp_attr, max_dest_rd_atomic), IBV_QP_MAX_DEST_RD_ATOMIC},
    {"initiatorDepth", RDMA_MEMBER(ibv_qp_attr, max_rd_atomic), IBV_QP_MAX_QP_RD_ATOMIC},
    {"rnrTimer", RDMA_MEMBER(ibv_qp_attr, min_rnr_timer), IBV_QP_MIN_RNR_TIMER},
    {"ackTimeout", RDMA_MEMBER(ibv_qp_attr, timeout), IBV_QP_TIMEOUT},
    {"retryCount", RDMA_MEMBER(ibv_qp_attr, retry_cnt), IBV_QP_RETRY_CNT},
    {"rnrRetryCount", RDMA_MEMBER(ibv_qp_attr, rnr_retry), IBV_QP_RNR_RETRY},
};

Napi::Value CreateQueuePair(Addon& addon, const Napi::CallbackInfo& info) {
  Napi::Object options = info[0].As<Napi::Object>();
  auto pair = Make<QueuePair>();
  pair->domain = addon.handles.Get<ProtectionDomain>(options.Get("pd"));
  pair->send_cq = addon.handles.Get<CompletionQueue>(options.Get("sendCq"));
  pair->recv_cq = addon.handles.Get<CompletionQueue>(options.Get("recvCq"));
  pair->writes_for_empty_reads = options.Get("writesForEmptyReads").As<Napi::Boolean>();

  // The device writes back into this struct, so each queue pair gets a fresh one.
  ibv_qp_init_attr wanted{};
  wanted.qp_type = static_cast<ibv_qp_type>(Uint32(options.Get("type")));
  wanted.send_cq = pair->send_cq->cq;
  wanted.recv_cq = pair->recv_cq->cq;
  if (!options.Get("srq").IsUndefined()) {
    pair->srq = addon.handles.Get<SharedReceiveQueue>(options.Get("srq"));
    wanted.srq = pair->srq->srq;
  }
  FieldsFromJs(options, &wanted.cap, kCapacityFields);

  return addon.pool.Run([&addon, pair = std::move(pair), wanted]() mutable -> ThreadPool::Finish {
    pair->qp = Create("ibv_create_qp", [&] { return ibv_create_qp(pair->domain->pd, &wanted); });
    pair->granted = wanted.cap;
    return [&addon, pair](Napi::Env env) {
      Napi::Object result = Napi::Object::New(env);
      result["granted"] = FieldsToJs(env, &pair->granted, kCapacityFields);
      result["number"] = pair->qp->qp_num;
      result["handle"] = addon.handles.Add(pair);
      pair->qp->qp_context = AsUserContext(pair->handle);
      return result;
    };
  });
}

Napi::Value ModifyQueuePair(Addon& addon, const Napi::CallbackInfo& info) {
  return RunBlocking(addon, [pair = addon.handles.Get<QueuePair>(info[0]),
                             change = QpChange(info[1].As<Napi::Object>())]() mutable {
    Check("ibv_modify_qp", ibv_modify_qp(pair->qp, &change.attributes, change.mask));
  });
}

Napi::Value QueryQueuePair(Addon& addon, const Napi::CallbackInfo& info) {
  int mask = IBV_QP_AV;
  for (const Field& field : kAttributeFields) mask |= field.mask;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  Check("ibv_query_qp",
        ibv_query_qp(addon.handles.Get<QueuePair>(info[0])->qp, &attributes, mask, &unused));
  Napi::Object result = FieldsToJs(info.Env(), &attributes, kAttributeFields);
  result["path"] = AddressVectorToJs(info.Env(), attributes.ah_attr);
  return result;
}

// (qp, { gid, lid }, attach)
Napi::Value SetMulticast(Addon& addon, const Napi::CallbackInfo& info) {
  auto pair = addon.handles.Get<QueuePair>(info[0]);
  const ibv_ah_attr group = AddressVectorFromJs(info[1].As<Napi::Object>());
  auto& groups = pair->groups;
  auto found = std::find_if(groups.begin(), groups.end(), [&](const ibv_ah_attr& each) {
    return each.dlid == group.dlid &&
           std::memcmp(&each.grh.dgid, &group.grh.dgid, sizeof(ibv_gid)) == 0;
  });
  const bool attach = info[2].As<Napi::Boolean>();
  if (attach && found == groups.end()) {
    Check("ibv_attach_mcast", ibv_attach_mcast(pair->qp, &group.grh.dgid, group.dlid));
    groups.push_back(group);
  } else if (!attach && found != groups.end()) {
    Check("ibv_detach_mcast", ibv_detach_mcast(pair->qp, &group.grh.dgid, group.dlid));
    groups.erase(found);
  }
  return info.Env().Undefined();
}

}  // namespace

void QueuePair::Destroy() {
  for (const ibv_ah_attr& group : std::exchange(groups, {}))
    ibv_detach_mcast(qp, &group.grh.dgid, group.dlid);
  DestroyOnce("ibv_destroy_qp", ibv_destroy_qp, qp);
}

QpChange::QpChange(const Napi::Object& properties)
    : mask(FieldsFromJs(properties, &attributes, kAttributeFields)) {
  Napi::Value path = properties.Get("path");
  if (path.IsUndefined()) return;
  attributes.ah_attr = AddressVectorFromJs(path.As<Napi::Object>());
  mask |= IBV_QP_AV;
}

void QpChange::Override(ibv_qp_attr& target, int target_mask) const {
  CopyFields(&attributes, &target, kAttributeFields, mask & target_mask);
}

void ExportQueuePair(Exports& exports) {
  exports.Function<CreateQueuePair>("createQueuePair");
  exports.Function<ModifyQueuePair>("modifyQueuePair");
  exports.Function<QueryQueuePair>("queryQueuePair");
  exports.Function<SetMulticast>("setMulticast");
  exports.Constants("qpType", {{"rc", IBV_QPT_RC}, {"uc", IBV_QPT_UC}, {"ud", IBV_QPT_UD}});
  exports.Constants("qpState", {{"reset", IBV_QPS_RESET},
                                {"init", IBV_QPS_INIT},
                                {"rtr", IBV_QPS_RTR},
                                {"rts", IBV_QPS_RTS},
                                {"sqd", IBV_QPS_SQD},
                                {"sqe", IBV_QPS_SQE},
                                {"error", IBV_QPS_ERR}});
}

}  // namespace rdma
