const { cableTo, useCable } = require('../support/cable');
const support = require('./lifecycle-support');
const { eachDevice, failureOf, inChild, outcomeOf, own, pair, rdma } = support;
const { MESSAGES, ownUntilDestroyed, shell, sleep, soon, withoutFabric } = support;

useCable();

eachDevice((target) => {
  const { host, inSilence, patient } = cableTo(target);

  /** With a retry count of 7, rxe never gives up by itself. */
  async function connect(options, queuePair = MESSAGES) {
    const { client, server } = await pair(host, {
      queuePair,
      connect: { retryCount: 7, ...patient, ...options },
    });
    const { remote } = server.pd.allocate(8, { remoteRead: true });
    const local = ownUntilDestroyed(client).pd.allocate(8);
    return { client, read: () => outcomeOf(client.read(local, remote)) };
  }

  test('keepAlive fails a silent peer, whatever work is outstanding', async () => {
    const probing = { keepAlive: 100 };
    const [sending, reading] = [await connect(probing), await connect(probing)];
    const full = await connect(probing, { maxSendWr: 1 });
    await inSilence(async () => {
      void outcomeOf(sending.client.send(Buffer.of(1)));
      const reads = [reading.read(), full.read(), full.read()];
      const failures = [sending, reading, full].map(({ client }) => client.closed);
      expect((await soon(Promise.all(failures))).map((error) => error?.code)).toEqual(
        Array(3).fill('ERR_RDMA_TIMEOUT'),
      );
      expect(await Promise.all(reads)).toEqual(Array(3).fill('ERR_RDMA_FLUSHED'));
    });
  });

  test('close() does not wait for a probe to a silent peer, or report it', async () => {
    const { client } = await connect({ keepAlive: 10 });
    await inSilence(async () => {
      await sleep(100);
      await soon(client.close({ timeout: Infinity }));
      expect(await client.closed).toBeUndefined();
    });
  });

  test('a later close() shortens the wait for a silent peer', async () => {
    const { client, read } = await connect();
    await inSilence(async () => {
      const outcome = read();
      void client.close({ timeout: Infinity });
      await soon(client.close({ timeout: 20 }));
      expect([await outcome, (await client.closed).code]).toEqual([
        'ERR_RDMA_FLUSHED',
        'ERR_RDMA_TIMEOUT',
      ]);
    });
  });
});

withoutFabric(() =>
  test("a path MTU above the port's is refused, and the queue pair can still be joined", async () => {
    const qp = await own(rdma.openDevice('rxe1')).createProtectionDomain().createQueuePair();
    const { gid, qpNumber, mtu } = qp.endpoint;
    const rtr = { state: 'rtr', path: { gid }, remoteQpNumber: qpNumber, receivePsn: 0 };
    const modify = (mtu) => qp.modify({ ...rtr, responderResources: 1, rnrTimer: 12, mtu });
    const { message } = await failureOf(modify(2 * mtu));
    for (const named of [/mtu/i, String(mtu), String(2 * mtu)]) expect(message).toMatch(named);
    await modify(mtu);
    expect(qp.query()).toMatchObject({ state: 'rtr', mtu });
  }),
);

// In a child, on a device of its own: rxe is unusable after a flap, and librdmacm holds on to it.
test('when the local link goes down, the failures of idle and busy connections name it', async () => {
  const host = '203.0.113.130';
  shell(`ip link add downed type dummy; ip addr add ${host}/32 dev downed; ip link set downed up
    rdma link add rxe7 type rxe netdev downed`);
  const messages = await inChild(async (toolkit, host) => {
    const { connectedPair, eventually, MESSAGES, rdma, shell } = toolkit;
    await eventually(() => JSON.stringify(rdma.listDevices()).includes(`::ffff:${host}`));
    const idle = await connectedPair(host, { queuePair: MESSAGES });
    const busy = await connectedPair(host);
    const sent = busy.client.send(Buffer.of(1)).catch((error) => error.cause ?? error);
    shell('ip link set downed down');
    const failures = await Promise.all([idle.client.closed, busy.client.closed, sent]);
    await Promise.all([idle.server.close(), busy.server.close()]);
    return failures.map((error) => error?.message);
  }, host).finally(() => shell('rdma link delete rxe7; ip link delete downed'));
  expect(messages).toEqual(Array(3).fill(expect.stringMatching(/\b(link|port)\b/i)));
});
