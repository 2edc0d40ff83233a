const { getEventListeners } = require('node:events');
const support = require('../support');
const { anyDevice, eachDeviceButIwarp, failureOf, inChild, kernelObjects, own, pair, testLogic } =
  support;
const { rdma, seededRandom, sized, sleep } = support;

async function expectAbort(start) {
  const controller = new AbortController();
  const wait = failureOf(start(controller.signal));
  controller.abort('enough');
  expect(await wait).toMatchObject({ name: 'AbortError', code: 'ABORT_ERR', cause: 'enough' });
  expect((await failureOf(() => start(controller.signal))).name).toBe('AbortError');
}

anyDevice(({ device, host }) => {
  test('objects in use can be closed or destroyed in any order, and again', async () => {
    const random = seededRandom(7);
    const before = kernelObjects();
    for (let round = 0; round < sized(6, 24); round++) {
      const context = rdma.openDevice(device);
      const pd = context.createProtectionDomain();
      const cq = context.createCompletionQueue();
      const region = pd.allocate(1 << 16, { remoteRead: true, remoteWrite: true });
      const { client, server } = await pair(host, { queuePair: { pd, sendCq: cq } });
      const work = Promise.allSettled([
        server.recv(region),
        server.messages({ size: 8, count: 2 }).next(),
        ...Array.from({ length: 150 }, () => client.write(region.slice(0, 512), region.remote)),
        client.write(Buffer.alloc(100), region.remote),
        client.read(region, region.remote),
      ]);
      const all = [context, pd, cq, region, client, server, client.qp, server.qp.recvCq];
      const order = [...all, ...all].map((each) => [random(), each]).sort(([a], [b]) => a - b);
      for (const [, each] of order) {
        const closing = random() < 0.3 ? each.destroy() : each.close({ timeout: 20 });
        if (random() < 0.3) await closing;
      }
      await Promise.all([work, ...all.map((each) => each.closed)]);
    }
    expect(kernelObjects()).toEqual(before);
  });

  test('waits that hold nothing on the device abort without harm', async () => {
    const { client, server } = await pair(host);
    const listener = own(await rdma.listen({ host, port: 0 }));
    const { port } = listener.address();
    await expectAbort((signal) => rdma.listen({ host, port: 0, signal }));
    await expectAbort((signal) => rdma.resolve({ host, port, signal }));
    await expectAbort((signal) => rdma.connect({ host, port, signal }));
    await expectAbort((signal) => listener.getRequest({ signal }));
    await expectAbort((signal) => client.pd.allocateAsync(1 << 20, { signal }));
    await expectAbort((signal) => client.pd.register(Buffer.alloc(9000), { signal }));
    await expectAbort((signal) => client.pd.createQueuePair({ signal }));
    await expectAbort((signal) => server.messages({ size: 8, count: 1, signal }).next());
    await client.send(Buffer.from('kept'));
    expect((await server.messages().next()).value.data.toString()).toBe('kept');
  });

  test('aborting a send that is not yet posted only takes it out of the queue', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 1 } });
    const messages = server.messages({ size: 8, count: 4 });
    const first = client.send(Buffer.from('a'));
    const aborted = expectAbort((signal) => client.send(Buffer.from('b'), { signal }));
    await Promise.all([first, aborted, client.send(Buffer.from('c'))]);
    await client.close();
    let text = '';
    for await (const { data } of messages) text += data;
    expect(text).toBe('ac');
  });

  test.each(['recv', 'read', 'write'])(
    'aborting a posted %s destroys the queue pair',
    async (call) => {
      const { client, server } = await pair(host);
      const { remote } = server.pd.allocate(1 << 20, { remoteRead: true, remoteWrite: true });
      const local = client.pd.allocate(1 << 20);
      const operands = call === 'recv' ? [local] : [local, remote];
      await expectAbort((signal) => client[call](...operands, { signal }));
      expect((await client.closed).name).toBe('AbortError');
    },
  );

  test('aborting close stops its wait', async () => {
    const { server } = await pair(host);
    const region = server.pd.allocate(8);
    server.recv(region);
    await expectAbort((signal) => region.close({ signal, timeout: Infinity }));
    expect((await server.closed).name).toBe('AbortError');
  });

  test('a signal shared by many operations has one listener, and none afterwards', async () => {
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    const { signal } = new AbortController();
    const writes = Array.from({ length: 200 }, () =>
      client.write(Buffer.of(1), remote, { signal }),
    );
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await Promise.all(writes);
    expect(getEventListeners(signal, 'abort')).toHaveLength(0);
  });

  test('a request prepared for a taker who gave up goes to the next', async () => {
    const controller = new AbortController();
    const queuePair = () => (controller.abort(), {});
    const listener = own(await rdma.listen({ host, port: 0, queuePair }));
    const connecting = rdma.connect({ host, port: listener.address().port });
    await failureOf(listener.getRequest({ signal: controller.signal }));
    await sleep(50);
    await own(await listener.getRequest()).accept();
    expect(own(await connecting).state).toBe('connected');
  });

  testLogic(
    'handlers that throw lose no completion and no request, and flushes go unreported',
    async () => {
      const result = await inChild(async (toolkit, host) => {
        const { connectedPair, echoServer, eventually, failureOf, rdma, roundTrip } = toolkit;
        const uncaught = [];
        process.on('uncaughtException', ({ message }) => uncaught.push(message));
        const fail = (message) => () => {
          throw new Error(message);
        };
        const { client, server } = await connectedPair(host, { queuePair: { maxSendWr: 3 } });
        const { remote } = server.pd.allocate(8, { remoteWrite: true });
        const local = client.pd.allocate(8);
        client.qp.onCompletion = fail('completion');
        client.qp.onDrain = fail('drain');
        while (client.qp.postWrite(0, local, 0, 8, remote, 0));
        await eventually(() => uncaught.length === 4);
        server.recv(server.pd.allocate(8)); // flushed with no handler
        await Promise.all([client.close(), server.closed]);

        let admitted = 0;
        const echo = await echoServer(host, { admit: () => admitted++ > 0 || fail('admit')() });
        echo.listener.on('requestError', (error) => fail(`listener after ${error.message}`)());
        const { reason } = await failureOf(rdma.connect({ host, port: echo.port }));
        const next = await rdma.connect({ host, port: echo.port });
        const reply = await roundTrip(next, 'served');
        await Promise.all([next.close(), echo.close()]);
        return { uncaught: uncaught.sort(), reason, reply };
      }, host);
      expect(result).toEqual({
        uncaught: [...Array(3).fill('completion'), 'drain', 'listener after admit'],
        reason: 'rejected',
        reply: 'served',
      });
    },
  );
});

// siw's kernel driver can panic when a connection is abandoned half made.
eachDeviceButIwarp(({ host }) => {
  /** Aborts one side later and later, until its handshake is done first. Gives the other's errors. */
  async function abortAtEachMoment(side) {
    const outcomeOf = (handshake) =>
      handshake.then(
        () => 'connected',
        (error) => error,
      );
    const others = [];
    for (let delay = 0; ; delay += 1 + Math.floor(delay / 4)) {
      const listener = own(await rdma.listen({ host, port: 0 }));
      const client = own(await rdma.resolve({ host, port: listener.address().port }));
      const controller = new AbortController();
      const start = (conn, call) => {
        if (call !== side) return outcomeOf(conn[call]());
        const outcome = outcomeOf(conn[call]({ signal: controller.signal }));
        if (delay === 0) controller.abort('enough');
        else setTimeout(() => controller.abort('enough'), delay - 1);
        return outcome;
      };
      let server;
      const accepting = listener.getRequest().then(
        (conn) => start((server = own(conn)), 'accept'),
        (error) => error,
      );
      const connect = await start(client, 'connect');
      await listener.close();
      const accept = await accepting;
      const [aborted, other] = side === 'connect' ? [connect, accept] : [accept, connect];
      if (aborted === 'connected') {
        expect([other, delay > 0]).toEqual(['connected', true]);
        return others;
      }
      expect(aborted).toMatchObject({ name: 'AbortError', cause: 'enough' });
      expect((await (side === 'connect' ? client : server).closed).name).toBe('AbortError');
      await Promise.all([client.closed, server?.closed]);
      if (other !== 'connected') others.push(other);
    }
  }

  test.each(['connect', 'accept'])(
    '%s can be aborted at any moment, which ends both sides',
    async (side) => {
      const expected = ['ERR_RDMA_REJECTED', 'ERR_RDMA_DISCONNECTED'];
      if (side === 'connect') expected.push('ERR_RDMA_CLOSED'); // The listener's, with no request yet.
      const errors = await abortAtEachMoment(side);
      expect(errors.filter(({ code }) => !expected.includes(code))).toEqual([]);
    },
  );
});
