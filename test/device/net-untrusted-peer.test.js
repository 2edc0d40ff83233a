/** A peer written by hand, which also pins the wire format that later releases must keep. */
const { once } = require('node:events');
const { echo, errorOf, readAll, streamKit } = require('../support/streams');
const { eachDevice, eventually, failureOf, own, rdma, rdmaNet } = require('../support');

const [GRANT, DISCONNECT, SHUTDOWN] = [0x8000_0000, 0xe000_0000, 0xe000_0002];
const [RECALL, RETURN] = [0xd000_0000, 0xd800_0000];
const HALF = 8160;
const CREDITS = 112;

function recordOf(region, { version = 1, flags = 0, credits = 32, entries = 2, ...buffer } = {}) {
  const { address, rkey } = region.remote;
  const record = Buffer.from([version, flags, credits >> 8, credits, ...Array(36).fill(0)]);
  record.writeBigUInt64BE(address, 8);
  record.writeUInt32BE(rkey, 16);
  record.writeUInt32BE(entries, 20);
  record.writeBigUInt64BE(buffer.address ?? address + 64n, 24);
  record.writeUInt32BE(buffer.rkey ?? rkey, 32);
  record.writeUInt32BE(buffer.length ?? 64, 36);
  return record;
}

const regionAt = (record, at, unit) =>
  new rdma.RemoteRegion({
    address: record.readBigUInt64BE(at),
    rkey: record.readUInt32BE(at + 8),
    length: record.readUInt32BE(at + 12) * unit,
  });

eachDevice(({ host, iwarp, testOnce }) => {
  const { connect, serve } = streamKit(rdmaNet, host);

  async function dialByHand(port, fields) {
    const queuePair = { messages: { size: 4, count: 32 } };
    const conn = own(await rdma.resolve({ host, port, queuePair }));
    const region = conn.pd.allocate(4096, { remoteWrite: true });
    await conn.connect({ privateData: recordOf(region, fields) });
    const [table, ring] = [regionAt(conn.privateData, 8, 16), regionAt(conn.privateData, 24, 1)];
    async function send(word, bytes = Buffer.alloc(0), to = ring) {
      if (!iwarp) return conn.write(bytes, to, { immediate: word });
      if (bytes.length > 0) await conn.write(bytes, to);
      await conn.send(Buffer.from(new Uint32Array([word]).buffer));
    }
    async function nextWord() {
      const { immediate, data } = (await conn.messages().next()).value;
      return immediate ?? data.readUInt32LE();
    }
    return { conn, region, table, ring, send, nextWord };
  }

  async function meet(fields) {
    const { server, port } = await serve(undefined, { pauseOnConnect: true, allowHalfOpen: true });
    const [peer, [socket]] = await Promise.all([
      dialByHand(port, fields),
      once(server, 'connection'),
    ]);
    return { ...peer, socket, server, port };
  }

  test('the wire format', async () => {
    const { conn, region, table, ring, socket, send, nextWord } = await meet();
    expect([...conn.privateData.subarray(0, 8)]).toEqual([1, 0, 0, CREDITS, 0, 0, 0, 0]);
    expect([table.length, ring.length]).toEqual([32, HALF]);
    await send(GRANT + 32);
    expect(await nextWord()).toBe(GRANT + CREDITS);
    expect(region.buffer.readBigUInt64LE(16)).toBe(ring.address + BigInt(HALF));
    expect([24, 28].map((at) => region.buffer.readUInt32LE(at))).toEqual([ring.rkey, HALF]);
    await send(4, Buffer.from('ping'));
    await send(SHUTDOWN);
    expect(String(await readAll(socket))).toBe('ping');
    socket.end('pong!');
    expect([await nextWord(), await nextWord(), await nextWord()]).toEqual([
      5,
      SHUTDOWN,
      DISCONNECT,
    ]);
    expect(region.buffer.toString('latin1', 64, 69)).toBe('pong!');
  });

  test('a recalled buffer is returned, and the next data waits for a new one', async () => {
    const { region, table, socket, send, nextWord } = await meet();
    await send(GRANT + 32).then(nextWord);
    await send(RECALL + 1);
    expect(await nextWord()).toBe(RETURN + 1);
    socket.write('later');
    const entry = Buffer.alloc(16);
    entry.writeBigUInt64LE(region.remote.address + 1024n);
    entry.writeUInt32LE(region.remote.rkey, 8);
    entry.writeUInt32LE(64, 12);
    await send(GRANT + 32, entry, table.slice(16));
    expect([await nextWord(), region.buffer.toString('latin1', 1024, 1029)]).toEqual([5, 'later']);
  });

  const BAD_RECORDS = [
    [{ version: 2 }, /version 2/],
    [{ credits: 0 }, /no credits/],
    [{ entries: 1 }, /fewer than 2 entries/],
    [{ length: 0 }, /empty buffer/],
    [{ address: 2n ** 64n - 1n }, /past 2\^64/],
  ];

  test('a client with a bad record is refused, and the next is served', async () => {
    const { server, port } = await serve(echo);
    const attempts = [
      ...BAD_RECORDS.map(([fields, fault]) => [() => dialByHand(port, fields), fault]),
      [() => rdma.connect({ host, port }), /connection record has/],
    ];
    for (const [attempt, fault] of attempts) {
      const [[error], refusal] = await Promise.all([
        once(server, 'requestError'),
        failureOf(attempt),
      ]);
      expect(error).toMatchObject({ code: 'EPROTO', message: expect.stringMatching(fault) });
      expect(refusal.code).toBe('ERR_RDMA_REJECTED');
    }
    expect(String(await readAll(connect(port).end('fine')))).toBe('fine');
  });

  test('a server with a bad record fails the connect', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    for (const [fields, fault] of BAD_RECORDS) {
      const failure = errorOf(connect(listener.address().port));
      const conn = own(await listener.getRequest());
      await conn.accept({ privateData: recordOf(conn.pd.allocate(4096), fields) }).catch(() => {});
      expect(await failure).toMatchObject({
        code: 'EPROTO',
        cause: { code: 'ERR_RDMA_PROTOCOL', message: expect.stringMatching(fault) },
      });
    }
  });

  const overflowingEntry = Buffer.alloc(16, 0xff);
  testOnce.each([
    ['a length beyond the buffer', ({ send }) => send(HALF + 1), /8161/],
    ['a return that nobody asked for', ({ send }) => send(RETURN + 2), /not recalled/],
    ['too many credits', ({ send }) => send(GRANT + 33), /granted 33 credits/],
    ['credits taken back', ({ send }) => send(GRANT + 5), /granted 5 credits/],
    ['a reserved word', ({ send }) => send(0xa000_0000), /unknown word 0xa0000000/],
    ['a short word', ({ conn }) => conn.send(Buffer.alloc(2)), /word of 2 bytes/],
    [
      'data after its shutdown',
      ({ send }) => send(SHUTDOWN).then(() => send(1, Buffer.alloc(1))),
      /after its shutdown/,
    ],
    [
      'a buffer that wraps around',
      async ({ send, table, socket }) => {
        await send(GRANT + 32, overflowingEntry, table.slice(16));
        socket.write(Buffer.alloc(100));
      },
      /past 2\^64/,
    ],
    [
      'more data than the ring holds',
      async ({ conn, nextWord, send }) => {
        await send(GRANT + 32).then(nextWord);
        for (let i = 0; i < 40; i++) await conn.send(Buffer.from(new Uint32Array([HALF]).buffer));
      },
      /8160 bytes with room for 0/,
    ],
  ])('%s ends that socket only', async (_, misbehave, fault) => {
    const peer = await meet();
    const bystander = connect(peer.port);
    echo((await once(peer.server, 'connection'))[0]);
    const [error] = await Promise.all([errorOf(peer.socket), misbehave(peer).catch(() => {})]);
    expect(error).toMatchObject({ code: 'EPROTO', message: expect.stringMatching(fault) });
    await peer.conn.closed;
    expect(String(await readAll(bystander.end('fine')))).toBe('fine');
  });

  test('a buffer with a wrong key is ECONNRESET', async () => {
    const { socket, send } = await meet({ rkey: 0x12345 });
    await send(GRANT + 32);
    socket.write('x');
    expect((await errorOf(socket)).code).toBe('ECONNRESET');
  });

  test('a peer that ends its side and then leaves without what was written is an error', async () => {
    const { socket, send, conn } = await meet({ length: 64 });
    await send(SHUTDOWN);
    await readAll(socket);
    conn.destroy();
    const failure = errorOf(socket);
    await eventually(() => (socket.write('lost'), socket.destroyed));
    expect((await failure).code).toMatch(/^(EPIPE|ECONNRESET)$/);
  });

  test('a peer that grants no more credits only stalls the writer', async () => {
    const { socket, send, conn } = await meet({ credits: 4, length: 1024 });
    await send(GRANT + 4);
    const write = () => new Promise((resolve) => socket.setNoDelay().write('x', resolve));
    for (let i = 1; i <= 3; i++) {
      await write();
      await eventually(() => conn.stats().receiveCompletions > i);
    }
    const fourth = write();
    expect(socket.writableLength).toBe(1);
    await send(GRANT + 5);
    expect(await fourth).toBeFalsy();
  });
});
