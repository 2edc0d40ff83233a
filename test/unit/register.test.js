const { findPeer, readPeers, readPorts } = require('../../dist/lib/net/register/lists');
const { stopProcesses } = require('../support/processes');
const { runRegistered, startRegistered } = require('../support/register');
const registerSuite = require('../support/register-suite');

const PORT = 17_640;

afterEach(stopProcesses);

registerSuite('127.0.0.1', PORT, 'tcp');

test('spaces, letter case and empty entries are harmless', () => {
  expect([...readPorts(' 8080 ,, 50051 443,')]).toEqual([8080, 50051, 443]);
  const peers = readPeers(
    ' Cache.Internal. : 6379 ,,192.0.2.0 / 24, [2001:DB8::1]:443 2001:db8:1::/48\tdb',
  );
  expect(peers.map(({ port }) => port)).toEqual([6379, undefined, 443, undefined, undefined]);
  const hosts = [
    'cache.INTERNAL',
    '192.0.2.9',
    '2001:db8::1',
    '2001:db8:1::5',
    'db',
    '::ffff:192.0.2.9',
  ];
  expect(hosts.map((host) => peers.indexOf(findPeer(peers, host)))).toEqual([0, 1, 2, 3, 4, 1]);
  expect(['192.0.3.1', 'cache', '2001:db8::2'].filter((host) => findPeer(peers, host))).toEqual([]);
});

test.each(['0', '65536', 'http', '80-90', '8080;8081', '0x50', 'host:80'])(
  'the port %s is named as malformed',
  (entry) => expect(() => readPorts(`80,${entry}`)).toThrow(`entry "${entry}"`),
);

test.each([
  ...['6379', 'cache:', ':80', 'cache:redis', 'cache:0', 'http://cache', '*.internal', 'cache/24'],
  ...['192.0.2.256', '192.0.2', '192.0.2.0/33', '192.0.2.0/', '[::1', '::/129', 'a;b'],
])('the peer %s is named as malformed', (entry) => {
  expect(() => readPeers(`db,${entry}`)).toThrow(`entry "${entry}"`);
});

test.each(['--import', '--require'])(
  'with %s, a malformed variable stops the start',
  async (flag) => {
    const child = startRegistered(['-e', 'console.log("started")'], { flag, listen: '80,http' });
    expect(await child.exited).toMatchObject({
      code: 9,
      stdout: '',
      stderr: expect.stringMatching(
        /^node-rdma: NODE_RDMA_LISTEN has the malformed entry "http"\. .*\n$/,
      ),
    });
  },
);

test('without a device it says once what stays on TCP, and a taken port fails as usual', async () => {
  const scenario = async (port) => {
    const net = require('node:net');
    const { once } = require('node:events');
    const server = net.createServer((peer) => peer.end());
    await new Promise((resolve) => server.listen(port, resolve));
    for (let i = 0; i < 2; i++) await net.connect(port, '127.0.0.1').toArray();
    const [error] = await once(net.createServer().listen(port), 'error');
    server.close();
    return error.code;
  };
  expect(await runRegistered(scenario, PORT, { listen: `${PORT}`, connect: '127.0.0.1' })).toEqual({
    result: 'EADDRINUSE',
    said: [`port ${PORT} stays on TCP`, '127.0.0.1 is reached by TCP'],
  });
});
