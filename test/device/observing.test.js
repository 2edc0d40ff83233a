const diagnostics = require('node:diagnostics_channel');
const {
  eachDevice,
  eachDeviceButIwarp,
  eventually,
  failureOf,
  own,
  pair,
  rdma,
} = require('../support');

eachDevice(({ device, host, iwarp }) => {
  test('connections count their work, and their context keeps the totals', async () => {
    const context = own(rdma.openDevice(device));
    const { client, server } = await pair(host, {
      queuePair: { pd: context.createProtectionDomain() },
    });
    const region = server.pd.allocate(100, { remoteWrite: true });
    const receives = [server.recv(region), server.recv(region)];
    await Promise.all([
      client.write(region, region.remote),
      client.send(Buffer.alloc(7)),
      receives[0],
    ]);
    expect(client.stats()).toMatchObject({
      sendCompletions: 2,
      sendBytes: 107,
      outstandingSends: 0,
    });
    expect(server.stats()).toMatchObject({
      receiveCompletions: 1,
      receiveBytes: 7,
      outstandingReceives: 1,
    });
    await Promise.all([client.close(), server.closed]);
    expect(context.stats()).toMatchObject({
      sendBytes: 107,
      receiveBytes: 7,
      failures: 1,
      queuePairs: 0,
    });
  });

  test('lifecycle and errors are published on diagnostics channels', async () => {
    const seen = [];
    const names = ['resource:open', 'connection:connected', 'error', 'resource:close'];
    const record = (message, name) => seen.push([name.replace('node-rdma:', ''), message]);
    for (const name of names) diagnostics.subscribe(`node-rdma:${name}`, record);
    const { client } = await pair(host);
    const reason = new Error('enough');
    client.destroy(reason);
    await client.closed;
    for (const name of names) diagnostics.unsubscribe(`node-rdma:${name}`, record);
    const mine = seen.filter(
      ([, { resource, connection }]) => resource === client.qp || connection === client,
    );
    expect(mine.map(([name, { error }]) => [name, error])).toEqual(
      names.map((name, i) => [name, i < 2 ? undefined : reason]),
    );
  });

  test('a connection takes a source address, and refuses one that no device has', async () => {
    const { server } = await pair(host, { connect: { sourceAddress: host, typeOfService: 32 } });
    expect(server.remoteAddress).toBe(host);
    const error = await failureOf(rdma.connect({ host, port: 1, sourceAddress: '203.0.113.201' }));
    expect([error.code, error.message]).toEqual([
      'ERR_RDMA_NO_ROUTE',
      expect.stringContaining('203.0.113.201'),
    ]);
  });

  test('ports, partition keys and counters can be queried', async () => {
    const context = own(rdma.openDevice(device));
    expect(context.queryPort(1)).toEqual(context.query().ports[0]);
    expect(() => context.queryPort(99)).toThrow(RangeError);
    expect(context.queryPkeys().length > 0).toBe(!iwarp);
    if (iwarp) return;
    const total = () => Object.values(context.portCounters()).reduce((sum, value) => sum + value);
    const before = total();
    await pair(host);
    await eventually(() => total() > before);
  });
});

eachDeviceButIwarp(({ host, transport }) => {
  test('type of service and ACK timeout reach the queue pair', async () => {
    const { client, server } = await pair(host, {
      connect: { typeOfService: 96, ackTimeout: 12 },
      accept: { ackTimeout: 13 },
    });
    expect([client, server].map(({ qp }) => qp.query().ackTimeout)).toEqual([12, 13]);
    if (transport === 'roce') {
      expect(client.qp.query().path).toMatchObject({ trafficClass: 96, lid: 0, pathBits: 0 });
    }
  });
});
