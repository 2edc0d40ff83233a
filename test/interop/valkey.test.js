const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { VALKEY_SERVER } = require('../../dist/scripts/valkey-server');
const {
  eachDeviceWith,
  eventually,
  fabric,
  isFullRun,
  sleep,
  startPeer,
  untilPeerListens,
} = require('../support');
const { readAll, track } = require('../support/streams');

const PORT = 6380;
const clients = [];

function defineTests({ peerHost: host }) {
  const { connect, Connector } = require('../../dist/lib/net/valkey');

  async function startValkey() {
    const flags = `--port 0 --rdma-port ${PORT} --rdma-bind ${host} --protected-mode no --rdma-rx-size 65536`;
    const server = startPeer([VALKEY_SERVER, ...flags.split(' '), '--save', '']);
    await untilPeerListens(PORT);
    return server;
  }

  afterEach(() => clients.splice(0).forEach((client) => client.disconnect()));

  test.each(['iovalkey', 'ioredis'])(
    '%s: pipelines, large values, pub/sub and a restart',
    async (name) => {
      const Client = require(name);
      const server = await startValkey();
      const small = Connector.with({ receiveBufferSize: 100_000, sendBufferSize: 50_000 });
      const [client, subscriber] = [small, Connector].map(
        (each) => new Client({ host, port: PORT, Connector: each, connectTimeout: 30_000 }),
      );
      clients.push(client, subscriber);
      for (const each of clients) each.on('error', () => {});

      const numbers = Array.from({ length: 1000 }, (_, i) => i + 1);
      const counted = await client.pipeline(numbers.map(() => ['incr', 'count'])).exec();
      expect(counted).toEqual(numbers.map((number) => [null, number]));
      expect(client.stream.transport).toBe('rdma');

      const value = randomBytes(3_000_000);
      await client.set('large', value);
      for (const each of clients) expect((await each.getBuffer('large')).equals(value)).toBe(true);

      await subscriber.subscribe('news');
      const publish = async (text) => {
        const received = once(subscriber, 'message');
        await eventually(async () => (await client.publish('news', text)) === 1);
        expect(await received).toEqual(['news', text]);
      };
      await publish('before');

      server.child.kill('SIGKILL');
      await server.exited;
      const ready = clients.map((each) => new Promise((resolve) => each.once('ready', resolve)));
      await startValkey();
      await Promise.all(ready);
      expect(await client.get('count')).toBe(null);
      await publish('after');

      const ended = clients.map((each) => new Promise((resolve) => each.once('end', resolve)));
      expect(await Promise.all(clients.map((each) => each.quit()))).toEqual(['OK', 'OK']);
      await Promise.all(ended);
    },
    180_000,
  );

  test('quit() and the commands just before it resolve, every time', async () => {
    const { Redis } = require('ioredis');
    await startValkey();
    const value = randomBytes(100_000);
    for (let round = 1; round <= 20; round++) {
      const client = new Redis({ host, port: PORT, Connector, connectTimeout: 30_000 });
      clients.push(client);
      await once(client, 'ready');
      const calls = [
        client.set('a', value),
        client.getBuffer('a'),
        client.incr('n'),
        client.quit(),
      ];
      const [set, got, count, quit] = await Promise.all(calls);
      expect([set, got.equals(value), count, quit]).toEqual(['OK', true, round, 'OK']);
    }
    for (const [commands, replies] of [
      ['PING\r\n', '+PONG\r\n'],
      ['MULTI\r\nPING\r\nQUIT\r\nPING\r\n', '+OK\r\n+QUEUED\r\n+OK\r\n'],
    ]) {
      expect(String(await readAll(track(connect({ host, port: PORT })).end(commands)))).toBe(
        replies,
      );
    }
  }, 180_000);

  test('more small writes than the server has receives wait while it is stalled', async () => {
    const server = await startValkey();
    const socket = track(connect({ host, port: PORT, noDelay: true }));
    socket.write('PING\r\n');
    expect(String(await once(socket, 'data'))).toBe('+PONG\r\n');
    server.child.kill('SIGSTOP');
    await sleep(200);
    for (let i = 0; i < 1500; i++) {
      socket.write('PING\r\n');
      await eventually(() => socket.stats().outstandingSends === 0);
      await new Promise(setImmediate);
    }
    server.child.kill('SIGCONT');
    const replies = readAll(socket);
    await eventually(() => socket.bytesRead >= 1501 * '+PONG\r\n'.length);
    socket.end();
    expect(String(await replies)).toBe('+PONG\r\n'.repeat(1500));
  }, 180_000);
}

// Only a full run builds the server, and only a full run has this file on a fabric.
if (isFullRun || fabric) eachDeviceWith('immediateData', defineTests);
else test.skip('the real server is built by npm run test:full', () => {});
