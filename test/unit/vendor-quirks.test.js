// NICs that have no profile. A simulated device shows in sysfs under the NIC's driver.
const { mkdirSync, mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { whyUnsupported } = require('../../dist/lib/drivers/unsupported');
const { onProfile } = require('../support/vendors');

const MEMLOCK = ['prlimit', `--memlock=${2 ** 20}`];

/** The scenario's toolkit also has `addon`, whose functions it may replace. */
function asDriver(driver, scenario, { revision, release = 64, input, ...options } = {}) {
  const [sysfs, native] = ['sysfs', 'native'].map(
    (name) => `require('${require.resolve(`../../dist/lib/core/${name}`)}')`,
  );
  const disguised = `(toolkit, input) => {
    const { readText } = ${sysfs};
    ${sysfs}.readText = (path) => Object.entries(input.files).find(([end]) => path.endsWith(end))?.[1] ?? readText(path);
    return (${scenario})({ ...toolkit, rdmaNet: toolkit.rdmaNet, addon: ${native}.native() }, input);
  }`;
  const files = {
    '/device/uevent': `DRIVER=${driver}`,
    '/device/revision': revision,
    '/proc/self/maps': `/usr/lib/libibverbs.so.1.14.${release}.0`,
  };
  const profile = driver === 'erdma' ? 'irdma-iwarp' : 'mlx5';
  return onProfile(profile, disguised, { ...options, input: { files, ...input } });
}

test.each(['hns3', 'mana', 'ionic'])("the budget counts %s's rings as pinned", async (driver) => {
  const { pinnedBytes, queueBytes } = await asDriver(driver, async ({ rdma }, { device }) => {
    await rdma.openDevice(device).createProtectionDomain().createQueuePair();
    return rdma.budget.usage();
  });
  expect(queueBytes.used).toBeGreaterThan(0);
  expect(pinnedBytes.used).toBe(queueBytes.used);
});

const capabilities = ({ rdma }, { device }) => rdma.openDevice(device).capabilities;

test.each([
  ['0x21', false],
  ['0x30', true],
])('an hns of revision %s has no UC, and UD is %s', async (revision, unreliableDatagram) => {
  expect(await asDriver('hns3', capabilities, { revision })).toMatchObject({
    unreliableConnected: false,
    unreliableDatagram,
  });
});

test('erdma has immediate data, unlike other iWARP devices', async () => {
  expect(await asDriver('erdma', capabilities)).toMatchObject({ immediateData: true });
  expect(await onProfile('irdma-iwarp', capabilities)).toMatchObject({ immediateData: false });
});

test("erdma's EIO is blamed on the memlock limit only if the queue would pass that", async () => {
  const scenario = async ({ becomeOrdinaryUser, failureOf, rdma, simulator }, { device }) => {
    becomeOrdinaryUser();
    rdma.budget.set({ pinnedBytes: Infinity });
    const context = rdma.openDevice(device);
    const codes = [];
    for (const entries of [16, 100_000]) {
      simulator.failNext('ibv_create_cq', require('node:os').constants.errno.EIO);
      codes.push((await failureOf(() => context.createCompletionQueue({ entries }))).code);
    }
    return codes;
  };
  const codes = await asDriver('erdma', scenario, { prefix: MEMLOCK });
  expect(codes).toEqual(['ERR_RDMA_SYSTEM', 'ERR_RDMA_MEMLOCK']);
});

test.each([
  [52, 'tcp', expect.stringContaining('needs rdma-core 53')],
  [53, 'rdma', null],
])('on mana with rdma-core %d, a socket goes by %s', async (release, transport, reason) => {
  const scenario = async ({ rdmaNet }, { host }) => {
    const { once } = require('node:events');
    const server = rdmaNet.createServer({ fallback: 'tcp' }, (socket) => socket.end());
    await once(server.listen(0, host), 'listening');
    const socket = rdmaNet.connect({ host, port: server.address().port, fallback: 'tcp' });
    await once(socket, 'connect');
    const outcome = [socket.transport, socket.fallbackReason?.message];
    await once(socket.resume(), 'close');
    server.close();
    return outcome;
  };
  expect(await asDriver('mana', scenario, { release })).toEqual([transport, reason]);
});

test("Azure's device for raw Ethernet is told from its RoCE device", () => {
  const sysfs = mkdtempSync(join(tmpdir(), 'sysfs-'));
  const reasons = ['manae_0', 'mana_0'].map((name) => {
    mkdirSync(join(sysfs, 'class/infiniband', name, 'device'), { recursive: true });
    writeFileSync(join(sysfs, 'class/infiniband', name, 'device/uevent'), 'DRIVER=mana\n');
    return whyUnsupported(name, sysfs);
  });
  rmSync(sysfs, { recursive: true });
  // The RoCE device has another reason on a host whose rdma-core is old.
  expect(reasons.map((reason) => /only raw Ethernet/.test(reason))).toEqual([true, false]);
});

test.each([
  ['mana', 1, 128],
  ['mana', 2, 64],
  ['mlx5_core', 1, 512],
])('%s with %d segments is given at most %d reads at once', async (driver, maxSendSge, most) => {
  const scenario = async ({ connectedPair, simulator }, { host, maxSendSge }) => {
    const queuePair = { maxSendWr: 512, maxSendSge };
    const { client, server } = await connectedPair(host, { queuePair });
    const source = server.pd.allocate(600, { remoteRead: true });
    source.buffer.fill(7);
    const sink = client.pd.allocate(600);
    let left = 600;
    const one = (i) => [sink.slice(i, 1), source.remote.slice(i, 1)];
    client.qp.onCompletion = () => left--;
    simulator.configure({ delays: false });
    for (let i = 0; i < 200; i++) client.qp.postRead(i, sink, i, 1, source.remote, i);
    const reads = Array.from({ length: 400 }, (_, i) => client.read(...one(200 + i)));
    await Promise.all(reads.map((read) => read.then(() => left--)));
    const outcome = [simulator.mostSends(), left, sink.buffer.equals(source.buffer)];
    await Promise.all([client.close(), server.close()]);
    return outcome;
  };
  expect(await asDriver(driver, scenario, { input: { maxSendSge } })).toEqual([most, 0, true]);
});

test('on bnxt_re, a resize is refused before it reaches the provider', async () => {
  const outcome = await asDriver('bnxt_en', async ({ addon, failureOf, rdma }, { device }) => {
    let calls = 0;
    addon.resizeCompletionQueue = () => calls++;
    const cq = rdma.openDevice(device).createCompletionQueue({ entries: 16 });
    return [(await failureOf(() => cq.resize(64))).code, calls, cq.entries];
  });
  expect(outcome).toEqual(['ERR_RDMA_UNSUPPORTED', 0, 16]);
});

test.each([
  ['hns3', 'waits'],
  ['mlx5_core', 'done'],
])(
  'on %s, while a queue pair is destroyed, work on its shared queue %s',
  async (driver, during) => {
    const scenario = async ({ addon, rdma, sleep }, { device }) => {
      const context = rdma.openDevice(device);
      const [pd, cq] = [context.createProtectionDomain(), context.createCompletionQueue()];
      const create = () => pd.createQueuePair({ sendCq: cq, recvCq: cq });
      const [doomed, near, far] = [await create(), await create(), await create()];
      await Promise.all([near.connect(far.endpoint), far.connect(near.endpoint)]);
      const memory = pd.allocate(8, { remoteWrite: true });
      const { release } = addon;
      let written;
      let during;
      addon.release = async (handle) => {
        addon.release = release;
        written = near.write(memory, memory.remote).then(() => 'done');
        during = await Promise.race([written, sleep(300, 'waits')]);
        return release(handle);
      };
      await doomed.close();
      const outcome = [during, await written];
      await context.close();
      return outcome;
    };
    expect(await asDriver(driver, scenario)).toEqual([during, 'done']);
  },
);
