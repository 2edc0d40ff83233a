/** `serve` and `connector`, with the frameworks that the manual has recipes for. */
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const { text } = require('node:stream/consumers');
const tls = require('node:tls');
const { promisify } = require('node:util');
const { readAll, streamKit } = require('./streams');
const { failureOf, rdmaNet, toolEnvironment } = require('./toolkit');

const selfSigned = () =>
  execFileSync(
    'openssl',
    'req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=service.test'.split(' '),
    { env: toolEnvironment, stdio: ['ignore', 'pipe', 'ignore'] },
  );

/** `testLogic` is for what loads a framework, which is slow in a guest. */
module.exports = function adapterSuite(host, common, transport, testLogic = test) {
  const { connect } = streamKit(rdmaNet, host, common);
  const serve = (server, options) =>
    rdmaNet.serve(server, { host, port: 0, ...common, ...options });
  const close = (server) => promisify(server.close).call(server);
  const get = (port, options) =>
    once(http.get({ host, port, agent: new rdmaNet.Agent(common), ...options }), 'response').then(
      ([response]) => text(response),
    );

  test('a server that is served has listened, and its close() drains', async () => {
    const events = [];
    const web = http.createServer().on('listening', () => events.push('listening'));
    const { port } = (await serve(web)).address();
    expect([web.listening, web.address().address]).toEqual([true, host]);
    expect((await failureOf(serve(web))).code).toBe('ERR_SERVER_ALREADY_LISTEN');
    const idle = connect(port);
    await once(web, 'connection');
    idle.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n');
    (await once(web, 'request'))[1].end();
    await once(idle, 'data');
    const reply = get(port);
    const [request, response] = await once(web, 'request');
    expect([request.socket.transport, await promisify(web.getConnections).call(web)]).toEqual([
      transport,
      2,
    ]);

    const closed = close(web).then(() => events.push('closed'));
    expect([web.listening, web.address()]).toEqual([false, null]);
    await once(idle, 'end');
    expect((await failureOf(get(port))).code).toBe('ECONNREFUSED');
    events.push('answered');
    response.end('late');
    await closed;
    expect([await reply, events]).toEqual(['late', ['listening', 'answered', 'closed']]);
    await close(await serve(web, { port }));
  });

  test('its timeouts hold, and a signal closes it', async () => {
    const controller = new AbortController();
    const web = http.createServer({ requestTimeout: 100, connectionsCheckingInterval: 50 });
    const { port } = (await serve(web, { signal: controller.signal })).address();
    expect((await failureOf(serve(http.createServer(), { port }))).code).toBe('EADDRINUSE');
    const client = connect(port);
    client.write('GET / HT');
    expect(String(await readAll(client))).toMatch(/^HTTP\/1.1 408/);
    controller.abort();
    await once(web, 'close');
  });

  /** Its server answers each request with its path. `ask` gives the answer, and the socket. */
  async function scriptedOrigin(isSecure, agentOptions) {
    const pem = isSecure && selfSigned();
    const peers = [];
    const answer = (body) => `HTTP/1.1 200 OK\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
    const onConnection = (peer) => {
      peers.push(peer.on('error', () => {}));
      peer.on('data', (request) => peer.write(answer(String(request).split(' ')[1])));
    };
    const server = isSecure
      ? tls.createServer({ key: pem, cert: pem }, onConnection)
      : require('node:net').createServer(onConnection);
    const { port } = (await serve(server)).address();
    const [module, Agent] = isSecure ? [https, rdmaNet.HttpsAgent] : [http, rdmaNet.Agent];
    const agent = new Agent({
      ...common,
      keepAlive: true,
      rejectUnauthorized: false,
      ...agentOptions,
    });
    const ask = async (path) => {
      const request = module.get({ host, port, path, agent });
      const body = await text((await once(request, 'response'))[0]);
      await new Promise(setImmediate);
      return [body, request.reusedSocket];
    };
    const stop = () => (agent.destroy(), peers.forEach((peer) => peer.destroy()), close(server));
    return { agent, answer, ask, peers, stop };
  }

  describe.each([
    ['Agent', test],
    ['HttpsAgent', testLogic],
  ])('%s', (name, test) => {
    const isSecure = name === 'HttpsAgent';

    test('a response that came while the event loop was busy goes to no request', async () => {
      const { answer, ask, peers, stop } = await scriptedOrigin(isSecure, {
        scheduling: isSecure ? 'fifo' : 'lifo',
      });
      const clean = [await ask('/first'), await ask('/second')];
      await new Promise((resolve) => peers[0].setNoDelay().write(answer('surplus'), resolve));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
      expect([...clean, await ask('/third')]).toEqual([
        ['/first', false],
        ['/second', true],
        ['/third', false],
      ]);
      await stop();
    });

    test('an idle socket that receives anything is discarded', async () => {
      const { agent, ask, peers, stop } = await scriptedOrigin(isSecure);
      await ask('/first');
      const [[idle]] = Object.values(agent.freeSockets);
      peers[0].write('HTTP/1.1 200');
      await once(idle, 'close');
      expect(await ask('/second')).toEqual(['/second', false]);
      await stop();
    });

    test("proxyEnv is refused, since the proxy's password would go to the origin", () => {
      const proxyEnv = { HTTP_PROXY: 'http://user:secret@proxy.test' };
      expect(() => new rdmaNet[name]({ proxyEnv })).toThrow(/refuses proxyEnv/);
    });
  });

  testLogic('an http2 server closes when its sessions have', async () => {
    const web = await serve(http2.createServer((_, response) => response.end('two')));
    const { port } = web.address();
    const session = http2.connect('http://service', { createConnection: () => connect(port) });
    expect(await text(session.request())).toBe('two');
    session.close();
    await close(web);
  });

  testLogic('sockets under TLS and HTTP/2 know their addresses', async () => {
    const pem = selfSigned();
    const peerOf = ({ socket }, response) =>
      response.end(`${socket.remoteAddress} ${socket.remotePort}`);
    const secure = await serve(https.createServer({ key: pem, cert: pem }, peerOf));
    const { port } = secure.address();
    const client = tls.connect({ socket: connect(port), ca: pem, servername: 'service.test' });
    await once(client, 'secureConnect');
    expect(client).toMatchObject({ remoteAddress: host, remotePort: port, localAddress: host });
    const seen = `${host} ${client.localPort}`;
    client.write('GET / HTTP/1.0\r\n\r\n');
    expect(
      String(await readAll(client))
        .split('\r\n')
        .at(-1),
    ).toBe(seen);

    const web = await serve(http2.createServer(peerOf));
    const socket = connect(web.address().port);
    const session = http2.connect('http://service', { createConnection: () => socket });
    expect(await text(session.request())).toBe(`${host} ${socket.localPort}`);
    session.close();
    await Promise.all([secure, web].map(close));
  });

  testLogic('undici and fetch reach http and https origins', async () => {
    const { Agent, fetch } = require('undici');
    const pem = selfSigned();
    const greet = (_, response) => response.end('hello');
    const servers = [http.createServer(greet), https.createServer({ key: pem, cert: pem }, greet)];
    const [plain, secure] = (await Promise.all(servers.map((each) => serve(each)))).map(
      (each) => each.address().port,
    );
    const dispatcher = new Agent({
      connect: rdmaNet.connector({ ...common, ca: pem, servername: 'service.test' }),
    });
    const origins = [`http://${host}:${plain}`, `https://${host}:${secure}`];
    const replies = origins.map((origin) =>
      fetch(origin, { dispatcher }).then((response) => response.text()),
    );
    expect(await Promise.all(replies)).toEqual(['hello', 'hello']);
    await Promise.all([dispatcher.close(), ...servers.map(close)]);
    for (const origin of origins) {
      const error = await failureOf(
        fetch(origin, { dispatcher: new Agent({ connect: rdmaNet.connector(common) }) }),
      );
      expect(error.cause.code).toBe('ECONNREFUSED');
    }
  });

  testLogic("Fastify's close() drains", async () => {
    const app = require('fastify')();
    let closed,
      isAnswered = false;
    app.get('/', async () => {
      closed = app.close().then(() => [isAnswered, app.server.listening]);
      await new Promise((resolve) => setTimeout(resolve, 50));
      isAnswered = true;
      return 'drained';
    });
    await app.ready();
    const { port } = (await serve(app.server)).address();
    expect([await get(port), await closed]).toEqual(['drained', [true, false]]);
  });

  testLogic('Express and ws share a served port', async () => {
    const { WebSocket, WebSocketServer } = require('ws');
    const app = require('express')().get('/', ({ ip }, response) => response.send(ip));
    const web = await serve(http.createServer(app));
    const { port } = web.address();
    new WebSocketServer({ server: web }).on('connection', (peer) =>
      peer.on('message', (data) => peer.send(data)),
    );
    const client = new WebSocket(`ws://${host}:${port}`, { agent: new rdmaNet.Agent(common) });
    await once(client, 'open');
    client.send('echo');
    expect([String(await once(client, 'message').then(([data]) => data)), await get(port)]).toEqual(
      ['echo', host],
    );
    client.close();
    await close(web);
  });
};
