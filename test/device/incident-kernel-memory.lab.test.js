// Lustre on Omni-Path: each queue pair took 182 MiB of kernel memory that no process limit saw.
// The hfi1 models are checked against sysfs fixtures in test/unit.
const { readFileSync } = require('node:fs');
const { anyDevice, failureOf, kernelObjects, own, rdma, sized } = require('../support');

/** Rings are vmalloc'ed, and the rest of a queue pair comes from slabs. */
function kernelBytes() {
  const meminfo = readFileSync('/proc/meminfo', 'utf8');
  const field = (name) => Number(RegExp(`^${name}: +(\\d+)`, 'm').exec(meminfo)[1]) * 1024;
  return field('VmallocUsed') + field('SUnreclaim');
}

anyDevice(({ device }) => {
  const deep = { maxSendWr: 1024, maxRecvWr: 512, maxSendSge: 4 };
  test.each(sized([{}], [{}, deep]))(
    'the estimate for %j is within a quarter of what 200 queue pairs cost',
    async (capacity) => {
      const pd = own(rdma.openDevice(device)).createProtectionDomain();
      const estimate = rdma.estimateQueuePairMemory({ device, ...capacity });
      const before = kernelBytes();
      await Promise.all(Array.from({ length: 200 }, () => pd.createQueuePair(capacity)));
      const measured = (kernelBytes() - before) / 200;
      expect(estimate.model).toBe(device.slice(0, 3));
      expect(Math.abs(estimate.bytes / measured - 1)).toBeLessThan(0.25);
      expect(rdma.budget.usage().queueBytes.used).toBe(200 * estimate.bytes);
    },
  );

  test('a queue pair past the budget is refused, naming the deepest that would fit', async () => {
    const pd = own(rdma.openDevice(device)).createProtectionDomain();
    const create = (depth) => pd.createQueuePair({ maxSendWr: depth, maxRecvWr: depth });
    const cost = rdma.estimateQueuePairMemory({ device, maxSendWr: 8448, maxRecvWr: 8448 }).bytes;
    const before = kernelObjects();
    rdma.budget.set({ queueBytes: 1 << 20 });
    const error = await failureOf(create(8448));
    expect([error.code, kernelObjects()]).toEqual(['ERR_RDMA_BUDGET', before]);
    expect(error.message).toMatch(RegExp(`costs ${cost} bytes.*limit is 1048576 bytes`));
    const depth = Number(/to (\d+) or less/.exec(error.hint)[1]);
    expect((await failureOf(create(depth + 1))).code).toBe('ERR_RDMA_BUDGET');
    await create(depth);
  });
});
