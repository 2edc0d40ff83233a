// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The subnet administrator, as far as rdma_cm and IPoIB ask it: for paths, and to join groups. */
#include <rdma/ib_sa.h>
#include "ibloop.h"

#define STATUS_NO_RESOURCES 0x0100
#define STATUS_INVALID 0x0200
#define STATUS_NO_RECORDS 0x0300

#define PACKET_LIFETIME 14 /* 4.096 us * 2^14 = 67 ms */
#define IPOIB_QKEY 0x0b1b
#define EXACTLY(value) (IB_SA_EQ << 6 | (value))
#define LEVEL_SHIFT 28
#define JOIN_STATES 0x0f
#define JOINS_THAT_RECEIVE (BIT(FULLMEMBER_JOIN) | BIT(NONMEMBER_JOIN))
#define JOINS_THAT_CREATE (BIT(FULLMEMBER_JOIN) | BIT(SENDONLY_FULLMEMBER_JOIN))

/* MCMemberRecord as it travels. mtu, rate and lifetime have a selector in their top two bits. */
struct member_record {
	union ib_gid mgid, port_gid;
	__be32 qkey;
	__be16 mlid;
	u8 mtu, traffic_class;
	__be16 pkey;
	u8 rate, lifetime;
	__be32 level_flow_hops;
	u8 scope_and_joins;
} __packed;

struct group {
	struct member_record record;
	u8 joins[IBLOOP_PORTS]; /* with none, the slot is free */
};

/* Queries arrive on one port, one at a time, so there is no lock. A group's place gives its LID. */
static struct group groups[IBLOOP_GROUPS];

/* The second partition's paths differ from the defaults in all that a sender could drop. */
struct service {
	u8 rate, level, path_bits;
};

static struct service service_in(__be16 pkey)
{
	if ((be16_to_cpu(pkey) | IBLOOP_FULL_MEMBER) == IBLOOP_SECOND_PKEY)
		return (struct service){ .rate = IB_RATE_40_GBPS, .level = 2, .path_bits = 1 };
	return (struct service){ .rate = IBLOOP_RATE };
}

/* The port that has the GID and the LID, of which either may be left open by NULL and 0. */
static struct ibloop_port *find_port(struct ibloop *loop, const union ib_gid *gid, u32 lid)
{
	for_each_port(port, loop)
		if ((!gid || ibloop_same_gid(gid, &port->gid)) &&
		    (!lid || ibloop_has_lid(port, lid)))
			return port;
	return NULL;
}

static bool has_partition(struct ibloop *loop, __be16 pkey)
{
	for (int i = 0; i < IBLOOP_PKEYS; i++)
		if (loop->pkeys[i] == (be16_to_cpu(pkey) | IBLOOP_FULL_MEMBER))
			return true;
	return false;
}

static u16 get_class_info(struct ib_sa_mad *mad)
{
	struct ib_class_port_info *info = (void *)mad->data;

	/* Omni-Path's own path records are not offered, so the kernel asks for InfiniBand's. */
	memset(mad->data, 0, sizeof(mad->data));
	info->base_version = mad->mad_hdr.base_version;
	info->class_version = mad->mad_hdr.class_version;
	ib_set_cpi_resp_time(info, PACKET_LIFETIME);
	return 0;
}

static u16 get_path(struct ibloop *loop, struct ib_sa_mad *mad)
{
	ib_sa_comp_mask given = mad->sa_hdr.comp_mask;
	struct sa_path_rec path = {};
	struct ibloop_port *from, *to;
	struct service service;

	ib_sa_unpack_path(mad->data, &path);
	if (!(given & IB_SA_PATH_REC_PKEY))
		path.pkey = cpu_to_be16(loop->pkeys[0]);
	from = find_port(loop, given & IB_SA_PATH_REC_SGID ? &path.sgid : NULL,
			 given & IB_SA_PATH_REC_SLID ? be16_to_cpu(path.ib.slid) : 0);
	to = find_port(loop, given & IB_SA_PATH_REC_DGID ? &path.dgid : NULL,
		       given & IB_SA_PATH_REC_DLID ? be16_to_cpu(path.ib.dlid) : 0);
	if (!from || !to || !has_partition(loop, path.pkey))
		return STATUS_NO_RECORDS;

	service = service_in(path.pkey);
	path.sgid = from->gid;
	path.dgid = to->gid;
	path.ib.slid = cpu_to_be16(from->lid | service.path_bits);
	path.ib.dlid = cpu_to_be16(to->lid | service.path_bits);
	path.sl = service.level;
	path.hop_limit = 0; /* within the subnet: no global header */
	path.reversible = 1;
	path.numb_path = 0;
	path.mtu_selector = path.rate_selector = path.packet_life_time_selector = IB_SA_EQ;
	path.mtu = loop->path_mtu;
	path.rate = service.rate;
	path.packet_life_time = PACKET_LIFETIME;
	ib_sa_pack_path(&path, mad->data);
	return 0;
}

/* With NULL, finds a free slot. */
static struct group *find_group(const union ib_gid *mgid)
{
	for (struct group *group = groups; group < groups + IBLOOP_GROUPS; group++) {
		bool used = memchr_inv(group->joins, 0, sizeof(group->joins));

		if (mgid ? used && !memcmp(&group->record.mgid, mgid, sizeof(*mgid)) : !used)
			return group;
	}
	return NULL;
}

bool ibloop_is_member(const struct ibloop_port *port, u32 mlid)
{
	u32 slot = mlid - be16_to_cpu(IB_MULTICAST_LID_BASE);

	return slot < IBLOOP_GROUPS &&
	       READ_ONCE(groups[slot].joins[port->number - 1]) & JOINS_THAT_RECEIVE;
}

static void create_group(struct group *group, const struct member_record *asked,
			 ib_sa_comp_mask given)
{
	struct member_record *record = &group->record;
	struct service service = service_in(asked->pkey);

	*record = *asked;
	record->mlid = cpu_to_be16(be16_to_cpu(IB_MULTICAST_LID_BASE) + (group - groups));
	record->rate = EXACTLY(service.rate);
	record->lifetime = EXACTLY(PACKET_LIFETIME);
	record->scope_and_joins = asked->mgid.raw[1] << 4;
	/* A real administrator makes IPoIB's broadcast group beforehand, with these. */
	if (!(given & IB_SA_MCMEMBER_REC_QKEY))
		record->qkey = cpu_to_be32(IPOIB_QKEY);
	if (!(given & IB_SA_MCMEMBER_REC_MTU))
		record->mtu = EXACTLY(IB_MTU_2048);
	if (!(given & IB_SA_MCMEMBER_REC_SL))
		record->level_flow_hops = cpu_to_be32(service.level << LEVEL_SHIFT);
}

static u16 join_group(struct ibloop_port *port, struct ib_sa_mad *mad)
{
	ib_sa_comp_mask given = mad->sa_hdr.comp_mask;
	struct member_record *asked = (void *)mad->data;
	union ib_gid mgid = asked->mgid, port_gid = asked->port_gid;
	struct group *group = find_group(&mgid);
	u8 joins = asked->scope_and_joins & JOIN_STATES;

	if (mgid.raw[0] != 0xff || !ibloop_same_gid(&port_gid, &port->gid) ||
	    !has_partition(port->loop, asked->pkey))
		return STATUS_INVALID;
	if (!group) {
		if (!(joins & JOINS_THAT_CREATE))
			return STATUS_INVALID;
		group = find_group(NULL);
		if (!group)
			return STATUS_NO_RESOURCES;
		create_group(group, asked, given);
	} else if (given & IB_SA_MCMEMBER_REC_QKEY && asked->qkey != group->record.qkey) {
		return STATUS_INVALID;
	}
	group->joins[port->number - 1] |= joins;
	*asked = group->record;
	asked->port_gid = port->gid;
	asked->scope_and_joins |= group->joins[port->number - 1];
	return 0;
}

static u16 leave_group(struct ibloop_port *port, struct ib_sa_mad *mad)
{
	struct member_record *asked = (void *)mad->data;
	union ib_gid mgid = asked->mgid;
	struct group *group = find_group(&mgid);

	if (!group)
		return STATUS_INVALID;
	group->joins[port->number - 1] &= ~(asked->scope_and_joins & JOIN_STATES);
	return 0;
}

/* Turns the query's record into the answer's, and gives the status. */
static u16 answer(struct ibloop_port *asker, struct ib_sa_mad *mad)
{
	u16 attribute = be16_to_cpu(mad->mad_hdr.attr_id);
	u8 method = mad->mad_hdr.method;

	if (attribute == IB_SA_ATTR_CLASS_PORTINFO && method == IB_MGMT_METHOD_GET)
		return get_class_info(mad);
	if (attribute == IB_SA_ATTR_PATH_REC && method == IB_MGMT_METHOD_GET)
		return get_path(asker->loop, mad);
	if (attribute == IB_SA_ATTR_MC_MEMBER_REC && method == IB_MGMT_METHOD_SET)
		return join_group(asker, mad);
	if (attribute == IB_SA_ATTR_MC_MEMBER_REC && method == IB_SA_METHOD_DELETE)
		return leave_group(asker, mad);
	return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
}

/* Answers the query that came from `slid`. */
int ibloop_administer(struct ibloop *loop, u32 slid, const struct ib_mad *in, struct ib_mad *out)
{
	struct ibloop_port *asker = find_port(loop, NULL, slid);
	u8 method = in->mad_hdr.method;

	*out = *in;
	out->mad_hdr.status = cpu_to_be16(answer(asker, (struct ib_sa_mad *)out));
	out->mad_hdr.method = method == IB_MGMT_METHOD_SET ? IB_MGMT_METHOD_GET_RESP :
							     method | IB_MGMT_METHOD_RESP;
	return IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY;
}
