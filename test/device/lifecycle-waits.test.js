const { getEventListeners, once } = require('node:events');
const support = require('./lifecycle-support');
const { intercept } = require('../support/injection');
const { blockFor, domainOn, anyDevice, eachDeviceButIwarp, anyDeviceWith, failureOf } = support;
const { outcomeOf, own, pair, rdma, sleep, soon } = support;

const ABORTED = { name: 'AbortError', code: 'ABORT_ERR', cause: 'enough' };

/** `wait({ signal })` refuses a signal that has fired, and lets go of one that never does. */
async function expectTakesSignal(wait) {
  expect(await failureOf(wait({ signal: AbortSignal.abort('enough') }))).toMatchObject(ABORTED);
  const { signal } = new AbortController();
  await soon(wait({ signal }));
  expect(getEventListeners(signal, 'abort')).toEqual([]);
}

/** `wait({ signal })` stops when its signal fires just after the call. */
async function expectStopsWaiting(wait) {
  const controller = new AbortController();
  const failure = failureOf(wait({ signal: controller.signal }));
  controller.abort('enough');
  expect(await soon(failure)).toMatchObject(ABORTED);
}

const setup = async (conn) => (await conn.connect(), conn);

anyDevice(({ device, host, capabilities }) => {
  test('reject() takes a signal', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const refusal = failureOf(rdma.connect({ host, port: listener.address().port }));
    const request = own(await listener.getRequest());
    await expectTakesSignal((options) => request.reject(options));
    expect((await refusal).code).toBe('ERR_RDMA_REJECTED');
  });

  test('the signal of resolve() is the default of connect()', async () => {
    const { port } = own(await support.echoServer(host));
    const controller = new AbortController();
    const resolve = async () => own(await rdma.resolve({ host, port, signal: controller.signal }));
    const [connected, byDefault, overriding] = [await resolve(), await resolve(), await resolve()];
    await connected.connect();
    controller.abort('enough');
    expect(await failureOf(byDefault.connect())).toMatchObject(ABORTED);
    await overriding.connect({ signal: new AbortController().signal });
    expect([connected.state, overriding.state]).toEqual(['connected', 'connected']);
  });

  test("a client's slow queuePair function is subject to its signal and its timeout", async () => {
    const controller = new AbortController();
    const never = new Promise(() => {});
    const aborted = rdma.connect({
      host,
      port: 1,
      signal: controller.signal,
      queuePair: () => (controller.abort('enough'), never),
    });
    expect(await soon(failureOf(aborted))).toMatchObject(ABORTED);
    const late = rdma.connect({ host, port: 1, timeout: 50, queuePair: () => never });
    expect(await soon(outcomeOf(late))).toBe('ERR_RDMA_TIMEOUT');
  });

  test('reconnect() backs off from a server that accepts and hangs up', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const client = own(
      rdma.reconnect({ host, port: listener.address().port, minDelay: 40, setup }),
    );
    let [hungUpAt, pause] = [0, 0];
    for (let i = 0; i < 6; i++) {
      const conn = own(await soon(listener.getRequest()));
      pause = performance.now() - hungUpAt;
      await Promise.all([conn.accept(), client.get()]);
      hungUpAt = performance.now();
      await conn.close();
    }
    // The fifth delay is 40 ms doubled four times, less up to half for jitter.
    expect(pause).toBeGreaterThan(300);
  });

  test('an aborted get() has the last failure as its cause, or else the reason', async () => {
    const failures = [new Error('first'), new Error('last')];
    let attempts = 0;
    const failTwice = () =>
      new Promise((_, reject) => attempts < 2 && reject(failures[attempts++]));
    const client = own(rdma.reconnect({ host, port: 1, minDelay: 1, setup: failTwice }));
    await expectStopsWaiting((options) => client.get(options));
    const controller = new AbortController();
    const waiting = failureOf(client.get({ signal: controller.signal }));
    while (attempts < 2) await once(client, 'retry');
    controller.abort();
    const { name, cause } = await waiting;
    expect([name, cause === failures[1]]).toEqual(['AbortError', true]);
  });

  test('an idle copy ring gives way to a larger Buffer that fits the budget', async () => {
    const KIB = 1024;
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(96 * KIB, { remoteWrite: true });
    rdma.budget.set({ pinnedBytes: rdma.budget.usage().pinnedBytes.used + 96 * KIB });
    const outcomes = [];
    for (const size of [4, 60, 64, 96, 97, 8]) {
      const target = new rdma.RemoteRegion({ ...remote, length: size * KIB });
      outcomes.push(await outcomeOf(client.write(Buffer.alloc(size * KIB), target)));
    }
    expect(outcomes).toEqual(['done', 'done', 'done', 'done', 'ERR_RDMA_BUDGET', 'done']);
  });

  test('the enumerable properties of a resource are public ones', async () => {
    const pd = domainOn(device);
    const listener = own(await rdma.listen({ host, port: 0 }));
    const { client } = await pair(host, { queuePair: support.MESSAGES });
    const addresses = 'localAddress localPort remoteAddress remotePort';
    const declared = [
      [pd.context, 'name transport capabilities limits ports'],
      [pd, 'context'],
      [pd.allocate(8), 'length'],
      [pd.allocate(8).slice(1), 'length'],
      [pd.context.createCompletionQueue(), 'context entries spin manual'],
      [client.qp, 'pd sendCq recvCq srq capacity type port onCompletion onDrain'],
      [client, `qp pd transport device ${addresses}`],
      [listener, ''],
      [own(rdma.reconnect({ host, port: 1, setup: () => new Promise(() => {}) })), ''],
    ];
    if (capabilities.sharedReceiveQueues) {
      declared.push([pd.createSharedReceiveQueue(), 'pd cq onCompletion']);
    }
    const ofEmitters = Object.keys(new (require('node:events'))());
    for (const [resource, names] of declared) {
      const allowed = [...ofEmitters, ...names.split(' ')];
      expect(Object.keys(resource).filter((key) => !allowed.includes(key))).toEqual([]);
    }
  });
});

eachDeviceButIwarp(({ device, host }) => {
  test('keepAlive spares a live peer that has posted no receive', async () => {
    const { client, server } = await pair(host, { connect: { keepAlive: 50, retryCount: 7 } });
    const sent = outcomeOf(client.send(Buffer.of(1)));
    // A silent peer is given 3 s.
    expect(await Promise.race([sent, sleep(3600, 'waiting')])).toBe('waiting');
    await server.recv(server.pd.allocate(1));
    expect([await sent, client.state]).toEqual(['done', 'connected']);
  });

  test('keepAlive asks nothing of a peer whose answers only wait to be polled', async () => {
    const queuePair = { manual: true };
    const { client, server } = await pair(host, { queuePair, connect: { keepAlive: 100 } });
    const { remote } = server.pd.allocate(1, { remoteWrite: true });
    const lookups = [];
    intercept('createCmId', (create, ...args) => (lookups.push(args), create(...args)));
    // Nothing else polls this queue, as when the event loop is far behind.
    for (let round = 0; round < 3; round++) {
      const written = client.write(Buffer.of(1), remote);
      blockFor(100);
      await soon(written);
    }
    expect(lookups).toEqual([]);
  });

  test('keepAlive spares such a peer also while every turn of the event loop is slow', async () => {
    const { client, server } = await pair(host, { connect: { keepAlive: 1, retryCount: 7 } });
    const sent = outcomeOf(client.send(Buffer.of(1)));
    await sleep(20);
    // Beyond the pause between two questions, so that the slow turns begin with a new one.
    blockFor(500);
    for (let turn = 0; turn < 6; turn++) await new Promise(setImmediate).then(() => blockFor(1100));
    await sleep(20);
    expect(client.state).toBe('connected');
    await server.recv(server.pd.allocate(1));
    expect(await sent).toBe('done');
  });

  test('the signal of resolve() stops a handshake that is under way', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const controller = new AbortController();
    const { signal } = controller;
    const conn = own(await rdma.resolve({ host, port: listener.address().port, signal }));
    const failure = failureOf(conn.connect({ timeout: 60_000 }));
    own(await listener.getRequest());
    controller.abort('enough');
    expect(await soon(failure)).toMatchObject(ABORTED);
  });

  test('modify() takes a signal', async () => {
    const qp = await domainOn(device).createQueuePair();
    const access = { remoteRead: true, remoteWrite: false, remoteAtomic: false };
    await expectTakesSignal((options) => qp.modify({ access }, options));
    expect(qp.query().access).toEqual(access);
    await expectStopsWaiting((options) => qp.modify({ access }, options));
  });
});

anyDeviceWith('sharedReceiveQueues', ({ device, host }) => {
  test('a datagram endpoint refuses a shared receive queue', async () => {
    const srq = domainOn(device).createSharedReceiveQueue({ messages: { size: 4096, count: 2 } });
    const error = await failureOf(
      rdma.createDatagramEndpoint({ host, queuePair: { srq } }).then(own),
    );
    expect([error.name, error.message]).toEqual([
      'TypeError',
      expect.stringMatching(/srq|shared receive queue/),
    ]);
  });
});

anyDeviceWith('memoryWindowsType2', ({ host }) => {
  test('revoke() takes a signal', async () => {
    const { client } = await pair(host);
    const window = client.pd.createMemoryWindow({ type: 2 });
    const region = client.pd.allocate(8, { windows: true });
    await window.bind(client, region, { remoteRead: true });
    await expectTakesSignal((options) => window.revoke(options));
    expect(window.remote).toBeUndefined();
    await window.bind(client, region, { remoteRead: true });
    await expectStopsWaiting((options) => window.revoke(options));
  });
});

anyDeviceWith('multicast', ({ host }) => {
  const group = '239.7.7.8';

  test('leave() takes a signal', async () => {
    const endpoint = own(await rdma.createDatagramEndpoint({ host }));
    await endpoint.join(group);
    await expectTakesSignal((options) => endpoint.leave(group, options));
    void outcomeOf(endpoint.join(group));
    await expectStopsWaiting((options) => endpoint.leave(group, options));
  });

  test('a second join() has a signal and a timeout of its own', async () => {
    const endpoint = own(await rdma.createDatagramEndpoint({ host }));
    const first = endpoint.join(group);
    const impatient = outcomeOf(endpoint.join(group, { timeout: 1 }));
    blockFor(5);
    await expectStopsWaiting((options) => endpoint.join(group, options));
    expect(await impatient).toBe('ERR_RDMA_TIMEOUT');
    await endpoint.send(Buffer.of(7), await first);
    expect((await soon(endpoint.messages().next())).value.data[0]).toBe(7);
    await expectTakesSignal((options) => endpoint.join(group, options));
  });
});
