// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Describes the device to rdmavt, as InfiniBand or as Omni-Path. */
#include <linux/module.h>
#include <linux/pci.h>
#include "ibloop.h"

static bool omnipath;
module_param(omnipath, bool, 0444);
MODULE_PARM_DESC(omnipath, "Be the Omni-Path adapter hfi1_0, not the InfiniBand adapter ibloop0");

struct personality {
	const char *name;
	u64 guid;
	u32 vendor, part, core_flags, mad_size;
	u8 path_mtu;
	u16 pkeys[IBLOOP_PKEYS]; /* the default, a second partition, one of limited members only */
};

static const struct personality as_infiniband = {
	.name = "ibloop",
	.guid = 0x0200000000000001,
	.core_flags = RDMA_CORE_PORT_IBA_IB,
	.mad_size = IB_MGMT_MAD_SIZE,
	.path_mtu = IB_MTU_4096,
	.pkeys = { 0xffff, IBLOOP_SECOND_PKEY, 0x0003 },
};

static const struct personality as_omnipath = {
	.name = "hfi1_",
	.guid = 0x0011750100000001,
	.vendor = 0x1175,
	.part = 0x24f0,
	.core_flags = RDMA_CORE_PORT_INTEL_OPA | RDMA_CORE_CAP_OPA_AH,
	.mad_size = OPA_MGMT_MAD_SIZE,
	.path_mtu = OPA_MTU_8192,
	.pkeys = { 0x8001, IBLOOP_SECOND_PKEY, 0x0003, 0xffff }, /* 0xffff is for management only */
};

static const struct ib_device_attr limits = {
	.device_cap_flags =
		IB_DEVICE_RC_RNR_NAK_GEN | IB_DEVICE_SRQ_RESIZE | IB_DEVICE_SYS_IMAGE_GUID,
	.atomic_cap = IB_ATOMIC_GLOB,
	.page_size_cap = PAGE_SIZE,
	.max_mr_size = U64_MAX,
	.max_pd = U16_MAX,
	.max_ah = U16_MAX,
	.max_cq = U16_MAX,
	.max_cqe = 0x2ffff,
	.max_qp = 16384,
	.max_qp_wr = 16383,
	.max_send_sge = 96,
	.max_recv_sge = 96,
	.max_sge_rd = 96,
	.max_qp_rd_atom = 16,
	.max_qp_init_rd_atom = 255,
	.max_srq = 1024,
	.max_srq_wr = 0x1ffff,
	.max_srq_sge = 128,
	.max_pkeys = IBLOOP_PKEYS,
	.max_mcast_grp = IBLOOP_GROUPS,
	.max_mcast_qp_attach = 16,
	.max_total_mcast_qp_attach = 16 * IBLOOP_GROUPS,
};

static struct ibloop *the_device;

/* rdmavt takes the prefix of its log lines from a PCI device, and nothing else. */
static struct pci_dev *log_prefix(struct rvt_dev_info *rdi)
{
	static struct pci_dev unregistered = { .dev.init_name = KBUILD_MODNAME };

	return &unregistered;
}

/* rdmavt registers no device that lacks this. */
static int refuse_renaming(struct ib_device *device, int mask, struct ib_device_modify *change)
{
	return -EOPNOTSUPP;
}

/* Sees every management datagram that arrives. Those with no reply go on to the kernel's agents. */
static int process_mad(struct ib_device *device, int flags, u32 number, const struct ib_wc *wc,
		       const struct ib_grh *grh, const struct ib_mad *in, struct ib_mad *out,
		       size_t *out_size, u16 *out_pkey_index)
{
	struct ibloop_port *port = &to_ibloop(device)->ports[number - 1];
	u8 class = in->mad_hdr.mgmt_class;

	/* sysfs asks directly, with no completion. */
	if (!wc && class == IB_MGMT_CLASS_PERF_MGMT)
		return ibloop_get_counters(port, in, out);
	if (!wc)
		return IB_MAD_RESULT_FAILURE;
	/* On Omni-Path the kernel puts this into the completion, even where there is no reply. */
	*out_pkey_index = wc->pkey_index;
	if (class != IB_MGMT_CLASS_SUBN_ADM || in->mad_hdr.method & IB_MGMT_METHOD_RESP ||
	    port->lid != port->rvp.sm_lid)
		return IB_MAD_RESULT_SUCCESS;
	return ibloop_administer(port->loop, wc->slid, in, out);
}

static const struct attribute_group *no_groups[] = { NULL };

static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE,
	.driver_id = RDMA_DRIVER_HFI1, /* this alone makes libibverbs choose hfi1verbs */
	.port_groups = no_groups,
	.modify_device = refuse_renaming,
	.process_mad = process_mad,
};

static void describe_device(struct ibloop *loop, const struct personality *as)
{
	struct rvt_dev_info *rdi = &loop->rdi;

	rvt_set_ibdev_name(rdi, "%s%d", as->name, 0);
	strscpy(rdi->ibdev.node_desc, "ibloop, a software device");
	rdi->ibdev.node_guid = cpu_to_be64(as->guid);
	rdi->ibdev.phys_port_cnt = IBLOOP_PORTS;
	ib_set_device_ops(&rdi->ibdev, &device_ops);

	rdi->dparms = (struct rvt_driver_params){
		.props = limits,
		.core_cap_flags = as->core_flags,
		.max_mad_size = as->mad_size,
		.max_rdma_atomic = limits.max_qp_rd_atom,
		.node = first_online_node, /* rdmavt faults on NUMA_NO_NODE */
		.nports = IBLOOP_PORTS,
		.npkeys = IBLOOP_PKEYS,
		.lkey_table_size = 16, /* bits */
		.qp_table_size = 256,
		.qpn_inc = 1,
		.qos_shift = 1, /* numbers go up in twos, which keeps them clear of 0 and 1 */
		.qpn_res_start = RVT_KDETH_QP_BASE,
		.qpn_res_end = RVT_KDETH_QP_BASE,
		.psn_mask = GENMASK(23, 0),
		.psn_modify_mask = GENMASK(23, 0),
	};
	rdi->dparms.props.vendor_id = as->vendor;
	rdi->dparms.props.vendor_part_id = as->part;
	rdi->dparms.props.sys_image_guid = rdi->ibdev.node_guid;

	rdi->driver_f.get_pci_dev = log_prefix;
	loop->path_mtu = as->path_mtu;
	memcpy(loop->pkeys, as->pkeys, sizeof(loop->pkeys));
	ibloop_init_ports(loop);
	ibloop_init_queues(rdi);
}

static int __init ibloop_load(void)
{
	struct ibloop *loop;
	struct device *parent;
	int error = -ENOMEM;

	/* IPoIB puts its interfaces under the parent, where tools look for them as device/net. */
	parent = root_device_register(KBUILD_MODNAME);
	if (IS_ERR(parent))
		return PTR_ERR(parent);
	loop = (struct ibloop *)rvt_alloc_device(sizeof(*loop), IBLOOP_PORTS);
	if (!loop)
		goto drop_parent;
	loop->sender = alloc_ordered_workqueue(KBUILD_MODNAME, WQ_HIGHPRI | WQ_MEM_RECLAIM);
	if (!loop->sender)
		goto drop_device;
	loop->rdi.ibdev.dev.parent = parent;
	describe_device(loop, omnipath ? &as_omnipath : &as_infiniband);
	error = rvt_register_device(&loop->rdi);
	if (error)
		goto drop_sender;
	the_device = loop;
	ibloop_announce_changes_to(loop);
	return 0;

drop_sender:
	destroy_workqueue(loop->sender);
drop_device:
	rvt_dealloc_device(&loop->rdi);
drop_parent:
	root_device_unregister(parent);
	return error;
}

static void __exit ibloop_unload(void)
{
	struct device *parent = the_device->rdi.ibdev.dev.parent;

	ibloop_announce_changes_to(NULL);
	rvt_unregister_device(&the_device->rdi);
	destroy_workqueue(the_device->sender);
	rvt_dealloc_device(&the_device->rdi);
	root_device_unregister(parent);
}

module_init(ibloop_load);
module_exit(ibloop_unload);
MODULE_DESCRIPTION("A loopback InfiniBand or Omni-Path device on rdmavt, for tests");
MODULE_LICENSE("Dual MIT/GPL");
