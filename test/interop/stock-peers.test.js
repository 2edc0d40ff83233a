const { mkdtempSync, readFileSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const {
  anyDevice,
  own,
  rdma,
  start,
  startPeer,
  startStockServer,
  targets,
  testInFull,
} = require('../support');
const { cli, startServer, stopClis } = require('../support/cli-runner');

const exampleAt = (name) => join(__dirname, `../../dist/examples/${name}.js`);
const example = (name, role, ...args) =>
  start([process.execPath, exampleAt(name), role, ...args], {
    asPeer: role === 'client',
  });
const portOf = async (server) => (await server.printed(/listening on port (\d+)/))[1];
const succeeded = (stdout) => ({ code: 0, stdout: expect.stringMatching(stdout) });

anyDevice(({ host, peerHost }) => {
  afterEach(stopClis);

  test('ping --listen serves stock rping -c -V', async () => {
    const server = await startServer('ping', host, '--once');
    const flags = ['-c', '-V', '-v', '-C', '20', '-S', '1000'];
    const client = startPeer(['rping', ...flags, '-a', host, '-p', String(server.port)]);
    expect(await client.exited).toMatchObject(succeeded(/ping data: rdma-ping-19: /));
    expect(await server.exited).toMatchObject(succeeded(/left after 20 pings/));
  });

  test('ping is a client of stock rping -s', async () => {
    const { server, port } = await startStockServer(['rping', '-s', '-v', '-a', peerHost]);
    expect(await cli(`ping ${peerHost}:${port} -c 20 -i 0`)).toMatchObject(
      succeeded(/20 came back/),
    );
    expect((await server.exited).stdout).toContain('server ping data: rdma-ping-19: ');
  });

  test("a ping that is too large for rping's buffer names rping's option", async () => {
    const { port } = await startStockServer(['rping', '-s', '-a', peerHost]);
    const { code, stderr } = await cli(`ping ${peerHost}:${port} -s 1k`);
    expect([code, stderr]).toEqual([1, expect.stringContaining('-S 1024')]);
  });

  test('Node serves stock rdma_client', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const client = startPeer(['rdma_client', '-s', host, '-p', String(listener.address().port)]);
    const conn = own(await listener.getRequest());
    const [received] = await Promise.all([conn.recv(conn.pd.allocate(64)), conn.accept()]);
    await conn.send(Buffer.alloc(16));
    expect(received.byteLength).toBe(16);
    expect(await client.exited).toMatchObject(succeeded(/end 0/));
  });

  test('Node is a client of stock rdma_server', async () => {
    const { server, port } = await startStockServer(['rdma_server', '-s', peerHost]);
    const conn = own(await rdma.connect({ host: peerHost, port }));
    const [received] = await Promise.all([
      conn.recv(conn.pd.allocate(64)),
      conn.send(Buffer.alloc(16)),
    ]);
    expect(received.byteLength).toBe(16);
    expect(await server.exited).toMatchObject(succeeded(/end 0/));
  });

  test('the echo example echoes', async () => {
    const port = await portOf(example('echo', 'server', host, '0'));
    const client = example('echo', 'client', host, port, 'one', 'twö');
    expect(await client.exited).toMatchObject({ code: 0, stdout: 'one\ntwö\n' });
  });

  testInFull('the blob store example gives back the file that was put', async () => {
    const folder = mkdtempSync(join(tmpdir(), 'blobs-'));
    // Two hosts share the checkout, but each has its own temporary folder.
    const file = join(__dirname, '../../package-lock.json');
    const withKey = (key, role, ...words) =>
      start(['env', `BLOB_KEY=${key}`, process.execPath, exampleAt('blob-store'), role, ...words], {
        asPeer: role === 'client',
      });
    const servers = ['a', 'b', 'c'].map((name) =>
      withKey('right', 'server', host, '0', join(folder, name)),
    );
    const hosts = (await Promise.all(servers.map(portOf)))
      .map((port) => `${host}:${port}`)
      .join(', ');
    const client = (...words) => withKey('right', 'client', hosts, '1', ...words).exited;
    const key = (await client('put', file)).stdout.trim();
    for (const { child } of servers.slice(1)) child.kill('SIGTERM');
    await Promise.all(servers.slice(1).map(({ exited }) => exited));
    const { code, stdout } = await client('get', key);
    const copies = ['a', 'b', 'c'].map((name) => readFileSync(join(folder, name, key), 'utf8'));
    expect([code, new Set([stdout, ...copies, readFileSync(file, 'utf8')]).size]).toEqual([0, 1]);
    expect((await client('size', '../a')).stderr).toMatch(/No file has that key/);
    const stranger = withKey('wrong', 'client', hosts.split(',')[0], '1', 'size', key);
    expect((await stranger.exited).stderr).toMatch(/refused this client/);
    rmSync(folder, { recursive: true });
  });

  testInFull('the key-value example finds every key, and misses a wrong one', async () => {
    const keys = ['a', 'b', 'c', 'd', 'e', 'f'];
    const server = example(
      'key-value',
      'server',
      host,
      '0',
      ...keys.map((key) => `${key}=${key}!`),
    );
    const client = example('key-value', 'client', host, await portOf(server), ...keys, 'z');
    const stdout = `${keys.map((key) => `${key}: ${key}!\n`).join('')}z: (missing)\n`;
    expect(await client.exited).toMatchObject({ code: 0, stdout });
  });

  testInFull('the key-value example does not take a torn slot for a value', async () => {
    const listener = own(await rdma.listen({ host, port: 0 }));
    const client = example('key-value', 'client', host, String(listener.address().port), 'a');
    const conn = own(await listener.getRequest());
    const slot = conn.pd.allocate(256, { remoteRead: true });
    slot.buffer.write('a=old', 8);
    require('node:crypto')
      .createHash('sha256')
      .update(slot.buffer.subarray(8))
      .digest()
      .copy(slot.buffer, 0, 0, 8);
    slot.buffer.write('a=n', 8);
    await conn.accept({ privateData: slot.remote.toBytes() });
    expect(await client.exited).toMatchObject({
      code: 1,
      stdout: '',
      stderr: expect.stringMatching(/torn/),
    });
  });
});

testInFull(
  'the program behind npm start verifies a transfer',
  async () => {
    // One device only. Left to itself it takes each in turn, those that other tests added too.
    const env = { ...process.env, RDMA_TEST_ADDRESS: targets[0].host };
    const program = start([process.execPath, join(__dirname, '../../dist/scripts/start.js')], {
      env,
    });
    expect(await program.exited).toMatchObject(
      succeeded(/WRITE +64 MiB at[^]*READ +64 MiB at[^]*verified/),
    );
  },
  300_000,
);
