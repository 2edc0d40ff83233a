const { once } = require('node:events');
const exitSuite = require('../support/exit-suite');
const { readAll, streamKit } = require('../support/streams');
const { anyDevice, eachDevice, rdmaNet, startScenario, testLogic } = require('../support');

eachDevice(({ host, testOnce }) => {
  exitSuite.channels(host, {}, testOnce);
  exitSuite.sockets(host, {}, testOnce);
});

anyDevice(({ host }) => {
  testLogic("a socket's writes survive a process.exit() in a completion handler", async () => {
    const scenario = async ({ connectedPair, rdmaNet }, to) => {
      const socket = rdmaNet.connect(to);
      await require('node:events').once(socket, 'connect');
      const { client, server } = await connectedPair(to.host);
      client.qp.onCompletion = () => {
        for (const word of ['last', ' ', 'words']) socket.write(word);
        process.exit();
      };
      const { remote } = server.pd.allocate(1, { remoteWrite: true });
      client.qp.postWrite(0, client.pd.allocate(1), 0, 1, remote, 0);
    };
    const { server, port } = await streamKit(rdmaNet, host).serve();
    startScenario(scenario, { host, port });
    const [socket] = await once(server, 'connection');
    expect(String(await readAll(socket))).toBe('last words');
  });
});
