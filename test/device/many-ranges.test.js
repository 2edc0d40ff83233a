/** `writeMany` and `readMany`. */
const { randomFillSync } = require('node:crypto');
const { getEventListeners } = require('node:events');
const {
  anyDevice,
  eachDevice,
  failureOf,
  own,
  pair,
  rdma,
  seededRandom,
  sized,
} = require('../support');
const { onlyIf } = require('../support/only-if');

const OPEN = { remoteRead: true, remoteWrite: true };
const BYTES = 8192;
const upTo = (count) => Array.from({ length: count }, (_, i) => i);
/** Single bytes that do not merge. */
const scattered = (count) => upTo(count).flatMap((i) => [2 * i, 2 * i, 1]);

async function connect(host, queuePair) {
  const { client, server } = await pair(host, { queuePair });
  const [local, target] = [client.pd.allocate(BYTES), server.pd.allocate(BYTES, OPEN)];
  const probe = client.pd.allocate(1);
  // On iWARP a write completes before it has arrived, and a read goes behind it.
  const arrival = () => client.read(probe, target.remote);
  return { client, server, local, target, remote: target.remote, arrival };
}

eachDevice(({ host }) => {
  test('more ranges than the queue has slots move both ways, in order with other work', async () => {
    const { client, local, target, remote, arrival } = await connect(host, { maxSendWr: 20 });
    const random = seededRandom(20_261_229);
    const below = (limit) => Math.floor(random() * limit);
    const ranges = upTo(sized(150, 3000)).map(() => [below(7000), below(7000), below(40)]);
    const source = local.slice(100);
    const model = Buffer.alloc(BYTES);
    randomFillSync(local.buffer);
    for (const [from, to, length] of ranges)
      source.buffer.copy(model, 50 + to, from, from + length);
    const last = 50 + ranges.at(-1)[1];
    model.write('later', last);
    await Promise.all([
      client.writeMany(source, remote.slice(50), ranges.flat()),
      client.write(Buffer.from('later'), remote.slice(last)),
    ]);
    await arrival();
    expect(target.buffer).toEqual(model);

    const sink = client.pd.allocate(BYTES);
    const expected = Buffer.alloc(BYTES);
    for (const [to, from, length] of ranges) model.copy(expected, to, from, from + length);
    await client.readMany(sink, remote, ranges.flat());
    expect(sink.buffer).toEqual(expected);
  });
});

anyDevice(({ host, iwarp }) => {
  test('ranges that continue on both sides merge, and empty ones are dropped', async () => {
    const { client, local, remote } = await connect(host);
    const merging = [[0, 100, 10], [500, 500, 0], [10, 110, 10], [20, 120, 10]]; // prettier-ignore
    const apart = [[30, 131, 10], [41, 141, 10]]; // prettier-ignore
    await client.writeMany(local, remote, [...merging, ...apart].flat());
    await Promise.all([[], [0, 0, 0]].map((ranges) => client.writeMany(local, remote, ranges)));
    expect(client.stats()).toMatchObject({ sendCompletions: 3, sendBytes: 50 });
  });

  test('any array of numbers will do, and may be reused at once', async () => {
    const { client, local, target, remote, arrival } = await connect(host, { maxSendWr: 1 });
    local.buffer.fill(1);
    const kinds = [Array, Uint8Array, Uint32Array, Float64Array, BigUint64Array];
    const writes = kinds.map((kind, i) => {
      const convert = kind === BigUint64Array ? BigInt : Number;
      const ranges = kind.from([0, i, 1], convert);
      const written = client.qp.writeMany(local, remote, ranges);
      ranges.fill(convert(7));
      return written;
    });
    await Promise.all([...writes, arrival()]);
    expect([...target.buffer.subarray(0, 8)]).toEqual([1, 1, 1, 1, 1, 0, 0, 0]);
  });

  test('one wrong range is named, and none is posted', async () => {
    const { client, local, remote } = await connect(host);
    const cases = [
      [[BYTES, 0, 1], RangeError, /Range 1, 1 bytes at offset 8192.* local region/],
      [[0, BYTES - 1, 2], RangeError, /Range 1, 2 bytes at offset 8191.* remote region/],
      [[-1, 0, 1], RangeError, /ranges\[3\], the localOffset of range 1, .* but is -1/],
      [[0, 0.5, 1], RangeError, /remoteOffset of range 1, .* but is 0.5/],
      [[0, 0, NaN], RangeError, /length of range 1, .* but is NaN/],
      [[0, 0, 2 ** 32], RangeError, /length of range 1/],
      [[0, '0', 1], TypeError, /ranges\[4\].* must be a number/],
      [[0, 0], TypeError, /has 5 numbers/],
    ];
    for (const [wrong, kind, message] of cases) {
      const error = await failureOf(client.writeMany(local, remote, [0, 0, 1, ...wrong]));
      expect([error.name, error.message]).toEqual([kind.name, expect.stringMatching(message)]);
    }
    const readOnly = client.pd.allocate(8, { localWrite: false });
    const misuses = [
      client.writeMany(local, remote, 'ranges'),
      client.writeMany(Buffer.alloc(8), remote, [0, 0, 1]),
      client.writeMany(local, undefined, []),
      client.writeMany(local, remote, [], { fence: true }),
      client.readMany(readOnly, remote, [0, 0, 1]),
    ];
    for (const error of await Promise.all(misuses.map(failureOf)))
      expect(error.name).toBe('TypeError');
    expect(client.stats()).toMatchObject({ sendCompletions: 0, outstandingSends: 0, failures: 0 });
  });

  test('an abort withdraws ranges that wait, and ends the connection of those that began', async () => {
    const { client, local, remote } = await connect(host, { maxSendWr: 4 });
    const [first, second] = [new AbortController(), new AbortController()];
    const [begun, waiting] = [first, second].map(({ signal }) =>
      failureOf(client.writeMany(local, remote, scattered(100), { signal })),
    );
    second.abort();
    expect([(await waiting).name, client.state]).toEqual(['AbortError', 'connected']);
    first.abort();
    const error = await begun;
    expect([error.name, await client.closed]).toEqual(['AbortError', error]);
    expect(getEventListeners(first.signal, 'abort')).toEqual([]);
  });

  test('closing the connection or the region waits for every range', async () => {
    const { client, local, remote } = await connect(host, { maxSendWr: 4 });
    const written = client.writeMany(local, remote, scattered(50));
    await Promise.all([local.close(), client.close(), written]);
    expect([await client.closed, client.stats().sendCompletions]).toEqual([undefined, 50]);
    expect((await failureOf(client.writeMany(local, remote, []))).code).toBe('ERR_RDMA_CLOSED');
  });

  onlyIf(!iwarp, () => {
    // It reports no cause for a refused write, and has no UD.
    test('a range that the peer refuses rejects the whole with its error, once', async () => {
      const { client, local, remote } = await connect(host, { maxSendWr: 8 });
      const overstated = new rdma.RemoteRegion({ ...remote, length: 4 * BYTES });
      const ranges = [...scattered(10), 0, 3 * BYTES, 8, ...scattered(30)];
      const error = await failureOf(client.writeMany(local, overstated, ranges));
      expect(error).toMatchObject({
        code: 'ERR_RDMA_COMPLETION',
        status: rdma.Status.REM_ACCESS_ERR,
      });
      expect(error.message).toContain(`0x${(remote.address + BigInt(3 * BYTES)).toString(16)}`);
      expect(await client.closed).toBe(error);
      expect(client.stats()).toMatchObject({
        sendCompletions: 10,
        failures: 1,
        outstandingSends: 0,
      });
    });

    test('a UD queue pair has neither', async () => {
      const { client, remote } = await connect(host);
      const pd = own(rdma.openDevice(client.device)).createProtectionDomain();
      const qp = await pd.createQueuePair({ type: 'ud' });
      const error = await failureOf(qp.writeMany(pd.allocate(8), remote, [0, 0, 8]));
      expect(error.code).toBe('ERR_RDMA_UNSUPPORTED');
    });
  });
});
