const support = require('../support');
const { onlyIf } = require('../support/only-if');
const { eachDevice, eachDeviceWith, failureOf, inChild, own, pair, rdma, sized } = support;

const ATOMIC = { remoteAtomic: true };
const MAX = 2n ** 64n - 1n;

eachDeviceWith('atomics', ({ device, host }) => {
  test('atomics are exact over 64 bits', async () => {
    const { client, server } = await pair(host);
    const region = server.pd.allocate(16, ATOMIC);
    const word = region.remote.slice(8);
    const large = 2n ** 63n + 2n ** 32n + 1n;
    expect(await client.fetchAdd(word, large)).toBe(0n);
    expect(await client.compareSwap(word, large - 1n, 5n)).toBe(large);
    expect(await client.compareSwap(word, large, MAX)).toBe(large);
    expect(await client.fetchAdd(word, 2n)).toBe(MAX);
    expect(await client.fetchAdd(word, -1n, { fence: true })).toBe(1n);
    expect(region.buffer).toEqual(Buffer.alloc(16));
    await expect(client.fetchAdd(word, 1)).rejects.toThrow(TypeError);
    await expect(client.fetchAdd(word, MAX + 1n)).rejects.toThrow(RangeError);
    await expect(client.fetchAdd(region.remote.slice(4), 1n)).rejects.toThrow(/multiple of 8/);
    await expect(client.fetchAdd(word.slice(0, 7), 1n)).rejects.toThrow(RangeError);
  });

  test('two processes adding to one counter lose no update', async () => {
    const pd = own(rdma.openDevice(device)).createProtectionDomain();
    const counter = pd.allocate(8, ATOMIC);
    const listener = own(await rdma.listen({ host, port: 0, queuePair: { pd } }));
    const add = async ({ rdma }, { count, ...target }) => {
      const conn = await rdma.connect(target);
      const word = rdma.RemoteRegion.fromBytes(conn.privateData);
      const seen = await Promise.all(Array.from({ length: count }, () => conn.fetchAdd(word, 1n)));
      await conn.close();
      return seen.map(Number);
    };
    const count = sized(500, 2000);
    const target = { host, port: listener.address().port, timeout: 60_000, count };
    const adders = [inChild(add, target), inChild(add, target)];
    const both = [await listener.getRequest(), await listener.getRequest()];
    await Promise.all(both.map((conn) => conn.accept({ privateData: counter.remote.toBytes() })));
    expect(new Set((await Promise.all(adders)).flat()).size).toBe(2 * count);
    expect(counter.buffer.readBigUInt64LE()).toBe(BigInt(2 * count));
  });
});

for (const type of [1, 2]) {
  eachDeviceWith(`memoryWindowsType${type}`, ({ host, iwarp }) => {
    async function lend() {
      const { client, server } = await pair(host);
      const region = server.pd.allocate(4096, { windows: true });
      region.buffer.write('secretpublic');
      const window = server.pd.createMemoryWindow({ type });
      const remote = await window.bind(server, region.slice(6, 6), { remoteRead: true });
      const local = client.pd.allocate(6);
      await client.read(local, remote);
      expect(local.buffer.toString()).toBe('public');
      const refused = async (target) =>
        expect((await failureOf(client.read(local, target))).status).toBe(
          // iWARP has no negative answer: the connection ends.
          iwarp ? rdma.Status.WR_FLUSH_ERR : rdma.Status.REM_ACCESS_ERR,
        );
      return { client, server, region, window, remote, local, refused };
    }

    test(`a read through a revoked type ${type} window fails, though it is lent anew`, async () => {
      const { client, server, region, window, remote, local, refused } = await lend();
      const rebind = () => window.bind(server, region.slice(0, 6), { remoteRead: true });
      expect((await failureOf(rebind)).code).toBe('ERR_RDMA_INVALID_STATE');
      await window.revoke();
      expect(window.remote).toBeUndefined();
      await client.read(local, await rebind());
      expect(local.buffer.toString()).toBe('secret');
      await refused(remote);
    });

    test(`a type ${type} window opens nothing once revoked`, async () => {
      const { window, remote, refused } = await lend();
      await window.revoke();
      await refused(remote);
    });

    test(`a connection closes its type ${type} windows, and reports a bind that it drops`, async () => {
      const { server, region, window } = await lend();
      const others = [0, 1].map(() => server.pd.createMemoryWindow({ type }));
      // Only the first of a turn is posted at once, so the last is always dropped.
      const binds = others.map((each) => each.bind(server, region, { remoteRead: true }));
      server.destroy();
      const [, last] = await Promise.allSettled(binds);
      expect(last.reason.code).toBe('ERR_RDMA_FLUSHED');
      expect(await Promise.all([window, ...others].map(({ closed }) => closed))).toEqual(Array(3));
      expect((await server.closed).code).toBe('ERR_RDMA_CLOSED');
    });

    test(`closing the region takes its type ${type} window with it`, async () => {
      const { region, window, remote, refused } = await lend();
      await region.close();
      expect([await region.closed, await window.closed]).toEqual([undefined, undefined]);
      await refused(remote);
    });

    onlyIf(type === 2, () => {
      test('a send with invalidate hands the window back', async () => {
        const { client, server, window, remote, refused } = await lend();
        const messages = server.messages({ size: 8, count: 2 });
        await client.send(Buffer.from('plain'), { solicited: true });
        expect((await messages.next()).value).not.toHaveProperty('invalidatedRkey');
        await client.send(Buffer.from('done'), { invalidate: remote });
        expect((await messages.next()).value).toMatchObject({ invalidatedRkey: remote.rkey });
        expect(window.remote).toBeUndefined();
        await refused(remote);
      });
    });
  });
}

eachDevice(({ host, capabilities }) => {
  test('what the device lacks is refused before posting, and the connection stays usable', async () => {
    const { client, server } = await pair(host);
    const { pd } = client;
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    const attempts = {
      atomics: [() => client.fetchAdd(remote, 1n), () => client.compareSwap(remote, 0n, 1n)],
      immediateData: [() => client.qp.postSend(0, pd.allocate(1), 0, 1, 5)],
      unreliable: [
        () => pd.createQueuePair({ type: 'ud' }),
        () => pd.createAddressHandle({ gid: host }),
        () => client.qp.endpoint,
        () => rdma.createDatagramEndpoint({ host }),
      ],
      memoryWindowsType2: [
        () => pd.createMemoryWindow(),
        () => client.send(Buffer.of(1), { invalidate: remote }),
      ],
      onDemandPaging: [() => pd.allocate(8, { onDemand: true })],
    };
    expect(client.capabilities).toEqual(capabilities);
    for (const [capability, list] of Object.entries(attempts)) {
      for (const attempt of capabilities[capability] ? [] : list) {
        expect([String(attempt), (await failureOf(attempt)).code]).toEqual([
          String(attempt),
          'ERR_RDMA_UNSUPPORTED',
        ]);
      }
    }
    const dmaBuf = await failureOf(pd.registerDmaBuf({ fd: 0, length: 4096 }));
    expect(dmaBuf.syscall).toBe('ibv_reg_dmabuf_mr');
    if (process.env.RDMA_LAB) expect(dmaBuf.code).toBe('ERR_RDMA_UNSUPPORTED');
    await client.write(Buffer.alloc(8), remote, { fence: true });
  });
});
