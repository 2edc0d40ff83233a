// How connections begin and end, on the profiles of NICs.
const { onProfile } = require('../support/vendors');

const IWARP = ['irdma-iwarp', 'cxgb4'];

test.each(IWARP)('%s: a rejection and a closed port each have their reason', async (profile) => {
  const reasons = await onProfile(profile, async ({ failureOf, rdma }, { host }) => {
    const listener = await rdma.listen({ host, port: 0, admit: () => false });
    const { port } = listener.address();
    const rejected = await failureOf(rdma.connect({ host, port }));
    await listener.close();
    const unheard = await failureOf(rdma.connect({ host, port }));
    return [rejected.reason, unheard.reason];
  });
  expect(reasons).toEqual(['rejected', 'no-listener']);
});

describe("cxgb4: a post after the peer's FIN", () => {
  /** The server learns of the close only from the post that `how` makes. */
  async function postAfterFin({ connectedPair, eventually, MESSAGES, simulator }, { host, how }) {
    simulator.configure({ delays: false });
    const { client, server } = await connectedPair(host, { queuePair: MESSAGES });
    await client.send(Buffer.from('last'));
    await eventually(() => server.stats().receiveCompletions === 1);
    simulator.silence(server.qp.number);
    await client.close();
    simulator.silence(server.qp.number, false);
    const seen = [];
    if (how === 'send') server.send(Buffer.of(1)).catch(({ code }) => seen.push(code));
    try {
      for await (const { data } of server.messages()) seen.push(String(data));
    } catch ({ code }) {
      seen.push(code);
    }
    return { seen, failure: (await server.closed)?.code };
  }

  test('of a receive buffer is an orderly end', async () => {
    const input = { how: 'repost' };
    expect(await onProfile('cxgb4', postAfterFin, { input })).toEqual({ seen: ['last'] });
  });

  test('of a send is flushed, because the peer has left', async () => {
    const { seen, failure } = await onProfile('cxgb4', postAfterFin, { input: { how: 'send' } });
    expect(seen).toEqual(expect.arrayContaining(['last', 'ERR_RDMA_FLUSHED']));
    expect(failure).toBe('ERR_RDMA_DISCONNECTED');
  });
});

test('irdma-iwarp: close() waits for a slow peer to close too, and resets nothing', async () => {
  const resets = await onProfile('irdma-iwarp', async (toolkit, { device, host }) => {
    const { connectedPair, rdma, simulator } = toolkit;
    simulator.configure({ delays: false });
    const { client, server } = await connectedPair(host);
    const { number } = server.qp;
    simulator.silence(number);
    setTimeout(() => simulator.silence(number, false), 20);
    await Promise.all([client.close(), server.closed]);
    const context = rdma.openDevice(device);
    const { ip4OutRsts } = context.portCounters();
    await context.close();
    return Number(ip4OutRsts);
  });
  expect(resets).toBe(0);
});

test.each(['mlx5', 'mlx4'])(
  '%s: a shared receive that a closing queue pair flushes late is settled',
  async (profile) => {
    const outcome = await onProfile(profile, async (toolkit, { device, host }) => {
      const { connectedPair, eventually, rdma, simulator, sleep } = toolkit;
      simulator.configure({ delays: false, flushDelay: 20 });
      const context = rdma.openDevice(device);
      const pd = context.createProtectionDomain();
      const srq = pd.createSharedReceiveQueue();
      const { client, server } = await connectedPair(host, { serverQueuePair: { srq } });
      const [source, sink] = [client.pd.allocate(1 << 20), pd.allocate(1 << 20)];
      source.buffer.fill(1);
      const arrival = srq.recv(sink).catch(({ code }) => code);
      simulator.silenceAfter(client.qp.number, 1);
      client.send(source).catch(() => {});
      await eventually(() => sink.buffer[0] === 1);
      server.destroy();
      await server.closed;
      const outcome = await Promise.race([arrival, sleep(100, 'unsettled')]);
      client.destroy();
      await context.close();
      return outcome;
    });
    expect(outcome).toBe('ERR_RDMA_FLUSHED');
  },
);
