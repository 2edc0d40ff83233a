const { anyDevice, testLogic } = require('../support');
const { start } = require('../support/processes');
const { runRegistered, startRegistered } = require('../support/register');
const registerSuite = require('../support/register-suite');
const { onlyIf } = require('../support/only-if');

const SERVICE = require.resolve('../fixtures/unmodified-service');
const PORTS = [17_630, 17_631, 17_632];
const [PORT] = PORTS;

anyDevice(({ host, iwarp }) => {
  registerSuite(host, PORT, 'rdma', testLogic);

  test('a listed port moves, unless the server is on loopback or a Unix socket', async () => {
    const scenario = async ({ host, port }) => {
      const net = require('node:net');
      const { once } = require('node:events');
      const answer = (peer) => peer.end(peer.transport ?? "Node's own");
      const path = `\0node-rdma-test-${process.pid}`;
      const ways = [];
      for (const [at, to] of [
        [
          { host, port },
          { host, port },
        ],
        [
          { host: '127.0.0.1', port },
          { host: '127.0.0.1', port },
        ],
        [
          { host: 'localhost', port },
          { host: 'localhost', port },
        ],
        [{ path }, { path }],
      ]) {
        const server = net.createServer(answer);
        await once(server.listen(at), 'listening');
        ways.push(String(await net.connect(to).toArray()));
        await once(server.close(), 'close');
      }
      return ways;
    };
    const lists = { listen: `${PORT}`, connect: host, flag: '--import' };
    expect(await runRegistered(scenario, { host, port: PORT }, lists)).toEqual({
      result: ['rdma', ...Array(3).fill("Node's own")],
      said: [
        `port ${PORT} listens by RDMA ${iwarp ? 'alone' : 'and by TCP'}`,
        `${host} is reached by RDMA`,
      ],
    });
  });

  // An iWARP listener holds the TCP port, and a TCP client can crash siw.
  onlyIf(!iwarp, () => {
    testLogic(
      'a cluster with Express, Fastify, ws and grpc-js moves, and still serves TCP',
      async () => {
        const args = (role) => [SERVICE, role, host, String(PORT)];
        const server = startRegistered(args('server'), { listen: PORTS.join() });
        await server.printed(/ready/, 300_000);
        expect(await startRegistered(args('client'), { connect: host }).result()).toEqual({
          express: 'rdma',
          fastify: 'rdma',
          ws: 'echo rdma',
          grpc: ['rdma', true, true],
        });
        expect(await start([process.execPath, ...args('client')]).result()).toEqual({
          express: 'tcp',
          fastify: 'tcp',
          ws: 'echo tcp',
          grpc: ["Node's own", true, true],
        });
        server.child.stdin.end();
        const { code, stderr } = await server.exited;
        const lines = PORTS.map((port) => `node-rdma: port ${port} listens by RDMA and by TCP.`);
        expect([code, stderr.trim().split('\n').sort()]).toEqual([0, [...lines, ...lines].sort()]);
      },
      900_000,
    );
  });
});
