/** Counts the objects that a device holds, so that a test can show that it has left none. */
const { mkdirSync, readFileSync, writeFileSync } = require('node:fs');

const { RDMA_LAB, RDMA_SIMULATOR, RDMA_TEST_WORKERS, JEST_WORKER_ID } = process.env;

/** The controls of the simulated devices, where they stand in for the kernel's. */
const simulator = RDMA_SIMULATOR ? require(RDMA_SIMULATOR) : undefined;

/** Workers that share a kernel are each charged to an rdma cgroup of their own, with their children. */
const cgroup = RDMA_LAB && RDMA_TEST_WORKERS && `/sys/fs/cgroup/worker-${JEST_WORKER_ID}`;

/** Must come before the first object. */
function startCounting() {
  if (!cgroup) return;
  writeFileSync('/sys/fs/cgroup/cgroup.subtree_control', '+rdma');
  mkdirSync(cgroup, { recursive: true });
  writeFileSync(`${cgroup}/cgroup.procs`, String(process.pid));
}

/**
 * `verbs` is the number of domains, queues, regions and the like. Contexts are left out, since
 * librdmacm keeps one for each device.
 */
function kernelObjects() {
  const counts = (simulator ?? require('../../build/kernel_objects.node')).objects();
  const { pd, cq, qp, mr, srq, cm_id } = counts;
  if (!cgroup) return { verbs: pd + cq + qp + mr + srq, pd, cq, qp, mr, srq, cm_id };
  const charges = readFileSync(`${cgroup}/rdma.current`, 'utf8').match(/(?<=hca_object=)\d+/g);
  return { verbs: charges.reduce((sum, each) => sum + Number(each), 0), cm_id: counts.own_cm_id };
}

module.exports = { kernelObjects, simulator, startCounting };
