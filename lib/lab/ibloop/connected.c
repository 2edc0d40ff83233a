// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Carries out a request of an RC or UC queue pair on its peer.
 *
 * rdmavt's rvt_ruc_loopback() would do most of this, but it looks at no address, never
 * retries, and takes s_lock before r_lock where the rest of rdmavt does the opposite.
 */
#include <rdma/ib_hdrs.h>
#include "ibloop.h"

#define RNR_RETRY_FOREVER 7

/* The status for the sender. These two mean "not this time", until the retries run out. */
#define NO_ANSWER IB_WC_RETRY_EXC_ERR
#define NO_RECEIVE IB_WC_RNR_RETRY_EXC_ERR

static bool is_reliable(const struct rvt_qp *qp)
{
	return qp->ibqp.qp_type == IB_QPT_RC;
}

/* Whether `a` is joined to the very LID that `b` sends from. */
static bool expects(const struct rvt_qp *a, const struct rvt_qp *b)
{
	return ibloop_route(a, &a->remote_ah_attr) == ibloop_port_of(b) &&
	       rdma_ah_get_dlid(&a->remote_ah_attr) == ibloop_source_lid(b, &b->remote_ah_attr);
}

static bool hears(struct rvt_qp *peer, struct rvt_qp *qp)
{
	if (peer->ibqp.qp_type != qp->ibqp.qp_type ||
	    !ibloop_state_allows(peer, RVT_PROCESS_RECV_OK))
		return false;
	if (!expects(peer, qp) || (is_reliable(qp) && !expects(qp, peer)))
		return false;
	if (!ibloop_pkeys_match(to_ibloop(qp->ibqp.device), qp->s_pkey_index, peer->s_pkey_index))
		return false;
	/* Nothing advances these sequence numbers, so this compares the first ones. */
	return !is_reliable(qp) ||
	       (peer->remote_qpn == qp->ibqp.qp_num && peer->r_psn == qp->s_psn);
}

/* A bad request ends an RC responder, whose owner learns of it by an event or a failed receive. */
static enum ib_wc_status refuse(struct rvt_qp *peer, enum ib_wc_status status)
{
	bool access = status == IB_WC_REM_ACCESS_ERR;
	struct ib_event event = {
		.device = peer->ibqp.device,
		.element.qp = &peer->ibqp,
		.event = access ? IB_EVENT_QP_ACCESS_ERR : IB_EVENT_QP_REQ_ERR,
	};

	if (!is_reliable(peer))
		return status;
	if (peer->ibqp.event_handler)
		peer->ibqp.event_handler(&event, peer->ibqp.qp_context);
	rvt_rc_error(peer, IB_WC_WR_FLUSH_ERR);
	return status;
}

static void complete_receive(struct rvt_qp *peer, struct rvt_swqe *wqe, enum ib_wc_opcode opcode)
{
	struct ib_wc wc = {
		.opcode = opcode,
		.byte_len = wqe->length,
		.src_qp = peer->remote_qpn,
		.slid = rdma_ah_get_dlid(&peer->remote_ah_attr),
		.sl = rdma_ah_get_sl(&peer->remote_ah_attr),
	};

	ibloop_received(peer, wqe, &wc);
}

static enum ib_wc_status do_send(struct rvt_qp *peer, struct rvt_swqe *wqe)
{
	enum ib_wc_status status = ibloop_take_receive(peer, wqe->length);
	struct rvt_sge_state into = peer->r_sge;

	if (status == IB_WC_SUCCESS) {
		ibloop_copy(peer, &into, ibloop_segments(wqe), wqe->length);
		complete_receive(peer, wqe, IB_WC_RECV);
	}
	return status;
}

/* Takes a reference, which rvt_put_ss() gives back. An empty range needs no valid key. */
static bool open_remote(struct rvt_qp *peer, struct rvt_sge_state *range, u64 address, u32 bytes,
			u32 rkey, int access)
{
	*range = (struct rvt_sge_state){ .num_sge = !!bytes };
	if (!(peer->qp_access_flags & access))
		return false;
	return !bytes || rvt_rkey_ok(peer, &range->sge, bytes, address, rkey, access);
}

static enum ib_wc_status do_write(struct rvt_qp *peer, struct rvt_swqe *wqe)
{
	bool notifies = wqe->wr.opcode == IB_WR_RDMA_WRITE_WITH_IMM;
	struct rvt_sge_state range, into;

	if (!open_remote(peer, &range, wqe->rdma_wr.remote_addr, wqe->length, wqe->rdma_wr.rkey,
			 IB_ACCESS_REMOTE_WRITE))
		return refuse(peer, IB_WC_REM_ACCESS_ERR);
	if (notifies && rvt_get_rwqe(peer, true) <= 0) {
		rvt_put_ss(&range);
		return NO_RECEIVE;
	}
	into = range;
	ibloop_copy(peer, &into, ibloop_segments(wqe), wqe->length);
	rvt_put_ss(&range);
	if (notifies)
		complete_receive(peer, wqe, IB_WC_RECV_RDMA_WITH_IMM);
	return IB_WC_SUCCESS;
}

static enum ib_wc_status do_read(struct rvt_qp *peer, struct rvt_swqe *wqe)
{
	struct rvt_sge_state range, into = ibloop_segments(wqe);

	if (!peer->r_max_rd_atomic)
		return refuse(peer, IB_WC_REM_INV_REQ_ERR);
	if (!open_remote(peer, &range, wqe->rdma_wr.remote_addr, wqe->length, wqe->rdma_wr.rkey,
			 IB_ACCESS_REMOTE_READ))
		return refuse(peer, IB_WC_REM_ACCESS_ERR);
	ibloop_copy(peer, &into, range, wqe->length);
	rvt_put_ss(&range);
	return IB_WC_SUCCESS;
}

static enum ib_wc_status do_atomic(struct rvt_qp *peer, struct rvt_swqe *wqe)
{
	struct ib_atomic_wr *request = &wqe->atomic_wr;
	struct rvt_sge_state range, into = ibloop_segments(wqe);
	s64 before;

	if (!peer->r_max_rd_atomic || !IS_ALIGNED(request->remote_addr, sizeof(before)))
		return refuse(peer, IB_WC_REM_INV_REQ_ERR);
	if (!open_remote(peer, &range, request->remote_addr, sizeof(before), request->rkey,
			 IB_ACCESS_REMOTE_ATOMIC))
		return refuse(peer, IB_WC_REM_ACCESS_ERR);
	if (wqe->wr.opcode == IB_WR_ATOMIC_FETCH_AND_ADD)
		before = atomic64_fetch_add(request->compare_add, range.sge.vaddr);
	else
		before = atomic64_cmpxchg(range.sge.vaddr, request->compare_add, request->swap);
	rvt_put_ss(&range);
	rvt_copy_sge(peer, &into, &before, sizeof(before), false, false);
	return IB_WC_SUCCESS;
}

static enum ib_wc_status attempt(struct rvt_qp *qp, struct rvt_swqe *wqe, u32 *rnr_delay)
{
	struct rvt_qp *peer;

	guard(rcu)();
	peer = ibloop_find_qp(ibloop_route(qp, &qp->remote_ah_attr), qp->remote_qpn);
	if (!peer)
		return NO_ANSWER;
	guard(spinlock_irqsave)(&peer->r_lock);
	if (!hears(peer, qp))
		return NO_ANSWER;
	ibloop_port_of(peer)->received++;
	if (peer->state == IB_QPS_RTR && !(peer->r_flags & RVT_R_COMM_EST))
		rvt_comm_est(peer);
	*rnr_delay = peer->r_min_rnr_timer;

	switch (wqe->wr.opcode) {
	case IB_WR_SEND:
	case IB_WR_SEND_WITH_IMM:
		return do_send(peer, wqe);
	case IB_WR_RDMA_WRITE:
	case IB_WR_RDMA_WRITE_WITH_IMM:
		return do_write(peer, wqe);
	case IB_WR_RDMA_READ:
		return do_read(peer, wqe);
	default:
		return do_atomic(peer, wqe);
	}
}

/* Starts the timer that fits, after which rdmavt wakes the queue. False if the status is final. */
static bool retry_later(struct rvt_qp *qp, enum ib_wc_status status, u32 rnr_delay)
{
	guard(spinlock_irqsave)(&qp->s_lock);
	if (!ibloop_state_allows(qp, RVT_PROCESS_SEND_OK))
		return status == NO_ANSWER || status == NO_RECEIVE; /* the flush takes it */
	if (status == NO_ANSWER && qp->s_retry) {
		qp->s_retry--;
		rvt_mod_retry_timer(qp);
		return true;
	}
	qp->s_retry = qp->s_retry_cnt;
	if (status == NO_RECEIVE && qp->s_rnr_retry) {
		if (qp->s_rnr_retry != RNR_RETRY_FOREVER)
			qp->s_rnr_retry--;
		rvt_add_rnr_timer(qp, rnr_delay << IB_AETH_CREDIT_SHIFT);
		return true;
	}
	qp->s_rnr_retry = qp->s_rnr_retry_cnt;
	return false;
}

bool ibloop_send_connected(struct rvt_qp *qp, struct rvt_swqe *wqe)
{
	u32 rnr_delay = 0;
	enum ib_wc_status status = attempt(qp, wqe, &rnr_delay);

	if (!is_reliable(qp))
		status = IB_WC_SUCCESS;
	else if (retry_later(qp, status, rnr_delay))
		return false;
	ibloop_finish(qp, wqe, status);
	return true;
}
