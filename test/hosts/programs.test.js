// Node on both hosts. Stock peers on the second host are the files of test/interop.
const { createHash, randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { CLI, cliJson, startServer, stopClis } = require('../support/cli-runner');
const { readAll, streamKit } = require('../support/streams');
const support = require('../support');

const { eachDevice, eachDeviceWith, own, rdma, sized, startPeer, startScenario } = support;

const digest = (bytes) => createHash('sha256').update(bytes).digest('hex');
const onPeer = (scenario, input) => startScenario(scenario, input, { asPeer: true });

eachDevice(({ device, host, peerHost, peerHost6 }) => {
  afterEach(stopClis);

  const peerCli = (line) => startPeer([process.execPath, CLI, ...line.split(' ')]);

  async function peerServer(command) {
    const server = peerCli(`${command} --listen --port 0`);
    return (await server.printed(/listening on \S+:(\d+)/))[1];
  }

  test('ping reaches the other host, by IPv4, IPv6 and name', async () => {
    const port = await peerServer('ping');
    for (const target of [peerHost, peerHost6, `${device}.host2.lab`]) {
      const result = await cliJson(`ping ${target} -p ${port} -c 3 -i 0`);
      expect(result).toMatchObject({ code: 0, device, received: 3 });
    }
  });

  test('ping is reached from the other host', async () => {
    const server = await startServer('ping', host, '--once');
    const client = peerCli(`ping ${server.address} -c 3 -i 0 --json`);
    expect(await client.result()).toMatchObject({ received: 3 });
    expect((await server.exited).stdout).toContain(peerHost);
  });

  test('bench writes to, reads from and sends to the other host', async () => {
    const port = await peerServer('bench');
    const { code, results } = await cliJson(`bench ${peerHost}:${port} -s 64,64k -t 50ms -d 4`);
    expect(code).toBe(0);
    const measured = results.filter(({ operations }) => operations > 0);
    expect(measured.map(({ operation, size }) => `${operation} ${size}`).sort()).toEqual(
      ['read', 'send', 'write'].flatMap((operation) => [`${operation} 64`, `${operation} 65536`]),
    );
  });

  test('a stream is echoed whole, and each end knows the address of the other', async () => {
    const { server, port } = await streamKit(support.rdmaNet, host).serve();
    const peer = onPeer(
      async ({ rdmaNet }, target) => {
        const socket = rdmaNet.connect(target);
        await require('node:events').once(socket, 'connect');
        const { localAddress, remoteAddress } = socket;
        await require('node:stream/promises').pipeline(socket, socket);
        return { localAddress, remoteAddress };
      },
      { host, port },
    );
    const [socket] = await once(server, 'connection');
    expect(socket).toMatchObject({ localAddress: host, remoteAddress: peerHost });
    const sent = randomBytes(sized(1 << 20, 16 << 20));
    expect(digest(await readAll(socket.end(sent)))).toBe(digest(sent));
    expect(await peer.result()).toEqual({ localAddress: peerHost, remoteAddress: host });
  });
});

eachDeviceWith('unreliable', ({ device, host, peerHost }) => {
  test('queue pairs joined by hand read, write and add across the wire', async () => {
    const pd = own(rdma.openDevice(device)).createProtectionDomain();
    const qp = await pd.createQueuePair();
    const peer = onPeer(
      async ({ rdma, MESSAGES }, { device, endpoint }) => {
        const context = rdma.openDevice(device);
        const qp = await context.createProtectionDomain().createQueuePair(MESSAGES);
        const region = qp.pd.allocate(16, {
          remoteRead: true,
          remoteWrite: true,
          remoteAtomic: true,
        });
        region.buffer.write('from two', 8);
        await qp.connect(endpoint);
        console.log(JSON.stringify({ endpoint: qp.endpoint, remote: region.remote.toBytes() }));
        const { value } = await qp.messages().next();
        const found = [value.data, region.buffer.subarray(8), region.buffer.readBigUInt64LE()];
        await context.close();
        return found.map(String);
      },
      { device, endpoint: qp.endpoint },
    );
    const theirs = JSON.parse((await peer.printed(/^.*\n/))[0]);
    expect([qp.endpoint.gid, theirs.endpoint.gid]).toEqual([
      `::ffff:${host}`,
      `::ffff:${peerHost}`,
    ]);
    await qp.connect(theirs.endpoint);

    const remote = rdma.RemoteRegion.fromBytes(Buffer.from(theirs.remote));
    const copy = pd.allocate(8);
    await qp.read(copy, remote.slice(8));
    await qp.write(Buffer.from('from one'), remote.slice(8));
    expect([String(copy.buffer), await qp.fetchAdd(remote.slice(0, 8), 7n)]).toEqual([
      'from two',
      0n,
    ]);
    await qp.send(Buffer.from('done'));
    expect(await peer.result()).toEqual(['done', 'from one', '7']);
  });
});
