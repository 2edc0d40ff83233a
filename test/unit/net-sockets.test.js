const { EventEmitter } = require('node:events');
const http = require('node:http');
const { Duplex } = require('node:stream');
const { socketSuite } = require('../support/socket-suite');
const { streamKit } = require('../support/streams');
const { rdmaNet } = require('../support/toolkit');

describe('node:net', () => socketSuite(require('node:net'), '127.0.0.1'));

describe('node-rdma/net on its fallback', () =>
  socketSuite(rdmaNet, '127.0.0.1', { fallback: 'tcp' }));

test('on the fallback, a long write that makes progress does not time out', async () => {
  const { pair } = streamKit(rdmaNet, '127.0.0.1', { fallback: 'tcp' });
  const { client, peer } = await pair();
  const refresh = jest.spyOn(setTimeout(() => {}).constructor.prototype, 'refresh');
  peer.resume();
  client.setTimeout(60_000);
  await new Promise((resolve) => client.write(Buffer.alloc(4 << 20), resolve));
  const restarts = refresh.mock.calls.length;
  refresh.mockRestore();
  expect(restarts).toBeGreaterThanOrEqual(16);
});

test("setKeepAlive() takes Node 24's object, and does not mistake it for true", async () => {
  const { client } = await streamKit(rdmaNet, '127.0.0.1', { fallback: 'tcp' }).pair();
  const setKeepAlive = jest.spyOn(require('node:net').Socket.prototype, 'setKeepAlive');
  client.setKeepAlive({ enable: true, initialDelay: 3000 }).setKeepAlive({ enable: false });
  const { calls } = setKeepAlive.mock;
  setKeepAlive.mockRestore();
  expect(calls).toEqual([
    [true, 3000],
    [false, 3000],
  ]);
});

test('servers that listen in one tick are never promised the same port', async () => {
  const { createServer } = streamKit(rdmaNet, '127.0.0.1', { fallback: 'tcp' });
  const servers = Array.from({ length: 400 }, () => createServer().listen(0));
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => EventEmitter.once(server, 'listening')));
  expect([new Set(ports).size, servers.map((server) => server.address().port)]).toEqual([
    400,
    ports,
  ]);
});

test.each([
  ['x', /onread must be an object/],
  [{ buffer: Buffer.alloc(1) }, /onread.callback must be a function/],
  [{ buffer: [], callback() {} }, /onread.buffer must be a Uint8Array/],
  [{ buffer: () => 1, callback() {} }, /onread.buffer must be a Uint8Array/],
])('the onread %j is refused', (onread, message) => {
  expect(() => new rdmaNet.Socket({ onread })).toThrow(message);
});

test('sockets and servers add only documented properties to those of their base classes', () => {
  const added = (object, base) => Object.keys(object).filter((key) => !(key in base));
  expect(added(new rdmaNet.Socket(), new Duplex())).toEqual(['connecting', 'bytesRead', 'timeout']);
  expect(added(new rdmaNet.Server(), new EventEmitter())).toEqual([]);
  expect(added(new rdmaNet.Agent(), new http.Agent())).toEqual([]);
});
