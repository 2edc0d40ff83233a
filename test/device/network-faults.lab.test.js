const { randomFillSync } = require('node:crypto');
const support = require('../support');
const { cableTo, useCable } = require('../support/cable');
const { eachDevice, eachDeviceButIwarp, echoServer, eventually, failureOf, own, pair, testInFull } =
  support;
const { rdma, roundTrip, sleep, withoutFabric } = support;

useCable();

eachDevice((target) => {
  const { host, inSilence, packetsSent, patient, withLoss } = cableTo(target);

  test("poll() does not count the library's own probes", async () => {
    const options = { queuePair: { manual: true }, connect: { keepAlive: 50 } };
    const { client, server } = await pair(host, options);
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    client.qp.postWrite(0, client.pd.allocate(8), 0, 8, remote, 0);
    let polled = 0;
    await eventually(() => (polled += client.qp.poll()) > 0);
    // Nothing but probes can put this many packets on the link.
    const enough = packetsSent() + 20;
    await eventually(() => ((polled += client.qp.poll()), packetsSent() >= enough));
    expect(polled).toBe(1);
  });

  withoutFabric(() =>
    test('with 5% of packets lost, every byte arrives', async () => {
      const { client, server } = await pair(host, {
        queuePair: { messages: { size: 2048, count: 127 } },
      });
      const size = 127 * 2048;
      const { remote } = server.pd.allocate(size, { remoteRead: true, remoteWrite: true });
      const [source, copy] = [client.pd.allocate(size), client.pd.allocate(size)];
      randomFillSync(source.buffer);
      const pieces = Array.from({ length: 127 }, (_, i) => source.slice(i * 2048, 2048));
      const dropped = await withLoss(5, async () => {
        for (const [i, piece] of pieces.entries()) {
          await Promise.all([client.write(piece, remote.slice(i * 2048)), client.send(piece)]);
        }
        await client.read(copy, remote);
      });
      await client.close();
      const messages = [];
      for await (const { data } of server.messages()) messages.push(data);
      expect(dropped).toBeGreaterThan(0);
      expect(
        [copy.buffer, Buffer.concat(messages)].map((bytes) => bytes.equals(source.buffer)),
      ).toEqual([true, true]);
    }),
  );

  testInFull('keepAlive finds a silent peer, and leaves a quiet one alone', async () => {
    const { port } = own(await echoServer(host));
    const watched = own(await rdma.connect({ host, port, keepAlive: 100, ...patient }));
    const unwatched = own(await rdma.connect({ host, port }));
    await sleep(3500);
    expect(await roundTrip(watched, 'alive')).toBe('alive');
    await inSilence(async () => {
      // On iWARP these complete although nobody hears them.
      const trickle =
        target.iwarp && setInterval(() => watched.send(Buffer.of(1)).catch(() => {}), 200);
      const error = await failureOf(watched.messages().next()).finally(() =>
        clearInterval(trickle),
      );
      expect([error.code, await watched.closed]).toEqual(['ERR_RDMA_TIMEOUT', error]);
    });
    expect(unwatched.state).toBe('connected');
  });

  test('silent addresses time out, let go of everything, and hold up no other connection', async () => {
    const other = '192.0.2.1'; // rxe0, which every guest has
    const healthy = own(await echoServer(other));
    const before = support.kernelObjects();
    await inSilence(async () => {
      const dial = () => failureOf(rdma.connect({ host, port: 7999, timeout: 3000 }));
      const attempts = Array.from({ length: 12 }, dial);
      await sleep(500);
      const conn = await rdma.connect({ host: other, port: healthy.port });
      expect(await Promise.race([roundTrip(conn, 'first'), ...attempts])).toBe('first');
      await conn.close();
      for (const attempt of attempts) expect((await attempt).code).toBe('ERR_RDMA_TIMEOUT');
      await eventually(() => expect(support.kernelObjects()).toEqual(before), 10_000);
    });
  });
});

eachDeviceButIwarp((target) => {
  test('a write to a silent peer fails after its retries', async () => {
    const { host, inSilence } = cableTo(target);
    const { client, server } = await pair(host, { connect: { retryCount: 1 } });
    const { remote } = server.pd.allocate(8, { remoteWrite: true });
    await inSilence(async () => {
      const error = await failureOf(client.write(Buffer.alloc(8), remote));
      expect(error.status).toBe(rdma.Status.RETRY_EXC_ERR);
    });
  });
});

withoutFabric(() =>
  test('a datagram to an absent neighbour fails alone, and so does joining one by hand', async () => {
    const pd = own(rdma.openDevice('rxe1')).createProtectionDomain();
    const qp = await pd.createQueuePair({ type: 'ud', messages: { size: 8, count: 1 } });
    const gid = '203.0.113.77';
    const lost = failureOf(qp.send(Buffer.from('lost'), { to: { gid, qpNumber: 5 } }));
    await qp.send(Buffer.from('found'), { to: qp.endpoint });
    expect([(await lost).code, String((await qp.messages().next()).value.data)]).toEqual([
      'ERR_RDMA_NO_ROUTE',
      'found',
    ]);
    const reliable = await pd.createQueuePair();
    expect((await failureOf(reliable.connect({ ...reliable.endpoint, gid }))).code).toBe(
      'ERR_RDMA_NO_ROUTE',
    );
  }),
);
