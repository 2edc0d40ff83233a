const { anyDevice, anyDeviceWith, eventually, failureOf, own, pair, rdma } = require('../support');

const OPEN = { remoteRead: true, remoteWrite: true };
const offsetOf = (slice) => slice.buffer.byteOffset;
const turn = () => new Promise(setImmediate);

anyDevice(({ host, device }) => {
  const poolOf = (options) =>
    own(rdma.openDevice(device)).createProtectionDomain().createPool(options);

  test('it hands out all of one registration, and then serves those who wait in order', async () => {
    const pool = poolOf({ bytes: 1000 });
    const slices = await Promise.all([250, 250, 496, 4].map((length) => pool.take(length)));
    expect(new Set(slices.map(({ buffer }) => buffer.buffer))).toEqual(
      new Set([pool.region.buffer.buffer]),
    );
    const served = [];
    const waits = [600, 1, 0].map((length) => pool.take(length).then(() => served.push(length)));
    slices[0].release();
    slices[0].release();
    await turn();
    expect([served, pool.available, pool.waiting]).toEqual([[], 250, 3]);
    for (const slice of slices) slice[Symbol.dispose]();
    await Promise.all(waits);
    expect([served, pool.available]).toEqual([[600, 1, 0], 399]);
  });

  test('one who gives up lets the next go, and closing rejects the rest', async () => {
    const pool = poolOf({ bytes: 16 });
    await pool.take(8);
    const controller = new AbortController();
    const first = failureOf(pool.take(16, { signal: controller.signal }));
    const [second, third] = [pool.take(8), failureOf(pool.take(8))];
    controller.abort();
    expect([(await first).name, offsetOf(await second)]).toEqual(['AbortError', 8]);
    await pool.region.pd.close();
    expect([(await third).code, (await failureOf(pool.take(1))).code]).toEqual([
      'ERR_RDMA_CLOSED',
      'ERR_RDMA_CLOSED',
    ]);
  });

  test('misuse is named', async () => {
    const cases = [
      [() => poolOf({}), /bytes must be a number/],
      [() => poolOf({ bytes: 8, size: 8 }), /no option 'size'/],
      [() => poolOf({ buffer: new ArrayBuffer(8) }), /must be a SharedArrayBuffer/],
      [() => poolOf({ buffer: new SharedArrayBuffer(8), bytes: 9 }), /from 1 to 8/],
      [() => poolOf({ bytes: 8 }).take(9), /length must be an integer from 0 to 8/],
    ];
    for (const [misuse, message] of cases)
      expect((await failureOf(misuse)).message).toMatch(message);
  });

  test.each([
    ['write', (conn, slice, remote) => conn.write(slice.slice(1), remote)],
    ['list', (conn, slice, remote) => conn.write([slice.slice(0, 1), slice.slice(1)], remote)],
    ['readMany', (conn, slice, remote) => conn.readMany(slice, remote, [0, 0, 1])],
    ['postWrite', (conn, slice, remote) => conn.qp.postWrite(0, slice, 0, 1, remote, 0)],
    ['recv', (conn, slice) => conn.recv(slice)],
    ['postRecv', (conn, slice) => conn.qp.postRecv(0, slice, 0, 8)],
  ])(
    'a slice that is released under a %s goes back after it, and takes no more',
    async (name, start) => {
      const { client, server } = await pair(host, { queuePair: { maxSendSge: 2 } });
      const { remote } = server.pd.allocate(8, OPEN);
      const pool = client.pd.createPool({ bytes: 8 });
      const slice = await pool.take(8);
      const started = start(client, slice, remote);
      slice.release();
      expect(pool.available).toBe(0);
      expect((await failureOf(async () => start(client, slice, remote))).message).toMatch(
        /released/,
      );
      if (/recv/i.test(name)) await server.send(Buffer.alloc(1));
      await Promise.all([pool.take(8), started]);
      expect(client.stats()).toMatchObject({
        outstandingSends: 0,
        outstandingReceives: 0,
        failures: 0,
      });
    },
  );

  test('a second owner, or a second registration, keeps a slice out of the pool', async () => {
    const pool = poolOf({ bytes: 8 });
    const slice = await pool.take(8);
    const [kept, again] = [slice.slice(4).retain(), await pool.region.pd.register(slice)];
    slice.release();
    expect(() => slice.retain()).toThrow(/released/);
    kept.release();
    expect(pool.available).toBe(0);
    await again.close();
    await eventually(() => pool.available === 8);
  });

  test('over a SharedArrayBuffer, what another view writes is what is sent', async () => {
    const { client, server } = await pair(host);
    const target = server.pd.allocate(8, OPEN);
    const buffer = new SharedArrayBuffer(16);
    const pool = client.pd.createPool({ buffer });
    const [, slice] = await Promise.all([pool.take(8), pool.take(8)]);
    Buffer.from(buffer, offsetOf(slice)).write('a worker');
    await client.write(slice, target.remote);
    await client.read(slice, target.remote);
    expect(String(target.buffer)).toBe('a worker');
  });
});

anyDeviceWith('memoryWindowsType2', ({ host }) => {
  test('a slice that a window lends stays out of the pool until that is revoked', async () => {
    const { client } = await pair(host);
    const pool = client.pd.createPool({ bytes: 8, windows: true });
    const [slice, window] = [await pool.take(8), client.pd.createMemoryWindow()];
    await window.bind(client, slice, { remoteRead: true });
    slice.release();
    const whileLent = pool.available;
    await window.revoke();
    expect([whileLent, pool.available]).toEqual([0, 8]);
  });
});
