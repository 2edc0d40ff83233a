const { inspect } = require('node:util');
const { ROOT, samplesIn } = require('../support/manual');
const { streamKit } = require('../support/streams');
const support = require('../support');
const { anyDevice, eachDeviceButIwarp, echoServer, eventually, failureOf, own, pair, rdma } =
  support;
const { rdmaChannel, rdmaNet, sleep, start, testLogic } = support;

anyDevice(({ device, host, capabilities }) => {
  test('every resource prints briefly, is JSON, and is an instance of its class, open or closed', async () => {
    const { client } = await pair(host);
    const context = own(rdma.openDevice(device));
    const pd = context.createProtectionDomain();
    const channelServer = own(await rdmaChannel.listenChannels({ host, port: 0 }));
    const { client: socket, server } = await streamKit(rdmaNet, host).pair();
    const resources = {
      Connection: client,
      QueuePair: client.qp,
      Context: context,
      ProtectionDomain: pd,
      CompletionQueue: context.createCompletionQueue(),
      MemoryRegion: pd.allocate(8),
      MemorySlice: pd.allocate(8).slice(1),
      MemoryPool: pd.createPool({ bytes: 64 }),
      Listener: own(await rdma.listen({ host, port: 0 })),
      ReconnectingClient: own(rdma.reconnect({ host, port: 1, setup: (conn) => conn.connect() })),
      ChannelServer: channelServer,
      Channel: own(await rdmaChannel.connectChannel({ host, port: channelServer.address().port })),
      ...(capabilities.sharedReceiveQueues && {
        SharedReceiveQueue: pd.createSharedReceiveQueue(),
      }),
      ...(capabilities.memoryWindowsType1 && { MemoryWindow: pd.createMemoryWindow({ type: 1 }) }),
      ...(capabilities.unreliableDatagram && {
        DatagramEndpoint: own(await rdma.createDatagramEndpoint({ host })),
        AddressHandle: await pd.createAddressHandle(client.qp.query().path),
      }),
    };
    const classes = { ...rdma, ...rdmaChannel, ...rdmaNet };
    const all = Object.entries({ ...resources, Socket: socket, Server: server });
    const peer = `${host}:${client.remotePort}`;
    expect(JSON.parse(JSON.stringify(client))).toEqual({
      state: 'connected',
      device,
      peer,
      local: `${host}:${client.localPort}`,
      outstandingSends: 0,
      outstandingReceives: 0,
    });
    for (const isClosed of [false, true]) {
      for (const [name, resource] of all) {
        const { state } = JSON.parse(JSON.stringify(resource));
        expect([name, resource instanceof classes[name], state === 'closed']).toEqual([
          name,
          true,
          isClosed,
        ]);
        expect(inspect(resource)).toMatch(RegExp(`^${name} {\\s+state: '${state}'`));
        expect(inspect(resource).split('\n').length).toBeLessThan(12);
      }
      socket.destroy();
      server.close();
      await Promise.all(Object.values(resources).map((each) => each.close?.()));
    }
    for (const name of Object.keys(resources)) {
      expect(() => new classes[name]()).toThrow(`${name} cannot be constructed`);
      expect([
        {} instanceof classes[name],
        inspect(Object.create(classes[name].prototype)),
      ]).toEqual([false, `[${name}]`]);
    }
  });

  test('counters and remote regions are JSON', async () => {
    const context = own(rdma.openDevice(device));
    const counters = context.portCounters();
    expect(
      Object.entries(JSON.parse(JSON.stringify(counters))).map(([name, count]) => [
        name,
        BigInt(count),
      ]),
    ).toEqual(Object.entries(counters));
    const { remote } = context.createProtectionDomain().allocate(8);
    expect(rdma.RemoteRegion.fromJSON(JSON.parse(JSON.stringify(remote)))).toEqual(remote);
    expect(() => rdma.RemoteRegion.fromJSON({ ...remote.toJSON(), address: '' })).toThrow(
      TypeError,
    );
  });

  test("metrics() has the thread's totals, and an orderly close is no failure", async () => {
    const before = rdma.metrics();
    const change = () =>
      Object.fromEntries(
        Object.entries(rdma.metrics()).map(([name, value]) => [name, value - before[name]]),
      );
    const [{ client, server }, broken] = [
      await pair(host, { queuePair: support.MESSAGES }),
      await pair(host),
    ];
    own(await rdma.listen({ host, port: 0 }));
    await Promise.all([client.send(Buffer.alloc(100)), server.messages().next()]);
    expect(change()).toMatchObject({
      connections: 4,
      listeners: 1,
      queuePairs: 4,
      pinnedBytes: rdma.budget.usage().pinnedBytes.used - before.pinnedBytes,
    });
    await Promise.all([client.close(), server.closed]);
    expect(change().failures).toBe(0);
    broken.client.destroy(new Error('broken'));
    await Promise.all([broken.client.closed, broken.server.closed]);
    await eventually(() =>
      expect(change()).toMatchObject({
        connections: 0,
        connectionsOpened: 4,
        queuePairs: 0,
        pinnedBytes: 0,
        queueBytes: 0,
        bytesSent: 100,
        bytesReceived: 100,
        failures: 1,
      }),
    );
  });

  test('a socket counts what waits on either side', async () => {
    const { client, peer } = await streamKit(rdmaNet, host).pair({ pauseOnConnect: true });
    client.write(Buffer.alloc(1000));
    await eventually(() => peer.stats().unreadBytes === 1000);
    client.write(Buffer.alloc(1 << 20));
    expect(client.stats()).toMatchObject({ bytesWritten: 1000 + (1 << 20), unsentBytes: 1 << 20 });
    await eventually(() => client.stats().sendBytes >= 1000);
  });

  test('a reconnecting client tells its state and its last error', async () => {
    const first = await echoServer(host);
    await first.close();
    const client = own(
      rdma.reconnect({ host, port: first.port, minDelay: 200, setup: (conn) => conn.connect() }),
    );
    expect([client.state, client.lastError]).toEqual(['connecting', undefined]);
    const seen = await new Promise((resolve) => client.once('retry', () => resolve(client.state)));
    expect([seen, client.lastError.reason]).toEqual(['waiting', 'no-listener']);
    own(await echoServer(host, { port: first.port }));
    await client.get();
    expect([client.state, client.lastError.reason]).toEqual(['connected', 'no-listener']);
    await client.close();
    expect([client.state, client.lastError.reason]).toEqual(['closed', 'no-listener']);
  });

  test('send and write take any view, and a list on a default connection', async () => {
    const { client, server } = await pair(host, { queuePair: support.MESSAGES });
    const bytes = Buffer.from('0123456789abcdef');
    const { buffer } = new Uint8Array(bytes);
    const region = client.pd.allocate(4);
    region.buffer.write('body');
    const target = server.pd.allocate(8, { remoteWrite: true });
    await client.write([new Uint16Array(buffer, 2, 2), region], target.remote);
    const messages = server.messages();
    for (const [source, expected] of [
      [new Float64Array(buffer, 8, 1), '89abcdef'],
      [new DataView(buffer, 1, 3), '123'],
      [[Buffer.from('head '), Buffer.alloc(0), bytes.subarray(0, 2)], 'head 01'],
      [[region.slice(2), region], 'dybody'],
    ]) {
      await client.send(source);
      expect(String((await messages.next()).value.data)).toBe(expected);
    }
    expect(String(target.buffer)).toBe('2345body');
    for (const wrong of ['text', buffer, [bytes, 1]]) {
      expect((await failureOf(client.send(wrong))).message).toMatch(
        'a region, a slice of one, a Buffer, a typed array, a DataView, or an array of those',
      );
    }
    await expect(client.send([region, region], { fence: true })).rejects.toThrow(
      'raise maxSendSge',
    );
    await expect(client.send([bytes, target])).rejects.toThrow('another protection domain');
  });

  testLogic.each([
    [
      'prom-client',
      "console.log(await (await import('prom-client')).register.metrics())",
      /^rdma_sent_bytes_total 5$[^]*^rdma_connections 2$/m,
    ],
    [
      '@opentelemetry/api',
      'console.log(JSON.stringify(await reader.collect()))',
      /"rdma.sent".*?"value":5}.*"rdma.connections".*?"value":2}/,
    ],
  ])("the manual's recipe for %s reports the traffic", async (name, report, expected) => {
    const { code } = samplesIn('docs/operating.md').find(({ code }) => code.includes(`'${name}'`));
    const program = start([process.execPath, '--input-type=module', '-'], { cwd: ROOT });
    program.child.stdin.end(`
      import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
      import toolkit from './test/support/toolkit.js';
      const reader = new (class extends MetricReader { onShutdown() {} onForceFlush() {} })();
      (await import('@opentelemetry/api')).metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
      ${code}
      const { client, server } = await toolkit.connectedPair('${host}', { queuePair: toolkit.MESSAGES });
      await client.send(Buffer.from('hello'));
      ${report};
      await Promise.all([client.close(), server.close()]);`);
    expect(await program.exited).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(expected),
    });
  });
});

eachDeviceButIwarp(({ host }) => {
  test('a send that waits for a receive shows its age, until it completes', async () => {
    const { client, server } = await pair(host);
    const start = performance.now();
    const first = client.send(Buffer.of(1));
    await sleep(400);
    const secondStart = performance.now();
    const second = client.send(Buffer.of(2));
    const ages = [client.stats(), client.pd.context.stats(), rdma.metrics()].map(
      (each) => each.oldestSendAge,
    );
    expect(Math.min(...ages)).toBeGreaterThanOrEqual(390);
    expect(Math.max(...ages)).toBeLessThanOrEqual(performance.now() - start + 1);
    await Promise.all([server.recv(server.pd.allocate(1)), first]);
    expect(client.stats().oldestSendAge).toBeLessThanOrEqual(performance.now() - secondStart + 1);
    await Promise.all([server.recv(server.pd.allocate(1)), second]);
    expect(client.stats().oldestSendAge).toBe(0);
  });
});
