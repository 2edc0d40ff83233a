const { Readable } = require('node:stream');
const support = require('./lifecycle-support');
const { blockFor, domainOn, eachDevice, eachDeviceButIwarp, eachDeviceWith, failureOf } = support;
const { outcomeOf, own, pair, rdma, readToEnd, soon, upTo } = support;

const BUFFERS = { size: 8, count: 4 };
const END = { done: true, value: undefined };

/** Ways to leave an iterator, given it and the controller of its signal. */
const EXITS = {
  'return()': (iterator) => iterator.return(),
  'throw()': async (iterator) => {
    const reason = new Error('enough');
    expect(await failureOf(iterator.throw(reason))).toBe(reason);
  },
  'its signal': (_, controller) => controller.abort(),
  'a destroyed stream': async (iterator) => {
    const stream = Readable.from(iterator).resume();
    await new Promise(setImmediate);
    await new Promise((resolve) => stream.once('close', resolve).destroy());
  },
};

/** Leaves an iterator of `source` in each way while it waits. A later one must miss nothing. */
async function expectLeftIteratorsTakeNothing(source, send) {
  for (const [exit, leave] of Object.entries(EXITS)) {
    const controller = new AbortController();
    const left = source.messages({ signal: controller.signal });
    const taken = () =>
      left.next().then(
        ({ value }) => value,
        () => undefined,
      );
    const waiting = [taken(), taken()];
    await soon(leave(left, controller));
    expect([exit, await soon(Promise.all(waiting))]).toEqual([exit, [undefined, undefined]]);
    const afterwards = taken();
    for (const i of upTo(3)) await send(Buffer.of(i));
    const later = source.messages();
    for (const i of upTo(3)) expect((await soon(later.next())).value.data[0]).toBe(i);
    expect(await afterwards).toBeUndefined();
  }
}

/** Destroys a connection while the work that `start` made waits for the only send slot. */
async function expectDropReported(host, start) {
  const { client, server } = await pair(host, { queuePair: { maxSendWr: 1, messages: BUFFERS } });
  const remoteAtomic = server.capabilities.atomics;
  const { remote } = server.pd.allocate(8, { remoteRead: true, remoteWrite: true, remoteAtomic });
  const local = client.pd.allocate(8);
  const reading = readToEnd(client.messages());
  void outcomeOf(client.write(local, remote));
  const dropped = outcomeOf(start(client, local, remote));
  client.destroy();
  expect([await dropped, (await client.closed)?.code, (await reading).error]).toEqual([
    'ERR_RDMA_FLUSHED',
    'ERR_RDMA_CLOSED',
    undefined,
  ]);
}

/** Sends 60 messages while the receiver's event loop stands still, then closes. */
async function expectBurstReadOrReported({ client, server }, iwarp) {
  const source = client.pd.allocate(60);
  source.buffer.set(upTo(60));
  const reading = readToEnd(server.messages());
  const sends = upTo(60).map((i) => outcomeOf(client.send(source.slice(i, 1))));
  client.qp.flush();
  blockFor(100);
  await soon(Promise.all(sends));
  await client.close();
  const { bytes, error } = await soon(reading);
  expect(bytes).toEqual(upTo(iwarp ? bytes.length : 60));
  expect(error?.code).toBe(bytes.length < 60 ? 'ERR_RDMA_QUEUE_FULL' : undefined);
  expect(await server.closed).toBe(error);
}

/** Sends exactly `count` messages and closes, all before the receiver reads. */
async function expectFullBuffersEndCleanly({ client, server }) {
  await Promise.all(upTo(BUFFERS.count).map((i) => client.send(Buffer.of(i))));
  await client.close();
  expect(await soon(server.closed)).toBeUndefined();
  expect(await readToEnd(server.messages())).toEqual({ bytes: upTo(BUFFERS.count) });
}

eachDevice(({ host, iwarp }) => {
  const connect = () => pair(host, { queuePair: { messages: BUFFERS } });

  test('an iterator of messages that was left takes nothing more', async () => {
    const { client, server } = await connect();
    await expectLeftIteratorsTakeNothing(server, (data) => client.send(data));
  });

  test('leaving one iterator does not disturb another that waits', async () => {
    const { client, server } = await connect();
    const [left, staying] = [server.messages(), server.messages()];
    const waiting = Promise.all([left.next(), staying.next()]);
    await left.return();
    await client.send(Buffer.of(7));
    expect(await soon(waiting)).toMatchObject([END, { value: { data: Buffer.of(7) } }]);
  });

  test.each(['return()', 'throw()'])(
    'an iterator of a listener that was left by %s takes no request',
    async (exit) => {
      const listener = own(await rdma.listen({ host, port: 0 }));
      const left = listener[Symbol.asyncIterator]();
      const waiting = left.next().catch(() => END);
      await soon(EXITS[exit](left));
      expect(await soon(waiting)).toEqual(END);
      const connecting = rdma.connect({ host, port: listener.address().port });
      await own((await soon(listener[Symbol.asyncIterator]().next())).value).accept();
      expect([own(await connecting).state, await left.next()]).toEqual(['connected', END]);
    },
  );

  test('a getRequest() that was aborted takes no request', async () => {
    const controller = new AbortController();
    const queuePair = () => (controller.abort(), {});
    const listener = own(await rdma.listen({ host, port: 0, queuePair }));
    const left = outcomeOf(listener.getRequest({ signal: controller.signal }));
    const connecting = rdma.connect({ host, port: listener.address().port });
    expect(await soon(left)).toBe('ABORT_ERR');
    await own(await soon(listener.getRequest())).accept();
    expect(own(await connecting).state).toBe('connected');
  });

  test.each([
    ['send', (conn) => conn.send(Buffer.of(1))],
    ['write', (conn, local, remote) => conn.write(local, remote)],
    ['read', (conn, local, remote) => conn.read([local], remote)],
  ])('closed reports a %s that destroy() dropped', (_, start) => expectDropReported(host, start));

  test('closed gives a failure exactly when a post call got one', async () => {
    for (const waits of [false, true]) {
      const { client, server } = await pair(host);
      const { remote } = server.pd.allocate(1 << 16, { remoteRead: true });
      const local = client.pd.allocate(1 << 16);
      const statuses = [];
      client.qp.onCompletion = (_, status) => statuses.push(status);
      for (const id of upTo(20)) client.qp.postRead(id, local, 0, 1 << 16, remote, 0);
      if (waits) await client.read(local, remote);
      client.destroy();
      const failure = await client.closed;
      expect(statuses).toHaveLength(20);
      expect(failure?.code).toBe(statuses.some(Boolean) ? 'ERR_RDMA_CLOSED' : undefined);
    }
  });

  test('flushed receives, and a send aborted before it was posted, are no failure', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 1 } });
    const { remote } = server.pd.allocate(8, { remoteRead: true });
    const local = client.pd.allocate(8);
    const controller = new AbortController();
    const work = [
      client.recv(local),
      client.read(local, remote),
      client.send(local, { signal: controller.signal }),
    ].map(outcomeOf);
    controller.abort();
    await work[1];
    client.destroy();
    expect(await Promise.all(work)).toEqual(['ERR_RDMA_FLUSHED', 'done', 'ABORT_ERR']);
    expect(await Promise.all([client.closed, server.closed])).toEqual([undefined, undefined]);
  });

  test('a burst beyond count arrives whole, or fails the receiver', async () => {
    await expectBurstReadOrReported(await connect(), iwarp);
  });

  test('a peer that fills every buffer and closes is no failure', async () => {
    await expectFullBuffersEndCleanly(await connect());
  });

  test('a peer that fills every buffer again and again is no failure', async () => {
    const { client, server } = await connect();
    const messages = server.messages();
    for (let round = 0; round < 5; round++) {
      await Promise.all(upTo(BUFFERS.count).map((i) => client.send(Buffer.of(i))));
      for (const i of upTo(BUFFERS.count)) expect((await messages.next()).value.data[0]).toBe(i);
    }
    await expectFullBuffersEndCleanly({ client, server });
  });
});

eachDeviceWith('sharedReceiveQueues', ({ device, host, iwarp }) => {
  function connect() {
    const srq = domainOn(device).createSharedReceiveQueue({ messages: BUFFERS });
    return pair(host, { serverQueuePair: { srq } });
  }

  test('an iterator on a shared pool that was left takes nothing more', async () => {
    const { client, server } = await connect();
    await expectLeftIteratorsTakeNothing(server, (data) => client.send(data));
  });

  test('a burst beyond a shared pool arrives whole, or fails the receiver', async () => {
    await expectBurstReadOrReported(await connect(), iwarp);
  });

  test('a peer that fills a shared pool and closes is no failure', async () => {
    await expectFullBuffersEndCleanly(await connect());
  });
});

eachDeviceWith('atomics', ({ host }) => {
  test('closed reports an atomic that destroy() dropped', () =>
    expectDropReported(host, (conn, _, remote) => conn.fetchAdd(remote, 1n)));
});

eachDeviceWith('memoryWindowsType2', ({ host }) => {
  test('closed reports a bind that destroy() dropped while it waited for a slot', async () => {
    const { client } = await pair(host, { queuePair: { maxSendWr: 1 } });
    const region = client.pd.allocate(8, { windows: true });
    const [, waiting] = upTo(2).map(() =>
      outcomeOf(client.pd.createMemoryWindow().bind(client, region, { remoteRead: true })),
    );
    client.destroy();
    expect([await waiting, (await client.closed).code]).toEqual([
      'ERR_RDMA_FLUSHED',
      'ERR_RDMA_CLOSED',
    ]);
  });
});

eachDeviceButIwarp(({ host }) => {
  test('an iterator of datagrams that was left takes nothing more', async () => {
    const endpoint = own(await rdma.createDatagramEndpoint({ host }));
    const itself = await endpoint.resolve({ host, port: endpoint.address().port });
    await expectLeftIteratorsTakeNothing(endpoint, (data) => endpoint.send(data, itself));
  });

  test('closed reports a send that close() dropped during the handshake', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const { port } = listener.address();
    const client = own(await rdma.resolve({ host, port, queuePair: { messages: BUFFERS } }));
    const work = [client.connect(), client.send(Buffer.of(1))].map(outcomeOf);
    await soon(client.close());
    expect(await Promise.all(work)).toEqual(['ERR_RDMA_CLOSED', 'ERR_RDMA_FLUSHED']);
    expect((await client.closed)?.code).toBe('ERR_RDMA_CLOSED');
    expect(await readToEnd(client.messages())).toEqual({ bytes: [] });
  });

  test('closed reports a send that was outstanding when the peer left', async () => {
    const { client, server } = await pair(host);
    const sent = outcomeOf(client.send(Buffer.of(1)));
    await server.close();
    expect([await sent, (await client.closed)?.code, await server.closed]).toEqual([
      'ERR_RDMA_FLUSHED',
      'ERR_RDMA_DISCONNECTED',
      undefined,
    ]);
  });
});

eachDeviceButIwarp(({ host, device }) => {
  /** The peer posts no receive, so the send stays outstanding. */
  function stuckSend(conn) {
    const region = conn.pd.allocate(1);
    void outcomeOf(conn.send(region));
    return region;
  }

  test('the closed of a context, a domain and a queue show the sends that they cut off', async () => {
    for (const which of ['context', 'pd', 'cq']) {
      const context = own(rdma.openDevice(device));
      const parents = {
        context,
        pd: context.createProtectionDomain(),
        cq: context.createCompletionQueue(),
      };
      const queuePair = { pd: parents.pd, sendCq: parents.cq, recvCq: parents.cq };
      const { client } = await pair(host, { queuePair, serverQueuePair: {} });
      stuckSend(client);
      await parents[which].close({ timeout: 10 });
      expect((await client.closed).code).toBe('ERR_RDMA_TIMEOUT');
      expect(await parents[which].closed).toBe(await client.closed);
    }
  });

  test("a region's closed shows the work that its deadline failed", async () => {
    const { client } = await pair(host);
    const region = stuckSend(client);
    await region.close({ timeout: 10 });
    expect((await region.closed).message).toMatch(/work on this queue still used it/);
  });

  test("a reconnecting client's closed shows the sends that it cut off", async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const setup = (conn) => conn.connect().then(() => conn);
    const client = own(rdma.reconnect({ host, port: listener.address().port, setup }));
    await own(await listener.getRequest()).accept();
    stuckSend(await client.get());
    await client.close({ timeout: 10 });
    expect((await client.closed).code).toBe('ERR_RDMA_TIMEOUT');
  });
});
