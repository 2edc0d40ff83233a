const { chmodSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { constants, tmpdir } = require('node:os');
const { join } = require('node:path');
const { exhaustedCgroupHint } = require('../../dist/lib/core/cgroup');
const { failedCall, systemError } = require('../../dist/lib/core/errors');
const { explainLoadFailure } = require('../../dist/lib/core/load-failure');
const { inChild } = require('../support/processes');
const { useSecondCopy } = require('../support/second-copy');
const { FEW_FILES } = require('../support/shortages');

const { errno } = constants;
const shortages = require.resolve('../support/shortages');
const secondCopy = useSecondCopy();

test('a lack of descriptors at first use is named, and forgotten once it has passed', async () => {
  const { during, after, limit } = await inChild(
    async ({ failureOf, rdma }, shortages) => {
      const open = () => failureOf(() => rdma.openDevice('nonesuch'));
      const during = await require(shortages).withSpareDescriptors(0, async () => {
        rdma.budget.set({ queuePairs: 3 });
        const { code, errno, message } = await open();
        return { code, errno, message, devices: rdma.listDevices() };
      });
      return { during, after: (await open()).reason, limit: rdma.budget.usage().queuePairs.limit };
    },
    shortages,
    FEW_FILES,
  );
  expect(during).toEqual({
    code: 'ERR_RDMA_SYSTEM',
    errno: errno.EMFILE,
    message: expect.stringMatching(/native addon: EMFILE.*ulimit -n/),
    devices: [],
  });
  expect(after).toMatch(/^(no-device|unknown-name)$/);
  expect(limit).toBe(3);
});

test('an addon that is built while the process runs is found', async () => {
  const reasons = await inChild(
    async ({ failureOf, rdma }, addon) => {
      const reason = async () => (await failureOf(() => rdma.openDevice('nonesuch'))).reason;
      process.env.NODE_RDMA_ADDON = `${addon}.later.node`;
      const before = await reason();
      require('node:fs').copyFileSync(addon, process.env.NODE_RDMA_ADDON);
      return [before, await reason()];
    },
    join(secondCopy(), 'build/Release/rdma.node'),
  );
  expect(reasons).toEqual(['no-addon', expect.stringMatching(/^(no-device|unknown-name)$/)]);
});

test.each(['.', 'build', 'build/Release/rdma.node'])(
  "a user who may not read the package's %s is told so",
  async (path) => {
    const [folder, closed] = [secondCopy(), join(secondCopy(), path)];
    chmodSync(folder, 0o755);
    const error = await inChild(
      async ({ failureOf }, { folder, closed }) => {
        delete process.env.NODE_RDMA_ADDON;
        const copy = require(folder);
        require('node:fs').chmodSync(closed, 0);
        if (process.getuid() === 0) process.setuid(65534);
        const { reason, message } = await failureOf(() => copy.openDevice());
        return { reason, message };
      },
      { folder, closed },
    ).finally(() => chmodSync(closed, 0o755));
    expect(error).toEqual({
      reason: 'no-addon',
      message: expect.stringMatching(/permission denied.*Let this user read/i),
    });
  },
);

test.each([
  ['libibverbs.so.1: cannot open shared object file: Too many open files', 'EMFILE'],
  ['Error loading shared library librdmacm.so.1: No file descriptors available', 'EMFILE'],
  ['/a/rdma.node: cannot open shared object file: Too many open files in system', 'ENFILE'],
  ['libnl-3.so.200: cannot create shared object descriptor: Cannot allocate memory', 'ENOMEM'],
])('the loader\'s "%s" is a shortage', (report, name) => {
  const error = explainLoadFailure(new Error(report));
  expect(error).toMatchObject({ code: 'ERR_RDMA_SYSTEM', errno: errno[name] });
  expect(error.message).not.toMatch(/install/i);
});

test.each([
  ['librdmacm.so.1: cannot open shared object file: No such file or directory', 'no-library'],
  ["/lib/libibverbs.so.1: version `IBVERBS_1.11' not found", 'no-library'],
  ['/a/rdma.node: invalid ELF header', 'no-addon'],
])('the loader\'s "%s" is passed on', (report, reason) => {
  expect(explainLoadFailure(new Error(report))).toMatchObject({
    code: 'ERR_RDMA_NO_DEVICE',
    reason,
    message: expect.stringContaining(report),
  });
});

test('a library that cannot be mapped under a limit on memory is a shortage', async () => {
  const number = await inChild(
    async (_, path) => {
      const report = 'libibverbs.so.1: failed to map segment from shared object';
      return require(path).explainLoadFailure(new Error(report)).errno;
    },
    require.resolve('../../dist/lib/core/load-failure'),
    { prefix: ['prlimit', `--as=${2 ** 46}`] },
  );
  expect(number).toBe(errno.ENOMEM);
});

test.each([
  ['pthread_create', 'EAGAIN', /cannot start a thread/],
  ['ibv_create_qp', 'ENFILE', /whole system/],
  ['ibv_create_qp', 'ENOMEM', /^Lower the sizes\.$/],
])('%s failing with %s has the hint %s', (syscall, name, hint) => {
  const error = systemError(failedCall(syscall, errno[name]), 'go', undefined, 'Lower the sizes.');
  expect(error.hint).toMatch(hint);
});

test('the rdma cgroup is named only where a limit is all but reached', () => {
  const sysfs = mkdtempSync(join(tmpdir(), 'node-rdma-sysfs-'));
  const hintWith = (used, key) => {
    for (const folder of ['fs/cgroup', 'fs/cgroup/rdma']) {
      mkdirSync(join(sysfs, folder), { recursive: true });
      writeFileSync(join(sysfs, folder, 'rdma.max'), 'mlx5_0 hca_handle=max hca_object=1000\n');
      writeFileSync(join(sysfs, folder, 'rdma.current'), `mlx5_0 hca_handle=9 hca_object=${used}`);
    }
    return exhaustedCgroupHint(key, sysfs);
  };
  try {
    expect(hintWith(1000)).toMatch(/0 of 1000 objects on mlx5_0 \(.*rdma\.max\)/);
    expect([hintWith(5), hintWith(1000, 'hca_handle')]).toEqual([undefined, undefined]);
  } finally {
    rmSync(sysfs, { recursive: true });
  }
});

test('the default budget follows a memory limit that changes', async () => {
  const limits = await inChild(async ({ eventually, rdma }) => {
    const limit = () => rdma.budget.usage().queueBytes.limit;
    process.constrainedMemory = () => 2 ** 26;
    const before = limit();
    process.constrainedMemory = () => 2 ** 27;
    await eventually(() => limit() !== before, 5000);
    return [before, limit()];
  });
  expect(limits).toEqual([2 ** 23, 2 ** 24]);
});

test('two copies of the package have the same limits', async () => {
  const result = await inChild(async ({ rdma }, folder) => {
    rdma.budget.set({ queuePairs: 3 });
    delete process.env.NODE_RDMA_ADDON;
    const other = require(folder);
    other.budget.set({ queueBytes: 5 });
    const addons = Object.keys(require.cache).filter((file) => file.endsWith('/rdma.node')).length;
    const limits = [other.budget.usage().queuePairs.limit, rdma.budget.usage().queueBytes.limit];
    return { addons, limits };
  }, secondCopy());
  expect(result).toEqual({ addons: 2, limits: [3, 5] });
});
