const { anyDevice, testLogic } = require('../support');
const sharedPortSuite = require('../support/shared-port-suite');

const KINDS = [
  ["workers' sockets", { kind: 'socket' }],
  ["workers' channels", { kind: 'channel' }],
  ["threads' sockets", { kind: 'socket', threads: true }],
  ["threads' channels", { kind: 'channel', threads: true }],
];

anyDevice(({ host, iwarp }) => {
  // Each test starts several processes. Who gets a request is decided alike on both transports.
  const testMore = iwarp ? test.skip : testLogic;
  const run = sharedPortSuite(
    KINDS,
    { host, port: 17_620, ...(iwarp && { restarts: 2 }) },
    testMore,
  );

  testMore(
    'with dropMaxConnection, a full worker drops its clients',
    async () => {
      expect((await run('fill', { kind: 'socket', dropMaxConnection: true })).served).toBe(4);
    },
    300_000,
  );

  testMore(
    "workers share a port although a manager gives them its caller's variables",
    async () => {
      expect(await run('manage', { kind: 'socket', restarts: 1 })).toEqual([0]);
    },
    300_000,
  );
});
