// What NICs offer, and what their queues cost.
const { capabilitiesOf } = require('../../dist/lib/verbs/device/capabilities');
const { quirksOf } = require('../../dist/lib/drivers/quirks');
const { onProfile } = require('../support/vendors');

const PINNING = ['mlx5', 'mlx4', 'irdma-roce', 'irdma-iwarp'];
const MEMLOCK = { prefix: ['prlimit', `--memlock=${2 ** 20}`] };

/** Makes queues of one kind until it is refused. The library's own budget is lifted, or not. */
async function exhaust({ becomeOrdinaryUser, failureOf, rdma }, { device, kind, lifted }) {
  becomeOrdinaryUser();
  if (lifted) rdma.budget.set({ pinnedBytes: Infinity });
  const context = rdma.openDevice(device);
  const pd = context.createProtectionDomain();
  const cq = context.createCompletionQueue({ entries: 4095 });
  const make = {
    ibv_create_qp: () => pd.createQueuePair({ sendCq: cq, recvCq: cq, maxRecvWr: 1 }),
    ibv_create_cq: () => context.createCompletionQueue({ entries: 1000 }),
    ibv_resize_cq: () => cq.resize(cq.entries * 2),
    ibv_create_srq: () => pd.createSharedReceiveQueue({ cq, maxRecvWr: 255, maxRecvSge: 30 }),
  }[kind];
  const { code, syscall, message } = await failureOf(async () => {
    for (;;) await make();
  });
  await context.close();
  return { code, syscall, message };
}

test.each([
  ...PINNING.map((profile) => [profile, 'ibv_create_qp']),
  ['mlx5', 'ibv_create_cq'],
  ['mlx5', 'ibv_resize_cq'],
  ['mlx5', 'ibv_create_srq'],
])('%s: %s past the memlock limit names that limit', async (profile, kind) => {
  const input = { kind, lifted: true };
  expect(await onProfile(profile, exhaust, { ...MEMLOCK, input })).toEqual({
    code: 'ERR_RDMA_MEMLOCK',
    syscall: kind,
    message: expect.stringMatching(/pin a queue.*memlock limit is 1048576 bytes/),
  });
});

test.each([...PINNING, 'cxgb4'])(
  '%s: the budget counts at least half of what default queues pin, and no more than all',
  async (profile) => {
    const { counted, pinned, left } = await onProfile(profile, async ({ rdma }, { device }) => {
      const context = rdma.openDevice(device);
      await context.createProtectionDomain().createQueuePair();
      const status = require('node:fs').readFileSync('/proc/self/status', 'utf8');
      const counted = rdma.budget.usage().pinnedBytes.used;
      await context.close();
      const pinned = Number(/VmPin:\s*(\d+)/.exec(status)[1]) * 1024;
      return { counted, pinned, left: rdma.budget.usage().pinnedBytes.used };
    });
    expect([pinned > 0, left]).toEqual([PINNING.includes(profile), 0]);
    expect(counted).toBeGreaterThanOrEqual(pinned / 2);
    expect(counted).toBeLessThanOrEqual(pinned);
  },
);

test.each([...PINNING, 'cxgb4'])('%s: a capability is true if its call works', async (profile) => {
  const { capabilities, works } = await onProfile(profile, async ({ rdma }, { device }) => {
    const context = rdma.openDevice(device);
    const pd = context.createProtectionDomain();
    const calls = {
      unreliableConnected: () => pd.createQueuePair({ type: 'uc' }),
      unreliableDatagram: () => pd.createQueuePair({ type: 'ud' }),
      memoryWindowsType1: () => pd.createMemoryWindow({ type: 1 }),
      memoryWindowsType2: () => pd.createMemoryWindow({ type: 2 }),
      sharedReceiveQueues: () => pd.createSharedReceiveQueue(),
    };
    const works = {};
    for (const [name, call] of Object.entries(calls)) {
      works[name] = await (async () => call())().then(
        () => true,
        ({ code, syscall }) => (code === 'ERR_RDMA_UNSUPPORTED' && !syscall ? false : code),
      );
    }
    await context.close();
    return { capabilities: context.capabilities, works };
  });
  expect(capabilities).toMatchObject(works);
  const offered = Object.keys(works).filter((name) => works[name]);
  expect(offered).toEqual(
    {
      'irdma-roce': ['unreliableDatagram', 'memoryWindowsType1'],
      'irdma-iwarp': ['memoryWindowsType1'],
      cxgb4: ['sharedReceiveQueues'],
    }[profile] ?? Object.keys(works),
  );
});

test.each([
  ['bnxt_en', ['unreliableConnected', 'memoryWindowsType1', 'memoryWindowsType2']],
  ['mana', ['unreliableConnected', 'unreliableDatagram', 'multicast']],
  ['qede', ['unreliableConnected', 'unreliableDatagram', 'multicast']],
])('%s lacks %j, whatever it reports', (driver, lacking) => {
  const limits = { maxMw: 1, capabilityFlags: -1, maxMulticastGroups: 1, maxSrq: 1 };
  const capabilities = capabilitiesOf(limits, false, quirksOf(driver));
  expect(Object.keys(capabilities).filter((key) => capabilities[key] === false)).toEqual(lacking);
});
