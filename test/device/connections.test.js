const support = require('../support');
const { eachDevice, eachDeviceButIwarp, echoServer, failureOf, kernelObjects, own, pair } = support;
const { rdma, roundTrip, eventually, sleep } = support;

eachDevice(({ device, host, iwarp, transport }) => {
  test('both ends agree on addresses and get the private data', async () => {
    const { client, server } = await pair(host, {
      connect: { privateData: Buffer.from('question') },
      accept: { privateData: Buffer.from('answer') },
    });
    expect(client).toMatchObject({ device, transport, remoteAddress: host, state: 'connected' });
    expect([server.remotePort, server.localPort]).toEqual([client.localPort, client.remotePort]);
    expect(server.privateData.toString().replace(/\0+$/, '')).toBe('question');
    expect(client.privateData.toString().replace(/\0+$/, '')).toBe('answer');
  });

  test('private data of the largest size arrives whole, and one byte more is refused', async () => {
    const [toConnect, toAccept] = iwarp ? [251, 251] : [56, 196];
    const { client, server } = await pair(host, {
      connect: { privateData: Buffer.alloc(toConnect, 1) },
      accept: { privateData: Buffer.alloc(toAccept, 2) },
      beforeAccept: (conn) =>
        expect(conn.accept({ privateData: Buffer.alloc(toAccept + 1) })).rejects.toThrow(
          RangeError,
        ),
    });
    expect(server.privateData).toEqual(Buffer.alloc(toConnect, 1));
    expect(client.privateData).toEqual(Buffer.alloc(toAccept, 2));
    const oversized = rdma.connect({ host, port: 1, privateData: Buffer.alloc(toConnect + 1) });
    await expect(oversized).rejects.toThrow(RegExp(`${toConnect + 1} bytes.*${toConnect}`));
  });

  test('a receive posted between resolve and connect takes the first message', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const client = own(await rdma.resolve({ host, port: listener.address().port }));
    expect((await failureOf(client.send(Buffer.alloc(1)))).code).toBe('ERR_RDMA_NOT_CONNECTED');
    const greeting = client.recv(client.pd.allocate(16));
    const connecting = client.connect();
    const server = own(await listener.getRequest());
    await Promise.all([server.accept(), server.send(Buffer.from('hello')), connecting]);
    expect(await greeting).toEqual({ byteLength: 5, kind: 'send' });
    for (const again of [client.connect(), client.accept(), server.accept(), server.reject()]) {
      expect((await failureOf(again)).code).toBe('ERR_RDMA_INVALID_STATE');
    }
  });

  test('a closed port is told from a rejection, which carries its private data', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const { port } = listener.address();
    const rejection = failureOf(rdma.connect({ host, port }));
    await (await listener.getRequest()).reject({ privateData: Buffer.from('busy') });
    expect(await rejection).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'rejected' });
    expect((await rejection).privateData.toString('utf8', 0, 4)).toBe('busy');
    await listener.close();
    const refusal = await failureOf(rdma.connect({ host, port }));
    expect(refusal).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'no-listener' });
    expect(refusal.message).toContain(`${host}:${port}`);
  });

  test('admit decides before a queue pair exists, and queuePair can be a function', async () => {
    const seen = [];
    const { port } = own(
      await echoServer(host, {
        admit: async (request) => {
          seen.push([request.device, request.remoteAddress, rdma.budget.usage().queuePairs.used]);
          return request.privateData[0] > 0;
        },
        queuePair: ({ privateData }) => ({ messages: { size: 64, count: privateData[0] } }),
      }),
    );
    const dial = (byte) => rdma.connect({ host, port, privateData: Buffer.of(byte) });
    expect((await failureOf(dial(0))).reason).toBe('rejected');
    expect(await roundTrip(own(await dial(3)), 'hi')).toBe('hi');
    expect(seen).toEqual(Array(2).fill([device, host, 1])); // the client's alone
  });

  test('a port in use, and an address that no device has, say so', async () => {
    const { port } = own(await rdma.listen({ host, port: 0 })).address();
    const everywhere = own(await rdma.listen({ port: 0 })).address().port;
    for (const place of [
      { host, port },
      { port },
      { host, port: everywhere },
      { port: everywhere },
    ]) {
      expect((await failureOf(rdma.listen(place))).code).toBe('ERR_RDMA_ADDRESS_IN_USE');
    }
    const foreign = await failureOf(rdma.listen({ host: '203.0.113.99', port }));
    expect(foreign.code).toBe('ERR_RDMA_ADDRESS');
    const loopback = await failureOf(rdma.listen({ host: '127.0.0.1', port: 0 }));
    expect(loopback).toMatchObject({
      code: 'ERR_RDMA_ADDRESS',
      message: expect.stringMatching(/loopback/),
    });
  });

  test('closing a listener rejects who waits, and leaves its connections alone', async () => {
    const { listener, port } = own(
      await echoServer(host, { admit: (r) => r.privateData[0] === 1 || new Promise(() => {}) }),
    );
    const client = own(await rdma.connect({ host, port, privateData: Buffer.of(1) }));
    const waiting = failureOf(rdma.connect({ host, port }));
    const taker = failureOf(listener.getRequest());
    await eventually(() => listener.pending === 1);
    await listener.close();
    expect([(await waiting).reason, (await taker).code]).toEqual(['rejected', 'ERR_RDMA_CLOSED']);
    expect(await roundTrip(client, 'still here')).toBe('still here');
  });

  test('a listener that never accepts runs into the deadline, with nothing left pinned', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const client = own(await rdma.resolve({ host, port: listener.address().port }));
    const receive = client.recv(client.pd.allocate(64));
    const error = await failureOf(client.connect({ timeout: 300 }));
    expect(error).toMatchObject({
      code: 'ERR_RDMA_TIMEOUT',
      message: expect.stringMatching(/after 300 ms/),
    });
    expect((await failureOf(receive)).cause).toBe(error);
    await eventually(() => rdma.budget.usage().pinnedBytes.used === 0, 3000);
    await listener.close();
  });

  test('close delivers what was sent, and both ends close without an error', async () => {
    const before = kernelObjects();
    const queuePair = { messages: { size: 8, count: 100 } };
    const { client, server } = await pair(host, { queuePair });
    const sends = Array.from({ length: 100 }, (_, i) => client.send(Buffer.of(i)));
    const closing = client.close();
    expect((await failureOf(client.send(Buffer.of(0)))).code).toBe('ERR_RDMA_CLOSED');
    await Promise.all([closing, ...sends]);
    expect([await client.closed, await server.closed]).toEqual([undefined, undefined]);
    expect(kernelObjects()).toEqual(before);
    const delivered = [];
    for await (const { data } of server.messages()) delivered.push(data[0]);
    expect(delivered).toEqual([...Array(100).keys()]);
  });

  test('destroy gives its error to closed, and to flushed work as the cause', async () => {
    const { client, server } = await pair(host);
    const [mine, theirs] = [client, server].map((conn) => conn.recv(conn.pd.allocate(8)));
    const reason = new Error('enough');
    client.destroy(reason);
    expect(await client.closed).toBe(reason);
    expect(await failureOf(mine)).toMatchObject({ code: 'ERR_RDMA_FLUSHED', cause: reason });
    expect((await failureOf(theirs)).cause.code).toBe('ERR_RDMA_DISCONNECTED');
  });

  test('a borrowed domain and queue outlive the connection, and close it when they go', async () => {
    const context = own(rdma.openDevice(device));
    const pd = context.createProtectionDomain();
    const cq = context.createCompletionQueue();
    const region = pd.allocate(8);
    const queuePair = { pd, sendCq: cq, recvCq: cq };
    const first = await pair(host, { queuePair });
    await Promise.all([first.client.close(), first.server.closed]);
    expect(cq.available).toBe(cq.entries);
    const { client, server } = await pair(host, { queuePair });
    await Promise.all([server.recv(region), client.send(Buffer.of(1))]);
    await cq.close();
    expect([await client.closed, region.buffer[0]]).toEqual([undefined, 1]);
  });

  test('read depths are clamped to what the peer grants', async () => {
    const { client, server } = await pair(host, { accept: { responderResources: 1 } });
    const source = server.pd.allocate(50 * 64, { remoteRead: true });
    source.buffer.fill(7);
    const copy = client.pd.allocate(50 * 64);
    const read = (_, i) => client.read(copy.slice(i * 64, 64), source.remote.slice(i * 64));
    await Promise.all(Array.from({ length: 50 }, read));
    expect(copy.buffer).toEqual(source.buffer);
    // An iWARP driver negotiates by itself, and need not report the outcome.
    if (!iwarp) expect(client.qp.query().initiatorDepth).toBe(1);
  });
});

eachDeviceButIwarp(({ host }) => {
  test('where the peer allows no reads, one is refused and the connection goes on', async () => {
    const { client, server } = await pair(host, { accept: { responderResources: 0 } });
    const { remote } = server.pd.allocate(8, { remoteRead: true, remoteWrite: true });
    const local = client.pd.allocate(8);
    expect((await failureOf(client.read(local, remote))).code).toBe('ERR_RDMA_UNSUPPORTED');
    await client.write(local, remote);
  });

  test('accepting a client that has given up fails, and closes the connection', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const abort = new AbortController();
    const { port } = listener.address();
    const attempt = failureOf(rdma.connect({ host, port, signal: abort.signal }));
    const server = await listener.getRequest();
    abort.abort();
    await attempt;
    await sleep(50);
    expect((await failureOf(server.accept({ timeout: 1000 }))).code).toBe('ERR_RDMA_DISCONNECTED');
    expect((await server.closed).code).toBe('ERR_RDMA_DISCONNECTED');
  });
});
