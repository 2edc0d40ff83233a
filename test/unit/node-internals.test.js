/** What lib/internals assumes of Node, one test for each assumption. It runs on every supported major. */
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { readdirSync, readFileSync } = require('node:fs');
const http = require('node:http');
const http2 = require('node:http2');
const net = require('node:net');
const { join } = require('node:path');
const { Duplex } = require('node:stream');
const tls = require('node:tls');
const { checkBeforeReuse } = require('../../dist/lib/internals/agent');
const { readNow } = require('../../dist/lib/internals/descriptor');
const servers = require('../../dist/lib/internals/server');
const { undestroy } = require('../../dist/lib/internals/stream');
const { isUnderTls, replaceHandle } = require('../../dist/lib/internals/tcp-socket');
const { streamKit, track } = require('../support/streams');
const { eventually, rdmaNet } = require('../support/toolkit');

const host = '127.0.0.1';
const plain = streamKit(net, host);
const ours = streamKit(rdmaNet, host, { fallback: 'tcp' });

test('no other folder uses a member of Node that begins with an underscore', () => {
  const root = join(__dirname, '../../lib');
  const documented = /^\._(read|write|writev|final|destroy)$/;
  const uses = readdirSync(root, { recursive: true })
    .filter((name) => name.endsWith('.ts') && !name.startsWith('internals'))
    .flatMap((name) =>
      (readFileSync(join(root, name), 'utf8').match(/\._[a-z]\w+|internalMessage/g) ?? [])
        .filter((use) => !documented.test(use))
        .map((use) => `${name}: ${use}`),
    );
  expect(uses).toEqual([]);
});

test("a socket's descriptor can be read", async () => {
  const { client, peer } = await plain.pair({ pauseOnConnect: true });
  await new Promise((resolve) => client.write('now', resolve));
  await eventually(() => String(readNow(peer)) === 'now');
});

test('a destroyed stream can be made new', () => {
  const stream = new Duplex().destroy();
  undestroy(stream);
  expect(stream.destroyed).toBe(false);
});

test('a server takes another port, and drains by its count of connections', async () => {
  const server = net.createServer().unref();
  const [calls, socket, address] = [[], new Duplex(), { address: host, family: 'IPv4', port: 7 }];
  const port = { address: () => address, ref: () => calls.push('ref'), unref() {} };
  expect(servers.wasUnreferenced(server)).toBe(true);
  servers.setPort(server, port, () => calls.push('close'));
  servers.countUntilClosed(server, socket);
  expect([server.listening, server.ref().address()]).toEqual([true, address]);
  server.close(() => calls.push('drained'));
  await new Promise(setImmediate);
  calls.push('last client');
  await once((socket.destroy(), server), 'close');
  expect(calls).toEqual(['ref', 'close', 'last client', 'drained']);
});

test('an agent offers an idle socket for a check before a request gets it', async () => {
  class Agent extends http.Agent {}
  const checked = [];
  checkBeforeReuse(Agent, (socket) => (checked.push(socket), false));
  const { port } = await plain.serve((peer) =>
    peer.on('data', () => peer.write('HTTP/1.1 204 No Content\r\n\r\n')),
  );
  const agent = new Agent({ keepAlive: true });
  http.get({ host, port, agent }, (response) => response.resume());
  const [socket] = await once(agent, 'free');
  await once(http.get({ host, port, agent }), 'response');
  agent.destroy();
  expect(checked).toEqual([socket]);
});

test('the wrappers of TLS and HTTP/2 are found', async () => {
  const { port } = await plain.serve((peer) => peer.resume());
  const secure = track(tls.connect({ socket: ours.connect(port) }));
  const session = http2.connect('http://service', { createConnection: () => ours.connect(port) });
  await Promise.all([once(secure, 'connect'), once(session, 'connect')]);
  await eventually(() => session.socket.transport === 'tcp');
  expect([secure.transport, secure.remotePort, session.socket.remotePort]).toEqual([
    'tcp',
    port,
    port,
  ]);
  session.destroy();
});

test("a socket of Node's own takes another stream in the place of its handle", async () => {
  const { port } = await plain.serve((peer) => peer.pipe(peer));
  const socket = track(net.connect(1, host));
  const inner = new rdmaNet.Socket({ fallback: 'tcp' });
  replaceHandle(socket, inner, () => inner.connect(port, host));
  expect(String(await socket.end('echo').toArray())).toBe('echo');
});

test('a socket shows that TLS has been built on it', async () => {
  const { client } = await plain.pair();
  const before = isUnderTls(client);
  track(tls.connect({ socket: client }));
  expect([before, isUnderTls(client)]).toEqual([false, true]);
});

test("a primary's server for its workers is recognized, and their internal messages are heard", () => {
  const program = require.resolve('../fixtures/internal-message');
  expect(execFileSync(process.execPath, [program], { encoding: 'utf8' })).toBe(
    'for workers: false\nfor workers: true\ninternal 7\n',
  );
});
