// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Says which requests a send queue takes, and works through them in order. */
#include "ibloop.h"

#define RELIABLE BIT(IB_QPT_RC)
#define CONNECTED (RELIABLE | BIT(IB_QPT_UC))
#define ANY_TYPE (CONNECTED | BIT(IB_QPT_UD) | BIT(IB_QPT_GSI) | BIT(IB_QPT_SMI))
#define ATOMIC (RVT_OPERATION_ATOMIC | RVT_OPERATION_ATOMIC_SGE)

/* Requests carried out before the next queue pair has its turn. */
#define TURN 16

static const struct rvt_operation_params requests[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = { sizeof(struct ib_send_wr), ANY_TYPE },
	[IB_WR_SEND_WITH_IMM] = { sizeof(struct ib_send_wr), ANY_TYPE },
	[IB_WR_RDMA_WRITE] = { sizeof(struct ib_rdma_wr), CONNECTED },
	[IB_WR_RDMA_WRITE_WITH_IMM] = { sizeof(struct ib_rdma_wr), CONNECTED },
	[IB_WR_RDMA_READ] = { sizeof(struct ib_rdma_wr), RELIABLE, RVT_OPERATION_ATOMIC },
	[IB_WR_ATOMIC_CMP_AND_SWP] = { sizeof(struct ib_atomic_wr), RELIABLE, ATOMIC },
	[IB_WR_ATOMIC_FETCH_AND_ADD] = { sizeof(struct ib_atomic_wr), RELIABLE, ATOMIC },
};

static const enum ib_wc_opcode completions[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = IB_WC_SEND,
	[IB_WR_SEND_WITH_IMM] = IB_WC_SEND,
	[IB_WR_RDMA_WRITE] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_WRITE_WITH_IMM] = IB_WC_RDMA_WRITE,
	[IB_WR_RDMA_READ] = IB_WC_RDMA_READ,
	[IB_WR_ATOMIC_CMP_AND_SWP] = IB_WC_COMP_SWAP,
	[IB_WR_ATOMIC_FETCH_AND_ADD] = IB_WC_FETCH_ADD,
};

struct send_task {
	struct work_struct work;
	struct rvt_qp *qp;
};

static bool is_connected(const struct rvt_qp *qp)
{
	return BIT(qp->ibqp.qp_type) & CONNECTED;
}

/* Completes the oldest request. Any status but success ends the queue pair. */
void ibloop_finish(struct rvt_qp *qp, struct rvt_swqe *wqe, enum ib_wc_status status)
{
	guard(spinlock_irqsave)(&qp->r_lock);
	scoped_guard(spinlock, &qp->s_lock)
		rvt_send_complete(qp, wqe, status);
	if (status != IB_WC_SUCCESS)
		rvt_rc_error(qp, IB_WC_WR_FLUSH_ERR);
	else
		ibloop_port_of(qp)->sent++;
}

static struct rvt_swqe *oldest_ready(struct rvt_qp *qp)
{
	guard(spinlock_irqsave)(&qp->s_lock);
	if (qp->s_last == smp_load_acquire(&qp->s_head) ||
	    qp->s_flags & (RVT_S_TIMER | RVT_S_WAIT_RNR))
		return NULL;
	if (!ibloop_state_allows(qp, RVT_PROCESS_NEXT_SEND_OK | RVT_FLUSH_SEND))
		return NULL;
	return rvt_get_swqe_ptr(qp, qp->s_last);
}

static bool wake(struct rvt_qp *qp)
{
	struct send_task *task = qp->priv;

	return queue_work(to_ibloop(qp->ibqp.device)->sender, &task->work);
}

static void take_turn(struct work_struct *work)
{
	struct rvt_qp *qp = container_of(work, struct send_task, work)->qp;

	for (int i = 0; i < TURN; i++) {
		struct rvt_swqe *wqe = oldest_ready(qp);

		if (!wqe)
			return;
		if (ibloop_state_allows(qp, RVT_FLUSH_SEND))
			ibloop_finish(qp, wqe, IB_WC_WR_FLUSH_ERR);
		else if (!(is_connected(qp) ? ibloop_send_connected : ibloop_send_datagram)(qp,
											    wqe))
			return;
	}
	wake(qp);
}

/* A card sends within microseconds, and programs such as mckey exit without waiting for it. */
static bool posted_many(struct rvt_qp *qp)
{
	wake(qp);
	if (rvt_is_user_qp(qp) && !is_connected(qp))
		flush_work(&((struct send_task *)qp->priv)->work);
	return true;
}

static void posted_one(struct rvt_qp *qp)
{
	posted_many(qp);
}

static void stop(struct rvt_qp *qp)
{
	cancel_work_sync(&((struct send_task *)qp->priv)->work);
}

static void *create_task(struct rvt_dev_info *rdi, struct rvt_qp *qp)
{
	struct send_task *task = kmalloc(sizeof(*task), GFP_KERNEL);

	if (!task)
		return ERR_PTR(-ENOMEM);
	INIT_WORK(&task->work, take_turn);
	task->qp = qp;
	return task;
}

static void destroy_task(struct rvt_dev_info *rdi, struct rvt_qp *qp)
{
	stop(qp);
	kfree(qp->priv);
}

static int check_length(struct rvt_qp *qp, struct rvt_swqe *wqe, bool *send_now)
{
	u32 packet = opa_mtu_enum_to_int(to_ibloop(qp->ibqp.device)->path_mtu);

	return wqe->length > (is_connected(qp) ? SZ_2G : packet) ? -EINVAL : 0;
}

static int accept_mtu(struct rvt_dev_info *rdi, struct rvt_qp *qp, struct ib_qp_attr *attr)
{
	int code = attr->path_mtu;

	return code >= IB_MTU_256 && code <= to_ibloop(&rdi->ibdev)->path_mtu ? code : -EINVAL;
}

static u32 mtu_to_bytes(struct rvt_dev_info *rdi, struct rvt_qp *qp, u32 code)
{
	return opa_mtu_enum_to_int(code);
}

static int mtu_to_code(u32 bytes)
{
	return opa_mtu_int_to_enum(bytes);
}

/* rdmavt insists on these three, which serve drivers that have hardware queues. */
static void nothing_to_do(struct rvt_qp *qp)
{
}

static void nothing_to_rewind(struct rvt_qp *qp, u32 psn, int wait)
{
}

static unsigned int nothing_to_free(struct rvt_dev_info *rdi)
{
	return 0;
}

void ibloop_init_queues(struct rvt_dev_info *rdi)
{
	struct rvt_driver_provided *calls = &rdi->driver_f;

	rdi->post_parms = requests;
	rdi->wc_opcode = completions;
	calls->qp_priv_alloc = create_task;
	calls->qp_priv_free = destroy_task;
	calls->setup_wqe = check_length;
	calls->do_send = posted_one;
	calls->schedule_send = wake;
	calls->schedule_send_no_lock = posted_many;
	calls->stop_send_queue = stop;
	calls->quiesce_qp = stop; /* again, since a timer may have fired in between */
	calls->get_pmtu_from_attr = accept_mtu;
	calls->mtu_from_qp = mtu_to_bytes;
	calls->mtu_to_path_mtu = mtu_to_code;
	calls->flush_qp_waiters = nothing_to_do;
	calls->notify_qp_reset = nothing_to_do;
	calls->notify_error_qp = nothing_to_do;
	calls->notify_restart_rc = nothing_to_rewind;
	calls->free_all_qps = nothing_to_free;
}
