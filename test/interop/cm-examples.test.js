const support = require('../support');
const { eachDevice, eachDeviceWith, own, rdma, startPeer, untilPeerListens } = support;

// What ucmatose, udaddy and mckey exchange by default.
const [COUNT, SIZE] = [10, 100];
const queuePair = { messages: { size: SIZE, count: COUNT } };
const SUCCESS = { code: 0, stdout: expect.stringContaining('return status 0') };
let nextPort = 7700;

async function receiveAll(source) {
  const messages = [];
  for await (const message of source.messages()) if (messages.push(message) === COUNT) break;
  expect(messages.map(({ byteLength }) => byteLength)).toEqual(Array(COUNT).fill(SIZE));
  return messages;
}

async function sendAll(send) {
  for (let i = 0; i < COUNT; i++) await send(Buffer.alloc(SIZE));
}

/** Where the device has two ports, Node takes the first and the stock program the second. */
function inEachPartition(defineTests) {
  return ({ host, peerHost, partitions, iwarp }) =>
    partitions
      ? describe.each(partitions)('%s and %s', defineTests)
      : defineTests(host, peerHost, iwarp);
}

eachDevice(
  inEachPartition((host, peerHost, iwarp) => {
    test('Node serves ucmatose, and sends first', async () => {
      const listener = own(await rdma.listen({ host, port: 0, queuePair }));
      const peer = startPeer([
        ...['stdbuf', '-oL', 'ucmatose'],
        '-s',
        host,
        '-b',
        peerHost,
        '-p',
        String(listener.address().port),
      ]);
      const conn = own(await listener.getRequest());
      await conn.accept();
      if (iwarp) await peer.printed(/receiving data/); // Its handshake must have ended.
      await sendAll((bytes) => conn.send(bytes));
      await receiveAll(conn);
      await conn.close();
      expect(await peer.exited).toMatchObject(SUCCESS);
    });

    test('Node is a client of ucmatose', async () => {
      const port = nextPort++;
      const preload = iwarp && { LD_PRELOAD: require.resolve('../../build/late_send.node') };
      const env = { ...process.env, ...preload };
      const peer = startPeer(['ucmatose', '-b', peerHost, '-p', String(port)], { env });
      await untilPeerListens(port);
      const conn = own(
        await rdma.connect({ host: peerHost, sourceAddress: host, port, queuePair }),
      );
      peer.child.stdin.end();
      await receiveAll(conn);
      for (let i = 1; i < COUNT; i++) await conn.send(Buffer.alloc(SIZE));
      // It disconnects as soon as it has the last one, which may be before that is acknowledged.
      await conn.send(Buffer.alloc(SIZE)).catch((error) => {
        expect(error).toMatchObject({
          code: 'ERR_RDMA_FLUSHED',
          cause: { code: 'ERR_RDMA_DISCONNECTED' },
        });
      });
      expect(await peer.exited).toMatchObject(SUCCESS);
    });
  }),
);

eachDeviceWith(
  'unreliable',
  inEachPartition((host, peerHost) => {
    const port = 7174; // udaddy has no option for it

    test('Node serves udaddy', async () => {
      const endpoint = own(await rdma.createDatagramEndpoint({ host, port }));
      const peer = startPeer(['udaddy', '-s', host, '-b', peerHost]);
      const [{ sender, immediate }] = await receiveAll(endpoint);
      expect(sender.qpNumber).toBe(immediate);
      await sendAll((bytes) => endpoint.send(bytes, sender));
      expect(await peer.exited).toMatchObject(SUCCESS);
    });

    test('Node is a client of udaddy', async () => {
      const peer = startPeer(['udaddy', '-b', peerHost]);
      await untilPeerListens(port);
      const endpoint = own(await rdma.createDatagramEndpoint({ host }));
      const to = await endpoint.resolve({ host: peerHost, port });
      await sendAll((bytes) => endpoint.send(bytes, to, { immediate: endpoint.qp.number }));
      await receiveAll(endpoint);
      expect(await peer.exited).toMatchObject(SUCCESS);
    });
  }),
);

eachDeviceWith(
  'multicast',
  inEachPartition((host, peerHost) => {
    const group = '239.8.8.8';

    test('Node receives from mckey', async () => {
      const endpoint = own(await rdma.createDatagramEndpoint({ host }));
      await endpoint.join(group);
      const env = { ...process.env, LD_PRELOAD: require.resolve('../../build/late_leave.node') };
      const peer = startPeer(['mckey', '-s', '-m', group, '-b', peerHost], { env });
      await receiveAll(endpoint);
      peer.child.stdin.end();
      expect(await peer.exited).toMatchObject(SUCCESS);
    });

    test('mckey receives from Node', async () => {
      const endpoint = own(await rdma.createDatagramEndpoint({ host }));
      const to = await endpoint.join(group);
      const peer = startPeer(['stdbuf', '-oL', 'mckey', '-m', group, '-b', peerHost]);
      await peer.printed(/receiving data/);
      await sendAll((bytes) => endpoint.send(bytes, to));
      expect(await peer.exited).toMatchObject(SUCCESS);
    });
  }),
);
