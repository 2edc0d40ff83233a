/** The part of the channel's suite about memory: lists, pools, turns, and the server's limits. */
const { codeOf, echo, heldHandler, upTo, whenStill } = require('./channels');
const { inChild, startScenario } = require('./processes');
const { eventually, failureOf, patternOf, sized, sleep } = require('./toolkit');

const [KiB, MiB] = [1 << 10, 1 << 20];

/** Cuts `bytes` into parts of these lengths, and a last one of the rest. */
function cut(bytes, lengths) {
  let at = 0;
  return [...lengths, Infinity].map((length) => bytes.subarray(at, (at += length)));
}

function memory(kit, testOnce) {
  test('lists of plain and pooled parts go as data, as a reply and as into', async () => {
    const pool = kit.pool(MiB);
    /** Every other part is in the pool. */
    const mixed = (parts) =>
      Promise.all(
        parts.map(async (part, index) => {
          if (index % 2 === 0) return Buffer.from(part);
          const slice = await pool.take(part.length);
          part.copy(slice.buffer);
          return slice;
        }),
      );
    const release = (parts) => parts.forEach((part) => part.release?.());
    async function onRequest(data, { finished }) {
      const parts = await mixed(cut(data, [5, 40_000, 0, 3000, 1, 17]));
      void finished.then(() => release(parts));
      return parts;
    }
    const { client } = await kit.pair({ onRequest });
    for (const size of [0, 100, 16 * KiB + 1, 300 * KiB]) {
      const bytes = patternOf(size, 3);
      const data = await mixed(cut(bytes, [10, 20_000, 7, 4096, 100_000]));
      const into = await mixed(cut(Buffer.alloc(size + 9, 0xee), [1, 16 * KiB, 0, 50_000, 3]));
      const reply = await client.request(data, { into });
      const filled = Buffer.concat(into.map((part) => (part.release ? part.buffer : part)));
      expect([reply.length, Buffer.concat(reply).equals(bytes)]).toEqual([6, true]);
      expect(filled.equals(Buffer.concat([bytes, Buffer.alloc(9, 0xee)]))).toBe(true);
      release([...data, ...into]);
    }
    expect(String(await client.request(['a', Buffer.from('b'), '']))).toBe('ab');
    await eventually(() => pool.available === MiB);
  });

  testOnce('a wrong list is refused, and its slices go back to their pool', async () => {
    const { client } = await kit.pair(echo);
    const pool = kit.pool(64 * KiB);
    const slice = await pool.take(32 * KiB);
    const errors = await Promise.all(
      [
        client.request([slice, 7]),
        client.request([[slice]]),
        client.request('', { into: [slice, 'text'] }),
        client.request(Array(65_537).fill('')),
      ].map(failureOf),
    );
    slice.release();
    expect([...errors.map(({ name, sent }) => [name, sent]), pool.available]).toEqual([
      ...upTo(3).map(() => ['TypeError', false]),
      ['RangeError', false],
      64 * KiB,
    ]);
    expect((await failureOf(() => slice.retain())).message).toMatch(/released/);
    expect((await failureOf(() => pool.region.remote)).message).toMatch(/pd.createPool/);
  });

  test("large requests arrive in the server's pool, wait for room there, and are kept until finished", async () => {
    const pool = kit.pool(100 * KiB);
    const held = heldHandler();
    const { client, peer } = await kit.pair({ onRequest: held.onRequest, pool });
    const sent = [60, 60, 101].map((size, index) => patternOf(size * KiB, index));
    const replies = Promise.all(sent.map((data) => client.request(data)));
    await held.reached(2);
    expect([await whenStill(peer, () => held.calls.length), pool.available]).toEqual([2, 40 * KiB]);
    for (const { data, answer } of held.calls) answer(data);
    await held.reached(3);
    const isPooled = ({ data }) => data.buffer === pool.region.buffer.buffer;
    expect(held.calls.filter(isPooled).map(({ data }) => data.length)).toEqual([
      60 * KiB,
      60 * KiB,
    ]);
    held.calls[2].answer(held.calls[2].data);
    expect((await replies).map((reply, index) => reply.equals(sent[index]))).not.toContain(false);
    await eventually(() => pool.available === 100 * KiB);
  });

  testOnce('a call that has settled holds no data, though its handler has not ended', async () => {
    const scenario = async ({ rdmaChannel, eventually, sleep }, to) => {
      const refs = [];
      const watch = (data) => (refs.push(new WeakRef(data.buffer)), data);
      const stuck = [];
      const onRequest = (data) => (watch(data), new Promise((resolve) => stuck.push(resolve)));
      const server = await rdmaChannel.listenChannels({ ...to, port: 0, onRequest });
      const client = await rdmaChannel.connectChannel({ ...to, port: server.address().port });
      const stop = new AbortController();
      const call = (size) => {
        const options = { into: watch(Buffer.alloc(size)), signal: stop.signal };
        return client.request(watch(Buffer.alloc(size)), options).catch(() => {});
      };
      const calls = Promise.all([10_000, 100_000].map(call));
      await eventually(() => stuck.length === 2);
      stop.abort();
      await calls;
      await sleep(10);
      globalThis.gc();
      const kept = refs.map((ref) => ref.deref() !== undefined);
      for (const each of [client, server]) each.destroy();
      return kept;
    };
    const kept = await inChild(
      scenario,
      { host: kit.host, ...kit.common },
      { flags: ['--expose-gc'] },
    );
    expect(kept).toEqual(upTo(6).map(() => false));
  });

  testOnce('messages, large calls and streams get their turns among small calls', async () => {
    const { client, peer } = await kit.pair({ onRequest() {}, onStream: (it) => it.pipe(it) });
    await client.request('');
    const small = Buffer.alloc(16 * KiB);
    let [calls, isOver] = [0, false];
    const load = upTo(64).map(async () => {
      for (; !isOver && calls < 3000; calls++) await client.request(small);
    });
    const stream = client.openStream().end('x');
    const others = [client.send('x'), peer.messages().next(), client.request(Buffer.alloc(20_000))];
    await Promise.all([...others, stream.toArray()]);
    isOver = true;
    expect(calls).toBeLessThan(1000);
    await Promise.all(load);
  });

  testOnce('a large message stays with its sender until there is a reader', async () => {
    const { server, client, peer } = await kit.pair();
    const sending = client.send(patternOf(100 * KiB));
    await whenStill(peer, () => 0);
    expect([peer.stats().bytesReceived, server.stats().bufferedBytes]).toEqual([0, 0]);
    const [{ value }] = await Promise.all([peer.messages().next(), sending]);
    expect(value.equals(patternOf(100 * KiB))).toBe(true);
  });
}

function limits(kit, testOnce) {
  const connectAll = (server, count) =>
    Promise.all(upTo(count).map(() => kit.connect(server.address().port)));

  testOnce('a client past maxChannels is refused and counted, until another has left', async () => {
    const { server, port, client, peer } = await kit.pair({ ...echo, maxChannels: 1 });
    expect(await failureOf(kit.connect(port))).toMatchObject({
      code: 'ERR_RDMA_REJECTED',
      message: expect.stringMatching(/maxChannels/),
    });
    expect(server.stats()).toMatchObject({ channels: 1, refused: 1 });
    const patient = kit.connect(port, { reconnect: { maxDelay: 50 }, timeout: 60_000 });
    await Promise.all([client.close(), peer.closed]);
    expect(String(await (await patient).request('x'))).toBe('x');
  });

  testOnce('maxConcurrentRequests holds over all clients, who take turns', async () => {
    const held = heldHandler();
    const server = await kit.listen({ onRequest: held.onRequest, maxConcurrentRequests: 2 });
    const [greedy, modest] = await connectAll(server, 2);
    const calls = upTo(20).map(() => greedy.request('greedy'));
    await held.reached(2);
    calls.push(modest.request('modest'));
    await eventually(() => server.stats().unanswered === 21);
    expect([held.calls.length, server.stats().running]).toEqual([2, 2]);
    for (const index of upTo(21)) {
      await held.reached(index + 1);
      expect(server.stats().running).toBeLessThanOrEqual(2);
      held.calls[index].answer();
    }
    await Promise.all(calls);
    expect(held.calls.findIndex(({ data }) => String(data) === 'modest')).toBeLessThanOrEqual(3);
  });

  test('large requests of all clients stay within maxBufferedBytes, and one that is larger still goes', async () => {
    let [held, peak] = [0, 0];
    async function onRequest({ length }) {
      peak = Math.max(peak, (held += length));
      await sleep(20);
      held -= length;
    }
    const server = await kit.listen({ onRequest, maxBufferedBytes: 256 * KiB });
    const clients = await connectAll(server, 3);
    const data = Buffer.alloc(64 * KiB);
    await Promise.all(clients.flatMap((client) => upTo(8).map(() => client.request(data))));
    expect(peak).toBeLessThanOrEqual(256 * KiB);
    await clients[0].request(Buffer.alloc(300 * KiB));
    await eventually(() => server.stats().bufferedBytes === 0);
  });

  testOnce('the replies of async handlers stay within maxBufferedBytes', async () => {
    let [held, peak] = [0, 0];
    async function onRequest(_, { finished }) {
      await new Promise(setImmediate);
      peak = Math.max(peak, ++held);
      void finished.then(() => held--);
      return Buffer.alloc(32 * KiB);
    }
    const server = await kit.listen({ onRequest, maxBufferedBytes: 512 * KiB });
    const clients = await connectAll(server, 2);
    await Promise.all(clients.flatMap((client) => upTo(60).map(() => client.request(''))));
    expect(peak).toBeLessThanOrEqual(16);
  });

  testOnce('long polls hold up no other call, with the default limits', async () => {
    const count = sized(600, 5000);
    const held = heldHandler();
    const { client } = await kit.pair({ onRequest: { poll: held.onRequest, quick: () => 'ok' } });
    const polls = Promise.all(upTo(count).map(() => client.request('', { method: 'poll' })));
    expect(String(await client.request('', { method: 'quick' }))).toBe('ok');
    for (const { answer } of held.calls) answer();
    expect(await polls).toHaveLength(count);
  });

  testOnce(
    'handlers that hold all the room can still be called back with large requests',
    async () => {
      const data = Buffer.alloc(64 * KiB);
      const onRequest = {
        outer: (_, { channel }) => channel.request(''),
        inner: ({ length }) => String(length),
      };
      const { client } = await kit.pair(
        { onRequest, maxBufferedBytes: 128 * KiB },
        { onRequest: (_, { channel }) => channel.request(data, { method: 'inner' }) },
      );
      const replies = await Promise.all(
        upTo(4).map(() => client.request(data, { method: 'outer' })),
      );
      expect(replies.map(String)).toEqual(upTo(4).map(() => '65536'));
    },
  );

  testOnce('a wrong limit, pool or handler is refused by name', async () => {
    const wrong = [
      { maxChannels: 0 },
      { maxConcurrentRequests: 1.5 },
      { maxBufferedBytes: '1' },
      { pool: Buffer.alloc(1) },
      { onStream: { get: 1 } },
      {
        onRequest: new (class Service {
          get() {}
        })(),
      },
    ];
    for (const options of wrong) {
      expect((await failureOf(kit.listen(options))).message).toMatch(Object.keys(options)[0]);
    }
  });

  test('a timeout is on time with into, though the peer stands still, and ends that call alone', async () => {
    const scenario = async ({ rdmaChannel }, to) => {
      const pool = rdmaChannel.createPool({ bytes: 256 << 10 });
      const reply = await pool.take(256 << 10);
      reply.buffer.fill(1);
      const stall = () => {
        require('node:fs').writeSync(1, 'stalled\n');
        require('node:fs').readSync(0, Buffer.alloc(1));
      };
      const onRequest = (data) => (String(data) === 'stall' && process.nextTick(stall), reply);
      const server = await rdmaChannel.listenChannels({ ...to, port: 0, onRequest });
      console.log(`port ${server.address().port}`);
      await new Promise(() => {});
    };
    const server = startScenario(scenario, { host: kit.host, ...kit.common });
    const client = await kit.connect(Number((await server.printed(/port (\d+)/))[1]));
    const into = await kit.pool(256 * KiB).take(256 * KiB);
    await client.request('', { into });
    // The peer stands still until this call has rejected.
    const [code] = await Promise.all([
      codeOf(client.request('stall', { into, timeout: 500 })),
      server.printed(/stalled/),
    ]);
    into.buffer.fill(0);
    const later = client.request('');
    server.child.stdin.write('\n');
    expect([code, (await later).at(-1), into.buffer.includes(1)]).toEqual([
      'ERR_RDMA_TIMEOUT',
      1,
      false,
    ]);
    expect((await client.request('', { into })).includes(0)).toBe(false);
  });
}

function flow(kit, testOnce) {
  memory(kit, testOnce);
  limits(kit, testOnce);
}

module.exports = { flow };
