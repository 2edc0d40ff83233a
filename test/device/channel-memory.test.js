/** What a channel does with registered memory, and what a peer can reach of it. */
const { once } = require('node:events');
const {
  anyDevice,
  eachDevice,
  eventually,
  failureOf,
  inChild,

  own,
  testLogic,
} = require('../support');
const { patternOf, rdma, simulator, sized } = require('../support');
const { channelKit, heldHandler } = require('../support/channels');
const { intercept } = require('../support/injection');
const { frame, frameReader, HELLO } = require('../support/raw-channel');

const [KiB, MiB] = [1 << 10, 1 << 20];
const echo = { onRequest: (data) => data };
const pinned = () => rdma.budget.usage().pinnedBytes.used;
const domainOn = (device) => own(rdma.openDevice(device)).createProtectionDomain();

/** Speaks the packets of docs/channel-wire.md. It returns each credit with its next packet. */
async function rawClient(host, server, privateData = Buffer.from('NRCH')) {
  const queuePair = { messages: { size: 4096, count: 8 } };
  const conn = own(
    await rdma.connect({ host, port: server.address().port, privateData, queuePair }),
  );
  const reader = frameReader();
  let owed = 0;
  const packet = (credits, bytes) => conn.send(Buffer.concat([Buffer.of(credits, 0, 0, 0), bytes]));
  const read = async () => {
    for await (const { data } of conn.messages()) {
      owed++;
      reader.push(data.subarray(4));
    }
  };
  read().catch(() => {});
  const send = (...frames) => packet([owed, (owed = 0)][0], Buffer.concat(frames));
  const failure = once(server, 'channelError').then(([error]) => error);
  return { ...reader, conn, packet, send, failure };
}

eachDevice(({ host, device }) => {
  const kit = channelKit(host);

  test('registered memory of any domain is written from and to with no copy, and then left', async () => {
    const pool = domainOn(device).createPool({ bytes: 3 * MiB });
    const [data, into, stored] = await Promise.all([1, 2, 3].map(() => pool.take(MiB)));
    patternOf(MiB, 1).copy(data.buffer);
    patternOf(MiB, 2).copy(stored.buffer);
    const expected = Buffer.from(stored.buffer);
    const onRequest = (request, { finished }) => {
      if (request.length > 0) return String(request.equals(patternOf(MiB, 1)));
      void finished.then(() => stored.release());
      return stored;
    };
    const { client } = await kit.pair({ onRequest });
    const buffers = [];
    intercept('allocateRegion', (allocate, ...args) => (buffers.push(args[1]), allocate(...args)));
    const reply = await client.request('', { into });
    expect([reply.equals(expected), reply.byteOffset, buffers]).toEqual([true, MiB, []]);

    const checked = client.request(data);
    data.release();
    into.release();
    expect(String(await checked)).toBe('true');
    // Only the receiver, whose Buffer is not registered, has pinned any.
    expect(new Set(buffers).size).toBe(1);
    await eventually(() => pool.available === 3 * MiB);
    expect((await failureOf(client.request(data))).message).toMatch(/released/);
  });

  test('an abort settles only when the peer can no longer write to the memory', async () => {
    const into = domainOn(device).allocate(2 * MiB);
    const server = await kit.listen();
    const peer = await rawClient(host, server);
    await peer.send(HELLO);
    await peer.next('hello');
    const [channel] = server.channels;
    const controller = new AbortController();
    const call = failureOf(
      channel.request('', { into: into.slice(MiB), signal: controller.signal }),
    );
    await peer.send(frame('reply', (await peer.next('request')).id, 256 * KiB));
    const remote = rdma.RemoteRegion.fromBytes((await peer.next('grant')).payload);
    controller.abort();
    await peer.next('refuse');
    expect(channel.stats().pending).toBe(1);
    await peer.conn.write(Buffer.from('in time'), remote);
    await peer.send(frame('written', 0, 256 * KiB));
    expect([(await call).name, channel.state]).toEqual(['AbortError', 'connected']);

    void peer.conn.write(Buffer.from('too late'), remote).catch(() => {});
    await channel.closed;
    expect(into.buffer.toString('latin1', MiB, MiB + 8)).toBe('in time\0');
  });
});

anyDevice(({ host, device }) => {
  const kit = channelKit(host);

  test('a piece that the peer claims to have written, and has not, holds zeros', async () => {
    const into = domainOn(device).allocate(256 * KiB + 1);
    into.buffer.fill('an earlier secret');
    const server = await kit.listen();
    const peer = await rawClient(host, server);
    await peer.send(HELLO);
    await peer.next('hello');
    const call = [...server.channels][0].request('', { into });
    await peer.send(frame('reply', (await peer.next('request')).id, 256 * KiB));
    await peer.send(frame('written', 0, (await peer.next('grant')).length));
    expect([(await call).equals(Buffer.alloc(256 * KiB)), into.buffer.at(-1) > 0]).toEqual([
      true,
      true,
    ]);
  });

  test.each([
    [
      'before its range',
      (conn, { address, rkey }) =>
        conn.write(
          Buffer.alloc(8, 1),
          new rdma.RemoteRegion({ address: address - 8n, rkey, length: 8 }),
        ),
    ],
    ['by a read', (conn, remote) => conn.read(conn.pd.allocate(8), remote)],
  ])("a grant's key opens nothing %s", async (_, reach) => {
    const into = domainOn(device).allocate(MiB);
    const server = await kit.listen();
    const peer = await rawClient(host, server);
    await peer.send(HELLO);
    await peer.next('hello');
    const call = failureOf([...server.channels][0].request('', { into: into.slice(100) }));
    await peer.send(frame('reply', (await peer.next('request')).id, 256 * KiB));
    const remote = rdma.RemoteRegion.fromBytes((await peer.next('grant')).payload);
    void reach(peer.conn, remote).catch(() => {});
    expect([(await call).code, into.buffer.indexOf(1)]).toEqual(['ERR_RDMA_DISCONNECTED', -1]);
  });

  test.each([
    ['credits that were never used', (peer) => peer.packet(1, HELLO), /never used/],
    ['a packet with no header', (peer) => peer.conn.send(Buffer.alloc(3)), /too short/],
  ])('%s end the channel', async (_, misbehave, message) => {
    const peer = await rawClient(host, await kit.listen());
    void misbehave(peer).catch(() => {});
    expect((await peer.failure).message).toMatch(message);
  });

  test('a client or a server of another protocol is told so at once', async () => {
    const server = await kit.listen();
    const reported = once(server, 'channelError');
    expect((await failureOf(rawClient(host, server, Buffer.from('HTTP')))).code).toBe(
      'ERR_RDMA_REJECTED',
    );
    expect((await reported)[0].code).toBe('ERR_RDMA_PROTOCOL');
    const listener = own(await rdma.listen({ host, port: 0 }));
    listener
      .getRequest()
      .then((conn) => own(conn).accept())
      .catch(() => {});
    expect((await failureOf(kit.connect(listener.address().port))).code).toBe('ERR_RDMA_PROTOCOL');
  });

  test('what a transfer pinned is given back, and with nothing to pin it still arrives', async () => {
    const before = pinned();
    const { client } = await kit.pair(echo);
    const idle = pinned();
    const data = patternOf(600 * KiB);
    await client.request(data);
    expect(pinned()).toBeGreaterThan(idle);
    await eventually(() => pinned() === idle);
    if (!simulator) expect(idle - before).toBe(2 * 60 * KiB);

    const into = domainOn(device).allocate(data.length);
    rdma.budget.set({ pinnedBytes: pinned() });
    expect((await client.request(data, { into })).equals(data)).toBe(true);
  });

  test('keep-alive is on', async () => {
    const setKeepAlive = [];
    const { Connection } = require('../../dist/lib/cm/connection');
    for (const call of ['connect', 'accept'])
      setKeepAlive.push(jest.spyOn(Connection.prototype, call));
    await kit.pair(heldHandler());
    const intervals = setKeepAlive.map((spy) => spy.mock.calls[0][0].keepAlive);
    jest.restoreAllMocks();
    expect(intervals).toEqual([5000, 5000]);
  });

  test('50 idle channels and a huge message fit in 8 MiB of memlock, for an ordinary user', async () => {
    const scenario = async (
      { becomeOrdinaryUser, rdma, rdmaChannel, simulator },
      { host, size, count },
    ) => {
      if (!simulator) becomeOrdinaryUser();
      const onRequest = (data) => String([data.length, data.at(-1)]);
      const server = await rdmaChannel.listenChannels({
        host,
        port: 0,
        onRequest,
        timeout: 100_000,
      });
      const connect = () =>
        rdmaChannel.connectChannel({ host, port: server.address().port, timeout: 100_000 });
      const huge = Buffer.alloc(size).fill(7, size - 1);
      const first = await connect();
      const reply = String(await first.request(huge));
      const all = [first];
      while (all.length < count) all.push(await connect());
      const { limit } = rdma.budget.usage().pinnedBytes;
      await Promise.all([server, ...all].map((each) => each.close({ timeout: 100_000 })));
      return { reply, limit, left: rdma.budget.usage().pinnedBytes.used };
    };
    const prefix = ['prlimit', `--memlock=${8 * MiB}`];
    if (process.getuid() === 0) prefix.push('setpriv', '--bounding-set=-ipc_lock');
    const size = sized(12 * MiB, 2 ** 30);
    // Both ends are in one process, and where queues are pinned too, they count for 50.
    const input = { host, size, count: simulator ? 25 : sized(25, 50) };
    expect(await inChild(scenario, input, { prefix })).toEqual({
      reply: `${size},7`,
      limit: 8 * MiB,
      left: 0,
    });
  }, 900_000);

  testLogic('a shared port spreads channels over worker threads', async () => {
    const { Worker } = require('node:worker_threads');
    const probe = await kit.listen();
    const { port } = probe.address();
    await probe.close();
    const serve = `require(${JSON.stringify(require.resolve('../../dist/lib/channel'))})
      .listenChannels({ ...require('node:worker_threads').workerData, shared: true, onRequest: () => 'worker' })
      .then(() => require('node:worker_threads').parentPort.postMessage('listening'))`;
    await kit.listen({ port, shared: true, onRequest: () => 'main' });
    const worker = new Worker(serve, { eval: true, workerData: { host, port } });
    try {
      await once(worker, 'message');
      const ask = async () => String(await (await kit.connect(port)).request(''));
      expect([await ask(), await ask()].sort()).toEqual(['main', 'worker']);
    } finally {
      await worker.terminate();
    }
  });
});
