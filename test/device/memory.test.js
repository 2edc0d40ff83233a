const { randomBytes } = require('node:crypto');
const { eachDevice, failureOf, inChild, own, pair, rdma, sleep } = require('../support');
const { pinnedForRegions } = require('../support/pinned');

const PAGE = require('../../dist/lib/core/page-size').pageSize();

eachDevice(({ device, host, iwarp, testOnce }) => {
  const pinned = () => pinnedForRegions(device);
  const domain = () => own(rdma.openDevice(device)).createProtectionDomain();
  // An iWARP peer ends the connection, and gives no cause.
  const refusal = iwarp
    ? { code: 'ERR_RDMA_FLUSHED', cause: { code: 'ERR_RDMA_DISCONNECTED' } }
    : { code: 'ERR_RDMA_COMPLETION', status: rdma.Status.REM_ACCESS_ERR };

  testOnce.each(['allocate', 'allocateAsync'])('%s gives zeroed whole pages', async (method) => {
    const region = await domain()[method](PAGE + 1);
    expect(region.buffer.equals(Buffer.alloc(PAGE + 1))).toBe(true);
    expect(region.remote.address % BigInt(PAGE)).toBe(0n);
    expect(pinned()).toBe(2 * PAGE);
    region.buffer.write('kept');
    await region.close();
    expect([pinned(), region.buffer.toString('utf8', 0, 4)]).toEqual([0, 'kept']);
  });

  testOnce('slices share the memory, nest, and stay in range', () => {
    const region = domain().allocate(100);
    const inner = region.slice(10, 50).slice(5);
    inner.buffer[0] = 7;
    expect([region.buffer[15], inner.length]).toEqual([7, 45]);
    expect(inner.remote).toEqual(region.remote.slice(15, 45));
    for (const range of [[101], [0, 101], [-1], [1.5], [NaN], [50, -1]]) {
      expect(() => region.slice(...range)).toThrow(RangeError);
    }
    expect(() => inner.slice(0, 46)).toThrow(/46 bytes at offset 0 .* 45 bytes/);
  });

  testOnce('bad sizes and access are refused before anything is pinned', async () => {
    const pd = domain();
    for (const size of [0, -1, 1.5, NaN, 2 ** 53])
      expect(() => pd.allocate(size)).toThrow(RangeError);
    expect(() => pd.allocate('4096')).toThrow(TypeError);
    expect(() => pd.allocate(1, { remoteread: true })).toThrow(/no option 'remoteread'/);
    expect(() => pd.allocate(1, { remoteWrite: true, localWrite: false })).toThrow(TypeError);
    await expect(pd.register('text')).rejects.toThrow(TypeError);
    await expect(pd.register(Buffer.alloc(0))).rejects.toThrow(RangeError);
    await expect(pd.register(new ArrayBuffer(8, { maxByteLength: 16 }))).rejects.toThrow(
      /resizable/,
    );
    expect(pinned()).toBe(0);
  });

  test('register exposes exactly the bytes of the view', async () => {
    const { client, server } = await pair(host);
    const whole = randomBytes(300);
    const { remote } = await server.pd.register(whole.subarray(100, 200), { remoteRead: true });
    const local = client.pd.allocate(101);
    await client.read(local.slice(0, 100), remote);
    expect(local.buffer.subarray(0, 100)).toEqual(whole.subarray(100, 200));
    const forged = new rdma.RemoteRegion({ ...remote, length: 101 });
    expect(await failureOf(client.read(local, forged))).toMatchObject(refusal);
    expect(local.buffer[100]).toBe(0);
  });

  testOnce(
    'register takes other views, shared memory, and a region of another domain',
    async () => {
      const { client, server } = await pair(host);
      const original = domain().allocate(64);
      const memories = [
        new Float64Array(2),
        new DataView(new ArrayBuffer(16)),
        new SharedArrayBuffer(16),
        original.slice(8, 16),
      ];
      for (const memory of memories) {
        const region = await server.pd.register(memory, { remoteWrite: true });
        const received = server.recv(server.pd.allocate(1));
        await client.write(Buffer.alloc(16, 9), region.remote);
        await Promise.all([client.send(Buffer.alloc(0)), received]);
        expect(region.buffer).toEqual(Buffer.alloc(16, 9));
      }
      expect([...original.buffer.subarray(7, 10)]).toEqual([0, 9, 9]);
      expect(new Uint8Array(memories[0].buffer)[15]).toBe(9);
    },
  );

  testOnce('a transferred buffer is noticed at the next post, and its region closed', async () => {
    const { client } = await pair(host);
    const memory = new ArrayBuffer(64);
    const region = await client.pd.register(memory);
    structuredClone(memory, { transfer: [memory] });
    await expect(client.send(region)).rejects.toThrow(/detached/);
    await region.closed;
    expect([pinned(), client.state]).toEqual([0, 'connected']);
  });

  test('a region is private unless remote access was asked for', async () => {
    const { client, server } = await pair(host);
    const secret = server.pd.allocate(16);
    secret.buffer.fill(1);
    const local = client.pd.allocate(16);
    expect(await failureOf(client.read(local, secret.remote))).toMatchObject(refusal);
    expect(local.buffer).toEqual(Buffer.alloc(16));
  });

  test('a read sink is registered a second time on iWARP only, and once', async () => {
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(16, { remoteRead: true });
    const local = client.pd.allocate(16);
    await client.read(local, remote);
    await client.read(local, remote);
    expect(pinned()).toBe((iwarp ? 3 : 2) * PAGE);
    await local.close();
    expect(pinned()).toBe(PAGE);
  });

  testOnce('closing a region waits for its work', async () => {
    const { client, server } = await pair(host);
    const region = server.pd.allocate(8);
    const received = server.recv(region);
    const closing = region.close();
    await sleep(50);
    expect(pinned()).toBe(PAGE);
    expect((await failureOf(server.recv(region))).code).toBe('ERR_RDMA_CLOSED');
    await client.send(Buffer.from('late'));
    await closing;
    expect([(await received).byteLength, server.state]).toEqual([4, 'connected']);
  });

  testOnce(
    'past its deadline, closing a region fails only the queue pairs that use it',
    async () => {
      const pd = domain();
      const [user, bystander] = [await pd.createQueuePair(), await pd.createQueuePair()];
      const region = pd.allocate(8);
      const received = user.recv(region);
      await region.close({ timeout: 20 });
      expect((await failureOf(received)).cause.message).toMatch(/region was closed/);
      expect([pinned(), bystander.state]).toEqual([0, 'init']);
    },
  );

  testOnce('closing the domain during a registration leaves nothing behind', async () => {
    const pd = domain();
    const allocation = failureOf(pd.allocateAsync(4 << 20));
    await pd.close();
    expect([(await allocation).code, pinned()]).toEqual(['ERR_RDMA_CLOSED', 0]);
  });

  testOnce('the collector reclaims idle local regions, and no others', async () => {
    const pages = await inChild(
      async ({ rdma, eventually, sleep }, { device, PAGE }) => {
        const context = rdma.openDevice(device);
        const pd = context.createProtectionDomain();
        const qp = await pd.createQueuePair();
        const ofQueues = rdma.budget.usage().pinnedBytes.used;
        const pages = () => (rdma.budget.usage().pinnedBytes.used - ofQueues) / PAGE;
        (() => {
          pd.allocate(8 * PAGE);
          pd.allocate(PAGE, { remoteRead: true });
          qp.recv(pd.allocate(2 * PAGE).slice(1));
        })();
        const slice = pd.allocate(4 * PAGE).slice(1);
        await eventually(() => (globalThis.gc(), pages() < 15));
        await sleep(100);
        const left = pages();
        await context.close();
        return slice && left;
      },
      { device, PAGE },
      { flags: ['--expose-gc'] },
    );
    expect(pages).toBe(7);
  });
});
