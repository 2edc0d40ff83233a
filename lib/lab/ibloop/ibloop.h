/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* ibloop: an InfiniBand or Omni-Path adapter whose two ports are the only ones of their subnet. */
#ifndef IBLOOP_H
#define IBLOOP_H

#include <rdma/rdma_vt.h>
#include <rdma/rdmavt_qp.h>

#define IBLOOP_PORTS 2
#define IBLOOP_PKEYS 4
#define IBLOOP_GROUPS 256
#define IBLOOP_RATE IB_RATE_100_GBPS

#define IBLOOP_FULL_MEMBER 0x8000
#define IBLOOP_SECOND_PKEY 0x8002

/* Each port has 2^LMC consecutive LIDs, and the path bits choose among them. */
#define IBLOOP_LMC 1
#define IBLOOP_PATH_BITS (BIT(IBLOOP_LMC) - 1)

struct ibloop_port {
	struct rvt_ibport rvp;
	struct ibloop *loop;
	u8 number;
	u16 lid;
	union ib_gid gid;
	u32 sent, received, paced; /* messages */
};

struct ibloop {
	struct rvt_dev_info rdi; /* rdmavt requires it to be first */
	struct ibloop_port ports[IBLOOP_PORTS];
	u16 pkeys[IBLOOP_PKEYS];
	u8 path_mtu; /* a code: enum ib_mtu or enum opa_mtu */
	struct workqueue_struct *sender; /* ordered: one request is on the wire at a time */
};

#define for_each_port(port, loop)                                                                  \
	for (struct ibloop_port *port = (loop)->ports; port < (loop)->ports + IBLOOP_PORTS; port++)

static inline struct ibloop *to_ibloop(struct ib_device *device)
{
	return container_of(device, struct ibloop, rdi.ibdev);
}

static inline struct ibloop_port *ibloop_port_of(const struct rvt_qp *qp)
{
	return &to_ibloop(qp->ibqp.device)->ports[qp->port_num - 1];
}

static inline bool ibloop_same_gid(const union ib_gid *a, const union ib_gid *b)
{
	return !memcmp(a, b, sizeof(*a));
}

static inline bool ibloop_has_lid(const struct ibloop_port *port, u32 lid)
{
	return (lid & ~IBLOOP_PATH_BITS) == port->lid;
}

static inline u16 ibloop_source_lid(const struct rvt_qp *qp, const struct rdma_ah_attr *to)
{
	return ibloop_port_of(qp)->lid | (rdma_ah_get_path_bits(to) & IBLOOP_PATH_BITS);
}

/* Two table entries may talk if they name one partition and either is a full member of it. */
static inline bool ibloop_pkeys_match(struct ibloop *loop, unsigned int from, unsigned int to)
{
	u16 a = rvt_get_pkey(&loop->rdi, 0, from), b = rvt_get_pkey(&loop->rdi, 0, to);

	return !((a ^ b) & ~IBLOOP_FULL_MEMBER) && ((a | b) & IBLOOP_FULL_MEMBER);
}

static inline bool ibloop_state_allows(const struct rvt_qp *qp, int what)
{
	return ib_rvt_state_ops[READ_ONCE(qp->state)] & what;
}

/* port.c */
void ibloop_init_ports(struct ibloop *loop);
void ibloop_announce_changes_to(struct ibloop *loop);
bool ibloop_reaches(const struct ibloop_port *from, const struct ibloop_port *to);
struct ibloop_port *ibloop_route(const struct rvt_qp *qp, const struct rdma_ah_attr *to);
struct rvt_qp *ibloop_find_qp(struct ibloop_port *port, u32 number);
int ibloop_get_counters(struct ibloop_port *port, const struct ib_mad *in, struct ib_mad *out);

/* queue.c */
void ibloop_init_queues(struct rvt_dev_info *rdi);
void ibloop_finish(struct rvt_qp *qp, struct rvt_swqe *wqe, enum ib_wc_status status);

/* transfer.c */
struct rvt_sge_state ibloop_segments(struct rvt_swqe *wqe);
void ibloop_copy(struct rvt_qp *peer, struct rvt_sge_state *to, struct rvt_sge_state from,
		 u32 bytes);
enum ib_wc_status ibloop_take_receive(struct rvt_qp *peer, u32 bytes);
void ibloop_received(struct rvt_qp *peer, struct rvt_swqe *wqe, struct ib_wc *wc);

/* connected.c and datagram.c: carry out one request. False means that it waits for a timer. */
bool ibloop_send_connected(struct rvt_qp *qp, struct rvt_swqe *wqe);
bool ibloop_send_datagram(struct rvt_qp *qp, struct rvt_swqe *wqe);

/* admin.c */
int ibloop_administer(struct ibloop *loop, u32 slid, const struct ib_mad *in, struct ib_mad *out);
bool ibloop_is_member(const struct ibloop_port *port, u32 mlid);

#endif
