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
const { patternOf, rdma, simulator, sized, sleep } = require('../support');
const { channelKit, echo, heldHandler, upTo } = require('../support/channels');
const { intercept } = require('../support/injection');
const { frame, hello, rawRdmaClient } = require('../support/raw-channel');

const [KiB, MiB] = [1 << 10, 1 << 20];
const pinned = () => rdma.budget.usage().pinnedBytes.used;
const domainOn = (device) => own(rdma.openDevice(device)).createProtectionDomain();

const rawClient = (host, server, privateData) => rawRdmaClient(host, server, own, privateData);

/** Counts the registrations, and the bytes that channels copy. */
function watchCosts() {
  const costs = { registrations: 0, copied: 0 };
  for (const name of ['allocateRegion', 'borrowRegion', 'shareRegion']) {
    intercept(name, (register, ...args) => (costs.registrations++, register(...args)));
  }
  const { Memory } = require('../../dist/lib/channel/memory');
  for (const name of ['read', 'write', 'range']) {
    const original = Memory.prototype[name];
    jest.spyOn(Memory.prototype, name).mockImplementation(function (offset, count, ...more) {
      costs.copied += count;
      return original.call(this, offset, count, ...more);
    });
  }
  return costs;
}

afterEach(() => jest.restoreAllMocks());

eachDevice(({ host, device }) => {
  const kit = channelKit(host);

  /** A call into `into` that the raw peer has announced a reply to, and has the grant for. */
  async function granted(into, options) {
    const peer = await rawClient(host, await kit.listen());
    const channel = await peer.logIn();
    const call = channel.request('', { into, ...options });
    call.catch(() => {});
    await peer.send(frame('reply', (await peer.next('request')).id, into.length));
    const bulk = await peer.joinBulk();
    return { peer, channel, call, bulk, grant: await peer.next('grant') };
  }

  test('registered memory moves with no copy and no registration once it has been used', async () => {
    const [ours, theirs] = [domainOn(device).createPool({ bytes: MiB }), kit.pool(MiB)];
    const size = 300 * KiB;
    const [data, into] = await Promise.all([ours.take(size), ours.take(size)]);
    const { client } = await kit.pair({ ...echo, pool: theirs });
    const other = await kit.pair({ ...echo, pool: theirs });
    const pages = (slice) => upTo(10).map((i) => slice.slice(30 * KiB * (9 - i), 30 * KiB));
    const callAll = async (seed) => {
      patternOf(size, seed).copy(data.buffer);
      const plain = await client.request(data, { into });
      expect([plain.equals(data.buffer), plain.byteOffset]).toEqual([true, size]);
      into.buffer.fill(0);
      await other.client.request(pages(data), { into: pages(into) });
      expect(into.buffer.equals(data.buffer)).toBe(true);
    };
    // Under emulation a bulk connection can take longer to open than a call waits for it.
    const costs = watchCosts();
    let seed = 0;
    await eventually(async () => {
      Object.assign(costs, { registrations: 0, copied: 0 });
      for (let i = 0; i < 3; i++) await callAll(seed++);
      expect(costs).toEqual({ registrations: 0, copied: 0 });
    });
    const checked = client.request(data);
    data.release();
    into.release();
    expect((await checked).equals(patternOf(size, seed - 1))).toBe(true);
    await eventually(() => ours.available === MiB && theirs.available === MiB);
    expect((await failureOf(client.request(data))).message).toMatch(/released/);
  });

  test('an abort takes the memory back from a peer that does not answer, and the channel lives on', async () => {
    const into = domainOn(device).allocate(256 * KiB);
    const controller = new AbortController();
    const { peer, channel, call, bulk } = await granted(into, { signal: controller.signal });
    controller.abort();
    expect([channel.stats().pending, (await failureOf(call)).name]).toEqual([1, 'AbortError']);
    await bulk.send(Buffer.alloc(256 * KiB, 1)).catch(() => {});
    await Promise.all([bulk.closed, peer.next('decline')]);
    expect([into.buffer.includes(1), channel.state]).toEqual([false, 'connected']);
  });

  test.each([
    ['comes short', (bulk) => bulk.send(Buffer.from('short'))],
    ['is skipped', (bulk) => bulk.send(Buffer.alloc(0))],
    ['loses its connection', (bulk) => bulk.destroy()],
  ])(
    'a piece that %s is asked for again, so a reply holds only what the peer sent',
    async (_, fail) => {
      const into = domainOn(device).allocate(17 * KiB);
      into.buffer.fill('an earlier secret');
      const { peer, call, bulk, grant } = await granted(into);
      await fail(bulk);
      const again = await peer.next('grant');
      expect([grant.connection, again]).toMatchObject([
        1,
        { connection: 0, offset: 0, segments: [17 * KiB] },
      ]);
      for (const i of upTo(6)) {
        await peer.send(
          frame('data', 0, Buffer.alloc(i < 5 ? 3 * KiB : 2 * KiB, 7)),
          frame('ping', i),
        );
        await peer.next('pong');
      }
      expect((await call).equals(Buffer.alloc(17 * KiB, 7))).toBe(true);
    },
  );
});

anyDevice(({ host, device }) => {
  const kit = channelKit(host);

  test('nothing that a channel registers has remote access', async () => {
    const access = [];
    const into = domainOn(device).allocate(MiB, { remoteWrite: true, remoteRead: true });
    for (const name of ['allocateRegion', 'borrowRegion', 'shareRegion']) {
      intercept(name, (register, ...args) => (access.push(args[1]), register(...args)));
    }
    const { client } = await kit.pair({ ...echo, pool: kit.pool(MiB) });
    await client.request(patternOf(300 * KiB), { into });
    const LOCAL_WRITE = 1;
    expect([...new Set(access)]).toEqual([LOCAL_WRITE]);
  });

  test('a bulk connection admits only the client that has its token', async () => {
    const peer = await rawClient(host, await kit.listen());
    await peer.logIn();
    await peer.send(frame('bulkAsk'));
    await eventually(() => peer.frames.some(({ type }) => type === 'bulkOffer'));
    const { length: port } = peer.frames.find(({ type }) => type === 'bulkOffer');
    const error = await failureOf(rdma.connect({ host, port, privateData: Buffer.alloc(16) }));
    expect([error.reason, (await peer.joinBulk()).state]).toEqual(['rejected', 'connected']);
  });

  test('a region that closes takes its second registration along, and its bytes still go', async () => {
    const { client } = await kit.pair({ ...echo, pool: kit.pool(MiB) });
    const pd = domainOn(device);
    const data = pd.allocate(2 * MiB);
    patternOf(2 * MiB).copy(data.buffer);
    await client.request(data.slice(0, 300 * KiB));
    const before = pinned();
    const call = client.request(data.slice(0, 600 * KiB));
    await data.close();
    expect(before - pinned()).toBeGreaterThan(2 * MiB);
    expect((await call).equals(patternOf(600 * KiB))).toBe(true);
  });

  test.each([
    ['too many receives', (peer) => peer.packet(24, hello()), /too many receives/],
    ['a packet with no header', (peer) => peer.conn.send(Buffer.alloc(7)), /too short/],
  ])('%s end the channel', async (_, misbehave, message) => {
    const peer = await rawClient(host, await kit.listen());
    void misbehave(peer).catch(() => {});
    expect((await peer.failure).message).toMatch(message);
  });

  test('a peer of version 1 gives an error that names both versions, on either side', async () => {
    const privateData = Buffer.from('NRCH');
    const server = await kit.listen();
    const reported = once(server, 'channelError');
    await failureOf(rawClient(host, server, privateData));
    const listener = own(await rdma.listen({ host, port: 0 }));
    listener
      .getRequest()
      .then((conn) => own(conn).accept({ privateData }))
      .catch(() => {});
    for (const { message } of [
      (await reported)[0],
      await failureOf(kit.connect(listener.address().port)),
    ]) {
      expect(message).toMatch(/version 1.*version 2/);
    }
  });

  test("a burst's memory goes back while a trickle continues", async () => {
    const { client } = await kit.pair(echo);
    const idle = pinned();
    const burst = () =>
      Promise.all(
        [MiB, ...upTo(20).map(() => 16 * KiB)].map((size) => client.request(patternOf(size))),
      );
    await eventually(async () => (await burst(), pinned() > idle + MiB));
    await eventually(async () => {
      await client.request(patternOf(17_000));
      await sleep(100);
      expect(pinned()).toBe(idle);
    });
    expect((await burst()).map((reply) => reply.equals(patternOf(reply.length)))).not.toContain(
      false,
    );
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
