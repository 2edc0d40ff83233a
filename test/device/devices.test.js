const { eachDevice, failureOf, kernelObjects, own, rdma } = require('../support');

eachDevice(({ device, host, iwarp }) => {
  test('listDevices describes it and leaves nothing open', () => {
    const before = kernelObjects();
    const info = rdma.listDevices().find(({ name }) => name === device);
    expect(info.guid).toMatch(/^([\da-f]{4}:){3}[\da-f]{4}$/);
    const port = info.ports.find(({ state }) => state === 'active');
    expect([256, 512, 1024, 2048, 4096]).toContain(port.mtu);
    if (!iwarp) expect(port.gids.length).toBeGreaterThan(0);
    expect(kernelObjects()).toEqual(before);
  });

  test('openDevice gives a new context each time', async () => {
    const [first, second] = [own(rdma.openDevice(device)), own(rdma.openDevice(device))];
    await first.close();
    expect(second.query()).toMatchObject({ name: device, maxQpWr: expect.any(Number) });
    expect(() => first.query()).toThrow(expect.objectContaining({ code: 'ERR_RDMA_CLOSED' }));
  });

  test('the count of kernel objects sees a listener come and go', async () => {
    const before = kernelObjects();
    const listener = await rdma.listen({ host, port: 0 });
    expect(kernelObjects().cm_id).toBe(before.cm_id + 1);
    await listener.close();
    expect(kernelObjects()).toEqual(before);
  });

  test('closing a context closes all that was made from it', async () => {
    const before = kernelObjects();
    const context = own(rdma.openDevice(device));
    const pd = context.createProtectionDomain();
    const cq = context.createCompletionQueue({ entries: 300 });
    const region = pd.allocate(100);
    const qp = await pd.createQueuePair({ sendCq: cq, recvCq: cq });
    const receive = qp.recv(region);
    expect(kernelObjects().verbs).toBeGreaterThanOrEqual(before.verbs + 4);
    await context[Symbol.asyncDispose]();
    expect(kernelObjects()).toEqual(before);
    expect((await failureOf(receive)).code).toBe('ERR_RDMA_FLUSHED');
    expect(await Promise.all([pd, cq, region, qp].map((each) => each.closed))).toEqual(Array(4));
  });

  test('a queue pair reports its grant, and enforces what was asked', async () => {
    const pd = own(rdma.openDevice(device)).createProtectionDomain();
    const qp = await pd.createQueuePair({ maxRecvWr: 4 });
    expect(qp.capacity).toMatchObject({ maxSendWr: 127, maxRecvWr: 4, maxInlineData: 48 });
    expect(qp.granted.maxRecvWr).toBeGreaterThanOrEqual(4);
    const region = pd.allocate(8);
    expect([0, 1, 2, 3, 4].map((id) => qp.postRecv(id, region, 0, 8))).toEqual([
      ...Array(4).fill(true),
      false,
    ]);
    expect((await failureOf(qp.send(region))).code).toBe('ERR_RDMA_NOT_CONNECTED');
  });
});

test('openDevice with no name picks a device, and a wrong name lists the right ones', () => {
  const names = rdma.listDevices().map(({ name }) => name);
  expect(names).toContain(own(rdma.openDevice()).name);
  expect(() => rdma.openDevice('nonesuch0')).toThrow(
    expect.objectContaining({
      code: 'ERR_RDMA_NO_DEVICE',
      reason: 'unknown-name',
      hint: expect.stringContaining(names[0]),
    }),
  );
});
