// What only InfiniBand and Omni-Path have: LIDs, partitions, and paths from a subnet administrator.
const { fabric, failureOf, onFabric, own, pair, rdma } = require('../support');
const { cliJson } = require('../support/cli-runner');

const BUFFERS = { size: 64, count: 8 };
/** The lab's administrator gives the second partition the ports' second LIDs, and 40 Gb/s. */
const PATHS = [
  { pathBits: 0, serviceLevel: 0, staticRate: 16 },
  { pathBits: 1, serviceLevel: 2, staticRate: 7 },
];
const [LIMITED_MEMBERS, NO_SUCH_LID] = [2, 0x0201];

const nextOf = async (source) => (await source.messages().next()).value;
const textOf = async (source) => String((await nextOf(source)).data);
const endpointsAt = (...hosts) =>
  Promise.all(hosts.map(async (host) => own(await rdma.createDatagramEndpoint({ host }))));

onFabric(({ device, host, partitions = [[], []] }) => {
  const { ports, transport } = rdma.listDevices().find(({ name }) => name === device);
  const [lids, gids] = [ports.map(({ lid }) => lid), ports.map(({ gids }) => gids[0].gid)];
  let context, pd;

  beforeEach(() => {
    context = own(rdma.openDevice(device));
    pd = context.createProtectionDomain();
  });

  const onPort = (port, options) => pd.createQueuePair({ port, messages: BUFFERS, ...options });
  const two = (first, second = first) => Promise.all([onPort(1, first), onPort(2, second)]);

  test('the ports differ in LID and GID, and have the same partitions', () => {
    expect([transport, new Set(lids).size, new Set(gids).size]).toEqual([fabric, 2, 2]);
    const first = fabric === 'omnipath' ? 0x8001 : 0xffff;
    for (const port of [1, 2]) {
      expect(context.queryPkeys(port).slice(0, 3)).toEqual([first, 0x8002, 0x0003]);
    }
  });

  test('devices and hints have the addresses of parent and child interfaces', async () => {
    const { devices } = await cliJson(`devices ${device}`);
    const { hint } = await failureOf(rdma.listen({ host: '127.0.0.1', port: 0 }));
    for (const [index, { interfaces, addresses }] of devices[0].ports.entries()) {
      expect(interfaces).toEqual([`ib${index}`, `ib${index}.8002`]);
      expect(addresses.slice(0, 2)).toEqual(partitions.map((hosts) => hosts[index]));
    }
    const named = RegExp(`([^,]+) \\(${device}\\)`).exec(hint)[1].split(' ');
    expect(named).toEqual(expect.arrayContaining(partitions.flat()));
  });

  test('a connection with no source address crosses between the ports, at the MTU of its path', async () => {
    const { client, server } = await pair(host);
    const mtu = fabric === 'omnipath' ? 8192 : 4096;
    expect([server.qp.port, client.qp.port, client.transport]).toEqual([1, 2, fabric]);
    expect(client.qp.query()).toMatchObject({ mtu, path: { lid: lids[0] } });
    expect(server.qp.query()).toMatchObject({ mtu, path: { lid: lids[1] } });
  });

  describe.each([0, 1])('in partition %d', (pkeyIndex) => {
    const [here, there] = partitions[pkeyIndex];
    const path = PATHS[pkeyIndex];
    const [ownLid, peerLid] = lids.map((lid) => lid + path.pathBits);

    test("a connection has its partition and the peer's address, and moves data", async () => {
      const { client, server } = await pair(there, {
        connect: { sourceAddress: here },
        queuePair: { messages: BUFFERS },
      });
      expect([client.remoteAddress, server.remoteAddress]).toEqual([there, here]);
      expect(client.qp.query()).toMatchObject({ pkeyIndex, path: { ...path, lid: peerLid } });
      expect(server.qp.query()).toMatchObject({ pkeyIndex, path: { ...path, lid: ownLid } });
      await client.send(Buffer.from('across'));
      expect(await textOf(server)).toBe('across');
    });

    test('a datagram follows its path, and the reply leaves from the LID that was asked', async () => {
      const [a, b] = await endpointsAt(here, there);
      expect([a.qp.query().pkeyIndex, b.qp.port]).toEqual([pkeyIndex, 2]);
      const to = await a.resolve({ host: there, port: b.address().port });
      expect(to).toMatchObject({ ...path, lid: peerLid, qpNumber: b.qp.number });
      await a.send(Buffer.from('ping'), to);
      const { sender } = await nextOf(b);
      expect(sender).toMatchObject({ lid: ownLid, serviceLevel: path.serviceLevel });
      await b.send(Buffer.from('pong'), sender);
      expect((await nextOf(a)).sender).toMatchObject({ lid: peerLid, qpNumber: b.qp.number });
    });

    test("a group's datagram names its sender's port, and a reply gets there", async () => {
      const [a, b] = await endpointsAt(here, there);
      const group = '239.6.6.6';
      const [to] = await Promise.all([a.join(group), b.join(group)]);
      expect(to).toMatchObject({ staticRate: path.staticRate, serviceLevel: path.serviceLevel });
      await a.send(Buffer.from('all'), to);
      const { sender } = await nextOf(b);
      expect(sender).toMatchObject({ lid: lids[0], gid: gids[0], qpNumber: a.qp.number });
      await b.send(Buffer.from('you'), sender);
      expect([await textOf(a), await textOf(a)]).toEqual(['all', 'you']);
    });

    test.each(['rc', 'uc', 'ud'])('%s queue pairs are joined by hand', async (type) => {
      const [a, b] = await two({ type, pkeyIndex });
      expect([a, b].map(({ endpoint: { lid, gid } }) => [lid, gid])).toEqual([
        [lids[0], gids[0]],
        [lids[1], gids[1]],
      ]);
      await Promise.all([a.connect(b.endpoint), b.connect(a.endpoint)]);
      await Promise.all([a.send(Buffer.from('there')), b.send(Buffer.from('back'))]);
      expect([await textOf(b), await textOf(a)]).toEqual(['there', 'back']);
      expect(a.query().pkeyIndex).toBe(pkeyIndex);
    });
  });

  test("a path's static rate paces datagrams, to a peer and to a group", async () => {
    const [a, b] = await endpointsAt(...partitions[1]);
    const waits = () => context.portCounters(1).port_xmit_wait;
    const peer = await a.resolve({ host: partitions[1][1], port: b.address().port });
    for (const to of [peer, await a.join('239.5.5.5')]) {
      const before = waits();
      await a.send(Buffer.of(1), to);
      expect(waits()).toBeGreaterThan(before);
    }
  });

  test("an endpoint's datagram stays in its partition, and so does a group", async () => {
    const [outsider, insider, receiver] = await endpointsAt(host, ...partitions[1]);
    const groups = await Promise.all([outsider, receiver].map((each) => each.join('239.4.4.4')));
    for (const to of [receiver.qp.endpoint, ...groups]) await outsider.send(Buffer.from('out'), to);
    await insider.send(Buffer.from('in'), receiver.qp.endpoint);
    expect(await textOf(receiver)).toBe('in');
  });

  test('a datagram with a wrong LID, Q_Key or partition is lost', async () => {
    const [a, b] = await two({ type: 'ud' });
    const outsider = await onPort(1, { type: 'ud', pkeyIndex: 1 });
    await outsider.send(Buffer.from('wrong'), { to: b.endpoint });
    for (const wrong of [{ lid: lids[0] }, { lid: NO_SUCH_LID }, { qkey: 1 }]) {
      await a.send(Buffer.from('wrong'), { to: { ...b.endpoint, ...wrong } });
    }
    await a.send(Buffer.from('right'), { to: b.endpoint });
    expect(await textOf(b)).toBe('right');
  });

  test.each([
    ['the local LID', [0, 0], { lid: lids[0] }],
    ["the peer's other LID", [0, 0], { lid: lids[1] + 1 }],
    ['another partition', [0, 1], {}],
    ['two limited members', [LIMITED_MEMBERS, LIMITED_MEMBERS], {}],
  ])('with %s, a reliable send runs out of retries', async (_, pkeyIndices, wrong) => {
    const [a, b] = await two(...pkeyIndices.map((pkeyIndex) => ({ pkeyIndex })));
    const impatient = { ackTimeout: 8, retryCount: 1 };
    await Promise.all([a.connect({ ...b.endpoint, ...wrong }, impatient), b.connect(a.endpoint)]);
    expect((await failureOf(a.send(Buffer.of(1)))).status).toBe(rdma.Status.RETRY_EXC_ERR);
    expect(b.stats().receiveCompletions).toBe(0);
  });

  test('a path needs a LID, and a GID of another subnet brings a global header', async () => {
    const [a, b] = await two();
    await expect(a.connect({ ...b.endpoint, lid: 0 })).rejects.toThrow(/needs the peer's lid/);
    await a.connect(b.endpoint, { staticRate: PATHS[1].staticRate });
    await b.connect({ ...a.endpoint, gid: 'fec0::1' });
    expect(a.query().path).toMatchObject({ gid: undefined, staticRate: PATHS[1].staticRate });
    expect(b.query().path.gid).toBe('fec0::1');
  });

  if (fabric === 'omnipath') {
    test('a datagram that is too long for its receive is dropped, as hfi1 does', async () => {
      const [a, b] = await two({ type: 'ud' });
      await a.send(Buffer.alloc(BUFFERS.size + 1), { to: b.endpoint });
      await a.send(Buffer.from('fits'), { to: b.endpoint });
      expect(await textOf(b)).toBe('fits');
    });
  } else {
    test('an empty entry of the partition table is refused', async () => {
      await expect(onPort(1, { pkeyIndex: 3 })).rejects.toThrow(/0x8002 at 1, 0x0003 at 2\.$/);
    });
  }
});
