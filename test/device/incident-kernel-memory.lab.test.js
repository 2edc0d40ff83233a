// Lustre on Omni-Path: each queue pair took 182 MiB of kernel memory that no process limit saw.
// The lab's Omni-Path device has hfi1's rings, which are rdmavt's, but not its TID RDMA. The models
// of that are checked against sysfs fixtures in test/unit.
const { readFileSync } = require('node:fs');
const support = require('../support');
const { onlyIf } = require('../support/only-if');

const { anyDevice, fabric, failureOf, inChild, kernelObjects, own, rdma, sized } = support;

/** The default model is of rings in a NIC's format, which no device of the lab has. */
const MODELS = { rxe0: 'rxe', siw0: 'siw', hfi1_0: 'hfi1' };

/** Rings are vmalloc'ed, and the rest of a queue pair comes from slabs. */
function kernelBytes() {
  const meminfo = readFileSync('/proc/meminfo', 'utf8');
  const field = (name) => Number(RegExp(`^${name}: +(\\d+)`, 'm').exec(meminfo)[1]) * 1024;
  return field('VmallocUsed') + field('SUnreclaim');
}

anyDevice(({ device }) => {
  const deep = { maxSendWr: 1024, maxRecvWr: 512, maxSendSge: 4 };
  const testModel = device in MODELS ? test : test.skip;
  testModel.each(sized([{}], [{}, deep]))(
    'the estimate for %j is within a quarter of what 200 queue pairs cost',
    async (capacity) => {
      const pd = own(rdma.openDevice(device)).createProtectionDomain();
      const estimate = rdma.estimateQueuePairMemory({ device, ...capacity });
      const before = kernelBytes();
      await Promise.all(Array.from({ length: 200 }, () => pd.createQueuePair(capacity)));
      const measured = (kernelBytes() - before) / 200;
      expect(estimate.model).toBe(MODELS[device]);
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

  onlyIf(fabric === 'omnipath', () => {
    test("with TID RDMA on, the incident's queue pair is refused before the kernel has it", async () => {
      const deep = { maxSendWr: 8448 };
      const queueBytes = 64 << 20;
      rdma.budget.set({ queueBytes });
      await own(rdma.openDevice(device)).createProtectionDomain().createQueuePair(deep);

      // What an out-of-tree hfi1 shows in sysfs, for the child alone.
      const script = `mount -t tmpfs none /sys/module; mkdir -p /sys/module/hfi1/parameters
      echo O > /sys/module/hfi1/taint; echo 0x20 > /sys/module/hfi1/parameters/cap_mask; exec "$@"`;
      const refusal = await inChild(
        async ({ failureOf, kernelObjects, rdma }, { device, deep, queueBytes }) => {
          rdma.budget.set({ queueBytes });
          const pd = rdma.openDevice(device).createProtectionDomain();
          const before = kernelObjects().qp;
          const { code, message } = await failureOf(pd.createQueuePair(deep));
          return { code, message, created: kernelObjects().qp - before };
        },
        { device, deep, queueBytes },
        { prefix: ['unshare', '-m', 'sh', '-ec', script, 'sh'] },
      );
      expect(refusal).toMatchObject({ code: 'ERR_RDMA_BUDGET', created: 0 });
      expect(refusal.message).toContain('turn TID RDMA off');
      expect(Number(/costs (\d+) bytes/.exec(refusal.message)[1])).toBeGreaterThan(182 << 20);
    });
  });
});
