// NFS/RDMA: after a failed reconnect, work was posted to a queue pair that was not there, and
// registered memory could not be released until the server came back.
const support = require('../support');
const { anyDevice, echoServer, eventually, failureOf, kernelObjects, own, pair } = support;
const { MESSAGES, rdma, roundTrip, sleep } = support;
const { prepareDeviceFaults } = require('../support/injection');

const pinned = () => rdma.budget.usage().pinnedBytes.used;
const nextRetry = (client) => new Promise((resolve) => client.once('retry', resolve));
const setup = async (conn) => (await conn.connect(), conn);

async function freePort(host) {
  const listener = await rdma.listen({ host, port: 0 });
  await listener.close();
  return listener.address().port;
}

anyDevice(({ host }) => {
  const dial = (port, options) =>
    own(rdma.reconnect({ host, port, minDelay: 10, maxDelay: 40, setup, ...options }));

  test('work on the old connection fails, regions outlive it, and nothing is replayed', async () => {
    const first = await echoServer(host);
    const client = dial(first.port, { queuePair: MESSAGES });
    const old = await client.get();
    const region = old.pd.allocate(5);
    region.buffer.write('stale');
    await first.close();
    await nextRetry(client);

    expect((await failureOf(old.send(region))).code).toBe('ERR_RDMA_CLOSED');
    expect(old.qp.postSend(1, region, 0, 5)).toBe(false);
    expect(old.qp.postRecv(1, region, 0, 5)).toBe(false);

    own(await echoServer(host, { port: first.port }));
    const fresh = await client.get();
    expect(fresh).not.toBe(old);
    region.buffer.write('fresh');
    await fresh.send(region);
    expect(String((await fresh.messages().next()).value.data)).toBe('fresh');
  });

  test('memory is released while the server is gone', async () => {
    const server = await echoServer(host);
    const client = dial(server.port);
    const conn = await client.get();
    const region = conn.pd.allocate(4096, { remoteWrite: true });
    conn.recv(region);
    await server.close();
    await nextRetry(client);
    expect(pinned()).toBe(4096);
    await region.close();
    expect(pinned()).toBe(0);
  });

  test('a queue pair that cannot be created during a retry only costs that attempt', async () => {
    const server = own(await echoServer(host));
    const client = dial(server.port);
    const old = await client.get();
    rdma.budget.set({ queuePairs: 0 });
    old.destroy();
    const waiting = client.get();
    expect((await nextRetry(client)).code).toBe('ERR_RDMA_BUDGET');
    expect((await failureOf(old.send(Buffer.of(1)))).code).toBe('ERR_RDMA_CLOSED');
    rdma.budget.set({ queuePairs: null });
    expect(await roundTrip(await waiting, 'back')).toBe('back');
    expect((await waiting).pd).toBe(old.pd);
  });

  test.each(['close', 'abort'])(
    '%s with the server gone for good settles and unpins all',
    async (how) => {
      const before = kernelObjects();
      const controller = new AbortController();
      const regions = [];
      const client = dial(await freePort(host), {
        signal: controller.signal,
        setup(conn) {
          regions.push(conn.pd.allocate(4096, { remoteRead: true }));
          conn.recv(regions.at(-1));
          return setup(conn);
        },
      });
      const waiters = [client.get(), client.get()].map(failureOf);
      const impatient = failureOf(client.get({ signal: AbortSignal.timeout(1) }));
      await eventually(() => regions.length >= 3);
      expect((await impatient).name).toBe('AbortError');
      if (how === 'abort') controller.abort();
      else await client.close();
      await client.closed;
      const code = how === 'abort' ? 'ABORT_ERR' : 'ERR_RDMA_CLOSED';
      for (const waiter of [...waiters, failureOf(client.get())])
        expect((await waiter).code).toBe(code);
      expect([pinned(), kernelObjects()]).toEqual([0, before]);
    },
  );

  test('delays double up to maxDelay, with jitter, until retry says to stop', async () => {
    const client = dial(await freePort(host), { minDelay: 8, maxDelay: 64, retry: 12 });
    const delays = [];
    client.on('retry', (_, delay) => delays.push(delay));
    const error = await failureOf(client.get());
    expect([error.reason, await client.closed, delays.length]).toEqual(['no-listener', error, 12]);
    delays.forEach((delay, i) => {
      const ceiling = Math.min(8 * 2 ** i, 64);
      expect(delay >= ceiling / 2 && delay <= ceiling).toBe(true);
    });
    expect(new Set(delays.slice(3)).size).toBeGreaterThan(1);
  });

  test('a setup that hangs is cut short by its connection ending, and by close', async () => {
    const server = own(await echoServer(host));
    const signals = [];
    const client = dial(server.port, {
      setup: (conn, signal) => conn.connect().then(() => new Promise(() => signals.push(signal))),
    });
    await eventually(() => signals.length === 1);
    for (const conn of server.connections) conn.destroy();
    await eventually(() => signals.length === 2);
    await client.close();
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  });

  test('a setup that is wrong is not retried', async () => {
    const client = dial(await freePort(host), { setup: async () => {} });
    await expect(client.get()).rejects.toThrow('setup must call conn.connect()');
  });

  test('the first flushed completion marks the queue pair dead at once', async () => {
    const failInDevice = prepareDeviceFaults();
    const { client } = await pair(host, { queuePair: { manual: true } });
    const region = client.pd.allocate(8);
    client.recv(region);
    await failInDevice(client.qp);
    await sleep(0);
    const deadline = Date.now() + 5000;
    while (client.state === 'connected' && Date.now() < deadline) client.qp.poll();
    expect([client.qp.postRecv(1, region, 0, 8), client.qp.postSend(1, region, 0, 8)]).toEqual([
      false,
      false,
    ]);
    await client.closed;
  });
});
