const support = require('./lifecycle-support');
const { domainOn, anyDevice, eachDeviceButIwarp, anyDeviceWith, echoServer, outcomeOf } = support;
const { own, ownUntilDestroyed, pair, rdma, readToEnd, sleep, soon, upTo } = support;

const FOR_EVER = { timeout: Infinity };
const BRIEFLY = { timeout: 20 };

anyDevice(({ device, host }) => {
  test('close() refuses new work of every kind, and completes what it had taken', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 2 } });
    const { remote } = server.pd.allocate(8, { remoteRead: true, remoteWrite: true });
    const local = client.pd.allocate(8);
    const taken = upTo(20).map(() => outcomeOf(client.read(local, remote)));
    const closing = client.close(FOR_EVER);
    const { qp } = client;
    const refused = [
      client.send(Buffer.of(1)),
      client.write(local, remote),
      client.read(local, remote),
      client.recv(local),
    ].map(outcomeOf);
    expect([
      qp.postSend(0, local, 0, 8),
      qp.postWrite(0, local, 0, 8, remote, 0),
      qp.postRead(0, local, 0, 8, remote, 0),
      qp.postRecv(0, local, 0, 8),
    ]).toEqual(Array(4).fill(false));
    await soon(closing);
    expect(await Promise.all(refused)).toEqual(Array(4).fill('ERR_RDMA_CLOSED'));
    expect(await Promise.all(taken)).toEqual(Array(20).fill('done'));
    expect(await client.closed).toBeUndefined();
  });

  test.each([
    ['its own', ({ region }) => region],
    ["its domain's", ({ pd }) => pd],
    ["its context's", ({ pd }) => pd.context],
  ])('%s later close() shortens the deadline of a region', async (_, choose) => {
    const pd = domainOn(device);
    const region = pd.allocate(8);
    const { server } = await pair(host, { serverQueuePair: { pd } });
    const received = outcomeOf(server.recv(region));
    void region.close(FOR_EVER);
    await soon(choose({ pd, region }).close(BRIEFLY));
    expect(await received).toBe('ERR_RDMA_FLUSHED');
  });

  test('a later close() does not put off the deadline of a region', async () => {
    const { server } = await pair(host);
    const region = server.pd.allocate(8);
    const received = outcomeOf(server.recv(region));
    void region.close(BRIEFLY);
    await soon(region.close(FOR_EVER));
    expect(await received).toBe('ERR_RDMA_FLUSHED');
  });

  test('probes that are under way when either side leaves are no failure', async () => {
    for (const ending of ['close', 'destroy', 'close', 'destroy']) {
      const probing = { keepAlive: 1 };
      const { client, server } = await pair(host, { connect: probing, accept: probing });
      await sleep(10);
      void client[ending]();
      expect(await soon(Promise.all([client.closed, server.closed]))).toEqual([
        undefined,
        undefined,
      ]);
    }
  });
});

support.eachDevice(
  ({ host }) => {
    test('work that TCP refuses is flushed, and a probe that it refuses is no failure', async () => {
      const scenario = async ({ connectedPair, failureOf }, host) => {
        const idle = await connectedPair(host);
        idle.client.setKeepAlive(1);
        const probed = await idle.client.closed;

        const { client, server } = await connectedPair(host);
        const { remote } = server.pd.allocate(8, { remoteWrite: true });
        const written = await failureOf(client.write(client.pd.allocate(8), remote));
        const closed = await client.closed;
        await Promise.all([idle.server.closed, server.closed]);
        return [probed?.message ?? 'no failure', written.code, closed.code];
      };
      const env = support.preloading('refused_writes');
      expect(await support.inChild(scenario, host, { env })).toEqual([
        'no failure',
        'ERR_RDMA_FLUSHED',
        'ERR_RDMA_DISCONNECTED',
      ]);
    });
  },
  ({ device }) => device === 'siw0',
);

// These need a send that waits for its receive, and on iWARP none does.
eachDeviceButIwarp(({ device, host, capabilities }) => {
  const withSrq = (...row) => (capabilities.sharedReceiveQueues ? [row] : []);
  const FEW = { messages: { size: 8, count: 2 } };

  test.each(['a reader', 'no reader'])(
    'with %s, close() takes the replies that its sends depend on',
    async (who) => {
      const { port } = own(await echoServer(host, { queuePair: FEW }));
      const client = ownUntilDestroyed(await rdma.connect({ host, port, queuePair: FEW }));
      const reading = who === 'a reader' ? readToEnd(client.messages()) : undefined;
      const sends = upTo(30).map((i) => outcomeOf(client.send(Buffer.of(i))));
      await soon(client.close(FOR_EVER));
      expect(await Promise.all(sends)).toEqual(Array(30).fill('done'));
      const { bytes, error } = await (reading ?? readToEnd(client.messages()));
      expect([bytes, error, await client.closed]).toEqual([
        upTo(bytes.length),
        undefined,
        undefined,
      ]);
      // The server holds at most twice its count of messages unanswered, and is answering one.
      expect(bytes.length).toBeGreaterThanOrEqual(25);
    },
  );

  test.each([
    ['its domain', 'pd'],
    ['its context', 'context'],
    ...withSrq('its shared receive queue', 'srq'),
  ])('a connection that closes with %s goes on receiving too', async (_, parent) => {
    const { port } = own(await echoServer(host, { queuePair: FEW }));
    const pd = domainOn(device);
    const srq = parent === 'srq' ? pd.createSharedReceiveQueue(FEW) : undefined;
    const client = await rdma.connect({ host, port, queuePair: srq ? { srq } : { pd, ...FEW } });
    const sends = upTo(30).map((i) => outcomeOf(client.send(Buffer.of(i))));
    await soon({ pd, srq, context: pd.context }[parent].close(FOR_EVER));
    expect(await Promise.all(sends)).toEqual(Array(30).fill('done'));
    expect(await client.closed).toBeUndefined();
  });

  test('two sides that close with full buffers do not wait for each other', async () => {
    const ends = Object.values(await pair(host, { queuePair: FEW })).map(ownUntilDestroyed);
    const sends = ends.map((end) => upTo(20).map((i) => outcomeOf(end.send(Buffer.of(i)))));
    await soon(Promise.all(ends.map((end) => end.close(FOR_EVER))));
    for (const [side, end] of ends.entries()) {
      const sent = (await Promise.all(sends[side])).filter((outcome) => outcome === 'done').length;
      const { bytes } = await readToEnd(ends[1 - side].messages());
      expect(bytes.slice(0, sent)).toEqual(upTo(sent));
      expect((await end.closed) === undefined).toBe(sent === 20);
    }
  });

  /** A connection on shared resources, with a send that never completes. */
  async function stuck() {
    const pd = domainOn(device);
    const cq = pd.context.createCompletionQueue();
    const srq = capabilities.sharedReceiveQueues
      ? pd.createSharedReceiveQueue({ maxRecvWr: 1 })
      : undefined;
    const { server: conn } = await pair(host, { serverQueuePair: { pd, sendCq: cq, srq } });
    const sent = outcomeOf(conn.send(Buffer.of(1)));
    return { conn, qp: conn.qp, pd, cq, srq, context: pd.context, sent };
  }

  test.each([
    ['conn', 'qp'],
    ['conn', 'pd'],
    ['conn', 'cq'],
    ...withSrq('conn', 'srq'),
    ['conn', 'context'],
    ['pd', 'conn'],
    ['pd', 'context'],
    ['context', 'context'],
  ])('after %s.close(), %s.close() shortens the deadline', async (first, second) => {
    const parts = await stuck();
    const closing = parts[first].close(FOR_EVER);
    await soon(Promise.all([closing, parts[second].close(BRIEFLY)]));
    expect([await parts.sent, (await parts.conn.closed).code]).toEqual([
      'ERR_RDMA_FLUSHED',
      'ERR_RDMA_TIMEOUT',
    ]);
  });

  test("no later close(), not even a parent's, puts off the deadline", async () => {
    const { conn, pd, context } = await stuck();
    void conn.close(BRIEFLY);
    await soon(Promise.all([conn, pd, context].map((each) => each.close(FOR_EVER))));
    expect((await conn.closed).code).toBe('ERR_RDMA_TIMEOUT');
  });

  test.each(['connection', 'client'])(
    'a reconnecting client shortens the deadline that the %s had',
    async (first) => {
      const listener = own(await rdma.listen({ host, port: 0 }));
      const setup = async (conn) => (await conn.connect(), conn);
      const { port } = listener.address();
      const client = ownUntilDestroyed(rdma.reconnect({ host, port, setup }));
      await own(await listener.getRequest()).accept();
      const connection = await client.get();
      const sent = outcomeOf(connection.send(Buffer.of(1)));
      void { connection, client }[first].close(FOR_EVER);
      await soon(client.close(BRIEFLY));
      expect(await sent).toBe('ERR_RDMA_FLUSHED');
    },
  );
});

anyDeviceWith('memoryWindowsType2', ({ host }) => {
  test('a later close() shortens the deadline of a window whose bind waits', async () => {
    const { client } = await pair(host, { queuePair: { maxSendWr: 1 } });
    ownUntilDestroyed(client);
    const window = client.pd.createMemoryWindow({ type: 2 });
    const region = client.pd.allocate(8, { windows: true });
    void outcomeOf(client.send(Buffer.of(1)));
    const bound = outcomeOf(window.bind(client, region, { remoteRead: true }));
    void window.close(FOR_EVER);
    await soon(window.close(BRIEFLY));
    expect(await bound).toBe('ERR_RDMA_FLUSHED');
  });
});
