const { eachDevice, echoServer, failureOf, own, rdma, roundTrip, targets } = require('../support');

eachDevice(({ device, host, host6, linkLocal }) => {
  test.each([
    ['IPv6', host6, host6],
    ['IPv6 in brackets', `[${host6}]`, host6],
    ['IPv6 with a zone', linkLocal, linkLocal],
    ['a host name', `${device}.lab`, host],
  ])('%s works to listen and to connect', async (_, name, address) => {
    const { listener, port } = own(await echoServer(name));
    const client = own(await rdma.connect({ host: name, port }));
    expect(await roundTrip(client, 'hello')).toBe('hello');
    expect([listener.address().address, client.remoteAddress]).toEqual([address, address]);
  });
});

test('a listener with no host serves every device and both families', async () => {
  const { port, connections } = own(await echoServer(undefined));
  const hosts = targets.flatMap(({ host, host6 }) => [host, host6]);
  for (const host of hosts) {
    expect(await roundTrip(own(await rdma.connect({ host, port })), host)).toBe(host);
  }
  expect([...connections].map((conn) => conn.remoteAddress)).toEqual(hosts);
});

test.each(['127.0.0.1', '::1', 'localhost'])(
  '%s names the addresses that would work',
  async (host) => {
    const error = await failureOf(rdma.connect({ host, port: 7471 }));
    expect(error.code).toBe('ERR_RDMA_NO_ROUTE');
    expect(error.message).toMatch(
      RegExp(`loopback.*${targets[0].host} .*\\(${targets[0].device}\\)`),
    );
  },
);

test.each([
  ['fe80::1', /needs a zone/],
  ['fe80::1%nonesuch', /names no network interface/],
  ['192.0.2.1:7471', /port as a separate option/],
])('the host %s is explained', async (host, message) => {
  for (const call of [rdma.connect, rdma.listen]) {
    const error = await failureOf(call({ host, port: 7471 }));
    expect([error.code, error.message]).toEqual([
      'ERR_RDMA_ADDRESS',
      expect.stringMatching(message),
    ]);
  }
});

test("an address that is not this machine's cannot be listened on", async () => {
  const error = await failureOf(rdma.listen({ host: '192.0.2.77', port: 0 }));
  expect(error).toMatchObject({ code: 'ERR_RDMA_ADDRESS', hint: expect.stringContaining('rxe0') });
});
