const { performance } = require('node:perf_hooks');
const support = require('../support');
const { eachDevice, eachDeviceButIwarp, failureOf, kernelObjects, own, pair, rdma, testLogic } =
  support;
const { eventually, sleep } = support;
const { shrinkSendQueues } = require('../support/injection');

const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
/** It stands still while the event loop never sleeps. */
const idleTime = () => performance.nodeTiming.idleTime;

eachDevice(({ device, host, iwarp, testOnce }) => {
  test('a send before its receive waits for it, or on iWARP ends the connection', async () => {
    const { client, server } = await pair(host);
    const send = client.send(Buffer.from('early'));
    if (iwarp) {
      await send.catch(() => {});
      await Promise.all([client.closed, server.closed]);
      expect((await failureOf(client.send(Buffer.of(1)))).message).toMatch(/no receive posted/);
      return;
    }
    await sleep(50);
    const [received] = await Promise.all([server.recv(server.pd.allocate(8)), send]);
    expect(received.byteLength).toBe(5);
  });

  testLogic(
    'a full send queue refuses at once past its stated limit, and loses nothing',
    async () => {
      const listener = own(await rdma.listen({ host, port: 0 }));
      const client = own(await rdma.resolve({ host, port: listener.address().port }));
      const local = client.pd.allocate(8);
      const connecting = failureOf(client.connect()); // Sends wait while it connects.
      // First, since under emulation the sends can outlast the deadline before the request has left.
      const request = await listener.getRequest();
      const sends = times(127 + 65536, () => client.send(local));
      const refused = await failureOf(client.send(local));
      expect(refused).toMatchObject({
        code: 'ERR_RDMA_QUEUE_FULL',
        message: expect.stringContaining('65536'),
      });
      await request.reject();
      const outcomes = await Promise.allSettled(sends);
      const cause = await connecting;
      expect(outcomes.every(({ reason }) => reason.cause === cause)).toBe(true);
    },
  );

  testOnce('a receive past maxRecvWr fails rather than wait', async () => {
    const { server } = await pair(host, { queuePair: { maxRecvWr: 2 } });
    const local = server.pd.allocate(8);
    times(2, () => server.recv(local));
    expect((await failureOf(server.recv(local))).code).toBe('ERR_RDMA_QUEUE_FULL');
    expect(server.state).toBe('connected');
  });

  testOnce('a shared completion queue refuses the queue pair that it has no room for', async () => {
    const context = own(rdma.openDevice(device));
    const pd = context.createProtectionDomain();
    const cq = context.createCompletionQueue({ entries: 300 });
    const create = () => pd.createQueuePair({ sendCq: cq, recvCq: cq });
    const first = await create();
    const before = kernelObjects();
    expect(await failureOf(create)).toMatchObject({
      code: 'ERR_RDMA_QP_CREATE',
      step: 'completion queue',
      message: expect.stringMatching(/needs 254 .* 46 of 300/),
    });
    expect(kernelObjects()).toEqual(before);
    await first.close();
    await create();
  });

  testOnce(
    'a chain that is only partly posted fails the queue pair, and settles all once',
    async () => {
      shrinkSendQueues(3);
      const { client, server } = await pair(host);
      const { remote } = server.pd.allocate(8, { remoteWrite: true });
      const local = client.pd.allocate(8);
      const settled = [];
      client.qp.onCompletion = (id) => settled.push(id);
      // A NIC may grant dozens of slots however few are asked for.
      const accepted = times(127, (id) => id).filter((id) =>
        client.qp.postWrite(id, local, 0, 8, remote, 0),
      );
      expect(accepted.length).toBeGreaterThanOrEqual(30);
      expect(await client.closed).toMatchObject({
        code: 'ERR_RDMA_SYSTEM',
        syscall: 'ibv_post_send',
      });
      expect(settled.sort((a, b) => a - b)).toEqual(accepted);
    },
  );

  testOnce(
    "a closed queue pair's completions never reach its successor on a shared queue",
    async () => {
      const context = own(rdma.openDevice(device));
      const pd = context.createProtectionDomain();
      const cq = context.createCompletionQueue({ manual: true });
      const region = pd.allocate(8);
      for (let round = 0; round < 5; round++) {
        const qp = await pd.createQueuePair({ sendCq: cq, recvCq: cq });
        const seen = [];
        qp.onCompletion = (id) => seen.push(id);
        times(10, () => qp.postRecv(round, region, 0, 8));
        cq.poll();
        expect(seen).toEqual([]);
        await qp.close();
        expect(seen).toEqual(Array(10).fill(round));
      }
    },
  );

  testOnce('a manual queue completes nothing until it is polled, except to close', async () => {
    const { client, server } = await pair(host, { queuePair: { manual: true } });
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    const local = client.pd.allocate(8);
    let done = false;
    const write = client.write(local, remote).then(() => (done = true));
    await sleep(100);
    expect(done).toBe(false);
    await eventually(() => client.qp.poll() === 1);
    await write;
    await Promise.all([client.write(local, remote), client.close()]);
    expect(await client.closed).toBeUndefined();
  });

  testOnce('poll() handles nothing from within a completion handler', async () => {
    const { client, server } = await pair(host, { queuePair: { manual: true } });
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    const local = client.pd.allocate(8);
    const nested = [];
    client.qp.onCompletion = () => nested.push(client.qp.poll());
    times(100, (id) => client.qp.postWrite(id, local, 0, 8, remote, 0));
    await sleep(100); // More than one batch of completions waits by now.
    let polled = 0;
    await eventually(() => (polled += client.qp.poll()) >= 100);
    expect([polled, nested]).toEqual([100, Array(100).fill(0)]);
  });

  testOnce('spinning keeps the event loop awake, and leaves timers running', async () => {
    const { client, server } = await pair(host, { queuePair: { spin: Infinity } });
    await client.write(Buffer.alloc(8), server.pd.allocate(8, { remoteWrite: true }).remote);
    const before = idleTime();
    await sleep(50);
    expect(idleTime()).toBe(before);
  });

  testOnce('spinning stops once the queue has been quiet for its time', async () => {
    const { client, server } = await pair(host, { queuePair: { spin: 200_000 } });
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    const start = performance.now();
    await client.write(Buffer.alloc(8), remote);
    const before = idleTime();
    await eventually(() => idleTime() > before);
    expect(performance.now() - start).toBeGreaterThanOrEqual(200);
    await client.write(Buffer.alloc(8), remote);
  });

  testOnce('a handler that always posts again does not starve timers', async () => {
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    const local = client.pd.allocate(8);
    let completed = 0;
    const post = () => client.qp.postWrite(0, local, 0, 8, remote, 0);
    client.qp.onCompletion = () => (completed++, post());
    times(100, post);
    await eventually(() => completed > 1000);
    await client.close();
    expect(await client.closed).toBeUndefined();
  });
});

eachDeviceButIwarp(({ host }) => {
  test('with rnrRetryCount 0 on either side, a send before its receive fails', async () => {
    for (const side of ['connect', 'accept']) {
      const { client } = await pair(host, { [side]: { rnrRetryCount: 0 } });
      const error = await failureOf(client.send(Buffer.alloc(1)));
      expect(error.status).toBe(rdma.Status.RNR_RETRY_EXC_ERR);
    }
  });

  test('copies that wait are limited in bytes', async () => {
    const { client } = await pair(host, { queuePair: { maxSendWr: 1 } });
    const large = Buffer.alloc(128 << 20);
    [Buffer.alloc(1), large, large].forEach((bytes) => client.send(bytes));
    const refused = await failureOf(client.send(Buffer.alloc(1)));
    expect([refused.code, refused.message]).toEqual([
      'ERR_RDMA_QUEUE_FULL',
      expect.stringContaining('256 MiB'),
    ]);
  });

  test('close gives up on sends at its deadline, and says so', async () => {
    const { client } = await pair(host);
    const send = failureOf(client.send(Buffer.alloc(1)));
    await client.close({ timeout: 50 });
    expect((await client.closed).code).toBe('ERR_RDMA_TIMEOUT');
    expect((await send).cause).toBe(await client.closed);
  });
});
