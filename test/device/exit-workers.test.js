const { once } = require('node:events');
const { Worker } = require('node:worker_threads');
const support = require('../support');
const { anyDevice, eachDevice, failureOf, kernelObjects, own, rdma, sourceOf, testLogic } = support;

anyDevice(({ device, host }) => {
  testLogic(
    'a worker can end while it loads the addon, or with calls and events to report',
    async () => {
      const endWhileLoading = async ({ rdma }) => {
        Object.defineProperty(Object.prototype, 'pageSize', { set: process.exit.bind(process, 2) });
        rdma.listDevices();
      };
      const endWhileBusy = async ({ rdma }, { device, host }) => {
        require('node:async_hooks')
          .createHook({ init() {} })
          .enable();
        const pd = rdma.openDevice(device).createProtectionDomain();
        void pd.allocateAsync(1);
        void rdma.resolve({ host, port: 1 });
        await new Promise(process.nextTick);
        // Both are answered while the event loop stands still.
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
        process.exit(3);
      };
      const child = support.startScenario(
        async (_, sources) => {
          const { once } = require('node:events');
          const { Worker } = require('node:worker_threads');
          const codes = [];
          for (const source of sources) {
            codes.push(...(await once(new Worker(source, { eval: true }), 'exit')));
          }
          return codes;
        },
        [sourceOf(endWhileLoading), sourceOf(endWhileBusy, { device, host })],
      );
      expect([await child.result(), (await child.exited).stderr]).toEqual([[2, 3], '']);
    },
  );
});

eachDevice(({ device, host, capabilities }) => {
  test('a terminated worker has let go of everything, and refuses its peer no access', async () => {
    const before = [kernelObjects(), rdma.budget.usage()];
    const serve = async ({ rdma }, { device, host, sharesReceives }) => {
      const { parentPort } = require('node:worker_threads');
      const pd = rdma.openDevice(device).createProtectionDomain();
      const { remote } = await pd.register(Buffer.alloc(64), { remoteRead: true });
      // Releasing these takes long enough for a read to arrive meanwhile.
      for (let i = 0; i < 200; i++) pd.allocate(1, { remoteRead: true });
      const messages = { size: 8, count: 2 };
      const receives = sharesReceives
        ? { srq: pd.createSharedReceiveQueue({ messages }) }
        : { messages };
      const listener = await rdma.listen({ host, port: 0, queuePair: { pd, ...receives } });
      parentPort.postMessage(listener.address().port);
      await (await listener.getRequest()).accept({ privateData: remote.toBytes() });
      for (;;) await (await pd.allocateAsync(1 << 20)).close();
    };
    const input = { device, host, sharesReceives: capabilities.sharedReceiveQueues };
    const worker = new Worker(sourceOf(serve, input), { eval: true });
    own({ close: () => worker.terminate() });
    const [port] = await once(worker, 'message');
    const conn = own(await rdma.connect({ host, port }));
    const [local, remote] = [conn.pd.allocate(64), rdma.RemoteRegion.fromBytes(conn.privateData)];
    await conn.read(local, remote);
    const reading = failureOf(async () => {
      for (;;) await conn.read(local, remote);
    });
    await worker.terminate();
    expect((await reading).status).not.toBe(rdma.Status.REM_ACCESS_ERR);
    await conn.closed;
    await support.eventually(() => expect([kernelObjects(), rdma.budget.usage()]).toEqual(before));
  });
});
