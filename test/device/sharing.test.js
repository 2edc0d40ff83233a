const { AsyncLocalStorage, createHook, executionAsyncId } = require('node:async_hooks');
const { once } = require('node:events');
const { Worker } = require('node:worker_threads');
const support = require('../support');
const { pinnedForRegions } = require('../support/pinned');
const { onlyIf } = require('../support/only-if');
const { anyDevice, anyDeviceWith, echoServer, eventually, failureOf, own, pair, rdma, roundTrip } =
  support;

anyDeviceWith('sharedReceiveQueues', ({ device, host }) => {
  const sharedQueue = (options) =>
    own(rdma.openDevice(device)).createProtectionDomain().createSharedReceiveQueue(options);

  test('one small pool serves many connections, each with its own messages', async () => {
    const srq = sharedQueue({ messages: { size: 256, count: 8 } });
    const { port } = own(await echoServer(host, { queuePair: { srq } }));
    const clients = [];
    for (let i = 0; i < 20; i++) clients.push(own(await rdma.connect({ host, port })));
    expect(pinnedForRegions(device)).toBe(4096);
    for (const round of 'abc') {
      for (const [i, client] of clients.entries())
        expect(await roundTrip(client, round + i)).toBe(round + i);
    }
    expect(srq.posted).toBe(8);
  });

  test('a message that is too large, or a reader that stalls, fails that connection alone', async () => {
    const srq = sharedQueue({ messages: { size: 8, count: 8 }, maxUnread: 2 });
    const connect = () => pair(host, { serverQueuePair: { srq } });
    const [large, stalled, healthy] = [await connect(), await connect(), await connect()];
    large.client.send(Buffer.alloc(9)).catch(() => {});
    expect((await large.server.closed).message).toMatch(/larger than/);
    for (const byte of [1, 2, 3]) stalled.client.send(Buffer.of(byte)).catch(() => {});
    expect((await stalled.server.closed).code).toBe('ERR_RDMA_QUEUE_FULL');
    expect((await stalled.server.messages().next()).value.data[0]).toBe(1);
    await healthy.client.send(Buffer.of(7));
    expect([(await healthy.server.messages().next()).value.data[0], srq.posted]).toEqual([7, 8]);
  });

  test('receives posted by hand name their queue pair, and the limit event fires', async () => {
    const srq = sharedQueue({ maxRecvWr: 4 });
    const { client, server } = await pair(host, { serverQueuePair: { srq } });
    const region = srq.pd.allocate(8);
    await expect(server.recv(region)).rejects.toThrow(/shared receive queue/);
    const posted = [];
    srq.onCompletion = (id, status) =>
      posted.push([id, status, status || srq.currentQueuePair.number]);
    const first = srq.recv(region);
    expect([1, 2, 3, 4].map((id) => srq.postRecv(id, region, 0, 8))).toEqual([
      true,
      true,
      true,
      false,
    ]);
    const events = Promise.all([once(srq, 'limit'), once(srq.pd.context, 'event')]);
    srq.setLimit(3);
    for (let i = 0; i < 3; i++) await client.send(Buffer.of(i));
    expect((await first).qp).toBe(server.qp);
    expect((await events)[1][0].type).toBe('srqLimitReached');
    await eventually(() => posted.length === 2);
    await srq.close();
    const { number } = server.qp;
    expect([posted, server.state]).toEqual([
      [
        [1, 0, number],
        [2, 0, number],
        [3, 5, 5],
      ],
      expect.stringMatching(/clos/),
    ]);
  });
});

anyDevice(({ device, host, iwarp }) => {
  test('a completion queue grows to fit another queue pair, where the device can resize', async () => {
    const context = own(rdma.openDevice(device));
    const cq = context.createCompletionQueue({ entries: 254 });
    const queuePair = { pd: context.createProtectionDomain(), sendCq: cq, recvCq: cq };
    const { client, server } = await pair(host, { serverQueuePair: queuePair });
    const received = server.recv(server.pd.allocate(1));
    expect(() => cq.resize(253)).toThrow(RangeError);
    const refusal = await failureOf(() => cq.resize(600)).catch(() => undefined);
    if (refusal) expect([refusal.code, cq.entries]).toEqual(['ERR_RDMA_UNSUPPORTED', 254]);
    else await pair(host, { serverQueuePair: queuePair });
    if (process.env.RDMA_LAB) expect(Boolean(refusal)).toBe(iwarp);
    await Promise.all([received, client.send(Buffer.of(1))]);
  });

  test("a shared port spreads requests over workers, and survives any one's exit", async () => {
    const port = 7555;
    const serve = async ({ rdma }, { name, ...place }) => {
      const listener = await rdma.listen({ ...place, shared: true });
      require('node:worker_threads').parentPort.postMessage('listening');
      for await (const conn of listener) await conn.accept({ privateData: Buffer.from(name) });
    };
    const workers = [];
    const servers = async (count) => {
      let names = '';
      for (let i = 0; i < count; i++) {
        const conn = await rdma.connect({ host, port });
        names += conn.privateData.toString('utf8', 0, 1);
        await conn.close();
      }
      return [...names].sort().join('');
    };
    try {
      for (const name of 'abc') {
        workers.push(new Worker(support.sourceOf(serve, { host, port, name }), { eval: true }));
        await once(workers.at(-1), 'message');
      }
      expect((await failureOf(rdma.listen({ host, port }))).code).toBe('ERR_RDMA_ADDRESS_IN_USE');
      expect(await servers(6)).toBe('aabbcc');
      await workers[0].terminate(); // the one that opened the port
      expect(await servers(4)).toBe('bbcc');
    } finally {
      await Promise.all(workers.map((worker) => worker.terminate()));
    }
    expect((await failureOf(rdma.connect({ host, port }))).reason).toBe('no-listener');
    const again = own(await echoServer(undefined, { port, shared: true }));
    expect(await roundTrip(own(await rdma.connect({ host, port: again.port })), 'new')).toBe('new');
  });

  // Under emulation, only a full run has the time for this many handshakes.
  onlyIf(support.isFullRun || support.simulator, () => {
    test('32 requests at most wait for a stalled thread, and the others answer the rest', async () => {
      const place = { host, port: 7555, shared: true };
      const stall = async ({ rdma }, place) => {
        const { parentPort, workerData } = require('node:worker_threads');
        const listener = await rdma.listen({ ...place, admit: () => false });
        parentPort.postMessage('listening');
        Atomics.wait(workerData, 0, 0);
        await listener.closed;
      };
      const workerData = new Int32Array(new SharedArrayBuffer(4));
      const worker = new Worker(support.sourceOf(stall, place), { eval: true, workerData });
      own({ close: () => worker.terminate() });
      await once(worker, 'message');
      const listener = own(await rdma.listen({ ...place, maxPending: 1 }));
      const errors = [];
      listener.on('requestError', ({ code }) => errors.push(code));

      const dial = () => failureOf(rdma.connect({ host, port: place.port, timeout: 60_000 }));
      const attempts = Array.from({ length: 72 }, dial);
      await eventually(() => errors.length === 39);
      await listener.close();
      expect(errors).toEqual(Array(39).fill('ERR_RDMA_QUEUE_FULL'));
      Atomics.store(workerData, 0, 1);
      Atomics.notify(workerData, 0);
      for (const attempt of attempts) expect((await attempt).reason).toBe('rejected');
    });
  });

  test("callbacks have an async context, which is not that of the device's first user", async () => {
    const storage = new AsyncLocalStorage();
    const types = new Map();
    const hook = createHook({ init: (id, type) => types.set(id, type) }).enable();
    own({ close: () => [hook.disable(), storage.disable()] });
    const { client, server } = await storage.run('first user', () => pair(host));
    const seen = new Promise((resolve) => {
      server.qp.onCompletion = () => resolve([types.get(executionAsyncId()), storage.getStore()]);
    });
    server.qp.postRecv(1, server.pd.allocate(1), 0, 1);
    await client.send(Buffer.of(1));
    expect(await seen).toEqual(['RDMA', undefined]);
  });
});

onlyIf(support.targets.length > 1, () => {
  test('a wildcard listener serves one table on two devices', async () => {
    const domains = support.targets.map(({ device }) =>
      own(rdma.openDevice(device)).createProtectionDomain(),
    );
    const table = domains[0].allocate(64, { remoteRead: true });
    const tables = [table, await domains[1].register(table, { remoteRead: true })];
    const tableOn = (device) => tables.find(({ pd }) => pd.context.name === device);
    const listener = own(
      await rdma.listen({ port: 0, queuePair: ({ device }) => ({ pd: tableOn(device).pd }) }),
    );
    for (const { host, device } of support.targets) {
      const connecting = rdma.connect({ host, port: listener.address().port });
      const server = await listener.getRequest();
      await server.accept({ privateData: tableOn(server.device).remote.toBytes() });
      const client = own(await connecting);
      const copy = client.pd.allocate(device.length);
      table.buffer.write(device);
      await client.read(copy, rdma.RemoteRegion.fromBytes(client.privateData));
      expect(String(copy.buffer)).toBe(device);
    }
  });
});
