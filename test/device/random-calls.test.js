const { anyDevice, simulator, sized, start } = require('../support');

const CALLS = sized(simulator ? 5000 : 1500, simulator ? 100_000 : 30_000);
const seed = process.env.RDMA_TEST_SEED ?? '1';

anyDevice(({ device, host, iwarp }) => {
  test(`${CALLS} random calls, valid and invalid, settle once each (seed ${seed})`, async () => {
    const input = JSON.stringify({ device, host, iwarp, calls: CALLS, seed: Number(seed) });
    const script = require.resolve('../fixtures/random-calls.js');
    const summary = await start([process.execPath, script, input]).result();
    expect(summary).toMatchObject({ unsettled: 0, problems: [], budget: [0, 0, 0] });
    expect(summary.kernelAfter).toEqual(summary.kernelBefore);
    // The run proves little unless much of it reached the device, and much was refused.
    expect(Math.min(summary.completed, summary.refused)).toBeGreaterThan(CALLS / 10);
  }, 600_000);
});
