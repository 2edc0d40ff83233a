const { once } = require('node:events');
const { constants, networkInterfaces } = require('node:os');
// First, so that its sockets are closed before the check for leaks.
const { errorOf, streamKit } = require('../support/streams');
const { anyDevice, inChild, rdmaNet, sized, targets, testLogic } = require('../support');
const { useSecondCopy } = require('../support/second-copy');
const { FEW_FILES } = require('../support/shortages');

const { EMFILE } = constants.errno;
const shortages = require.resolve('../support/shortages');
const secondCopy = useSecondCopy();

anyDevice(({ device, host }) => {
  // Each count of descriptors stops the first use at a later step, and none may do lasting harm.
  test.each(sized(['listen'], ['openDevice', 'listen', 'resolve']))(
    '%s names a lack of descriptors at every step of the first use, and then works',
    async (entry) => {
      const { failures, result } = await inChild(
        async ({ rdma }, { shortages, entry, device, host }) => {
          const argument = { openDevice: device, listen: { host, port: 0 } }[entry];
          return require(shortages).failuresUntilEnough(async () => {
            await (await rdma[entry](argument ?? { host, port: 1 })).close();
            return 'works';
          });
        },
        { shortages, entry, device, host },
        FEW_FILES,
      );
      const isNamed = ({ code, errno, message }) =>
        /SYSTEM|QP_CREATE/.test(code) && errno === EMFILE && message.includes('ulimit -n');
      expect(failures.filter((failure) => !isNamed(failure))).toEqual([]);
      expect([failures.length > 0, result]).toEqual([true, 'works']);
    },
  );

  test('a lack of descriptors moves neither a server nor a client to the fallback', async () => {
    const { listening, connecting } = await inChild(
      async ({ rdmaNet }, { shortages, host }) => {
        const { once } = require('node:events');
        const { failuresUntilEnough } = require(shortages);
        const server = rdmaNet.createServer({ fallback: 'tcp' }, (socket) => socket.resume());
        server.on('error', () => {});
        const listening = await failuresUntilEnough(() =>
          once(server.listen(0, host), 'listening'),
        );
        const { port } = server.address();
        const connecting = await failuresUntilEnough(async () => {
          const socket = rdmaNet.connect({ host, port, fallback: 'tcp' });
          await once(socket, 'connect');
          await once(socket.end().resume(), 'close');
          return socket.transport;
        });
        server.close();
        return { listening, connecting };
      },
      { shortages, host },
      FEW_FILES,
    );
    for (const { failures } of [listening, connecting]) {
      expect(failures.length).toBeGreaterThan(0);
      expect(failures.filter(({ code }) => code !== 'EMFILE')).toEqual([]);
    }
    expect(connecting.result).toBe('rdma');
  });

  testLogic('two copies of the package share one budget, in workers too', async () => {
    const result = await inChild(
      async ({ eventually, failureOf, rdma }, { folder, device }) => {
        const { once } = require('node:events');
        const { Worker } = require('node:worker_threads');
        const size = 1 << 16;
        const used = (copy) => copy.budget.usage().pinnedBytes.used / size;
        rdma.budget.set({ pinnedBytes: 2 * size });
        const context = rdma.openDevice(device);
        const pd = context.createProtectionDomain();
        const region = pd.allocate(size);

        delete process.env.NODE_RDMA_ADDON;
        const source = `const { parentPort, workerData: [folder, device, size] } = require('node:worker_threads');
          globalThis.kept = require(folder).openDevice(device).createProtectionDomain().allocate(size);
          parentPort.on('message', () => {}).postMessage('allocated');`;
        const worker = new Worker(source, { eval: true, workerData: [folder, device, size] });
        await once(worker, 'message');
        const other = require(folder);
        const together = [used(rdma), used(other)];
        const { code } = await failureOf(() => pd.allocate(size));
        await worker.terminate();
        await eventually(() => used(rdma) === 1);
        await region.close();
        await context.close();
        const addons = Object.keys(require.cache).filter((file) =>
          file.endsWith('/rdma.node'),
        ).length;
        return { addons, together, code, left: used(other) };
      },
      { folder: secondCopy(), device },
    );
    expect(result).toEqual({ addons: 2, together: [2, 2], code: 'ERR_RDMA_BUDGET', left: 0 });
  });
});

test('a lack of descriptors does not pass for a wrong name or zone, or a missing device', async () => {
  const errors = await inChild(
    async ({ failureOf, rdma }, { shortages, host, device }) => {
      const listener = await rdma.listen({ host, port: 0 });
      const errors = await require(shortages).withSpareDescriptors(0, async () => [
        await failureOf(rdma.resolve({ host: 'localhost', port: 1 })),
        await failureOf(rdma.resolve({ host: 'fe80::1%lo', port: 1 })),
        await failureOf(() => rdma.openDevice(device)),
      ]);
      await listener.close();
      return errors.map(({ code, errno }) => [code, errno]);
    },
    { shortages, ...targets[0] },
    FEW_FILES,
  );
  expect(errors).toEqual(Array(3).fill(['ERR_RDMA_SYSTEM', EMFILE]));
});

test('the blockList applies to the address that stands in for loopback', async () => {
  const kit = streamKit(rdmaNet, '0.0.0.0');
  const { port } = await kit.serve();
  const open = kit.connect(port, { host: '127.0.0.1' });
  await once(open, 'connect');

  const blockList = new rdmaNet.BlockList();
  for (const { address, family, internal } of Object.values(networkInterfaces()).flat()) {
    if (family === 'IPv4' && !internal) blockList.addAddress(address);
  }
  expect(blockList.check(open.remoteAddress)).toBe(true);
  const error = await errorOf(kit.connect(port, { host: '127.0.0.1', blockList }));
  expect(error.code).toBe('ERR_IP_BLOCKED');
});
