// Settings whose effect only a NIC could show: what is passed to the device.
const { onProfile } = require('../support/vendors');

const IBV_ACCESS_RELAXED_ORDERING = 1 << 20;

test("completion queues take the device's vectors in turn", async () => {
  const vectors = await onProfile('mlx5', async ({ rdma, simulator }, { device }) => {
    const context = rdma.openDevice(device);
    const pd = context.createProtectionDomain();
    const taken = [];
    for (let i = 0; i < 8; i++) {
      await (i < 4 ? context.createCompletionQueue({ entries: 8 }) : pd.createQueuePair());
      taken.push(simulator.lastRequest().vector);
    }
    await context.close();
    return taken;
  });
  expect(vectors.toSorted()).toEqual([0, 0, 1, 1, 2, 2, 3, 3]);
});

test('relaxed ordering is asked for only with its option, for the sink of an iWARP read too', async () => {
  const bits = await onProfile('cxgb4', async ({ connectedPair, simulator }, { host }) => {
    const { client, server } = await connectedPair(host);
    const { remote } = server.pd.allocate(8, { remoteRead: true });
    const asked = [simulator.lastRequest().access];
    const local = client.pd.allocate(8, { relaxedOrdering: true });
    asked.push(simulator.lastRequest().access);
    await client.read(local, remote);
    asked.push(simulator.lastRequest().access);
    await Promise.all([client.close(), server.close()]);
    return asked;
  });
  expect(bits.map((each) => (each & IBV_ACCESS_RELAXED_ORDERING) > 0)).toEqual([false, true, true]);
  expect(bits[2]).not.toBe(bits[1]);
});
