// Every address here is that of a server which the test has started.
const dgram = require('node:dgram');
const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const net = require('node:net');
const { networkInterfaces } = require('node:os');
const { buildSimulator } = require('../../dist/scripts/simulator');
const { simulate } = require('../support/simulate');

// To the simulator, the machine's own outward address is as foreign as any other.
const outward = Object.values(networkInterfaces())
  .flat()
  .find(({ internal, family }) => !internal && family === 'IPv4')?.address;

const closers = [];

beforeAll(() => void buildSimulator());
afterEach(() => closers.splice(0).forEach((close) => close()));

/** `heard` gets the protocol of all that arrives. */
async function startServers(host) {
  const heard = new Set();
  const tcp = net.createServer((socket) => (heard.add('tcp'), socket.end())).listen(0, host);
  const [udp, dns] = ['udp', 'dns'].map((name) =>
    dgram.createSocket('udp4', () => heard.add(name)).bind(0, host),
  );
  closers.push(...[tcp, udp, dns].map((server) => () => server.close()));
  await Promise.all([tcp, udp, dns].map((server) => once(server, 'listening')));
  const [tcpPort, udpPort, dnsPort] = [tcp, udp, dns].map((server) => server.address().port);
  return { heard, input: { host, tcpPort, udpPort, dnsPort } };
}

async function tryEachProtocol(_simulator, _rdma, { host, tcpPort, udpPort, dnsPort }) {
  const { once } = require('node:events');
  const { promisify } = require('node:util');
  const udp = require('node:dgram').createSocket('udp4');
  const resolver = new (require('node:dns/promises').Resolver)({ timeout: 100, tries: 1 });
  resolver.setServers([`${host}:${dnsPort}`]);
  const outcomes = await Promise.allSettled([
    once(require('node:net').connect(tcpPort, host).resume(), 'end'),
    promisify(udp.send).call(udp, 'x', udpPort, host),
    resolver.resolve4('name.invalid'),
  ]);
  return outcomes.map(({ reason }) => reason?.code ?? 'done');
}

test('TCP, UDP and DNS reach loopback', async () => {
  const { heard, input } = await startServers('127.0.0.1');
  expect(await simulate(tryEachProtocol, { input })).toEqual(['done', 'done', 'ETIMEOUT']);
  expect([...heard].sort()).toEqual(['dns', 'tcp', 'udp']);
});

(outward === undefined ? test.skip : test)('and no other address', async () => {
  const { heard, input } = await startServers(outward);
  const refusals = await simulate(tryEachProtocol, { input });
  expect([refusals, [...heard]]).toEqual([['ENETUNREACH', 'ENETUNREACH', 'ECONNREFUSED'], []]);
  // Merely loaded, the simulator replaces nothing, and the same servers are reached.
  await simulate(tryEachProtocol, { input, env: { LD_PRELOAD: '' } });
  expect([...heard].sort()).toEqual(['dns', 'tcp', 'udp']);
});

test('no name but localhost resolves, not even from the hosts file', async () => {
  const listed = readFileSync('/etc/hosts', 'utf8')
    .replace(/#.*/g, '')
    .match(/(?<=[ \t])\S+/g);
  const names = [...new Set(['localhost', ...listed])];
  const scenario = (_simulator, _rdma, names) =>
    Promise.all(
      names.map((name) =>
        require('node:dns/promises')
          .lookup(name)
          .then(
            ({ address }) => address,
            ({ code }) => code,
          ),
      ),
    );
  expect(await simulate(scenario, { input: names })).toEqual(
    names.map((name) => (name === 'localhost' ? '127.0.0.1' : 'ENOTFOUND')),
  );
});

test.each(['192.0.2.1', '198.51.100.1', '2001:db8:1::1'])(
  '%s is loopback to the kernel, and itself to the program',
  async (host) => {
    const scenario = async (_simulator, _rdma, host) => {
      const assert = require('node:assert');
      const { once } = require('node:events');
      const { readFileSync } = require('node:fs');
      const net = require('node:net');
      const server = net.createServer().listen(0, host);
      await once(server, 'listening');
      const { address, port } = server.address();
      // Nothing is dialled unless the kernel has the server on 127.x.y.z.
      const tables = ['tcp', 'tcp6'].map((name) => readFileSync(`/proc/self/net/${name}`)).join();
      const hexPort = port.toString(16).toUpperCase().padStart(4, '0');
      assert.match(tables, RegExp(`7F:${hexPort} 0+:0000 0A`));
      const client = net.connect(port, host);
      const [[peer]] = await Promise.all([once(server, 'connection'), once(client, 'connect')]);
      return [address, client.remoteAddress, client.localAddress, peer.remoteAddress];
    };
    expect(await simulate(scenario, { input: host })).toEqual(Array(4).fill(host));
  },
);
