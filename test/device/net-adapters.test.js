const { once } = require('node:events');
const { Worker } = require('node:worker_threads');
const { readAll, streamKit } = require('../support/streams');
const { anyDevice, fabric, inChild, rdmaNet, testLogic } = require('../support');
const adapterSuite = require('../support/adapter-suite');

anyDevice(({ host }) => {
  adapterSuite(host, {}, 'rdma', fabric ? test : testLogic);

  testLogic('with reusePort, threads take the clients of a port in rotation', async () => {
    const { connect, createServer, unusedPort } = streamKit(rdmaNet, host);
    const where = { host, port: await unusedPort(), reusePort: true };
    await once(createServer({}, (peer) => peer.end('main')).listen(where), 'listening');
    const serve = `const { parentPort, workerData } = require('node:worker_threads');
      require(${JSON.stringify(require.resolve('../../dist/lib/net'))})
        .createServer((peer) => peer.end('worker'))
        .listen(workerData, () => parentPort.postMessage('listening'))`;
    const worker = new Worker(serve, { eval: true, workerData: where });
    const ask = async () => String(await readAll(connect(where.port)));
    await once(worker, 'message');
    const shared = [await ask(), await ask()].sort();
    await worker.terminate();
    expect([shared, await ask()]).toEqual([['main', 'worker'], 'main']);
  });

  testLogic('a socket that does not read lets the process exit', async () => {
    const scenario = async ({ rdmaNet }, host) => {
      const { once } = require('node:events');
      const server = rdmaNet.createServer((peer) => peer.unref()).listen(0, host);
      await once(server, 'listening');
      await once(rdmaNet.connect(server.address().port, host).pause(), 'connect');
      return server.unref().listening;
    };
    expect(await inChild(scenario, host)).toBe(true);
  });
});
