const support = require('../support');
const { onlyIf } = require('../support/only-if');
const { anyDevice, echoServer, eventually, inChild, kernelObjects, own, sleep } = support;
const { startScenario } = support;

anyDevice(({ device, host }) => {
  test('a program that closes what it opened exits by itself, with nothing left', async () => {
    const result = await inChild(
      async ({ connectedPair, kernelObjects, roundTrip, MESSAGES }, host) => {
        const before = kernelObjects();
        const { client, server } = await connectedPair(host, {
          queuePair: MESSAGES,
          connect: { keepAlive: 50 },
        });
        const [text] = await Promise.all([roundTrip(client, 'a'), roundTrip(server, 'b')]);
        await Promise.all([client.close(), server.close()]);
        return { text, before, after: kernelObjects() };
      },
      host,
    );
    expect([result.text, result.after]).toEqual(['b', result.before]);
  });

  // The simulated device does not close while it has a queue.
  onlyIf(!support.simulator, () => {
    test('a context whose device was unplugged closes its descriptors', async () => {
      const counts = await inChild(
        async ({ rdma }, device) => {
          const count = () => require('node:fs').readdirSync('/proc/self/fd').length;
          rdma.listDevices();
          const before = count();
          const context = rdma.openDevice(device);
          context.createCompletionQueue();
          await context.close();
          return { before, after: count() };
        },
        device,
        { env: support.preloading('unplugged') },
      );
      expect(counts.after).toBe(counts.before);
    });
  });

  test('idle contexts and whatever is unref()ed let the process exit', async () => {
    const state = await inChild(
      async ({ connectedPair, rdma }, { host, device }) => {
        await rdma.openDevice(device).createProtectionDomain().createQueuePair();
        (await rdma.listen({ host, port: 0 })).unref();
        const { client, server } = await connectedPair(host, { queuePair: { spin: Infinity } });
        await Promise.all([server.recv(server.pd.allocate(1)), client.send(Buffer.of(1))]);
        server.unref().recv(server.pd.allocate(1));
        return client.unref().state;
      },
      { host, device },
    );
    expect(state).toBe('connected');
  });

  test('a reconnecting client follows ref() and unref(), connected or waiting', async () => {
    const states = await inChild(async ({ rdma, eventually }, host) => {
      const listener = (await rdma.listen({ host, port: 0 })).unref();
      const { port } = listener.address();
      const setup = (conn) => conn.connect();
      const client = rdma.reconnect({ host, port, setup, minDelay: 3_600_000 });
      const server = await listener.getRequest();
      await Promise.all([server.unref().accept(), client.get()]);
      // This timer fires only if the client keeps the event loop running.
      const heldState = async () => {
        client.unref().ref();
        await new Promise((resolve) => setTimeout(resolve, 100).unref());
        return client.state;
      };
      const connected = await heldState();
      await server.close();
      await eventually(() => client.state === 'waiting');
      const waiting = await heldState();
      client.unref();
      return [connected, waiting];
    }, host);
    expect(states).toEqual(['connected', 'waiting']);
  });

  test('a listener, a connection and posted work each keep the process alive', async () => {
    const stages = await inChild(
      async ({ connectedPair, rdma }, { host, device }) => {
        // This timer fires only if something else keeps the event loop running.
        const outlived = () => new Promise((resolve) => setTimeout(resolve, 100, true).unref());
        const stages = [];
        const listener = (await rdma.listen({ host, port: 0 })).unref().ref();
        stages.push(await outlived());
        await listener.close();
        const { client, server } = await connectedPair(host);
        server.unref();
        stages.push(await outlived());
        await Promise.all([client.close(), server.close()]);
        const pd = rdma.openDevice(device).createProtectionDomain();
        (await pd.createQueuePair()).recv(pd.allocate(1));
        stages.push(await outlived());
        await pd.close();
        return stages;
      },
      { host, device },
    );
    expect(stages).toEqual([true, true, true]);
  });

  test.each(['SIGKILL', 'process.exit'])(
    'a peer that ends by %s closes the connection',
    async (how) => {
      const before = kernelObjects();
      const { port, connections, close } = own(await echoServer(host));
      const peer = startScenario(
        async ({ rdma, roundTrip }, target) => {
          const conn = await rdma.connect(target);
          process.on('SIGUSR2', () => process.exit(3));
          console.log(await roundTrip(conn, 'ready'));
        },
        { host, port },
      );
      await peer.printed(/ready/);
      const [conn] = connections;
      const receive = support.failureOf(conn.recv(conn.pd.allocate(8)));
      peer.child.kill(how === 'SIGKILL' ? how : 'SIGUSR2');
      expect((await receive).cause.code).toBe('ERR_RDMA_DISCONNECTED');
      expect(await peer.exited).toMatchObject(how === 'SIGKILL' ? { signal: how } : { code: 3 });
      expect((await support.failureOf(conn.send(Buffer.of(1)))).code).toBe('ERR_RDMA_CLOSED');
      await close();
      await eventually(() => expect(kernelObjects()).toEqual(before));
    },
  );

  test('reads in flight to a killed peer are all settled, and closed gives the failure', async () => {
    const peer = startScenario(async ({ rdma }, host) => {
      const listener = await rdma.listen({ host, port: 0 });
      console.log(`port ${listener.address().port}`);
      const conn = await listener.getRequest();
      const { remote } = conn.pd.allocate(1 << 18, { remoteRead: true });
      await conn.accept({ privateData: remote.toBytes() });
    }, host);
    const port = Number((await peer.printed(/port (\d+)/))[1]);
    const conn = own(await support.rdma.connect({ host, port }));
    const remote = support.rdma.RemoteRegion.fromBytes(conn.privateData);
    const local = conn.pd.allocate(remote.length);
    const reads = Promise.allSettled(Array.from({ length: 5000 }, () => conn.read(local, remote)));
    await sleep(50);
    peer.child.kill('SIGKILL');
    expect((await reads).at(-1).reason).toMatchObject({
      code: 'ERR_RDMA_FLUSHED',
      cause: await conn.closed,
    });
  });
});
