/** What may be done with a server around its `listen()`. One set of expectations holds for `serve()`. */
const diagnostics = require('node:diagnostics_channel');
const { once } = require('node:events');
const http = require('node:http');
const net = require('node:net');
const { historyOf, readAll, track } = require('./streams');
const { sleep } = require('./toolkit');

/** `way` is as in secure-suite.js. Its `listen` takes options too. */
module.exports = function serveSuite(host, way) {
  const dial = (server, options) =>
    track(way.connect({ host, port: server.address().port, ...options }));
  const close = (server) => once(server.close(), 'close');

  test.each([
    ['a host', host, 'ERR_SERVER_NOT_RUNNING'],
    ['no host', undefined, undefined],
  ])('close() straight after listening with %s leaves the server closed', async (_, at, code) => {
    const server = http.createServer();
    const events = [];
    server.on('listening', () => events.push('listening'));
    void way.listen(server, { host: at });
    const outcome = await new Promise((resolve) => server.close(resolve));
    await sleep(200);
    expect([outcome?.code, server.listening, server.address(), events]).toEqual([
      code,
      false,
      null,
      [],
    ]);
    await way.listen(server);
    await close(server);
  });

  test('with no host, the address is known at once, and listening again is refused', async () => {
    const server = http.createServer();
    const listening = way.listen(server, { host: undefined });
    const { port } = server.address();
    expect([server.listening, port > 0]).toEqual([true, true]);
    expect(() => server.listen(0)).toThrow(/more than once/);
    await listening;
    expect(server.address().port).toBe(port);
    await close(server);
  });

  test('settings that are changed later apply to the next client', async () => {
    const server = net.createServer(track);
    await way.listen(server);
    server.allowHalfOpen = true;
    server.maxConnections = 1;
    dial(server);
    expect((await once(server, 'connection'))[0].allowHalfOpen).toBe(true);
    const history = historyOf(dial(server).resume());
    expect((await once(server, 'drop'))[0].localPort).toBe(server.address().port);
    expect((await history).at(-1)).toBe('close false');
    server.close();
  });

  test('a request that is followed by a half-close is answered', async () => {
    const server = http.createServer((request, response) =>
      request.resume().on('end', () => response.end('bye')),
    );
    await way.listen(server);
    const request = 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi';
    for (let i = 0; i < 3; i++)
      expect(String(await readAll(dial(server).end(request)))).toMatch(/bye$/);
    await close(server);
  });

  test('tracers and listeners hear of each socket and attempt', async () => {
    const published = new Set();
    const record = ({ socket }) => published.add(socket);
    const names = ['net.client.socket', 'net.server.socket'];
    for (const name of names) diagnostics.subscribe(name, record);
    const server = net.createServer(track);
    await way.listen(server);
    const { port } = server.address();
    const client = dial(server);
    const [attempt, [peer]] = await Promise.all([
      once(client, 'connectionAttempt'),
      once(server, 'connection'),
    ]);
    for (const name of names) diagnostics.unsubscribe(name, record);
    expect([attempt, published.has(client), published.has(peer)]).toEqual([
      [host, port, 4],
      true,
      true,
    ]);
    client.destroy();
    await close((peer.destroy(), server));
    const late = way.connect({ host, port }).on('error', () => {});
    expect(await once(late, 'connectionAttemptFailed')).toMatchObject([
      host,
      port,
      4,
      { code: 'ECONNREFUSED' },
    ]);
  });
};
