const { execFileSync } = require('node:child_process');
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const { buffer, text } = require('node:stream/consumers');
const tls = require('node:tls');
const { echo, readAll, streamKit } = require('../support/streams');
const { anyDevice, inChild, rdmaNet, toolEnvironment, testLogic } = require('../support');

const pem = execFileSync(
  'openssl',
  'req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=service.test'.split(' '),
  { env: toolEnvironment, stdio: ['ignore', 'pipe', 'ignore'] },
);
const identity = { key: pem, cert: pem };
const trust = { ca: pem, servername: 'service.test' };

const body = randomBytes(700_000);
const mirror = (request, response) => request.pipe(response);

async function post(client, options) {
  const request = client.request({ method: 'POST', ...options }).end(body);
  const [response] = await once(request, 'response');
  return { intact: (await buffer(response)).equals(body), reused: request.reusedSocket };
}

anyDevice(({ host }) => {
  const { connect, serve } = streamKit(rdmaNet, host);
  const carry = (service, options) =>
    serve((socket) => service.emit('connection', socket), options);

  test.each([
    ['node:http', http, () => new rdmaNet.Agent({ keepAlive: true })],
    ['node:https', https, () => new rdmaNet.HttpsAgent({ keepAlive: true, ...trust })],
  ])('%s keeps one connection alive for several requests', async (_, module, createAgent) => {
    const { server, port } = await carry(module.createServer(identity, mirror));
    const transports = [];
    server.on('connection', (socket) => transports.push(socket.transport));
    const agent = createAgent();
    for (const reused of [false, true, true]) {
      expect(await post(module, { host, port, agent })).toEqual({ intact: true, reused });
    }
    agent.destroy();
    expect(transports).toEqual(['rdma']);
  });

  test('node:http without keep-alive serves 20 clients at once, and knows their address', async () => {
    const web = http.createServer((request, response) =>
      response.end(request.socket.remoteAddress),
    );
    const { port } = await carry(web);
    const agent = new rdmaNet.Agent();
    const get = async () => text((await once(http.get({ host, port, agent }), 'response'))[0]);
    expect(await Promise.all(Array.from({ length: 20 }, get))).toEqual(Array(20).fill(host));
  });

  test("node:http enforces its timeouts once it is told 'listening'", async () => {
    const web = http.createServer({ requestTimeout: 100, connectionsCheckingInterval: 50 });
    const { port } = await carry(web);
    web.emit('listening');
    const client = connect(port);
    client.write('GET / HT');
    expect(String(await readAll(client))).toMatch(/^HTTP\/1.1 408/);
    web.close();
  });

  testLogic("idle agents' connections let the process exit", async () => {
    const respond = (request, response) => response.end('ok');
    const services = [http, https].map((module) => module.createServer(identity, respond));
    for (const service of services) service.keepAliveTimeout = 0;
    const ports = (await Promise.all(services.map((service) => carry(service)))).map(
      ({ port }) => port,
    );
    const scenario = ({ rdmaNet }, { host, ports, trust }) =>
      Promise.all(
        [rdmaNet.Agent, rdmaNet.HttpsAgent].map(async (Agent, i) => {
          const agent = new Agent({ keepAlive: true, ...trust });
          const request = require(i ? 'node:https' : 'node:http').get({
            host,
            port: ports[i],
            agent,
          });
          const [response] = await require('node:events').once(request, 'response');
          return require('node:stream/consumers').text(response);
        }),
      );
    const input = { host, ports, trust: { ...trust, ca: String(pem) } };
    expect(await inChild(scenario, input)).toEqual(['ok', 'ok']);
  });

  testLogic('node:http2 multiplexes streams, and closes without an error', async () => {
    const { port } = await carry(http2.createServer(mirror));
    const session = http2.connect('http://service.test', { createConnection: () => connect(port) });
    const replies = await Promise.all(
      [1, 2, 3].map(() => buffer(session.request({ ':method': 'POST' }).end(body))),
    );
    expect(replies.map((reply) => reply.equals(body))).toEqual([true, true, true]);
    await once((session.close(), session), 'close');
  });

  test('node:tls verifies its peer, carries data and closes in order', async () => {
    const { port } = await carry(tls.createServer(identity, echo), { allowHalfOpen: true });
    const socket = tls.connect({ socket: connect(port), ...trust });
    await once(socket, 'secureConnect');
    expect(socket.authorized).toBe(true);
    const [reply, [hadError]] = await Promise.all([
      readAll(socket.end(body)),
      once(socket, 'close'),
    ]);
    expect([reply.equals(body), Boolean(hadError)]).toEqual([true, false]);
  });

  testLogic('undici pipelines requests', async () => {
    const { Client } = require('undici');
    const { port } = await carry(http.createServer(mirror));
    const client = new Client('http://service.test', {
      pipelining: 4,
      connect(options, done) {
        const socket = connect(port).once('error', done);
        socket.once('connect', () => done(null, socket.off('error', done)));
      },
    });
    const put = async () => buffer((await client.request({ path: '/', method: 'PUT', body })).body);
    const replies = await Promise.all([put(), put(), put()]);
    expect(replies.map((reply) => reply.equals(body))).toEqual([true, true, true]);
    await client.close();
  });
});
