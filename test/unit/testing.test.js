// node-rdma/testing, as a user's tests call it.
const { readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const testing = require('../../dist/lib/testing');
const { buildSimulator, simulatorEnvironment } = require('../../dist/scripts/simulator');
const { inChild, stopProcesses } = require('../support/processes');

beforeAll(() => void buildSimulator());
afterEach(stopProcesses);

/** Runs `scenario({ testing, channels, ...toolkit }, input)` in a new process on the simulator. */
function simulated(scenario, input) {
  const [testing, channels] = ['testing', 'channel'].map(
    (name) => `require('${require.resolve(`../../dist/lib/${name}`)}')`,
  );
  const source = `(toolkit, input) =>
    (${scenario})({ ...toolkit, testing: ${testing}, channels: ${channels} }, input)`;
  const env = { ...process.env, ...simulatorEnvironment({ profile: 'default' }) };
  return inChild(source, input, { env });
}

test('outside the simulator, each control says how to get there', async () => {
  const { isSimulated, ...controls } = testing;
  expect([isSimulated(), Object.keys(controls).length]).toEqual([false, 7]);
  for (const [name, control] of Object.entries(controls)) {
    await expect((async () => control())()).rejects.toMatchObject({
      code: 'ERR_RDMA_UNSUPPORTED',
      message: expect.stringMatching(RegExp(`^${name}\\(\\) needs.*npx node-rdma sim`)),
    });
  }
});

describe.each(['roce', 'iwarp'])('on %s', (transport) => {
  test('a port that has vanished answers neither calls nor new clients, until it is back', async () => {
    const outcomes = await simulated(async ({ testing, channels, failureOf }, transport) => {
      const host = testing.simulatedAddress(transport);
      const onRequest = () => 'ok';
      const [lost, kept] = await Promise.all(
        [0, 0].map((port) => channels.listenChannels({ host, port, onRequest })),
      );
      const connect = (server, timeout) =>
        channels.connectChannel({ host, port: server.address().port, timeout });
      const [toLost, toKept] = [await connect(lost), await connect(kept)];
      const peer = testing.vanish(lost.address());
      const outcomes = [
        (await failureOf(toLost.request('?', { timeout: 100 }))).code,
        (await failureOf(connect(lost, 100))).code,
        String(await toKept.request('?')),
      ];
      peer.restore();
      const again = await connect(lost);
      outcomes.push(String(await again.request('?')));
      await Promise.all([toLost, toKept, again, lost, kept].map((it) => it.close({ timeout: 0 })));
      await testing.assertNoLeaks();
      return outcomes;
    }, transport);
    expect(outcomes).toEqual(['ERR_RDMA_TIMEOUT', 'ERR_RDMA_TIMEOUT', 'ok', 'ok']);
  });

  test('the peer of a connection that has vanished fails at its own timeout', async () => {
    const code = await simulated(async ({ testing, connectedPair, failureOf }, transport) => {
      const { client, server } = await connectedPair(testing.simulatedAddress(transport));
      testing.configure({ timeoutScale: 0.00001 });
      testing.vanish(server);
      server.destroy();
      await server.closed;
      return (await failureOf(client.send(Buffer.of(1)))).code;
    }, transport);
    expect(code).toBe(transport === 'roce' ? 'ERR_RDMA_COMPLETION' : 'ERR_RDMA_FLUSHED');
  });
});

test('a planned failure happens once, after the calls to skip, and reset() drops the rest', async () => {
  const outcomes = await simulated(async ({ testing, rdma }) => {
    const context = rdma.openDevice();
    const attempt = () => {
      try {
        context.createProtectionDomain();
        return 'made';
      } catch ({ syscall, errno }) {
        return `${syscall} ${errno}`;
      }
    };
    testing.failNext('ibv_alloc_pd', { errno: 'EPERM', skip: 1 });
    const outcomes = [attempt(), attempt(), attempt()];
    testing.configure({ failureRate: 1, seed: 3 });
    outcomes.push(attempt());
    testing.failNext('ibv_alloc_pd');
    testing.vanish({ port: 7471 });
    testing.reset();
    const where = { host: testing.simulatedAddress(), port: 7471 };
    const listener = await rdma.listen(where);
    void listener.getRequest().then((conn) => conn.reject());
    outcomes.push(attempt(), await rdma.connect(where).catch(({ code }) => code));
    await listener.close();
    return outcomes;
  });
  const refused = ['made', 'ibv_alloc_pd 1', 'made', 'ibv_alloc_pd 12'];
  expect(outcomes).toEqual([...refused, 'made', 'ERR_RDMA_REJECTED']);
});

test('every call that failNext() takes is one that the simulator knows', async () => {
  const message = await simulated(async ({ testing, failureOf }) => {
    return (await failureOf(() => testing.failNext('ibv_create_qps'))).message;
  });
  const folder = join(__dirname, '../../native/simulator');
  const sources = readdirSync(folder).map((name) => readFileSync(join(folder, name), 'utf8'));
  const calls = /one of (.*), but is 'ibv_create_qps'/.exec(message)[1].split(', ');
  expect(calls.filter((name) => !sources.join().includes(`call("${name}")`))).toEqual([]);
});

test('the check for leaks names what is open, counts from a baseline, and waits for a close', async () => {
  const messages = await simulated(async ({ testing, rdma, failureOf }) => {
    const context = rdma.openDevice();
    const pd = context.createProtectionDomain();
    const since = testing.openObjects();
    const region = pd.allocate(1);
    const errors = [
      await failureOf(testing.assertNoLeaks({ timeout: 0 })),
      await failureOf(testing.assertNoLeaks({ since, timeout: 20 })),
    ];
    setTimeout(() => region.close(), 20);
    await testing.assertNoLeaks({ since });
    return errors.map(({ code, message }) => `${code}: ${message}`);
  });
  expect(messages).toEqual([
    'ERR_ASSERTION: RDMA objects are still open (contexts: 1, protectionDomains: 1, memoryRegions: 1).',
    'ERR_ASSERTION: RDMA objects are still open (memoryRegions: 1).',
  ]);
});

test('wrong arguments are named', async () => {
  const messages = await simulated(async ({ testing, failureOf }) => {
    const calls = [
      () => testing.configure({ latencies: 1 }),
      () => testing.configure({ failureRate: 2 }),
      () => testing.configure({ seed: '7' }),
      () => testing.failNext('ibv_reg_mr', { errno: 'enomem' }),
      () => testing.vanish(7471),
      () => testing.vanish({ port: 0 }),
      () => testing.simulatedAddress('infiniband'),
      () => testing.assertNoLeaks({ since: {} }),
    ];
    return (await Promise.all(calls.map(failureOf))).map(({ message }) => message);
  });
  const patterns = [
    ...[/no option 'latencies'/, /failureRate must be from 0 to 1/, /seed must be a number/],
    ...[/such as 'ENOMEM'/, /a Connection, a QueuePair or { port }/, /port must be an integer/],
    ...[/one of roce, iwarp/, /since.contexts must be a number/],
  ];
  expect(messages).toEqual(patterns.map((pattern) => expect.stringMatching(pattern)));
});
