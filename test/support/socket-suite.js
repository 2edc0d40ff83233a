/** What a program may expect of sockets. It runs unchanged on node:net and on node-rdma/net. */
const { AsyncLocalStorage } = require('node:async_hooks');
const { randomBytes } = require('node:crypto');
const EventEmitter = require('node:events');
const { once } = require('node:events');
const { inherits, promisify } = require('node:util');
const { echo, errorOf, historyOf, readAll, streamKit, track } = require('./streams');
const { eventually, sleep } = require('./toolkit');

const textOf = async (socket) => String(await readAll(socket));

function socketSuite(net, host, common = {}) {
  const { connect, createServer, pair, serve, unusedPort } = streamKit(net, host, common);

  test("a chunk's ArrayBuffer holds no other socket's bytes", async () => {
    const chunks = [];
    for (const text of ['password', 'hello']) {
      const { client, peer } = await pair();
      client.write(text);
      chunks.push(...(await once(peer, 'data')));
    }
    expect(chunks.map(({ buffer }) => String(Buffer.from(buffer)))).toEqual(['password', 'hello']);
  });

  test('a whole exchange: events, states, addresses and byte counts', async () => {
    const { server, port } = await serve();
    const client = connect(port);
    const history = historyOf(client);
    expect(client).toMatchObject({ connecting: true, pending: true, readyState: 'opening' });
    expect([client.remoteAddress, client.bytesRead]).toEqual([undefined, 0]);
    client.write('hé');
    expect(client.bytesWritten).toBe(3);
    const [[peer]] = await Promise.all([once(server, 'connection'), once(client, 'connect')]);
    expect(client).toBeInstanceOf(net.Socket);
    expect(client).toMatchObject({ connecting: false, pending: false, readyState: 'open' });
    expect(client).toMatchObject({ remoteAddress: host, remotePort: port, remoteFamily: 'IPv4' });
    expect(peer).toMatchObject({ localAddress: host, localPort: port, localFamily: 'IPv4' });
    expect(client.address()).toEqual({ address: host, family: 'IPv4', port: peer.remotePort });
    expect(server.address()).toEqual({ address: host, family: 'IPv4', port });
    echo(peer);
    client.end(new Uint8Array([33]));
    expect(client.readyState).toBe('readOnly');
    expect(await textOf(client)).toBe('hé!');
    expect(await history).toEqual(['connect', 'ready', 'end', 'close false']);
    expect(client).toMatchObject({ bytesRead: 4, bytesWritten: 4, readyState: 'closed' });
    expect(client.address()).toEqual({});
  });

  test('the server may speak first, and end at once', async () => {
    const { port } = await serve((socket) => socket.end('welcome'));
    for (let i = 0; i < 10; i++) expect(await textOf(connect(port))).toBe('welcome');
  });

  test.each(['client', 'server'])(
    'what the %s writes just before destroy() arrives',
    async (who) => {
      const parting = (socket) => {
        for (const part of ['good', '', 'bye']) socket.write(part);
        socket.destroy();
      };
      const { server, port } = await serve(who === 'server' ? parting : undefined);
      const client = connect(port);
      if (who === 'client') client.on('connect', () => parting(client));
      const reader = who === 'server' ? client : (await once(server, 'connection'))[0];
      const history = historyOf(reader);
      expect(await textOf(reader)).toBe('goodbye');
      expect((await history).slice(-2)).toEqual(['end', 'close false']);
    },
  );

  test('destroySoon() delivers all of a large write', async () => {
    const data = randomBytes(1 << 20);
    const { client, peer } = await pair();
    client.write(data);
    client.destroySoon();
    expect((await readAll(peer)).equals(data)).toBe(true);
  });

  test('with allowHalfOpen, a socket answers long after its peer has ended', async () => {
    const { client, peer } = await pair({ allowHalfOpen: true });
    const answer = randomBytes(600_000);
    client.end('question');
    expect(await textOf(peer)).toBe('question');
    await sleep(100);
    expect(peer.readyState).toBe('writeOnly');
    const history = historyOf(peer.end(answer));
    expect((await readAll(client)).equals(answer)).toBe(true);
    expect(await history).toEqual(['close false']);
  });

  test('without it, an end closes both sides, though nobody reads', async () => {
    const { client, peer } = await pair();
    const histories = await Promise.all([historyOf(peer), historyOf(client.end())]);
    expect(histories).toEqual(Array(2).fill(['end', 'close false']));
    const error = await new Promise((resolve) => peer.write('late', resolve));
    expect(error.code).toBe('EPIPE');
  });

  test('both sides may end at the same time', async () => {
    const { client, peer } = await pair();
    const texts = await Promise.all([textOf(client.end('a')), textOf(peer.end('b'))]);
    expect(texts).toEqual(['b', 'a']);
  });

  test('corked and small writes keep their order, encodings and callbacks', async () => {
    const { client, peer } = await pair();
    const called = [];
    client.cork();
    client.write('6869', 'hex', () => called.push('corked'));
    client.write(Buffer.from(' '));
    client.uncork();
    const numbers = Array.from({ length: 2000 }, (_, i) => i);
    for (const i of numbers) client.setNoDelay(i > 1000).write(`${i},`, () => called.push(i));
    await promisify(client.end).call(client);
    expect(await textOf(peer)).toBe(`hi ${numbers},`);
    expect(called).toEqual(['corked', ...numbers]);
  });

  test('a buffer may be reused once its write has called back', async () => {
    const { client, peer } = await pair();
    const received = readAll(peer);
    const buffer = Buffer.alloc(200_000);
    for (const fill of [1, 2]) await promisify(client.write).call(client, buffer.fill(fill));
    buffer.fill(9);
    client.end();
    const expected = Buffer.concat([Buffer.alloc(200_000, 1), Buffer.alloc(200_000, 2)]);
    expect((await received).equals(expected)).toBe(true);
  });

  test('a stalled reader stops the writer, which goes on when it reads', async () => {
    const { client, peer } = await pair({ pauseOnConnect: true });
    const chunk = Buffer.alloc(64 << 10);
    const drains = () => Promise.race([once(client, 'drain'), sleep(500, false)]);
    while (client.write(chunk) || (await drains())) {
      expect(client.bytesWritten).toBeLessThan(64 << 20);
    }
    expect(peer.isPaused()).toBe(true);
    expect(peer.readableLength).toBeLessThanOrEqual(256 << 10);
    expect((await readAll((client.end(), peer))).length).toBe(client.bytesWritten);
  });

  test.each([7, 100_000])('onread fills a buffer of %i bytes, in place of data', async (size) => {
    const data = randomBytes(size * 30 + 3);
    const [buffer, parts, onData] = [new Uint8Array(size), [], jest.fn()];
    const callback = (length, filled) => {
      parts.push(filled === buffer && Buffer.from(filled.subarray(0, length)));
    };
    const { port } = await serve((socket) => socket.end(data));
    const client = connect(port, { onread: { buffer, callback } }).on('data', onData);
    expect(await historyOf(client)).toEqual(['connect', 'ready', 'end', 'close false']);
    expect(Buffer.concat(parts).equals(data)).toBe(true);
    expect([client.bytesRead, onData.mock.calls]).toEqual([data.length, []]);
  });

  test('onread takes new memory from a function, and stops on false or pause()', async () => {
    const parts = [];
    const callback = (length, filled) => parts.push(filled.subarray(0, length)) !== 1;
    const onread = { buffer: () => Buffer.alloc(2), callback };
    const { client, peer } = await pair({ client: { onread } });
    const received = () => parts.map(String);
    peer.write('abcd');
    await eventually(() => parts.length > 0);
    expect(await sleep(100).then(received)).toEqual(['ab']);
    client.resume();
    await eventually(() => parts.length === 2);
    const history = historyOf(client.pause());
    peer.end('ef');
    expect(await sleep(200).then(received)).toEqual(['ab', 'cd']);
    client.resume();
    expect(await history).toEqual(['end', 'close false']);
    expect(received()).toEqual(['ab', 'cd', 'ef']);
  });

  test('onread with no room is ENOBUFS', async () => {
    const { port } = await serve((socket) => socket.on('error', () => {}).end('x'));
    const client = connect(port, { onread: { buffer: Buffer.alloc(0), callback() {} } });
    expect((await errorOf(client)).code).toBe('ENOBUFS');
  });

  test('setTimeout reports idleness, leaves the socket open, and is put off by traffic', async () => {
    const { client, peer } = await pair();
    await new Promise((resolve) => client.setTimeout(50, resolve));
    expect(client).toMatchObject({ timeout: 50, destroyed: false });
    const onTimeout = jest.fn();
    client.setTimeout(1500, onTimeout).resume();
    for (let i = 0; i < 20; i++) await sleep(100, peer.write('.'));
    client.setTimeout(20).setTimeout(0);
    await sleep(60);
    expect(onTimeout).not.toHaveBeenCalled();
    expect(() => client.setTimeout(-1)).toThrow(/must be/);
  });

  test('the setters chain before and after connecting', async () => {
    const client = connect((await serve(echo, { keepAlive: true, noDelay: true })).port);
    const tune = () => client.setNoDelay().setKeepAlive(true, 1000).unref().ref();
    expect(tune()).toBe(client);
    await once(client, 'connect');
    expect(tune().setKeepAlive(false)).toBe(client);
    expect(await textOf(client.end('x'))).toBe('x');
  });

  test('a refused connect is ECONNREFUSED, and fails its writes', async () => {
    const port = await unusedPort();
    const client = connect(port);
    const written = new Promise((resolve) => client.write('x', resolve));
    const [error, history] = await Promise.all([errorOf(client), historyOf(client)]);
    expect(error).toMatchObject({ errno: -111, syscall: 'connect', address: host, port });
    expect(history).toEqual(['ECONNREFUSED', 'close true']);
    expect(await written).toHaveProperty('code');
  });

  test('a closed socket may connect again', async () => {
    const port = await unusedPort();
    const client = connect(port);
    await historyOf(client);
    await once(createServer({}, echo).listen(port, host), 'listening');
    expect(await textOf(client.connect({ host, port, ...common }).end('again'))).toBe('again');
  });

  test('a taken port is EADDRINUSE, and the server may then listen elsewhere', async () => {
    const { port } = await serve();
    const server = createServer().listen(port, host);
    const error = await errorOf(server);
    expect(error).toMatchObject({ code: 'EADDRINUSE', syscall: 'listen', address: host, port });
    expect(server.listening).toBe(false);
    await once(server.listen(0, host), 'listening');
    expect(() => server.listen(0, host)).toThrow(
      expect.objectContaining({ code: 'ERR_SERVER_ALREADY_LISTEN' }),
    );
  });

  test('resetAndDestroy() gives the peer ECONNRESET', async () => {
    const { client, peer } = await pair();
    const history = historyOf(peer.resume());
    client.resetAndDestroy();
    expect(await history).toEqual(['ECONNRESET', 'close true']);
  });

  test('writing on to a peer that has closed fails', async () => {
    const { client, peer } = await pair({ client: { allowHalfOpen: true } });
    const failure = errorOf(client.resume());
    await once((peer.destroy(), client), 'end');
    await eventually(() => (client.write('x'), client.destroyed));
    expect((await failure).code).toMatch(/^(EPIPE|ECONNRESET)$/);
  });

  test('a write that waits for a stalled reader fails when that closes', async () => {
    const { client, peer } = await pair({ pauseOnConnect: true });
    const failure = errorOf(client);
    client.write(Buffer.alloc(32 << 20));
    await sleep(100);
    peer.destroy();
    expect((await failure).code).toMatch(/^(EPIPE|ECONNRESET)$/);
  });

  test('a signal destroys a socket at any stage, and closes a server', async () => {
    const { port } = await serve(echo);
    const early = connect(port, { signal: AbortSignal.abort() });
    expect((await errorOf(early)).code).toBe('ABORT_ERR');
    const controller = new AbortController();
    const { signal } = controller;
    const client = connect(port, { signal });
    const server = createServer().listen({ host, port: 0, signal });
    await Promise.all([once(client, 'connect'), once(server, 'listening')]);
    const endings = Promise.all([historyOf(client), once(server, 'close')]);
    controller.abort();
    expect(await endings).toEqual([['ABORT_ERR', 'close true'], []]);
  });

  test('destroy() while connecting gives only a close', async () => {
    const client = connect(await unusedPort());
    expect(await historyOf(client.destroy())).toEqual(['close false']);
  });

  test('maxConnections drops the excess, until a connection closes', async () => {
    const { server, port, client, peer } = await pair();
    server.maxConnections = 1;
    const [[dropped]] = await Promise.all([once(server, 'drop'), historyOf(connect(port))]);
    expect(dropped).toMatchObject({ localPort: port, remoteAddress: host, remoteFamily: 'IPv4' });
    expect(await promisify(server.getConnections).call(server)).toBe(1);
    await once((client.end(), peer), 'close');
    expect(await textOf((server.on('connection', echo), connect(port).end('in')))).toBe('in');
  });

  test('close() refuses new clients, and waits for those it has', async () => {
    const { server, port, client, peer } = await pair();
    const onClose = jest.fn();
    server.close(onClose);
    expect([server.listening, server.address()]).toEqual([false, null]);
    await sleep(200);
    expect((await errorOf(connect(port))).code).toBe('ECONNREFUSED');
    expect(onClose).not.toHaveBeenCalled();
    echo(peer);
    expect(await textOf(client.end('still here'))).toBe('still here');
    await eventually(() => expect(onClose).toHaveBeenCalledWith());
    const error = await new Promise((resolve) => server.close(resolve));
    expect(error.code).toBe('ERR_SERVER_NOT_RUNNING');
  });

  test('a server listens again on the port that it has just closed', async () => {
    const { server, port } = await serve(echo);
    await once(server.close().listen(port, host), 'listening');
    expect(await textOf(connect(port).end('x'))).toBe('x');
  });

  test('with no host, a server has its port as soon as listen() returns', async () => {
    const server = createServer({}, echo).listen(0);
    const { port } = server.address();
    expect(server.listening).toBe(true);
    expect(await textOf(connect(port).end('at once'))).toBe('at once');
    expect(server.address().port).toBe(port);
    const finder = createServer().listen(0);
    const free = finder.address().port;
    finder.close();
    await once(createServer().listen(free, host), 'listening');
  });

  test('localPort is the port that the peer sees, and one that is taken is EADDRINUSE', async () => {
    const localPort = await unusedPort();
    const { client, peer, port } = await pair({ client: { localPort } });
    expect([client.localPort, peer.remotePort]).toEqual([localPort, localPort]);
    expect((await errorOf(connect(port, { localPort: port }))).code).toBe('EADDRINUSE');
    expect(() => connect(port, { localPort: '1' })).toThrow(/must be .*number/);
  });

  test('the overloads of listen and connect', async () => {
    const lookup = (name, { all }, done) =>
      all ? done(null, [{ address: host, family: 4 }]) : done(null, host, 4);
    const socket = () => track(new net.Socket(common));
    const forms = [
      [[0, host, 16], (port, done) => socket().connect(port, host, done)],
      [['0', host], (port, done) => socket().connect(String(port), host, done)],
      [[{ port: 0, host }], (port, done) => socket().connect({ port, host: 'a.b', lookup }, done)],
      [[], (port, done) => socket().connect(port, done)],
      [[0], (port, done) => socket().connect(port, 'localhost', done)],
      [[0, 16], (port, done) => track(net.createConnection({ port, host, ...common }, done))],
    ];
    for (const [listenArguments, dial] of forms) {
      const server = createServer({}, echo);
      await new Promise((resolve) => server.listen(...listenArguments, resolve));
      const onConnect = jest.fn();
      expect(await textOf(dial(server.address().port, onConnect).end('x'))).toBe('x');
      expect(onConnect).toHaveBeenCalledTimes(1);
    }
  });

  test('events run in the context that opened the socket, and a write calls back in its own', async () => {
    const storage = new AsyncLocalStorage();
    const seen = new Set();
    const note = (what) => () => seen.add(`${what} ${storage.getStore()}`);
    const onConnection = (peer) => (note('connection')(), echo(peer));
    const { port } = await storage.run('server', () => serve(onConnection));
    const exchange = (name) => {
      const socket = storage.run(name, () => connect(port));
      for (const event of ['connect', 'data', 'end', 'close'])
        socket.on(event, note(`${name} ${event}`));
      const write = () =>
        socket.write(Buffer.alloc(1 << 20), () => (note('written')(), socket.end()));
      socket.on('connect', () => storage.run('writer', write));
      return historyOf(socket);
    };
    await Promise.all(['a', 'b'].map(exchange));
    storage.disable();
    const events = (name) =>
      ['connect', 'data', 'end', 'close'].map((event) => `${name} ${event} ${name}`);
    expect(seen).toEqual(
      new Set([...events('a'), ...events('b'), 'connection server', 'written writer']),
    );
  });

  test("a write made while connecting calls back after 'connect', or says that there was none", async () => {
    const { port } = await serve(echo);
    const order = [];
    const early = connect(port).on('connect', () => order.push('connect'));
    await new Promise((resolve) => early.write('x', () => resolve(order.push('written'))));
    const hasty = connect(port);
    const failure = new Promise((resolve) => hasty.write('x', resolve));
    hasty.destroy();
    expect([order, (await failure).code]).toEqual([
      ['connect', 'written'],
      'ERR_SOCKET_CLOSED_BEFORE_CONNECTION',
    ]);
  });

  test("a client beyond maxConnections connects and is closed, after the 'connection' that filled it", async () => {
    const { server, port } = await serve();
    const order = [];
    server.maxConnections = 1;
    for (const event of ['connection', 'drop']) server.on(event, () => order.push(event));
    const history = await Promise.race(
      [connect(port).resume(), connect(port).resume()].map(historyOf),
    );
    expect([order, history]).toEqual([
      ['connection', 'drop'],
      ['connect', 'ready', 'end', 'close false'],
    ]);
  });

  test('a port is free as soon as close() returns, and a burst beyond the backlog waits', async () => {
    let { server, port } = await serve();
    for (let round = 0; round < 3; round++) {
      server.close();
      server = createServer({}, (peer) => peer.end(String(peer.server === server)));
      await once(server.listen({ host, port, backlog: 4 }), 'listening');
    }
    const replies = await Promise.all(Array.from({ length: 6 }, () => textOf(connect(port))));
    expect(replies).toEqual(Array(6).fill('true'));
  });

  test("with captureRejections, a 'connection' listener that rejects ends only its socket", async () => {
    const error = new Error('refused');
    EventEmitter.captureRejections = true;
    const server = createServer({});
    EventEmitter.captureRejections = false;
    const failed = new Promise((resolve) => {
      server.on('connection', (peer) => (peer.on('error', resolve), Promise.reject(error)));
    });
    await once(server.listen(0, host), 'listening');
    connect(server.address().port).on('error', () => {});
    expect([await failed, server.listening]).toEqual([error, true]);
  });

  test('the constructors work without new, and as the base of an old-style subclass', async () => {
    const { port } = await serve(echo);
    function Old() {
      net.Socket.call(this, common);
    }
    inherits(Old, net.Socket);
    const old = track(new Old());
    expect(await textOf(old.connect(port, host).end('old'))).toBe('old');
    const made = [net.Server(), net.Socket(), new net.Stream()];
    expect(made.map((each) => each.constructor)).toEqual([net.Server, net.Socket, net.Socket]);
    expect([old instanceof Old, net.Socket.prototype.bytesWritten]).toEqual([true, undefined]);
    expect(net.getDefaultAutoSelectFamilyAttemptTimeout()).toBeGreaterThan(0);
  });

  test('bad arguments throw, and a failed lookup is passed on', async () => {
    const coded = (code) => expect.objectContaining({ code });
    expect(() => connect(70_000)).toThrow(coded('ERR_SOCKET_BAD_PORT'));
    expect(() => connect(undefined)).toThrow(coded('ERR_MISSING_ARGS'));
    expect(() => connect(1, { localAddress: 'x' })).toThrow(coded('ERR_INVALID_IP_ADDRESS'));
    expect(() => createServer().listen(-1)).toThrow(coded('ERR_SOCKET_BAD_PORT'));
    expect(() => net.createServer('x')).toThrow(coded('ERR_INVALID_ARG_TYPE'));
    expect(() => connect(1, { objectMode: true })).toThrow(coded('ERR_INVALID_ARG_VALUE'));
    expect(() => connect(1, { autoSelectFamily: 'yes' })).toThrow(coded('ERR_INVALID_ARG_TYPE'));
    expect(() => connect(1, { autoSelectFamilyAttemptTimeout: -1 })).toThrow(
      coded('ERR_OUT_OF_RANGE'),
    );
    expect((await errorOf(new net.Socket().resetAndDestroy())).code).toBe('ERR_SOCKET_CLOSED');
    const odd = (name, options, done) => setImmediate(done, null, [{ address: host, family: 7 }]);
    expect((await errorOf(connect(1, { host: 'a.b', lookup: odd }))).code).toBe(
      'ERR_INVALID_ADDRESS_FAMILY',
    );
    const notFound = Object.assign(new Error('no such name'), { code: 'ENOTFOUND' });
    const lookup = (name, options, done) => done(notFound);
    expect(await errorOf(connect(1, { host: 'a.b', lookup }))).toBe(notFound);
    expect((await errorOf(new net.Socket().end('x'))).code).toBe('ERR_SOCKET_CLOSED');
  });
}

module.exports = { socketSuite };
