/** Long runs of operations, which are posted and completed many at a time. */
const {
  anyDevice,
  eventually,
  failureOf,
  pair,
  rdma,
  seededRandom,
  sized,
  sleep,
} = require('../support');
const { onlyIf } = require('../support/only-if');

const OPEN = { remoteRead: true, remoteWrite: true };
const { Opcode, Status } = rdma;
const upTo = (count) => Array.from({ length: count }, (_, i) => i);

function completionsOf(qp) {
  const completions = [];
  qp.onCompletion = (id, status, bytes, _, opcode) => completions.push([id, status, bytes, opcode]);
  return completions;
}

anyDevice(({ host, iwarp }) => {
  test('runs of writes mixed at random keep their order, ids and bytes', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 511 } });
    const target = server.pd.allocate(512, OPEN);
    const random = seededRandom(20_261_225);
    const below = (limit) => Math.floor(random() * limit);
    const locals = upTo(2).map(() => client.pd.allocate(600).slice(88));
    for (const { buffer } of locals) buffer.set(upTo(512).map(() => below(256)));
    const remotes = [target.remote, target.remote.slice(100)];
    const model = Buffer.alloc(512);
    const completions = completionsOf(client.qp);
    const expected = [];
    for (let run = 0; run < sized(15, 40); run++) {
      const [local, side] = [locals[below(2)], below(2)];
      for (let left = [1, 3, 40, 300][below(4)]; left > 0; left--) {
        const [id, from, length, to] = [
          2 ** 32 - 1 - expected.length,
          below(400),
          below(99),
          below(300),
        ];
        while (!client.qp.postWrite(id, local, from, length, remotes[side], to)) await sleep(1);
        local.buffer.copy(model, side * 100 + to, from, from + length);
        expected.push([id, Status.SUCCESS, length, Opcode.WRITE]);
      }
      if (below(3) === 0) await eventually(() => completions.length === expected.length);
    }
    await client.read(client.pd.allocate(1), target.remote);
    expect(completions).toEqual(expected);
    expect(target.buffer).toEqual(model);
    expect(client.stats().sendCompletions).toBe(expected.length + 1);
  });

  test('each operation of a run is checked', async () => {
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(64, OPEN);
    const region = client.pd.allocate(128);
    const local = region.slice(0, 64);
    const post = (id, offset, length, at) =>
      client.qp.postWrite(id, local, offset, length, remote, at);
    expect(post(0, 0, 8, 0)).toBe(true);
    const outOfRange = [
      [-1, 0, 8, 0],
      [0, 57, 8, 0],
      [0, 0, 8, 57],
      [0, 0.5, 8, 0],
      [0, 0, -8, 8],
    ];
    for (const values of outOfRange) expect(() => post(...values)).toThrow(RangeError);
    expect(() => post(0, '0', 8, 0)).toThrow(TypeError);
    const closing = region.close();
    expect(() => post(0, 0, 8, 0)).toThrow(/region is closed/);
    await closing;
    expect(client.stats()).toMatchObject({ sendCompletions: 1, failures: 0 });
  });

  test('destroying it settles each operation once, in order, posted or not', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 50 } });
    const target = server.pd.allocate(64, OPEN);
    const [local, other] = upTo(2).map(() => client.pd.allocate(1));
    for (const { buffer } of [local, other]) buffer.fill(1);
    const completions = completionsOf(client.qp);
    for (const id of upTo(50)) {
      client.qp.postWrite(id, id < 45 ? local : other, 0, 1, target.remote, id);
    }
    const neverPosted = failureOf(client.write(local, target.remote.slice(50)));
    client.destroy();
    await Promise.all([client.closed, server.closed]);
    const succeeded = completions.filter(([, status]) => status === Status.SUCCESS).length;
    expect(completions.map(([id, status]) => [id, status])).toEqual(
      upTo(50).map((id) => [id, id < succeeded ? Status.SUCCESS : Status.WR_FLUSH_ERR]),
    );
    expect([(await neverPosted).code, target.buffer[50]]).toEqual(['ERR_RDMA_FLUSHED', 0]);
    // On iWARP a write succeeds before it has arrived.
    if (!iwarp) expect(target.buffer.indexOf(0)).toBeGreaterThanOrEqual(succeeded);
  });

  test('dozens of queue pairs with runs at once all get their work done', async () => {
    const pairs = await Promise.all(
      upTo(36).map(() => pair(host, { queuePair: { maxSendWr: 7 } })),
    );
    const operands = pairs.map(({ client, server }, i) => {
      const local = client.pd.allocate(4);
      local.buffer.fill(i);
      return [local, server.pd.allocate(4, OPEN)];
    });
    await Promise.all(
      pairs.flatMap(({ client }, i) => {
        const [local, { remote }] = operands[i];
        return [
          client.write(local, remote),
          client.write(local, remote),
          client.read(local, remote),
        ];
      }),
    );
    expect(operands.map(([, { buffer }]) => buffer[3])).toEqual(upTo(36));
  });

  test('operations that are withdrawn from a chain leave the rest in order', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendSge: 2 } });
    const target = server.pd.allocate(80, OPEN);
    const local = client.pd.allocate(40);
    local.buffer.set(upTo(40).map((i) => i + 1));
    const controller = new AbortController();
    const isWithdrawn = (i) => i > 32 && i % 3 !== 0;
    const writes = upTo(40).map((i) => {
      const list = [local.slice(i, 1), local.slice(0, i % 2)];
      const signal = isWithdrawn(i) ? controller.signal : undefined;
      return client.write(list, target.remote.slice(2 * i), { signal });
    });
    controller.abort();
    const outcomes = await Promise.allSettled(writes);
    await client.read(client.pd.allocate(1), target.remote);
    expect(outcomes.map(({ reason }) => reason?.name)).toEqual(
      upTo(40).map((i) => (isWithdrawn(i) ? 'AbortError' : undefined)),
    );
    expect([...target.buffer]).toEqual(
      upTo(40).flatMap((i) => (isWithdrawn(i) ? [0, 0] : [i + 1, i % 2])),
    );
  });

  test('writes go on behind a long read, which on siw they overtake', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 4 } });
    const target = server.pd.allocate(1 << 20, OPEN);
    target.buffer.fill(7);
    const [sink, local] = [client.pd.allocate(1 << 20), client.pd.allocate(1)];
    const { remote } = server.pd.allocate(1, OPEN);
    const read = client.read(sink, target.remote);
    await Promise.all([read, ...upTo(100).map(() => client.write(local, remote))]);
    expect([sink.buffer.at(-1), client.stats().sendCompletions]).toEqual([7, 101]);
  });

  test('a remote offset beyond 4 GiB reaches its byte', async () => {
    const { client, server } = await pair(host);
    const target = server.pd.allocate(3, { ...OPEN, relaxedOrdering: true });
    const { address, rkey } = target.remote;
    const far = 2 ** 33 + 2 ** 31 + 5;
    const remote = new rdma.RemoteRegion({ address: address - BigInt(far), length: far + 3, rkey });
    const local = client.pd.allocate(1);
    local.buffer.fill(9);
    client.qp.postWrite(0, local, 0, 1, remote, far);
    await client.write(local, remote.slice(far + 1));
    await client.writeMany(local, remote, [0, far + 2, 1]);
    await client.read(local, target.remote);
    expect([...target.buffer]).toEqual([9, 9, 9]);
  });

  onlyIf(!iwarp, () => {
    // It reports no cause for a refused write.
    test('a failure in the middle falls on the right operation', async () => {
      const { client, server } = await pair(host);
      const { address, rkey } = server.pd.allocate(4096, OPEN).remote;
      const overstated = new rdma.RemoteRegion({ address, rkey, length: 8192 });
      const local = client.pd.allocate(8);
      const completions = completionsOf(client.qp);
      for (const id of upTo(6))
        client.qp.postWrite(id, local, 0, 8, overstated, id === 3 ? 5000 : 0);
      const flushed = failureOf(client.write(local, overstated));
      expect((await client.closed).message).toContain(`0x${(address + 5000n).toString(16)}`);
      expect(completions.map(([id, status]) => [id, status])).toEqual(
        [0, 0, 0, Status.REM_ACCESS_ERR, Status.WR_FLUSH_ERR, Status.WR_FLUSH_ERR].map(
          (status, id) => [id, status],
        ),
      );
      expect((await flushed).code).toBe('ERR_RDMA_FLUSHED');
    });
  });
});
