// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Moves bytes and consumes receives, for all types of queue pair, under the peer's r_lock. */
#include "ibloop.h"

/* A cursor at the start of a request's own memory. It holds no references. */
struct rvt_sge_state ibloop_segments(struct rvt_swqe *wqe)
{
	struct rvt_sge_state cursor = { .num_sge = wqe->wr.num_sge };

	if (cursor.num_sge) {
		cursor.sge = wqe->sg_list[0];
		cursor.sg_list = &wqe->sg_list[1];
	}
	return cursor;
}

/* Advances `to`, and releases no memory region on either side. */
void ibloop_copy(struct rvt_qp *peer, struct rvt_sge_state *to, struct rvt_sge_state from,
		 u32 bytes)
{
	for (u32 piece; bytes; bytes -= piece) {
		piece = rvt_get_sge_length(&from.sge, bytes);
		rvt_copy_sge(peer, to, from.sge.vaddr, piece, false, false);
		rvt_update_sge(&from, piece, false);
	}
}

/*
 * Opens the next receive as peer->r_sge, or gives the status that an RC sender would get.
 * One with a bad key or too little room ends the peer.
 */
enum ib_wc_status ibloop_take_receive(struct rvt_qp *peer, u32 bytes)
{
	int found = rvt_get_rwqe(peer, false);

	if (!found)
		return IB_WC_RNR_RETRY_EXC_ERR;
	if (found > 0 && bytes <= peer->r_len)
		return IB_WC_SUCCESS;
	rvt_rc_error(peer, IB_WC_LOC_LEN_ERR); /* rdmavt has already reported a bad key */
	return found > 0 ? IB_WC_REM_INV_REQ_ERR : IB_WC_REM_OP_ERR;
}

/* Closes the open receive, and completes it with `wc` and what all types have in common. */
void ibloop_received(struct rvt_qp *peer, struct rvt_swqe *wqe, struct ib_wc *wc)
{
	rvt_put_ss(&peer->r_sge);
	clear_bit(RVT_R_WRID_VALID, &peer->r_aflags);
	wc->wr_id = peer->r_wr_id;
	wc->qp = &peer->ibqp;
	wc->port_num = peer->port_num;
	if (wqe->wr.opcode != IB_WR_SEND) {
		wc->wc_flags |= IB_WC_WITH_IMM;
		wc->ex.imm_data = wqe->wr.ex.imm_data;
	}
	/* A full completion queue ends the peer, which takes both locks. */
	guard(spinlock)(&peer->s_lock);
	rvt_recv_cq(peer, wc, wqe->wr.send_flags & IB_SEND_SOLICITED);
}
