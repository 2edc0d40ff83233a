/** Node's own sockets and servers, under node-rdma/register. `transport` is what they should get. */
const { runRegistered } = require('./register');

module.exports = function registerSuite(host, port, transport, test = global.test) {
  const run = async (scenario, connect = `${host}:${port}`) =>
    (await runRegistered(scenario, { host, port }, { listen: String(port), connect })).result;

  test("a moved socket is still Node's, and loses no write to a destroy()", async () => {
    const scenario = async ({ host, port }) => {
      const net = require('node:net');
      const { once } = require('node:events');
      const server = net.createServer().listen(port);
      const isKnownAtOnce = server.address().port === port;
      const socket = net.connect({ host, port, noDelay: true });
      const [[peer]] = await Promise.all([once(server, 'connection'), once(socket, 'connect')]);
      const ends = [socket.remotePort === port, socket.localPort === peer.remotePort];
      peer.write('hi');
      await once(socket, 'data');
      socket.write('one ');
      socket.write('two');
      const counts = [socket.bytesRead, socket.bytesWritten];
      socket.destroy();
      const received = (await peer.toArray()).join('');

      socket.connect(port, host);
      const [[second]] = await Promise.all([once(server, 'connection'), once(socket, 'connect')]);
      socket.resetAndDestroy();
      const [{ code }] = await once(second, 'error');
      await once(server.close(), 'close');
      const [refusal] = await once(net.connect(port, host), 'error');
      const facts = [socket instanceof net.Socket, isKnownAtOnce, ...ends];
      return [facts, socket.transport, peer.transport, counts, received, code, refusal.code];
    };
    expect(await run(scenario)).toEqual([
      Array(4).fill(true),
      transport,
      transport,
      [2, 7],
      'one two',
      'ECONNRESET',
      'ECONNREFUSED',
    ]);
  });

  test('TLS, HTTPS and HTTP/2 move, with bulk both ways', async () => {
    const scenario = async ({ host, port }) => {
      const http2 = require('node:http2');
      const { once } = require('node:events');
      const { buffer } = require('node:stream/consumers');
      const psk = Buffer.alloc(32, 1);
      const shared = { ciphers: 'PSK+HIGH', checkServerIdentity() {} };
      const client = { ...shared, pskCallback: () => ({ psk, identity: 'test' }) };
      const options = { ...shared, pskCallback: () => psk, allowHTTP1: true };
      const server = http2.createSecureServer(options, (request, response) =>
        request.pipe(response),
      );
      await once(server.listen(port), 'listening');
      const body = require('node:crypto').randomBytes(400_000);

      const session = http2.connect(`https://${host}:${port}`, client);
      const two = await buffer(session.request({ ':method': 'POST' }).end(body));
      const transports = [session.socket.transport];
      session.close();
      for (const createConnection of [
        () => require('node:tls').connect({ ...client, host, port }),
        () =>
          require('node:tls').connect({
            ...client,
            socket: require('node:net').connect(port, host),
          }),
      ]) {
        const request = require('node:https').request({ method: 'POST', createConnection });
        const [response] = await once(request.end(body), 'response');
        transports.push((response.socket._parent ?? response.socket).transport);
        if (!(await buffer(response)).equals(body)) throw new Error('The body has changed.');
      }
      server.close();
      return [two.equals(body), transports];
    };
    expect(await run(scenario)).toEqual([true, Array(3).fill(transport)]);
  });

  test('a peer is known by its name or by the subnet of its address, and no other moves', async () => {
    const scenario = async ({ host, port }) => {
      const net = require('node:net');
      const { once } = require('node:events');
      const servers = [net.createServer().listen(port), net.createServer().listen(0, '127.0.0.1')];
      await Promise.all(servers.map((server) => once(server, 'listening')));
      const reach = async (name, address, port, autoSelectFamily) => {
        const lookup = (_, { all }, done) =>
          all ? done(null, [{ address, family: 4 }]) : done(null, address, 4);
        const socket = net.connect({ host: name, port, lookup, autoSelectFamily });
        await once(socket, 'connect');
        return socket.end().resume().transport ?? 'not moved';
      };
      const other = servers[1].address().port;
      const ways = [
        await reach('Cache.Test', '127.0.0.1', other),
        await reach('other.test', host, port),
        await reach('other.test', host, port, false),
        await reach('other.test', '127.0.0.1', other),
        await reach('127.0.0.1', undefined, other),
      ];
      servers.forEach((server) => server.close());
      return ways;
    };
    expect(await run(scenario, ` cache.test ,, ${host}/24:${port} `)).toEqual([
      'tcp',
      transport,
      transport,
      'not moved',
      'not moved',
    ]);
  });
};
