const { eventually, failureOf, own, rdma, startScenario, targets } = require('../support');
const { switchSecondHost } = require('../../dist/scripts/second-host');

const PORT = 7900;
const BYTES = 65_536;
const IN_FLIGHT = 12;
const MESSAGES = { size: 64, count: 16 };

/** Gives each client memory to use, and echoes its messages. */
async function serve({ rdma }, { port, bytes, messages }) {
  const listener = await rdma.listen({ port, queuePair: { messages } });
  console.log('listening');
  const serveOne = async (conn) => {
    const region = conn.pd.allocate(bytes, { remoteRead: true, remoteWrite: true });
    await conn.accept({ privateData: region.remote.toBytes() });
    for await (const { data } of conn.messages()) await conn.send(data);
  };
  for await (const conn of listener) serveOne(conn).catch(() => {});
}

function startServer() {
  const input = { port: PORT, bytes: BYTES, messages: MESSAGES };
  return startScenario(serve, input, { asPeer: true }).printed(/listening/);
}

function clientOf({ peerHost }) {
  let region;
  async function setup(conn, signal) {
    region ??= conn.pd.allocate(BYTES);
    const replies = conn.messages(MESSAGES);
    await conn.connect({ signal });
    return { conn, region, replies, remote: rdma.RemoteRegion.fromBytes(conn.privateData) };
  }
  const options = { keepAlive: 1000, timeout: 5000, maxDelay: 500 };
  return own(rdma.reconnect({ host: peerHost, port: PORT, setup, ...options }));
}

/** Keeps reads and writes in flight. `failures` gives the error that ended each chain of them. */
function load({ conn, region, remote }) {
  const work = { done: 0 };
  const chain = async (_, index) => {
    for (; ; work.done++) await conn[index % 2 ? 'read' : 'write'](region, remote);
  };
  const chains = Array.from({ length: IN_FLIGHT }, chain);
  return Object.assign(work, { failures: Promise.all(chains.map(failureOf)) });
}

// One loss of power serves every device, since a boot is slow.
test('a host that loses power under load is noticed, and found when it is back', async () => {
  await startServer();
  const [busy, idle] = [targets.map(clientOf), targets.map(clientOf)];
  const clients = [...busy, ...idle];
  const before = await Promise.all(clients.map((client) => client.get()));
  const readers = before.map(({ replies }) => failureOf(replies.next()));
  const loads = before.slice(0, busy.length).map(load);
  await eventually(() => loads.every(({ done }) => done > 2 * IN_FLIGHT));

  await switchSecondHost('off');
  for (const [index, { conn }] of before.entries()) {
    const failure = await conn.closed;
    expect(failure.code).toMatch(/^ERR_RDMA_(TIMEOUT|COMPLETION)$/);
    expect(await readers[index]).toBe(failure);
    for (const error of (await loads[index]?.failures) ?? []) {
      expect([error, error.cause]).toContain(failure);
    }
    expect(conn.qp.stats().outstandingSends).toBe(0);
  }
  const retries = clients.map((client) => new Promise((resolve) => client.once('retry', resolve)));
  for (const error of await Promise.all(retries)) expect(error).toBeInstanceOf(rdma.RdmaError);

  await switchSecondHost('on');
  await startServer();
  for (const [index, client] of clients.entries()) {
    const { conn, region, remote, replies } = await client.get();
    expect(conn).not.toBe(before[index].conn);
    region.buffer.fill(index + 1);
    await conn.write(region, remote);
    await conn.send(Buffer.from('back'));
    expect(String((await replies.next()).value.data)).toBe('back');
    region.buffer.fill(0);
    await conn.read(region, remote);
    expect(region.buffer.equals(Buffer.alloc(BYTES, index + 1))).toBe(true);
  }
}, 300_000);
