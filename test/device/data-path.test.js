const { randomBytes, randomFillSync } = require('node:crypto');
const support = require('../support');
const { pinnedForQueues, pinnedForRegions } = require('../support/pinned');
const { onlyIf } = require('../support/only-if');
const { eachDevice, eachDeviceButIwarp, failureOf, own, pair, rdma, seededRandom, sized, sleep } =
  support;

const PAGE = require('../../dist/lib/core/page-size').pageSize();
const OPEN = { remoteRead: true, remoteWrite: true };
const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));

/** Gives the device time, and the event loop none. */
function block(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

eachDevice(({ device, host, iwarp, capabilities }) => {
  test('messages of every size around the inline limit arrive intact', async () => {
    const { client, server } = await pair(host);
    const [source, sink] = [client, server].map((conn) => conn.pd.allocate(70_000));
    for (const size of [0, 1, 47, 48, 49, 4096, 4097, 70_000]) {
      const slice = source.slice(0, size);
      for (const local of [slice, randomBytes(size)]) {
        randomFillSync(source.buffer);
        const [received] = await Promise.all([server.recv(sink), client.send(local)]);
        expect(received).toEqual({ byteLength: size, kind: 'send' });
        const sent = local === slice ? slice.buffer : local;
        expect(sink.buffer.subarray(0, size).equals(sent)).toBe(true);
      }
    }
  });

  const writes = sized(512, 4096);
  test(`${writes} writes started at once all complete, and what is read back is identical`, async () => {
    const { client, server } = await pair(host);
    const size = writes * 4096;
    const { remote } = server.pd.allocate(size, OPEN);
    const [source, copy] = [client.pd.allocate(size), client.pd.allocate(size)];
    randomFillSync(source.buffer);
    const finished = [];
    await Promise.all(
      times(writes, async (i) => {
        await client.write(source.slice(i * 4096, 4096), remote.slice(i * 4096));
        finished.push(i);
      }),
    );
    await client.read(copy, remote);
    expect(copy.buffer.equals(source.buffer)).toBe(true);
    expect(finished).toEqual(times(writes, (i) => i));
  });

  test('a Uint8Array is copied at the call, however long it waits and whatever its size', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 7 } });
    const random = seededRandom(1);
    const sizes = times(sized(100, 300), (i) =>
      i % 100 === 50 ? 1_500_000 : Math.floor(2 ** (random() * 17)),
    );
    const expected = randomBytes(sizes.reduce((sum, size) => sum + size));
    const target = server.pd.allocate(expected.length, OPEN);
    const scratch = Buffer.alloc(1_500_000);
    let offset = 0;
    await Promise.all(
      sizes.map((size) => {
        expected.copy(scratch, 0, offset, (offset += size));
        return client.write(scratch.subarray(0, size), target.remote.slice(offset - size));
      }),
    );
    await client.read(client.pd.allocate(1), target.remote); // Earlier writes have landed by now.
    expect(target.buffer.equals(expected)).toBe(true);
    const others = Math.ceil(expected.length / PAGE) * PAGE + 2 * PAGE;
    await support.eventually(() => pinnedForRegions(device) <= others + 65536);
  });

  test('copies make do with the memory they have when the budget allows no more', async () => {
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(2 * PAGE, OPEN);
    rdma.budget.set({ pinnedBytes: pinnedForQueues(device) + 3 * PAGE });
    await Promise.all(times(200, () => client.write(Buffer.alloc(1000), remote)));
    const refused = await failureOf(client.write(Buffer.alloc(2 * PAGE), remote));
    expect([refused.code, client.state]).toEqual(['ERR_RDMA_BUDGET', 'connected']);
  });

  test('lists gather and scatter', async () => {
    const queuePair = { maxSendSge: 3, maxRecvSge: 2 };
    const { client, server } = await pair(host, { queuePair });
    const [a, b] = [client.pd.allocate(5), client.pd.allocate(5)];
    a.buffer.write('hello');
    b.buffer.write('world');
    const sink = server.pd.allocate(20, OPEN);
    const received = server.recv([sink.slice(10, 4), sink.slice(0, 10)]);
    await client.send([a, a.slice(0, 0), b]);
    expect((await received).byteLength).toBe(10);
    expect(sink.buffer.toString('latin1', 0, 14)).toBe('oworld\0\0\0\0hell');
    await client.write([b, a], sink.remote);
    await client.read([a], sink.remote.slice(3));
    expect(a.buffer.toString()).toBe('ldhel');
    await expect(client.send([a, a, a, a])).rejects.toThrow(/4 slices, and maxSendSge is 3/);
  });

  test('an empty read after a long one moves nothing', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 1 } });
    const source = server.pd.allocate(64, OPEN);
    const local = client.pd.allocate(64);
    for (let i = 0; i < 4; i++) await client.read(local, source.remote);
    source.buffer.fill(1);
    for (let i = 0; i < 4; i++) await client.read(local.slice(0, 0), source.remote);
    expect(local.buffer).toEqual(Buffer.alloc(64));
  });

  test('empty reads complete as reads, and the connection lives, while the peer writes', async () => {
    const { client, server } = await pair(host);
    const [there, source] = [server.pd.allocate(64, OPEN).remote, server.pd.allocate(65536)];
    const [here, sink] = [client.pd.allocate(65536, OPEN).remote, client.pd.allocate(8)];
    await client.read(sink, there);
    let isReading = true;
    const writes = [0, 1, 2, 3].map(async () => {
      while (isReading) await server.write(source, here);
    });
    for (let i = 0; i < 60; i++) await client.read(sink.slice(0, 0), there.slice(0, 0));
    const posted = new Promise((resolve) => (client.qp.onCompletion = (...all) => resolve(all)));
    client.qp.postRead(5, sink, 0, 0, there, 0);
    expect(await posted).toEqual([5, 0, 0, -1, rdma.Opcode.READ]);
    await client.read(sink, there);
    isReading = false;
    await Promise.all(writes);
  });

  test('an empty write in a chain moves nothing', async () => {
    const { client, server } = await pair(host);
    const { buffer, remote } = server.pd.allocate(2000, OPEN);
    const local = client.pd.allocate(1000);
    local.buffer.fill(1);
    const write = (length) => client.write(local.slice(0, length), remote.slice(length));
    await Promise.all([1000, 0, 1000].map(write));
    await client.read(local, remote); // The writes have landed by now.
    expect([buffer.indexOf(1), buffer.lastIndexOf(1)]).toEqual([1000, 1999]);
  });

  test.each(['its own', ...(capabilities.sharedReceiveQueues ? ['a shared'] : [])])(
    'an empty receive in %s queue takes an empty message, and no other',
    async (queue) => {
      const pd = own(rdma.openDevice(device)).createProtectionDomain();
      const srq = queue === 'a shared' ? pd.createSharedReceiveQueue() : undefined;
      const { client, server } = await pair(host, { serverQueuePair: { pd, srq } });
      const region = pd.allocate(4096);
      const [first, second] = times(2, () => (srq ?? server).recv(region.slice(0, 0)));
      await client.send(Buffer.alloc(0));
      expect(await first).toMatchObject({ byteLength: 0, kind: 'send' });
      client.send(Buffer.alloc(100, 1)).catch(() => {});
      expect((await failureOf(second)).message).toMatch(/receive of 0 bytes.*larger than/);
      expect(region.buffer.includes(1)).toBe(false);
    },
  );

  onlyIf(capabilities.unreliableDatagram, () => {
    test('an empty receive takes an empty datagram', async () => {
      const pd = own(rdma.openDevice(device)).createProtectionDomain();
      const qp = await pd.createQueuePair({ type: 'ud' });
      const received = qp.recv(pd.allocate(1).slice(0, 0));
      await qp.send(Buffer.alloc(0), { to: qp.endpoint, immediate: 7 });
      expect(await received).toMatchObject({ byteLength: 0, kind: 'send', immediate: 7 });
    });
  });

  test('messages are owned copies, in order, and a later loop carries on', async () => {
    const { client, server } = await pair(host);
    server.messages({ size: 16, count: 2 });
    const kept = [];
    for (let i = 0; i < 20; i++) {
      await client.send(Buffer.from(`message ${i}`));
      for await (const message of server.messages()) {
        kept.push(message.data);
        break;
      }
    }
    expect(kept.map(String)).toEqual(times(20, (i) => `message ${i}`));
    expect(() => server.messages({ size: 32, count: 2 })).toThrow(RangeError);
  });

  test.each([
    ['between the same slices', (local) => local],
    ['between different ones', (local) => local.slice(0)],
  ])("a tick's first write is posted at once, and the next on flush(): %s", async (_, pick) => {
    const { client, server } = await pair(host);
    const target = server.pd.allocate(100, OPEN);
    const local = client.pd.allocate(1);
    local.buffer.fill(1);
    const post = (at) => client.qp.postWrite(at, pick(local), 0, 1, target.remote, at);
    const landed = () => target.buffer.reduce((sum, byte) => sum + byte);
    const landedWithinTheTick = (count) => {
      for (let waits = 0; landed() < count && waits < 2000; waits++) block(5);
      block(20);
      return landed();
    };
    times(5, post);
    expect(landedWithinTheTick(1)).toBe(1);
    client.qp.flush();
    expect(landedWithinTheTick(5)).toBe(5);
    times(95, (i) => post(5 + i));
    expect(landedWithinTheTick(6)).toBeGreaterThan(5); // A long chain does not wait either.
    await support.eventually(() => landed() === 100);
  });

  test('keep-alive probes disturb neither a stream of writes, nor its room, nor its statistics', async () => {
    const probing = { keepAlive: 1 };
    const queuePair = { maxSendWr: 8 };
    const { client, server } = await pair(host, { queuePair, connect: probing, accept: probing });
    const { remote } = server.pd.allocate(1 << 16, OPEN);
    const local = client.pd.allocate(1 << 16);
    let outstanding;
    for (let round = 0; round < 40; round++) {
      const completed = new Promise((resolve) => {
        client.qp.onCompletion = () => --outstanding === 0 && resolve();
      });
      await new Promise((resolve) => setTimeout(resolve, 1));
      outstanding = 8;
      const accepted = times(8, (id) => client.qp.postWrite(id, local, 0, 1 << 16, remote, 0));
      expect(accepted).not.toContain(false);
      await completed;
    }
    expect(client.stats()).toMatchObject({ sendCompletions: 320, failures: 0 });
    expect([client.state, server.state]).toEqual(['connected', 'connected']);
  });

  test('each post call that returns true gets one callback, never from within it', async () => {
    const { client, server } = await pair(host, { queuePair: { maxSendWr: 4 } });
    const target = server.pd.allocate(64, OPEN);
    const local = client.pd.allocate(64);
    local.buffer.write('abcdefgh');
    const [sent, received] = [[], []];
    client.qp.onCompletion = (...values) => sent.push(values);
    server.qp.onCompletion = (...values) => received.push(values);
    const drained = new Promise((resolve) => (client.qp.onDrain = resolve));
    const accepted = [
      server.qp.postRecv(9, target, 32, 16),
      client.qp.postWrite(0xffffffff, local, 2, 4, target.remote, 8),
      client.qp.postRead(1, local, 16, 4, target.remote, 8),
      client.qp.postSend(2, local, 0, 3),
      client.qp.postWrite(3, local, 0, 0, target.remote, 64),
      client.qp.postSend(4, local, 0, 1),
    ];
    client.qp.flush();
    expect([accepted, sent]).toEqual([[true, true, true, true, true, false], []]);
    await drained;
    await support.eventually(() => sent.length === 4 && received.length === 1);
    const { WRITE, READ, SEND, RECV } = rdma.Opcode;
    // siw lets later work complete before a read does.
    if (iwarp) sent.sort(([a], [b]) => (a | 0) - (b | 0));
    expect(sent).toEqual([
      [0xffffffff, 0, 4, -1, WRITE],
      [1, 0, 4, -1, READ],
      [2, 0, 3, -1, SEND],
      [3, 0, 0, -1, WRITE],
    ]);
    expect(received).toEqual([[9, 0, 3, -1, RECV]]);
    expect(local.buffer.toString('utf8', 16, 20) + target.buffer.toString('utf8', 32, 35)).toBe(
      'cdefabc',
    );

    server.qp.postRecv(10, target, 0, 1);
    await server.close();
    expect(received.slice(1)).toEqual([[10, rdma.Status.WR_FLUSH_ERR, 0, -1, RECV]]);
    expect(server.qp.postRecv(11, target, 0, 1)).toBe(false);
    expect(server.qp.postSend(12, target, 0, 1)).toBe(false);
  });

  test('misuse is refused before it reaches the device', async () => {
    const { client, server } = await pair(host);
    const local = client.pd.allocate(16);
    const readOnly = client.pd.allocate(16, { localWrite: false });
    const foreign = server.pd.allocate(16, OPEN);
    const { remote } = foreign;
    const { qp } = client;
    const misuses = [
      [TypeError, () => client.send('text')],
      [TypeError, () => client.send([Buffer.alloc(1), 'text'])],
      [TypeError, () => client.send(foreign)],
      [TypeError, () => client.send(local, { imm: 1 })],
      [TypeError, () => client.send(local, { signal: true })],
      [TypeError, () => client.read(Buffer.alloc(16), remote)],
      [TypeError, () => client.read(readOnly, remote)],
      [TypeError, () => client.recv(Buffer.alloc(16))],
      [TypeError, () => client.write(local, { ...remote })],
      [TypeError, () => client.write(local)],
      [TypeError, () => qp.postSend('1', local, 0, 1)],
      [TypeError, () => qp.postSend(1, local, 0)],
      [TypeError, () => qp.postSend(1, local.buffer, 0, 1)],
      [RangeError, () => client.write(local, remote.slice(1))],
      [RangeError, () => client.read(local, remote.slice(1))],
      [RangeError, () => client.send(local, { immediate: 2 ** 32 })],
      [RangeError, () => client.recv([])],
      [RangeError, () => client.messages({ size: 0, count: 1 })],
      [RangeError, () => qp.postSend(-1, local, 0, 1)],
      [RangeError, () => qp.postSend(1, local, 16, 1)],
      [RangeError, () => qp.postSend(1, local, NaN, 1)],
      [RangeError, () => qp.postRecv(1, local.slice(8), 0, 9)],
      [RangeError, () => qp.postWrite(1, local, 0, 8, remote, 9)],
      [RangeError, () => qp.postRead(1, local, 0, 8, remote, -1)],
    ];
    for (const [type, misuse] of misuses) {
      expect([String(misuse), (await failureOf(misuse)).name]).toEqual([String(misuse), type.name]);
    }
    await client.write(local, remote);
  });

  test('a wrong rkey fails with its own error, and later work is flushed with that cause', async () => {
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(16, OPEN);
    const wrong = new rdma.RemoteRegion({ ...remote, rkey: (remote.rkey ^ 0x100000) >>> 0 });
    const local = client.pd.allocate(16);
    const [first, second] = [client.read(local, wrong), client.read(local, remote)].map(failureOf);
    const failure = await client.closed;
    // siw says nothing of the cause: it ends the connection.
    expect(failure).toMatchObject(
      iwarp
        ? { code: 'ERR_RDMA_DISCONNECTED', hint: expect.stringContaining('wrong rkey') }
        : { code: 'ERR_RDMA_COMPLETION', status: rdma.Status.REM_ACCESS_ERR },
    );
    expect(iwarp ? (await first).cause : await first).toBe(failure);
    expect((await first).message).toContain(`rkey 0x${wrong.rkey.toString(16)}`);
    expect(await second).toMatchObject({ code: 'ERR_RDMA_FLUSHED', cause: failure });
    await server.closed;
  });

  test('a write with a wrong rkey fails the connection, even where the write completed', async () => {
    const { client, server } = await pair(host);
    const { remote } = server.pd.allocate(16, OPEN);
    const wrong = new rdma.RemoteRegion({ ...remote, rkey: (remote.rkey ^ 0x100000) >>> 0 });
    await client.write(client.pd.allocate(16), wrong).catch(() => {});
    await client.closed;
    expect((await failureOf(client.send(Buffer.of(1)))).cause.message).toContain('rkey');
  });

  test('a message larger than its receive fails that receive', async () => {
    const { client, server } = await pair(host);
    const receive = failureOf(server.recv(server.pd.allocate(16)));
    const send = client.send(Buffer.alloc(17)).catch((error) => error);
    expect(await receive).toMatchObject({
      code: 'ERR_RDMA_COMPLETION',
      message: expect.stringMatching(/receive of 16 bytes.*larger than/),
    });
    if (!iwarp) expect((await send).code).toBe('ERR_RDMA_COMPLETION');
    await client.closed;
  });

  onlyIf(iwarp, () => {
    test('immediate data is refused, and the connection goes on', async () => {
      const { client, server } = await pair(host);
      const refused = await failureOf(client.send(Buffer.alloc(1), { immediate: 1 }));
      expect(refused.code).toBe('ERR_RDMA_UNSUPPORTED');
      await Promise.all([server.recv(server.pd.allocate(1)), client.send(Buffer.alloc(1))]);
    });
  });
});

eachDeviceButIwarp(({ host }) => {
  test('immediate data travels with sends and writes', async () => {
    const { client, server } = await pair(host);
    const target = server.pd.allocate(8, OPEN);
    const messages = server.messages({ size: 8, count: 4 });
    await client.send(Buffer.from('a'), { immediate: 0 });
    await client.write(Buffer.from('a record'), target.remote, { immediate: 0xfffefdfc });
    expect([(await messages.next()).value, (await messages.next()).value]).toEqual([
      { kind: 'send', byteLength: 1, immediate: 0, data: Buffer.from('a') },
      { kind: 'write', byteLength: 8, immediate: 0xfffefdfc, data: Buffer.alloc(0) },
    ]);
    expect(String(target.buffer)).toBe('a record');
  });

  test('a reader that stalls stops the sender, and loses nothing', async () => {
    const { client, server } = await pair(host);
    const messages = server.messages({ size: 8, count: 4 });
    let sent = 0;
    const sends = times(50, (i) => client.send(Buffer.of(i)).then(() => sent++));
    await support.eventually(() => sent === 4);
    await sleep(100);
    expect(sent).toBe(4);
    for (let i = 0; i < 50; i++) expect((await messages.next()).value.data[0]).toBe(i);
    await Promise.all(sends);
  });
});
