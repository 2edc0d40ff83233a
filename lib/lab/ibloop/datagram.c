// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Delivers a datagram of a UD or management queue pair, to one receiver or to a group. */
#include "ibloop.h"

#define NEXT_HEADER_TRANSPORT 0x1b
#define TRANSPORT_OVERHEAD 24 /* the base and datagram headers, and the checksum */
#define QKEY_USE_OWN BIT(31)

static struct ib_grh global_header(struct rvt_qp *qp, const struct ib_global_route *route,
				   u32 bytes)
{
	return (struct ib_grh){
		.version_tclass_flow =
			cpu_to_be32(6 << 28 | route->traffic_class << 20 | route->flow_label),
		.paylen = cpu_to_be16(ALIGN(bytes, 4) + TRANSPORT_OVERHEAD),
		.next_hdr = NEXT_HEADER_TRANSPORT,
		.hop_limit = route->hop_limit,
		.sgid = ibloop_port_of(qp)->gid,
		.dgid = route->dgid,
	};
}

/* Queue pair 1 belongs to every partition, and names one for each datagram. */
static u16 pkey_index_of(struct rvt_qp *qp, u16 of_datagram)
{
	return qp->ibqp.qp_type == IB_QPT_GSI ? of_datagram : qp->s_pkey_index;
}

static bool admits(struct rvt_qp *peer, struct rvt_qp *qp, struct rvt_swqe *wqe)
{
	u16 index = pkey_index_of(qp, rvt_get_swqe_pkey_index(wqe));
	u32 qkey = rvt_get_swqe_remote_qkey(wqe);

	if (peer->allowed_ops != IB_OPCODE_UD || !ibloop_state_allows(peer, RVT_PROCESS_RECV_OK))
		return false;
	if (qp->ibqp.qp_type == IB_QPT_SMI || peer->ibqp.qp_type == IB_QPT_SMI)
		return qp->ibqp.qp_type == peer->ibqp.qp_type;
	return ibloop_pkeys_match(to_ibloop(qp->ibqp.device), index, pkey_index_of(peer, index)) &&
	       peer->qkey == (qkey & QKEY_USE_OWN ? qp->qkey : qkey);
}

/* hfi1 drops a datagram that is too long for the next receive, and keeps that receive open. */
static bool open_receive(struct rvt_qp *peer, u32 bytes)
{
	if (!rdma_cap_opa_mad(peer->ibqp.device, peer->port_num))
		return ibloop_take_receive(peer, bytes) == IB_WC_SUCCESS;
	if (!test_bit(RVT_R_WRID_VALID, &peer->r_aflags) &&
	    ibloop_take_receive(peer, 0) != IB_WC_SUCCESS)
		return false;
	return bytes <= peer->r_len;
}

static void deliver(struct rvt_qp *peer, struct rvt_qp *qp, struct rvt_swqe *wqe)
{
	struct rdma_ah_attr *to = rvt_get_swqe_ah_attr(wqe);
	struct rvt_sge_state into;
	struct ib_wc wc = {
		.opcode = IB_WC_RECV,
		.byte_len = sizeof(struct ib_grh) + wqe->length,
		.src_qp = qp->ibqp.qp_num,
		.slid = ibloop_source_lid(qp, to),
		.sl = rdma_ah_get_sl(to),
		.pkey_index = pkey_index_of(qp, rvt_get_swqe_pkey_index(wqe)),
	};

	guard(spinlock_irqsave)(&peer->r_lock);
	if (!admits(peer, qp, wqe) || !open_receive(peer, wc.byte_len))
		return;
	ibloop_port_of(peer)->received++;
	if (ibloop_has_lid(ibloop_port_of(peer), rdma_ah_get_dlid(to)))
		wc.dlid_path_bits = rdma_ah_get_dlid(to) & IBLOOP_PATH_BITS;
	into = peer->r_sge;
	if (rdma_ah_get_ah_flags(to) & IB_AH_GRH) {
		struct ib_grh header = global_header(qp, rdma_ah_read_grh(to), wqe->length);

		rvt_copy_sge(peer, &into, &header, sizeof(header), false, false);
		wc.wc_flags = IB_WC_GRH;
	} else {
		rvt_skip_sge(&into, sizeof(struct ib_grh), false);
	}
	ibloop_copy(peer, &into, ibloop_segments(wqe), wqe->length);
	ibloop_received(peer, wqe, &wc);
}

/* Not by rvt_mcast_find(): a detach can free the group while its reference is being given back. */
static void deliver_to_attached(struct ibloop_port *port, struct rvt_qp *qp, struct rvt_swqe *wqe)
{
	struct rdma_ah_attr *to = rvt_get_swqe_ah_attr(wqe);
	struct rvt_mcast *group, *next;
	struct rvt_mcast_qp *member;

	guard(spinlock_irqsave)(&port->rvp.lock);
	rbtree_postorder_for_each_entry_safe(group, next, &port->rvp.mcast_tree, rb_node) {
		if (group->mcast_addr.lid != rdma_ah_get_dlid(to) ||
		    !ibloop_same_gid(&group->mcast_addr.mgid, &rdma_ah_read_grh(to)->dgid))
			continue;
		list_for_each_entry(member, &group->qp_list, list)
			deliver(member->qp, qp, wqe);
	}
}

/* The sender's port makes its own copies. The switch serves only ports that have joined. */
static void deliver_to_group(struct rvt_qp *qp, struct rvt_swqe *wqe)
{
	struct ibloop_port *from = ibloop_port_of(qp);
	u32 mlid = rdma_ah_get_dlid(rvt_get_swqe_ah_attr(wqe));

	for_each_port(port, from->loop)
		if (ibloop_reaches(from, port) && (port == from || ibloop_is_member(port, mlid)))
			deliver_to_attached(port, qp, wqe);
}

/* Nothing here has a speed, so a static rate is only counted. The kernel's own are left out. */
static bool is_paced(struct rvt_qp *qp, const struct rdma_ah_attr *to)
{
	enum ib_rate rate = rdma_ah_get_static_rate(to);

	return rvt_is_user_qp(qp) && rate != IB_RATE_PORT_CURRENT &&
	       ib_rate_to_mbps(rate) < ib_rate_to_mbps(IBLOOP_RATE);
}

bool ibloop_send_datagram(struct rvt_qp *qp, struct rvt_swqe *wqe)
{
	struct rdma_ah_attr *to = rvt_get_swqe_ah_attr(wqe);
	u32 number = rvt_get_swqe_remote_qpn(wqe);

	ibloop_port_of(qp)->paced += is_paced(qp, to);
	rcu_read_lock();
	if (number == IB_MULTICAST_QPN) {
		deliver_to_group(qp, wqe);
	} else {
		struct rvt_qp *peer = ibloop_find_qp(ibloop_route(qp, to), number);

		if (peer)
			deliver(peer, qp, wqe);
	}
	rcu_read_unlock();
	ibloop_finish(qp, wqe, IB_WC_SUCCESS); /* the sender never learns of a loss */
	return true;
}
