const { spawnSync } = require('node:child_process');
const { mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { buildSimulator } = require('../../dist/scripts/simulator');
const { onlyIf } = require('../support/only-if');
const { simulate } = require('../support/simulate');

/** What a kernel with pages of 64 KiB has. */
const HUGE_PAGE = 512 * 2 ** 20;
const SETTING = '/sys/kernel/mm/transparent_hugepage/hpage_pmd_size';

const folder = mkdtempSync(join(tmpdir(), 'huge-pages-'));
writeFileSync(join(folder, 'size'), `${HUGE_PAGE}\n`);
const mount = `mount --bind "$0" ${SETTING} && exec "$@"`;
const prefix = ['unshare', '--map-root-user', '--mount', 'sh', '-c', mount, join(folder, 'size')];

beforeAll(() => void buildSimulator());
afterAll(() => rmSync(folder, { recursive: true }));

onlyIf(spawnSync(prefix[0], [...prefix.slice(1), 'true']).status === 0, () => {
  test("a large allocation is aligned to the system's huge pages", async () => {
    const scenario = (_, rdma, bytes) => {
      rdma.budget.set({ pinnedBytes: Infinity });
      const pd = rdma.openDevice().createProtectionDomain();
      return Number(pd.allocate(bytes, { remoteRead: true }).remote.address % BigInt(bytes));
    };
    const env = { RDMA_SIMULATOR_MEMLOCK: '0' };
    expect(await simulate(scenario, { input: HUGE_PAGE, prefix, env })).toBe(0);
  });
});
