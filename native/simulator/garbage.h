// Fills what the specification leaves undefined, for the habit kLeavesGarbage.
#pragma once

#include <rdma/rdma_cma.h>

#include "queue_pair.h"

namespace simulator {

// These two are the same at each query, as a driver's would be.
void SpoilUndefined(const Device& device, ibv_device_attr& attributes);
void SpoilUndefined(ibv_port_attr& ethernet_port);

void SpoilUndefined(ibv_qp_init_attr& granted);
void SpoilUndefined(const QueuePair& qp, ibv_qp_attr& queried);
void SpoilUndefinedOnIwarp(rdma_conn_param& terms, bool is_request);

}  // namespace simulator
