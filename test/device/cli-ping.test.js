const { anyDevice, echoServer, own, rdma, start, targets, testLogic } = require('../support');
const { CLI, cli, cliJson, startCli, startServer, stopClis } = require('../support/cli-runner');

const containing = expect.stringContaining;
const QUEUE_PAIR = { messages: { size: 16, count: 2 } };

/** rping's description of a buffer. */
function encodeOffer({ remote }) {
  const offer = Buffer.alloc(16);
  offer.writeBigUInt64BE(remote.address);
  offer.writeUInt32BE(remote.rkey, 8);
  offer.writeUInt32BE(remote.length, 12);
  return offer;
}

anyDevice(({ device, host, host6 }) => {
  afterEach(stopClis);

  test('each ping gets a line, then come the statistics', async () => {
    const server = await startServer('ping', host, '--once');
    const { code, stdout, stderr } = await cli(`ping ${server.address} -c 3 -i 0 -s 64k`);
    expect([code, stderr]).toEqual([0, '']);
    expect(stdout.match(/^65535 bytes from .* seq=\d time=[\d.]+ .?s$/gm)).toHaveLength(3);
    expect(stdout).toMatch(/3 pings sent, 3 came back intact\nround trip: min .* p99 .* stddev/);
    expect(await server.exited).toMatchObject({
      code: 0,
      stdout: containing('left after 3 pings'),
    });
  });

  test('one server on every address serves clients at once, and reports in JSON', async () => {
    const server = startCli('ping --listen :0 --json');
    const { port, addresses } = JSON.parse((await server.printed(/.*\n/))[0]);
    expect(addresses).toContain(host);
    const places = [`${host}:${port}`, `[${host6 ?? host}]:${port}`];
    const reports = await Promise.all(
      places.map((place) => cliJson(`ping ${place} -c 5 -i 0 -s 1`)),
    );
    for (const { roundTripUs, ...report } of reports) {
      expect(report).toMatchObject({ code: 0, device, size: 1, sent: 5, received: 5 });
      const ordered = ['min', 'p50', 'p90', 'p99', 'max'].map((name) => roundTripUs[name]);
      expect(ordered).toEqual(ordered.toSorted((a, b) => a - b));
      expect(roundTripUs.min).toBeGreaterThan(0);
    }
    await server.printed(/("event":"served".*"5 pings"[^]*){2}/);
    expect((await server.interrupt()).code).toBe(0);
  });

  test('a server that leaves is a failure, with the statistics so far', async () => {
    const server = await startServer('ping', host);
    const client = startCli(`ping ${server.address} -i 10ms`);
    await client.printed(/seq=1/);
    await server.interrupt();
    expect(await client.exited).toEqual({
      code: 1,
      stdout: containing('round trip: min'),
      stderr: containing('The peer closed the connection.'),
    });
  });

  test('with no server, it says how to start one', async () => {
    const server = await startServer('ping', host);
    await server.interrupt();
    expect(await cliJson(`ping ${server.address}`)).toMatchObject({
      code: 1,
      error: { reason: 'no-listener' },
      stderr: containing(`node-rdma ping --listen --port ${server.port}`),
    });
  });

  test('a server that answers but moves no bytes is found out', async () => {
    const { port } = own(await echoServer(host));
    expect(await cliJson(`ping ${host} -p ${port}`)).toMatchObject({
      code: 1,
      received: 0,
      error: { message: 'Ping 0 came back changed.' },
    });
  });

  testLogic('a silent server times out, and Ctrl-C does not wait for that', async () => {
    const listener = own(await rdma.listen({ host, port: 0, queuePair: QUEUE_PAIR }));
    const pingSilence = async (timeout) => {
      const client = startCli(`ping ${host} -p ${listener.address().port} -W ${timeout}`);
      const conn = own(await listener.getRequest());
      await conn.accept();
      await conn.messages().next();
      return client;
    };
    const impatient = await pingSilence('2s');
    expect(await impatient.exited).toMatchObject({
      code: 1,
      stderr: containing('not answered for 2 s'),
    });
    const patient = await pingSilence('1h');
    expect(await patient.interrupt()).toMatchObject({
      code: 130,
      stdout: containing('1 ping sent, 0 came back'),
    });
  });

  test('the server drops a client that breaks the protocol, and serves the next', async () => {
    const server = await startServer('ping', host);
    const offerOf = (conn, bytes) => {
      const region = conn.pd.allocate(bytes, { remoteRead: true, remoteWrite: true });
      region.buffer.fill('x');
      return encodeOffer(region);
    };
    for (const [messagesOf, complaint] of [
      [() => [Buffer.alloc(3)], /does not speak rping: it sent 3 bytes/],
      [(conn) => [offerOf(conn, 65536)], /offered 65536 bytes, but/],
      [(conn) => [offerOf(conn, 100), offerOf(conn, 10)], /10 bytes to take back a ping of 100/],
    ]) {
      const conn = own(await rdma.connect({ host, port: server.port, queuePair: QUEUE_PAIR }));
      await Promise.allSettled(messagesOf(conn).map((message) => conn.send(message)));
      await server.printed(complaint);
      await conn.closed;
    }
    expect((await cli(`ping ${server.address} -c 1`)).code).toBe(0);
  });
});

testLogic('the server takes 64 clients at once, and the next when one has left', async () => {
  const { host } = targets[0];
  const server = await startServer('ping', host);
  const clients = [];
  while (clients.length < 64) clients.push(own(await rdma.connect({ host, port: server.port })));
  expect(await cliJson(`ping ${server.address}`)).toMatchObject({ error: { reason: 'rejected' } });
  await clients[0].close();
  await server.printed(/left after 0 pings/);
  expect((await cli(`ping ${server.address} -c 1`)).code).toBe(0);
  await server.interrupt();
});

describe('as a process', () => {
  afterEach(stopClis);

  async function pinging() {
    const server = await startServer('ping', targets[0].host);
    const client = start([process.execPath, CLI, 'ping', server.address, '-i', '20ms']);
    await client.printed(/seq=1 /);
    return client;
  }

  test('Ctrl-C prints the statistics', async () => {
    const { child, exited } = await pinging();
    child.kill('SIGINT');
    expect(await exited).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/(\d+) pings sent, \1 came back intact\nround trip: /),
    });
  });

  testLogic('it stops quietly when its reader leaves', async () => {
    const { child, exited } = await pinging();
    child.stdout.destroy();
    expect(await exited).toMatchObject({ code: 0, stderr: '' });
  });
});
