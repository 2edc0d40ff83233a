const { once } = require('node:events');
const { createServer } = require('node:net');
const {
  addressFromBytes,
  isLinkLocal,
  isLoopback,
  isMulticast,
  isOwn,
  isWildcard,
} = require('../../dist/lib/core/ip');
const { hasTcpListener } = require('../../dist/lib/drivers/tcp-table');

test('loopback and wildcard addresses are known in every spelling', () => {
  const loopbacks = ['127.0.0.1', '127.9.9.9', '::1', '0::0:1', '::1%lo', '::FFFF:127.0.0.1'];
  const wildcards = ['0.0.0.0', '::', '::0', '0:0:0:0:0:0:0:0', '::ffff:0.0.0.0'];
  const all = [...loopbacks, ...wildcards, '', '192.0.2.127', '::2', '::ffff:192.0.2.1', 'fe80::1'];
  expect(all.filter(isLoopback)).toEqual(loopbacks);
  expect(all.filter(isWildcard)).toEqual(wildcards);
  expect(['127.0.0.1', '203.0.113.77'].map(isOwn)).toEqual([true, false]);
});

test('multicast and link-local addresses are known in every spelling', () => {
  const groups = ['224.0.0.1', '239.255.255.255', 'ff02::1', 'FF0E::1%lo', '::ffff:239.1.2.3'];
  const linkLocal = ['fe80::1', 'FE80::1%eth0', 'febf::1'];
  const others = ['223.255.255.255', '240.0.0.1', 'ff::1', 'fec0::1', 'fe8::1', '224.example', ''];
  const all = [...groups, ...linkLocal, ...others];
  expect(all.filter(isMulticast)).toEqual(groups);
  expect(all.filter(isLinkLocal)).toEqual(linkLocal);
});

test.each([
  ['c0000201', '192.0.2.1'],
  ['20010db8000000000000000000000001', '2001:db8::1'],
  ['00000000000000000000ffffc0000201', '::ffff:192.0.2.1'],
])('the bytes %s are the address %s', (hex, address) => {
  expect(addressFromBytes(Buffer.from(hex, 'hex'))).toBe(address);
});

test("a TCP listener is in the kernel's tables until it closes", async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  const listed = await hasTcpListener(port);
  await once(server.close(), 'close');
  expect([listed, await hasTcpListener(port)]).toEqual([true, false]);
});
