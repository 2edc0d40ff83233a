/** TLS and HTTP/2 over a socket. One set of expectations holds for Node's own sockets and for ours. */
const { once } = require('node:events');
const http2 = require('node:http2');
const https = require('node:https');
const { buffer, text } = require('node:stream/consumers');
const tls = require('node:tls');
const { historyOf, track } = require('./streams');
const { eventually, failureOf, patternOf, sleep } = require('./toolkit');

const psk = Buffer.alloc(32, 1);
const SHARED = { ciphers: 'PSK+HIGH', checkServerIdentity() {} };
const SERVER = { ...SHARED, pskCallback: () => psk };
const CLIENT = { ...SHARED, pskCallback: () => ({ psk, identity: 'test' }) };
const { NGHTTP2_CANCEL, NGHTTP2_INTERNAL_ERROR, NGHTTP2_REFUSED_STREAM } = http2.constants;
const ignore = () => {};
const closeOf = (emitter) => new Promise((resolve) => emitter.once('close', resolve));

/**
 * `way` has `listen(server)`, which resolves once the server listens, `connect(options)`, which gives
 * a socket, and `httpsAgent(options)`.
 */
module.exports = function secureSuite(host, way, test = global.test) {
  const servers = [];
  afterEach(() => servers.splice(0).forEach((server) => server.close()));

  async function listen(server) {
    servers.push(server.on('connection', track));
    await way.listen(server);
    return server.address().port;
  }

  const dial = (port, options) => track(way.connect({ host, port, ...options }));
  const dialTls = (port, options, more) =>
    track(tls.connect({ ...CLIENT, ...more, socket: dial(port, options) }));

  async function securePair(options) {
    const server = tls.createServer({ ...SERVER, ...options });
    const client = dialTls(await listen(server), options);
    const [[raw], [peer]] = await Promise.all([
      once(server, 'connection'),
      once(server, 'secureConnection'),
      once(client, 'secureConnect'),
    ]);
    // TCP resets a connection that closes with unread data, such as the server's session tickets.
    await once((peer.write('.'), client), 'readable');
    client.read();
    return { client, peer: track(peer), raw };
  }

  describe.each(['client', 'peer'])('under TLS, when the %s', (name) => {
    async function ends(options) {
      const { client, peer } = await securePair(options);
      return name === 'client' ? [client, peer] : [peer, client];
    }

    test.each([
      ['ends', (socket) => socket.end('hello').resume()],
      ['destroys after its last write', (socket) => socket.write('hello', () => socket.destroy())],
      ['destroys soon', (socket) => (socket.write('hello'), socket.destroySoon())],
    ])('%s, the other side gets the data, an end and no error', async (_, finish) => {
      const [closer, other] = await ends();
      const [history, received] = [historyOf(other), []];
      other.on('data', (chunk) => received.push(chunk));
      finish(closer.on('error', ignore));
      expect([await history, received.join('')]).toEqual([['end', 'close false'], 'hello']);
    });

    test('half-closes, the other side can still answer at length', async () => {
      const [asker, answerer] = await ends({ allowHalfOpen: true });
      const answer = patternOf(300_000);
      answerer.resume().on('end', () => setTimeout(() => answerer.end(answer), 20));
      expect((await buffer(asker.end('?'))).equals(answer)).toBe(true);
    });

    test('reads late, it loses nothing although both sides have ended', async () => {
      const [reader, writer] = await ends({ allowHalfOpen: true });
      reader.end();
      writer.resume().end('kept');
      await closeOf(writer);
      await eventually(() => reader.readableLength === 4);
      await sleep(100);
      expect(await text(reader)).toBe('kept');
    });
  });

  test('under TLS, a reset destroys the socket with one error', async () => {
    const { client, raw } = await securePair();
    const history = historyOf(client.resume());
    raw.resetAndDestroy();
    expect([await history, client.errored.code]).toEqual([
      ['ECONNRESET', 'close true'],
      'ECONNRESET',
    ]);
  });

  test('a client that leaves within the TLS handshake is one tlsClientError', async () => {
    const server = tls.createServer(SERVER);
    const socket = dial(await listen(server));
    await Promise.all([once(socket, 'connect'), once(server, 'connection')]);
    socket.destroy();
    expect((await once(server, 'tlsClientError'))[0].code).toBe('ECONNRESET');
  });

  test("an HTTPS request's socket is connecting, and then says that it has connected", async () => {
    const port = await listen(https.createServer(SERVER, (_, response) => response.end('hello')));
    const request = https.get({ host, port, agent: way.httpsAgent(CLIENT) });
    const [socket] = await once(request, 'socket');
    const seen = [socket.connecting];
    for (const name of ['connect', 'secureConnect'])
      socket.on(name, () => seen.push(`${name} ${socket.connecting} ${socket.remotePort}`));
    expect(await text((await once(request, 'response'))[0])).toBe('hello');
    expect(seen).toEqual([true, `connect false ${port}`, `secureConnect false ${port}`]);
  });

  test('an HTTPS request to a closed port fails once, and one with a bad key dials nothing', async () => {
    const server = https.createServer(SERVER);
    const port = await listen(server);
    let connections = 0;
    server.on('connection', () => connections++);
    const agent = way.httpsAgent(CLIENT);
    expect(() => https.get({ host, port, agent, key: 'not a key' })).toThrow();
    await sleep(200);
    await once(server.close(), 'close');
    const history = historyOf(https.get({ host, port, agent }));
    expect([await history, connections]).toEqual([['ECONNREFUSED', 'close undefined'], 0]);
  });

  describe.each([
    ['HTTP/2', false],
    ['HTTP/2 over TLS', true],
  ])('under %s', (_, isSecure) => {
    async function sessionWith(onStream) {
      const server = isSecure ? http2.createSecureServer(SERVER) : http2.createServer();
      server
        .on('sessionError', ignore)
        .on('stream', (stream) => onStream(stream.on('error', ignore)));
      const port = await listen(server);
      const createConnection = () =>
        isSecure ? dialTls(port, {}, { ALPNProtocols: ['h2'] }) : dial(port);
      return http2.connect('http://service', { createConnection }).on('error', ignore);
    }

    test.each([
      ['whose file cannot be read', (stream) => stream.respondWithFD(999), NGHTTP2_INTERNAL_ERROR],
      ['that is destroyed', (stream) => stream.destroy(new Error('no')), NGHTTP2_INTERNAL_ERROR],
      ['that is cancelled', (stream) => stream.close(NGHTTP2_CANCEL), NGHTTP2_CANCEL],
    ])('a response %s is reset', async (_, fail, code) => {
      const session = await sessionWith(fail);
      const request = session.request().on('error', ignore);
      await closeOf(request.resume());
      expect(request.rstCode).toBe(code);
      await closeOf((session.close(), session));
    });

    test('a graceful close lets a long response finish', async () => {
      const body = patternOf(500_000);
      const session = await sessionWith((stream) => {
        stream.session.close();
        stream.respond();
        stream.end(body);
      });
      const closed = closeOf(session);
      expect((await buffer(session.request())).equals(body)).toBe(true);
      await closed;
    });

    test('a closed port fails the request with its cause', async () => {
      const session = await sessionWith(ignore);
      const { port } = servers[0].address();
      session.destroy();
      servers[0].close();
      const createConnection = () => (isSecure ? dialTls(port) : dial(port));
      const late = http2.connect('http://service', { createConnection });
      late.request().on('error', ignore);
      expect((await failureOf(once(late, 'connect'))).code).toBe('ECONNREFUSED');
    });
  });

  test("an HTTP/2 session's last GOAWAY carries its code, from either side", async () => {
    const server = http2.createServer().on('sessionError', ignore);
    const port = await listen(server);
    const open = () =>
      http2.connect('http://service', { createConnection: () => dial(port) }).on('error', ignore);
    server.once('stream', (stream) =>
      stream.on('error', ignore).session.destroy(NGHTTP2_REFUSED_STREAM),
    );
    const first = open();
    first.request().on('error', ignore);
    expect((await once(first, 'goaway'))[0]).toBe(NGHTTP2_REFUSED_STREAM);

    const second = open().on('remoteSettings', () => second.destroy(NGHTTP2_REFUSED_STREAM));
    const [session] = await once(server, 'session');
    expect((await once(session, 'goaway'))[0]).toBe(NGHTTP2_REFUSED_STREAM);
  });
};
