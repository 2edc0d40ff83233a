const { once } = require('node:events');
const http = require('node:http');
const { text } = require('node:stream/consumers');
const { promisify } = require('node:util');
const { anyDevice, eventually, rdmaNet, testLogic } = require('../support');
const { streamKit } = require('../support/streams');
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

anyDevice(({ host }) => {
  describe('an HTTP server on a shared port, with a client that has sent nothing yet', () => {
    let web, client, announced;
    const count = () => promisify(web.getConnections).call(web);
    const close = () => {
      const closed = once(web.close(), 'close');
      // On Node 26, close() alone does this to a connection that has not begun a request.
      web.closeAllConnections();
      return closed;
    };
    const ask = () => (client.write('GET / HTTP/1.0\r\n\r\n'), text(client));

    beforeEach(async () => {
      const where = { host, port: await streamKit(rdmaNet, host).unusedPort() };
      announced = 0;
      web = http.createServer((_, response) => response.end('hello'));
      web.on('connection', () => announced++);
      await rdmaNet.serve(web, { ...where, reusePort: true });
      client = rdmaNet.connect(where);
      await once(client, 'connect');
      await eventually(async () => (await count()) === 1);
    });

    test('answers a request that comes after close()', async () => {
      const closed = close();
      expect(await ask()).toMatch(/^HTTP\/1.1 200 [^]*hello$/);
      await closed;
    });

    testLogic(
      'drains although the client stays silent',
      async () => {
        expect([(await Promise.all([text(client), close()]))[0], announced]).toEqual(['', 0]);
      },
      60_000,
    );

    testLogic(
      'learns of the client in the end, and serves it',
      async () => {
        await eventually(() => announced === 1, 30_000);
        expect(await ask()).toMatch(/hello$/);
        await close();
      },
      60_000,
    );

    test('forgets a client that resets', async () => {
      client.resetAndDestroy();
      await eventually(async () => (await count()) === 0);
      await close();
    });
  });
});
