/** A pool keeps its takers apart, and the peers that they lend to. */
const { anyDevice, eachDevice, failureOf, own, pair, rdma } = require('../support');
const { native } = require('../../dist/lib/core/native');
const { intercept } = require('../support/injection');
const { byteStreamsTakeAnything, onlyIf } = require('../support/only-if');
const { pinnedForRegions } = require('../support/pinned');

const OPEN = { remoteRead: true, remoteWrite: true };
const PAGE = require('../../dist/lib/core/page-size').pageSize();

eachDevice(({ host, device, iwarp }) => {
  /** The pool's domain outlives the connection, which a refused access ends. */
  async function lend(access = OPEN) {
    const pd = own(rdma.openDevice(device)).createProtectionDomain();
    const pool = pd.createPool({ bytes: 3 * 64, ...access });
    const { client, server } = await pair(host, { serverQueuePair: { pd } });
    const slices = await Promise.all([0, 1, 2].map(() => pool.take(64)));
    slices.forEach((slice, i) => slice.buffer.fill(i + 1));
    const copy = client.pd.allocate(64);
    const read = (remote) => client.read(copy.slice(0, remote.length), remote);
    const refusal = iwarp ? 'ERR_RDMA_FLUSHED' : 'ERR_RDMA_COMPLETION';
    const expectRefused = async (remote) => {
      copy.buffer.fill(0);
      expect([(await failureOf(read(remote))).code, copy.buffer[0]]).toEqual([refusal, 0]);
    };
    return { pool, client, server, slices, copy, read, expectRefused };
  }

  test.each([-1n, 64n])("a slice's key does not open the byte at offset %i", async (offset) => {
    const { slices, copy, read, expectRefused } = await lend();
    const { remote } = slices[1];
    await read(slices[1].slice(8).remote);
    expect(copy.buffer[0]).toBe(2);
    const address = remote.address + offset;
    await expectRefused(new rdma.RemoteRegion({ ...remote, address, length: 1 }));
  });

  test("a slice's key lives until its last owner releases it, and no longer", async () => {
    const { pool, slices, copy, read, expectRefused } = await lend();
    const before = pinnedForRegions(device);
    const [{ remote }, kept] = [slices[0], slices[0].retain()];
    slices[0].release();
    await read(remote);
    expect(copy.buffer[0]).toBe(1);
    const whileLent = pinnedForRegions(device);
    kept.release();
    expect([pool.available, whileLent - pinnedForRegions(device)]).toEqual([64, PAGE]);
    expect(whileLent).toBeGreaterThan(before);
    await expectRefused(remote);
    expect(() => kept.remote).toThrow(/released/);
  });

  test("the pool's own key opens nothing, for a peer that guesses it", async () => {
    const keys = [];
    intercept('allocateRegion', (allocate, ...args) => {
      const region = allocate(...args);
      keys.push(region.rkey);
      return region;
    });
    const { slices, expectRefused } = await lend();
    await expectRefused(new rdma.RemoteRegion({ ...slices[0].remote, rkey: keys[0] }));
  });

  test('pool.region.remote lends all of it, until the pool closes', async () => {
    const { pool, copy, read, expectRefused } = await lend();
    const { remote } = pool.region;
    await read(remote.slice(32, 64));
    expect([copy.buffer[0], copy.buffer[63], pool.region.access.remoteRead]).toEqual([1, 2, true]);
    await pool.close();
    await expectRefused(remote.slice(0, 1));
  });

  test('reads fill a slice, and on iWARP open that slice alone until it is released', async () => {
    const { pool, client, server, slices } = await lend({});
    const source = client.pd.allocate(64, { remoteRead: true });
    const registered = [];
    intercept('shareRegion', (share, ...args) => (registered.push(args.slice(4)), share(...args)));
    const before = pinnedForRegions(device);
    source.buffer.fill(9);
    await server.read(slices[1].slice(0, 8), source.remote);
    await server.read([slices[1].slice(8, 8)], source.remote);
    await server.readMany(slices[1].slice(16), source.remote, [0, 0, 8]);
    await new Promise((resolve) => {
      server.qp.onCompletion = resolve;
      server.qp.postRead(0, slices[1], 24, 8, source.remote, 0);
    });
    const expected = [Buffer.alloc(64, 1), Buffer.alloc(32, 9), Buffer.alloc(32, 2)];
    expect(pool.region.buffer.subarray(0, 128)).toEqual(Buffer.concat(expected));
    slices[1].release();
    expect([registered, pinnedForRegions(device)]).toEqual([iwarp ? [[64, 64]] : [], before]);
  });
});

anyDevice(({ device }) => {
  const poolOf = (options) =>
    own(rdma.openDevice(device)).createProtectionDomain().createPool(options);

  test('a slice is zeroed, also for a taker that waited, unless that is turned off', async () => {
    const pool = poolOf({ bytes: 8 });
    const seen = [];
    let slice = await pool.take(8);
    for (const options of [undefined, { zeroed: false }]) {
      for (const waits of [true, false]) {
        slice.buffer.fill(7);
        if (!waits) slice.release();
        const next = pool.take(8, options);
        slice.release();
        slice = await next;
        seen.push(slice.buffer.toString('hex'));
      }
    }
    expect(seen).toEqual(['00', '00', '07', '07'].map((byte) => byte.repeat(8)));
  });

  test('a key that does not fit the budget is refused, and the slice stays usable', async () => {
    const pool = poolOf({ bytes: 8, ...OPEN });
    const slice = await pool.take(8);
    rdma.budget.set({ pinnedBytes: rdma.budget.usage().pinnedBytes.used });
    expect((await failureOf(() => slice.remote)).code).toBe('ERR_RDMA_BUDGET');
    rdma.budget.set({ pinnedBytes: null });
    expect(slice.remote.length).toBe(8);
  });

  test('a key that cannot be revoked closes the pool, so that nobody takes its slice', async () => {
    const pool = poolOf({ bytes: 8, ...OPEN });
    const slice = await pool.take(8);
    const next = failureOf(pool.take(8));
    void slice.remote;
    const pinned = rdma.budget.usage().pinnedBytes.used;
    intercept('releaseNow', (release, handle) => {
      release(handle);
      throw Object.assign(new Error(), { syscall: 'ibv_dereg_mr', errno: 16 });
    });
    slice.release();
    expect([(await next).code, (await pool.closed).syscall]).toEqual([
      'ERR_RDMA_CLOSED',
      'ibv_dereg_mr',
    ]);
    // The key's page stays charged, as it would stay pinned.
    expect(rdma.budget.usage().pinnedBytes.used).toBe(pinned - PAGE);
    // The injected failure came after the real call, so the test can undo that charge.
    native().charge(1, -PAGE, 0);
  });

  onlyIf(!byteStreamsTakeAnything, () => {
    test("a byte stream cannot take a pool's buffer", async () => {
      const slice = await poolOf({ bytes: 8 }).take(8);
      const start = (source) => source.enqueue(slice.buffer);
      expect(() => new ReadableStream({ type: 'bytes', start })).toThrow(/not detachable/);
      expect(slice.buffer).toHaveLength(8);
      slice.release();
    });
  });

  onlyIf(byteStreamsTakeAnything, () => {
    test('a pool whose buffer a byte stream has taken closes, and says why', async () => {
      const pool = poolOf({ bytes: 8 });
      const slice = await pool.take(8);
      const waiting = failureOf(pool.take(8));
      new ReadableStream({ type: 'bytes', start: (source) => source.enqueue(slice.buffer) });
      slice.release();
      expect((await waiting).message).toMatch(/detached by a transfer/);
    });
  });
});
