const { once } = require('node:events');
const { createServer } = require('node:net');
const { isLoopback, isOwn, isWildcard } = require('../../dist/lib/core/ip');
const { hasTcpListener } = require('../../dist/lib/core/tcp-table');

test('loopback and wildcard addresses are known in every spelling', () => {
  const loopbacks = ['127.0.0.1', '127.9.9.9', '::1', '0::0:1', '::1%lo', '::FFFF:127.0.0.1'];
  const wildcards = ['0.0.0.0', '::', '::0', '0:0:0:0:0:0:0:0', '::ffff:0.0.0.0'];
  const all = [...loopbacks, ...wildcards, '', '192.0.2.127', '::2', '::ffff:192.0.2.1', 'fe80::1'];
  expect(all.filter(isLoopback)).toEqual(loopbacks);
  expect(all.filter(isWildcard)).toEqual(wildcards);
  expect(['127.0.0.1', '203.0.113.77'].map(isOwn)).toEqual([true, false]);
});

test("a TCP listener is in the kernel's tables until it closes", async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  const listed = await hasTcpListener(port);
  await once(server.close(), 'close');
  expect([listed, await hasTcpListener(port)]).toEqual([true, false]);
});
