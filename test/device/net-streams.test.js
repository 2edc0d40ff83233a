const { createHash, randomBytes } = require('node:crypto');
const diagnostics = require('node:diagnostics_channel');
const { once } = require('node:events');
const tcp = require('node:net');
const { echo, errorOf, historyOf, readAll, streamKit } = require('../support/streams');
const support = require('../support');
const { intercept } = require('../support/injection');
const { onlyIf } = require('../support/only-if');
const { eachDevice, inChild, own, rdma, rdmaNet, seededRandom, sleep, startScenario, testLogic } =
  support;
const { sized } = support;

const noise = randomBytes(1 << 20);

/** Writes `total` bytes in pieces of every order of magnitude, and gives their digest. */
async function writeAtRandom(socket, random, total) {
  const hash = createHash('md5');
  for (let left = total; left > 0;) {
    const size = Math.min(left, Math.floor(2 ** (random() ** 2 * 18.5)));
    const start = Math.floor(random() * (noise.length - size));
    const piece = noise.subarray(start, start + size);
    left -= size;
    hash.update(piece);
    if (!socket.write(piece)) await once(socket, 'drain');
    if (random() < 0.2) await new Promise(setImmediate);
  }
  socket.end();
  return hash.digest('hex');
}

async function readWithStalls(socket, random) {
  const hash = createHash('md5');
  socket.on('data', (chunk) => {
    hash.update(chunk);
    if (random() < 0.03) setTimeout(() => socket.resume(), random() * 40, socket.pause());
  });
  await once(socket, 'end');
  return hash.digest('hex');
}

eachDevice(({ host, host6, iwarp, testOnce }) => {
  const { connect, createServer, pair, serve, unusedPort } = streamKit(rdmaNet, host);

  test.each([
    [1, {}, sized(3 << 20, 6 << 20)],
    [
      2,
      { sendBufferSize: 4099, receiveBufferSize: 10_001, noDelay: true },
      sized(200_000, 1 << 20),
    ],
    [3, { sendBufferSize: 1 << 20, receiveBufferSize: 70_000 }, sized(3 << 19, 3 << 20)],
  ])('seed %d: random writes and stalls both ways keep every byte', async (seed, sizes, total) => {
    const options = { allowHalfOpen: true, ...sizes };
    const { client, peer } = await pair({ ...options, client: options });
    const random = (stream) => seededRandom(seed * 7919 + stream * 104_729);
    const [sent, received] = await Promise.all([
      Promise.all([client, peer].map((socket, i) => writeAtRandom(socket, random(i), total))),
      Promise.all([peer, client].map((socket, i) => readWithStalls(socket, random(2 + i)))),
    ]);
    expect(received).toEqual(sent);
    expect([client.bytesRead, peer.bytesRead]).toEqual([total, total]);
  });

  const mebibytes = sized(64, 256);
  testOnce(
    `${mebibytes} MiB arrive intact, with flat memory`,
    async () => {
      const scenario = async ({ rdmaNet }, { host, mebibytes }) => {
        const { once } = require('node:events');
        const MIB = 1 << 20;
        const block = require('node:crypto').randomBytes(MIB + 257);
        const twice = Buffer.concat([block, block]);
        const server = rdmaNet.createServer().listen(0, host);
        await once(server, 'listening');
        const client = rdmaNet.connect(server.address().port, host);
        const [peer] = await once(server, 'connection');
        const result = { received: 0, intact: true, held: [] };
        peer.on('data', (chunk) => {
          const at = result.received % block.length;
          result.intact &&= chunk.equals(twice.subarray(at, at + chunk.length));
          result.received += chunk.length;
        });
        for (let i = 0; i < mebibytes; i++) {
          const at = (i * MIB) % block.length;
          if (!client.write(twice.subarray(at, at + MIB))) await once(client, 'drain');
          if (i % 4 === 3) globalThis.gc({ type: 'minor' });
          if (i % 8 === 7) result.held.push(process.memoryUsage.rss() / MIB);
        }
        await once((client.end(), server.close()), 'close');
        return result;
      };
      const env = { ...process.env, ASAN_OPTIONS: 'detect_leaks=0:quarantine_size_mb=1' };
      const { held, ...result } = await inChild(
        scenario,
        { host, mebibytes },
        { flags: ['--expose-gc'], env },
      );
      expect(result).toEqual({ received: mebibytes << 20, intact: true });
      expect(Math.max(...held) - held[0]).toBeLessThan(32);
    },
    300_000,
  );

  test('a stalled reader holds no more than its buffer and one chunk', async () => {
    const { client, peer } = await pair({ pauseOnConnect: true, highWaterMark: 1 });
    let accepted = 0;
    const writeOn = () =>
      client.write(Buffer.alloc(8192), (error) => error || (accepted++, writeOn()));
    writeOn();
    await support.eventually(() => accepted >= 16);
    await sleep(500);
    expect(accepted * 8192).toBeLessThanOrEqual((128 + 64) << 10);
    expect(peer.readableLength).toBeLessThanOrEqual(64 << 10);
  });

  test('small writes of one turn travel as two messages', async () => {
    const connected = [];
    const channel = require('node:diagnostics_channel').channel('node-rdma:connection:connected');
    const record = ({ connection }) => connected.push(connection);
    channel.subscribe(record);
    const { client, peer } = await pair({ client: { noDelay: true } });
    channel.unsubscribe(record);
    for (let i = 0; i < 1000; i++) client.write('0123456789');
    expect((await readAll((client.end(), peer))).length).toBe(10_000);
    // Grants and the shutdown count too.
    for (const conn of connected) expect(conn.stats().receiveCompletions).toBeLessThan(8);
    expect(connected).toHaveLength(2);
  });

  test('a peer that dies mid-stream is an error, after its data', async () => {
    const { server, port } = await serve();
    const scenario = ({ rdmaNet }, to) => new Promise(() => rdmaNet.connect(to).write('partial'));
    const { child } = startScenario(scenario, { host, port });
    const [socket] = await once(server, 'connection');
    const endings = Promise.all([errorOf(socket), historyOf(socket)]);
    expect(String(await once(socket, 'data'))).toBe('partial');
    child.kill('SIGKILL');
    const [error, history] = await endings;
    expect(history).toEqual(['ECONNRESET', 'close true']);
    expect(error.cause).toBeInstanceOf(rdma.RdmaError);
  });

  testOnce(
    'an unref()ed socket lets the process exit, but only once its writes are out',
    async () => {
      const { server, port } = await serve();
      const scenario = async ({ rdmaNet }, to) => {
        rdmaNet.createServer().listen(0, to.host).unref();
        rdmaNet
          .connect(to)
          .unref()
          .end(Buffer.alloc(1 << 20));
        return 'left';
      };
      const result = inChild(scenario, { host, port });
      const [socket] = await once(server, 'connection');
      await sleep(300);
      expect((await readAll(socket)).length).toBe(1 << 20);
      expect(await result).toBe('left');
    },
  );

  testLogic('a handler that throws is an uncaught exception, and the stream goes on', async () => {
    const scenario = async ({ rdmaNet }, host) => {
      const { once } = require('node:events');
      const thrown = [];
      const fail = (name) => () => {
        throw new Error(name);
      };
      process.on('uncaughtException', ({ message }, origin) => thrown.push(`${origin} ${message}`));
      const server = rdmaNet.createServer((socket) => socket.end(Buffer.alloc(1 << 20)));
      await once(server.on('connection', fail('connection')).listen(0, host), 'listening');
      const client = rdmaNet.connect(server.address().port, host, fail('connect'));
      await once(client.on('data', () => {}).once('data', fail('data')), 'end');
      server.close();
      return { thrown: thrown.sort(), bytes: client.bytesRead };
    };
    expect(await inChild(scenario, host)).toEqual({
      thrown: ['connect', 'connection', 'data'].map((name) => `uncaughtException ${name}`),
      bytes: 1 << 20,
    });
  });

  test("a reset writes nothing into the memory of a paused socket's onread", async () => {
    const buffer = Buffer.alloc(2);
    const callback = jest.fn(() => false);
    const { client, peer } = await pair({ client: { onread: { buffer, callback } } });
    peer.write('abcd');
    await support.eventually(() => client.bytesRead > 0);
    peer.resetAndDestroy();
    expect((await errorOf(client)).code).toBe('ECONNRESET');
    expect([String(buffer), callback.mock.calls.length]).toEqual(['ab', 1]);
  });

  test('errors have the RdmaError as their cause', async () => {
    const refused = await errorOf(connect(await unusedPort()));
    expect(refused.cause).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'no-listener' });
    const { port } = await serve();
    const taken = await errorOf(createServer().listen(port, host));
    expect(taken.cause.code).toBe('ERR_RDMA_ADDRESS_IN_USE');
    const loopback = await errorOf(createServer().listen(0, '127.0.0.1'));
    expect(loopback).toMatchObject({ code: 'EADDRNOTAVAIL', cause: { code: 'ERR_RDMA_ADDRESS' } });
  });

  test('a server that never answers is ETIMEDOUT', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const error = await errorOf(connect(listener.address().port, { connectTimeout: 1500 }));
    expect(error).toMatchObject({ code: 'ETIMEDOUT', cause: { code: 'ERR_RDMA_TIMEOUT' } });
  });

  test('a client whose buffers do not fit is refused, and the server carries on', async () => {
    const { server, port } = await serve(echo, { receiveBufferSize: 2 << 20 });
    rdma.budget.set({ pinnedBytes: 1 << 20 });
    const [[error], refusal] = await Promise.all([
      once(server, 'requestError'),
      errorOf(connect(port)),
    ]);
    expect(error).toMatchObject({ code: 'ENOBUFS', cause: { code: 'ERR_RDMA_BUDGET' } });
    expect(refusal.code).toBe('ECONNREFUSED');
    rdma.budget.set({ pinnedBytes: null });
    expect(String(await readAll(connect(port).end('x')))).toBe('x');
  });

  test('blockList and ipv6Only keep clients out', async () => {
    const blockList = new rdmaNet.BlockList();
    blockList.addAddress(host);
    const { port } = await serve(echo, { blockList });
    expect((await errorOf(connect(port))).code).toBe('ECONNREFUSED');
    expect((await errorOf(connect(port, { blockList }))).code).toBe('ERR_IP_BLOCKED');
    const server = createServer({}, echo).listen({ host: '::', ipv6Only: true });
    await once(server, 'listening');
    expect((await errorOf(connect(server.address().port))).code).toBe('ECONNREFUSED');
    if (host6 === undefined) return;
    const client = connect(server.address().port, { host: host6 });
    expect([String(await readAll(client.end('x'))), client.remoteFamily]).toEqual(['x', 'IPv6']);
  });

  describe('the fallback', () => {
    const fallback = 'tcp';
    const exchange = async (socket) => [String(await readAll(socket.end('x'))), socket.transport];

    test('is not used where RDMA works', async () => {
      const { port } = await serve(echo, { fallback });
      const client = connect(port, { fallback });
      expect([await exchange(client), client.fallbackReason]).toEqual([['x', 'rdma'], undefined]);
    });

    test('reaches a plain TCP server, which is never dialled by iWARP', async () => {
      const plain = streamKit(tcp, host);
      const { server, port } = await plain.serve(echo);
      const onConnection = jest.fn();
      server.on('connection', onConnection);
      expect((await errorOf(connect(port))).code).toBe('ECONNREFUSED');
      expect(await exchange(connect(port, { fallback }))).toEqual(['x', 'tcp']);
      expect(onConnection).toHaveBeenCalledTimes(1);
    });

    test('serves a machine without RDMA, and turns iWARP clients away safely', async () => {
      const scenario = ({ rdmaNet }, host) =>
        new Promise(() => {
          const server = rdmaNet.createServer({ fallback: 'tcp' }, (socket) => socket.end('hi'));
          server.listen(0, host, () => console.log(`port ${server.address().port}`));
        });
      const env = { ...process.env, NODE_RDMA_ADDON: '/nonexistent' };
      const port = Number((await startScenario(scenario, host, { env }).printed(/port (\d+)/))[1]);
      // The bare API has no guard, as a client on another machine would have none.
      const refusal = await support.failureOf(rdma.connect({ host, port }));
      expect(refusal.reason).toBe(iwarp ? 'rejected' : 'no-listener');
      expect(String(refusal.privateData).includes('TCP only')).toBe(iwarp);
      const client = connect(port, { fallback });
      expect([String(await readAll(client)), client.transport]).toEqual(['hi', 'tcp']);
      expect(client.fallbackReason.code).toBe('ERR_RDMA_REJECTED');
    });

    onlyIf(iwarp, () => {
      test("is not taken for a full budget, since the port is an iWARP listener's", async () => {
        const { port } = await serve(echo, { fallback });
        rdma.budget.set({ queuePairs: 0 });
        expect((await errorOf(connect(port, { fallback }))).code).toBe('ENOBUFS');
      });
    });

    onlyIf(!iwarp, () => {
      test.each([
        [
          'nothing listened',
          () => new rdma.RdmaError('ERR_RDMA_REJECTED', '', { reason: 'no-listener' }),
        ],
        ['the host was silent', () => new rdma.RdmaError('ERR_RDMA_TIMEOUT', '')],
      ])('is left for RDMA if the server came up just after %s', async (_, failure) => {
        const { port } = await serve(echo, { fallback });
        const restore = intercept('connect', () => (restore(), Promise.reject(failure())));
        expect(await exchange(connect(port, { fallback }))).toEqual(['x', 'rdma']);
      });

      test.each([
        [
          "the client's queue pair",
          { queuePairs: 0 },
          {},
          'ERR_RDMA_BUDGET',
          'ERR_RDMA_NOT_CONNECTED',
        ],
        [
          "the client's buffers",
          { pinnedBytes: 1 << 14 },
          {},
          'ERR_RDMA_BUDGET',
          'ERR_RDMA_NOT_CONNECTED',
        ],
        ["the server's queue pair", { queuePairs: 1 }, {}, 'ERR_RDMA_REJECTED', 'ERR_RDMA_BUDGET'],
        [
          "the server's buffers",
          { pinnedBytes: 1 << 20 },
          { receiveBufferSize: 2 << 20 },
          'ERR_RDMA_REJECTED',
          'ERR_RDMA_BUDGET',
        ],
      ])(
        'is taken, and says why, when the budget refuses %s',
        async (_, limits, sizes, ...codes) => {
          const published = new Map();
          const record = ({ socket, reason }) => published.set(socket, reason);
          const { fallbacks } = rdma.metrics();
          diagnostics.subscribe('node-rdma:fallback', record);
          rdma.budget.set(limits);
          const { client, peer } = await pair({ fallback, ...sizes, client: { fallback } });
          echo(peer);
          expect(await exchange(client)).toEqual(['x', 'tcp']);
          diagnostics.unsubscribe('node-rdma:fallback', record);
          expect([client, peer].map(({ fallbackReason }) => fallbackReason.code)).toEqual(codes);
          expect([client, peer].map((each) => published.get(each).code)).toEqual(codes);
          expect(client.fallbackReason.message).toMatch(/budget/);
          expect(rdma.metrics().fallbacks).toBe(fallbacks + 2);
        },
      );

      onlyIf(support.simulator === undefined, () => {
        testLogic('is taken at the memlock limit', async () => {
          const scenario = async ({ becomeOrdinaryUser, rdmaNet }, host) => {
            const { once } = require('node:events');
            becomeOrdinaryUser();
            const server = rdmaNet.createServer({ fallback: 'tcp' }, (peer) => peer.pipe(peer));
            await once(server.listen(0, host), 'listening');
            const clients = [];
            while (clients.length < 3) {
              clients.push(rdmaNet.connect({ host, port: server.address().port, fallback: 'tcp' }));
              clients.at(-1).write('x');
              await once(clients.at(-1), 'data');
            }
            server.close();
            return clients.map((each) => [
              each.end().transport,
              /memlock/.test(each.fallbackReason),
            ]);
          };
          expect(
            await inChild(scenario, host, { prefix: ['prlimit', '--memlock=110000'] }),
          ).toEqual([
            ['rdma', false],
            ['tcp', true],
            ['tcp', true],
          ]);
        });
      });

      test('leaves a full budget as the error, where the server has no TCP port', async () => {
        const { port } = await serve(echo);
        rdma.budget.set({ queuePairs: 0 });
        expect((await errorOf(connect(port, { fallback }))).code).toBe('ENOBUFS');
      });

      test('lets one server take clients of both kinds', async () => {
        const { port } = await serve(echo, { fallback });
        expect(await exchange(streamKit(tcp, host).connect(port))).toEqual(['x', undefined]);
        expect(await exchange(connect(port))).toEqual(['x', 'rdma']);
      });
    });
  });
});
