// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ports and the switch between them: addresses, forwarding, faults and counters. */
#include <linux/module.h>
#include <rdma/ib_pma.h>
#include "ibloop.h"

/* No two bytes are equal, so that a swapped or truncated LID is a wrong one. */
static const u16 first_lids[IBLOOP_PORTS] = { 0x0102, 0x0304 };

static bool silent;
module_param(silent, bool, 0644);
MODULE_PARM_DESC(silent, "Lose all that one port sends to the other");

static unsigned int unplugged;
static struct ibloop *registered; /* under the parameters' lock */

static bool is_up(const struct ibloop_port *port)
{
	return READ_ONCE(unplugged) != port->number;
}

static void announce(unsigned int port, enum ib_event_type type)
{
	struct ib_event event = { .element.port_num = port, .event = type };

	if (!registered || !port)
		return;
	event.device = &registered->rdi.ibdev;
	ib_dispatch_event(&event);
}

static int unplug(const char *text, const struct kernel_param *parameter)
{
	unsigned int before = unplugged;
	int error = param_set_uint_minmax(text, parameter, 0, IBLOOP_PORTS);

	if (unplugged != before) {
		announce(before, IB_EVENT_PORT_ACTIVE);
		announce(unplugged, IB_EVENT_PORT_ERR);
	}
	return error;
}

module_param_call(unplugged, unplug, param_get_uint, &unplugged, 0644);
MODULE_PARM_DESC(unplugged, "The port that has no cable, or 0");

/* With NULL, to nobody. */
void ibloop_announce_changes_to(struct ibloop *loop)
{
	kernel_param_lock(THIS_MODULE);
	registered = loop;
	kernel_param_unlock(THIS_MODULE);
}

bool ibloop_reaches(const struct ibloop_port *from, const struct ibloop_port *to)
{
	return is_up(from) && is_up(to) && (from == to || !READ_ONCE(silent));
}

/* The port where a unicast packet of this queue pair arrives, if any. */
struct ibloop_port *ibloop_route(const struct rvt_qp *qp, const struct rdma_ah_attr *to)
{
	struct ibloop_port *from = ibloop_port_of(qp);
	bool global = rdma_ah_get_ah_flags(to) & IB_AH_GRH;

	if (rdma_ah_get_port_num(to) != from->number)
		return NULL;
	for_each_port(port, from->loop) {
		if (global && !ibloop_same_gid(&port->gid, &rdma_ah_read_grh(to)->dgid))
			continue;
		if (ibloop_has_lid(port, rdma_ah_get_dlid(to)) && ibloop_reaches(from, port))
			return port;
	}
	return NULL;
}

/* The ports share one table of numbers, but a queue pair hears only its own port. Needs RCU. */
struct rvt_qp *ibloop_find_qp(struct ibloop_port *port, u32 number)
{
	struct rvt_qp *qp = port ? rvt_lookup_qpn(&port->loop->rdi, &port->rvp, number) : NULL;

	return qp && qp->port_num == port->number ? qp : NULL;
}

/* A message counts as one packet, and a paced one as a tick of waiting. The rest stay 0. */
int ibloop_get_counters(struct ibloop_port *port, const struct ib_mad *in, struct ib_mad *out)
{
	struct ib_pma_portcounters *counters = (void *)((struct ib_pma_mad *)out)->data;

	*out = (struct ib_mad){ .mad_hdr = in->mad_hdr };
	out->mad_hdr.method = IB_MGMT_METHOD_GET_RESP;
	if (in->mad_hdr.attr_id == IB_PMA_PORT_COUNTERS) {
		counters->port_xmit_packets = cpu_to_be32(port->sent);
		counters->port_rcv_packets = cpu_to_be32(port->received);
		counters->port_xmit_wait = cpu_to_be32(port->paced);
	}
	return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
}

static int describe_port(struct rvt_dev_info *rdi, u32 number, struct ib_port_attr *attr)
{
	struct ibloop *loop = to_ibloop(&rdi->ibdev);
	struct ibloop_port *port = &loop->ports[number - 1];

	attr->state = is_up(port) ? IB_PORT_ACTIVE : IB_PORT_DOWN;
	attr->phys_state = is_up(port) ? IB_PORT_PHYS_STATE_LINK_UP : IB_PORT_PHYS_STATE_POLLING;
	attr->lid = port->lid;
	attr->lmc = IBLOOP_LMC;
	attr->gid_tbl_len = 1;
	attr->max_vl_num = 1;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_EDR;
	/* Omni-Path's larger MTU shows in path records and phys_mtu, never in these two. */
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = IB_MTU_4096;
	attr->phys_mtu = opa_mtu_enum_to_int(loop->path_mtu);
	return 0;
}

static int port_guid(struct rvt_dev_info *rdi, struct rvt_ibport *rvp, int index, __be64 *guid)
{
	*guid = container_of(rvp, struct ibloop_port, rvp)->gid.global.interface_id;
	return index ? -EINVAL : 0;
}

static int refuse_shutdown(struct rvt_dev_info *rdi, u32 port)
{
	return -EOPNOTSUPP;
}

static void ignore_capabilities(struct rvt_dev_info *rdi, u32 port)
{
}

/* A group is named by its GID, and so needs a global header. */
static int check_address(struct ib_device *device, struct rdma_ah_attr *to)
{
	u32 lid = rdma_ah_get_dlid(to);

	if (lid < be16_to_cpu(IB_MULTICAST_LID_BASE) || lid == be16_to_cpu(IB_LID_PERMISSIVE))
		return 0;
	return rdma_ah_get_ah_flags(to) & IB_AH_GRH ? 0 : -EINVAL;
}

/* The device must have its GUID by now. */
void ibloop_init_ports(struct ibloop *loop)
{
	struct rvt_dev_info *rdi = &loop->rdi;

	rdi->driver_f.query_port_state = describe_port;
	rdi->driver_f.get_guid_be = port_guid;
	rdi->driver_f.shut_down_port = refuse_shutdown;
	rdi->driver_f.cap_mask_chg = ignore_capabilities;
	rdi->driver_f.check_ah = check_address;

	for_each_port(port, loop) {
		int index = port - loop->ports;

		port->loop = loop;
		port->number = index + 1;
		port->lid = first_lids[index];
		port->gid.global.subnet_prefix = cpu_to_be64(0xfe80ULL << 48);
		port->gid.global.interface_id = rdi->ibdev.node_guid;
		be64_add_cpu(&port->gid.global.interface_id, index);
		spin_lock_init(&port->rvp.lock);
		port->rvp.gid_prefix = port->gid.global.subnet_prefix;
		port->rvp.sm_lid = first_lids[0];
		rvt_init_port(rdi, &port->rvp, index, loop->pkeys);
	}
}
