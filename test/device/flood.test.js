const support = require('../support');
const { anyDevice, echoServer, eventually, own, rdma, roundTrip } = support;

anyDevice(({ host }) => {
  const resolveMany = (port, count) =>
    Promise.all(
      Array.from({ length: count }, async () =>
        own(await rdma.resolve({ host, port, timeout: 60_000 })),
      ),
    );

  test('requests past maxPending are rejected, and those that wait take no queue pair', async () => {
    const listener = own(await rdma.listen({ host, port: 0, maxPending: 5 }));
    const errors = [];
    listener.on('requestError', ({ code }) => errors.push(code));
    const clients = await resolveMany(listener.address().port, 40);
    const outcomes = Promise.allSettled(clients.map((client) => client.connect()));
    await eventually(() => rdma.budget.usage().queuePairs.used === 5); // the clients that wait
    expect([listener.pending, errors]).toEqual([5, Array(35).fill('ERR_RDMA_QUEUE_FULL')]);
    for (let i = 0; i < 5; i++) await own(await listener.getRequest()).accept();
    const rejected = (await outcomes).filter(({ reason }) => reason?.reason === 'rejected');
    expect([rejected.length, listener.pending]).toEqual([35, 0]);
  });

  test('a flood gets only what the budget allows, and the server carries on', async () => {
    const server = own(await echoServer(host));
    const flood = support.startScenario(
      async ({ rdma }, target) => {
        const attempts = await Promise.allSettled(
          Array.from({ length: 60 }, () => rdma.connect(target)),
        );
        await Promise.all(attempts.map(({ value }) => value?.close()));
        return attempts.filter(({ value }) => value).length;
      },
      { host, port: server.port, timeout: 60_000 },
    );
    rdma.budget.set({ queuePairs: 10 });
    expect(await flood.result()).toBe(10);
    await eventually(() => server.connections.size === 0);
    expect(await roundTrip(own(await rdma.connect({ host, port: server.port })), 'hi')).toBe('hi');
  });
});
