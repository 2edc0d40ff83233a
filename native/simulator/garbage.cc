#include "garbage.h"

namespace simulator {
namespace {

template <typename... Fields>
void Scramble(Fields&... fields) {
  (host().chance.Scramble(&fields, sizeof fields), ...);
}

template <typename... Fields>
void FillWithPattern(Fields&... fields) {
  (memset(&fields, 0x5b, sizeof fields), ...);
}

}  // namespace

void SpoilUndefined(const Device& device, ibv_device_attr& to) {
  FillWithPattern(to.max_ee_rd_atom, to.max_ee_init_rd_atom, to.max_map_per_fmr);
  if (to.max_srq == 0) FillWithPattern(to.max_srq_wr, to.max_srq_sge);
  if (device.IsIwarp()) FillWithPattern(to.max_pkeys, to.local_ca_ack_delay);
}

void SpoilUndefined(ibv_port_attr& to) {
  FillWithPattern(to.lid, to.sm_lid, to.lmc, to.sm_sl, to.max_vl_num, to.subnet_timeout,
                  to.init_type_reply);
}

void SpoilUndefined(ibv_qp_init_attr& granted) {
  if (granted.srq != nullptr) Scramble(granted.cap.max_recv_wr, granted.cap.max_recv_sge);
}

// An attribute is defined once a transition of this type of queue pair has set it.
void SpoilUndefined(const QueuePair& qp, ibv_qp_attr& to) {
  const bool roce = !qp.IsIwarp() && qp.state != IBV_QPS_RESET && qp.state != IBV_QPS_ERR;
  const bool receives = roce && qp.state >= IBV_QPS_RTR, sends = roce && qp.state >= IBV_QPS_RTS;
  const bool ud = qp.qp_type == IBV_QPT_UD, rc = qp.qp_type == IBV_QPT_RC;
  Scramble(to.alt_ah_attr, to.alt_pkey_index, to.alt_port_num, to.alt_timeout);
  Scramble(to.ah_attr.dlid, to.ah_attr.src_path_bits);
  if (!roce) Scramble(to.pkey_index);
  if (!roce || !ud) Scramble(to.qkey);
  if (!roce || ud) Scramble(to.qp_access_flags);
  if (!receives || ud) {
    Scramble(to.ah_attr, to.dest_qp_num, to.rq_psn);
    // Within the range of its enumeration, which C++ requires.
    to.path_mtu = static_cast<ibv_mtu>(host().chance.Below(8));
  }
  if (!receives || !rc) Scramble(to.max_dest_rd_atomic, to.min_rnr_timer);
  if (!sends) Scramble(to.sq_psn);
  if (!sends || !rc) Scramble(to.max_rd_atomic, to.timeout, to.retry_cnt, to.rnr_retry);
}

// The depths of a reply mean something else to each driver: sw/siw/siw_cm.c, siw_cm_upcall;
// hw/cxgb4/cm.c, connect_reply_upcall.
void SpoilUndefinedOnIwarp(rdma_conn_param& terms, bool is_request) {
  Scramble(terms.retry_count, terms.rnr_retry_count, terms.qp_num);
  if (!is_request) Scramble(terms.responder_resources, terms.initiator_depth);
}

}  // namespace simulator
