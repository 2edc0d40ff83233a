const secureSuite = require('../support/secure-suite');
const serveSuite = require('../support/serve-suite');
const { anyDevice, inChild, testLogic } = require('../support');
const { byRdmaNet } = require('../support/ways');

anyDevice(({ host }) => {
  secureSuite(host, byRdmaNet(host));
  serveSuite(host, byRdmaNet(host));

  testLogic(
    "a 'listening' listener's exception is uncaught, and an early unref() holds",
    async () => {
      const scenario = async ({ rdmaNet }, host) => {
        const thrown = [];
        process.on('uncaughtException', ({ message }) => thrown.push(message));
        const create = () => require('node:http').createServer();
        const before = create().unref();
        const after = create().on('listening', () => {
          throw new Error('from the listener');
        });
        const served = [before, after].map((server) => rdmaNet.serve(server, { host, port: 0 }));
        after.unref();
        await Promise.all(served);
        return [thrown, before.listening, after.listening];
      };
      expect(await inChild(scenario, host)).toEqual([['from the listener'], true, true]);
    },
  );
});
