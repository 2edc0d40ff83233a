/** How much a socket pins, as its traffic comes and goes. */
const { once } = require('node:events');
const { echo, readAll, streamKit } = require('../support/streams');
const {
  eachDevice,
  eventually,
  patternOf,
  rdma,
  rdmaNet,
  seededRandom,
  sleep,
} = require('../support');
const { sized, testLogic } = require('../support');
const { pinnedForQueues, pinnedForRegions } = require('../support/pinned');

const IDLE_BYTES = 32 << 10;
const BLOCK = patternOf(251 << 10);

eachDevice(({ host, device, testOnce }) => {
  const { connect, pair, serve } = streamKit(rdmaNet, host);
  const pinned = () => pinnedForRegions(device);
  const write = (socket, bytes) => new Promise((resolve) => socket.write(bytes, resolve));

  /** Counts what arrives, and checks that it continues the pattern of BLOCK. */
  function check(socket) {
    const seen = { bytes: 0, isIntact: true };
    socket.on('data', (chunk) => {
      seen.isIntact &&= chunk.equals(
        patternOf(chunk.length + 251)
          .subarray(seen.bytes % 251)
          .subarray(0, chunk.length),
      );
      seen.bytes += chunk.length;
    });
    return seen;
  }

  async function floodUntil(socket, isGrown) {
    await eventually(async () => (await write(socket, BLOCK), isGrown()), 60_000);
  }

  test('buffers grow for bulk, shrink when idle, and do both again', async () => {
    const { client, peer } = await pair();
    const seen = check(peer);
    for (let round = 0; round < 2; round++) {
      expect(pinned()).toBe(2 * IDLE_BYTES);
      await floodUntil(client, () => pinned() >= 2 * IDLE_BYTES + (256 << 10));
      await eventually(() => pinned() === 2 * IDLE_BYTES);
    }
    await readAll((client.end(BLOCK), peer));
    expect(seen).toEqual({ bytes: client.bytesWritten, isIntact: true });
  });

  testLogic(
    'sustained bulk gets 2 MiB on each side, which goes back during a trickle',
    async () => {
      const { client, peer } = await pair();
      const seen = check(peer);
      await floodUntil(client, () => pinned() >= 4 << 20);
      const random = seededRandom(1);
      await eventually(async () => {
        await write(client, BLOCK.subarray(0, 251 * Math.ceil(2 * random())));
        await sleep(40);
        return pinned() === 2 * IDLE_BYTES;
      });
      await readAll((client.end(BLOCK), peer));
      expect(seen).toEqual({ bytes: client.bytesWritten, isIntact: true });
    },
    120_000,
  );

  testOnce('buffers keep a size that was given, and do not grow into a tight budget', async () => {
    const sizes = { sendBufferSize: 1 << 15, receiveBufferSize: 1 << 15 };
    for (const options of [{ ...sizes, client: sizes }, {}]) {
      const { client, peer } = await pair({ ...options, allowHalfOpen: true });
      const { used } = rdma.budget.usage().pinnedBytes;
      if (options.client === undefined) rdma.budget.set({ pinnedBytes: used + (128 << 10) });
      await readAll((client.end(BLOCK), peer));
      expect(rdma.budget.usage().pinnedBytes.used).toBeLessThanOrEqual(used);
    }
  });

  testLogic(
    '200 idle sockets fit in 8 MiB, beside any queues that the device pins',
    async () => {
      const { port } = await serve(echo);
      const pairs = sized(25, 100);
      for (let i = 0; i < pairs; i++) {
        const socket = connect(port);
        socket.write('x');
        await once(socket, 'data');
      }
      const { used } = rdma.budget.usage().pinnedBytes;
      expect(((used - pinnedForQueues(device)) * 100) / pairs).toBeLessThan(8 << 20);
    },
    300_000,
  );

  testOnce('two programs that write 100 KiB before they read do not stall', async () => {
    const { client, peer } = await pair({ pauseOnConnect: true });
    const bytes = patternOf(100 << 10);
    await Promise.all([write(client.pause(), bytes), write(peer, bytes)]);
    const received = await Promise.all([client, peer].map((socket) => readAll(socket.end())));
    expect(received.map((each) => each.equals(bytes))).toEqual([true, true]);
  });

  testLogic(
    'a write that is larger than the first buffer survives a destroy() after it',
    async () => {
      const { client, peer } = await pair();
      const bytes = patternOf(20 << 10);
      client.write(bytes);
      client.destroy();
      expect((await readAll(peer)).equals(bytes)).toBe(true);
    },
  );
});
