// The simulated devices as a C program sees them.
const { execFileSync } = require('node:child_process');
const { errno } = require('node:os').constants;
const { buildHelperAddon } = require('../../dist/scripts/helper-addon');
const { buildSimulator } = require('../../dist/scripts/simulator');
const { simulate } = require('../support/simulate');

const [ROCE, IWARP] = [0, 1];
const [LOC_PROT_ERR, FLUSHED] = [4, 5];
const [CQ_ERR, QP_FATAL, LAST_WQE_REACHED] = [0, 1, 16];

let caller;
beforeAll(() => {
  caller = buildHelperAddon('test/fixtures/verbs_caller.cc');
  buildSimulator();
});

function run(name, device, options) {
  const scenario = (simulator, _, { caller, name, device }) => ({
    seen: require(caller)[name](device),
    violations: simulator.takeViolations(),
  });
  const env = { RDMA_SIMULATOR_DELAYS: '0' };
  return simulate(scenario, { input: { caller, name, device }, env, ...options });
}

test('it defines every function of rdma-core that the addon calls', () => {
  const symbols = (which, file) =>
    String(execFileSync('nm', ['-D', which, file])).match(/\b_?(ibv|rdma)_\w+/g);
  const needed = symbols('--undefined-only', require.resolve('../../build/Release/rdma.node'));
  const defined = symbols('--defined-only', buildSimulator());
  expect(needed).toContain('rdma_connect');
  expect(needed.filter((name) => !defined.includes(name))).toEqual([]);
});

test.each([
  ['destroyWithCompletion', 'rxe', [], [FLUSHED]],
  ['dieInMidMessage', 'rxe', [LOC_PROT_ERR, FLUSHED], [LOC_PROT_ERR]],
  ['postAfterError', 'rxe', [FLUSHED, FLUSHED], [FLUSHED]],
  ['postAfterError', 'siw', [FLUSHED, FLUSHED], []],
  ['failOnSharedQueue', 'siw', [LAST_WQE_REACHED], []],
  ['overrunReceives', 'siw', [QP_FATAL], []],
  [
    'beRefused',
    'siw',
    [0, -errno.ECONNRESET, -errno.ECONNREFUSED],
    [errno.ECONNREFUSED, 0, -errno.ECONNRESET],
  ],
])('%s: %s departs from the default', async (name, profile, byDefault, byHabit) => {
  const device = profile === 'siw' ? IWARP : ROCE;
  expect(await Promise.all([run(name, device), run(name, device, { profile })])).toEqual([
    { seen: byDefault, violations: [] },
    { seen: byHabit, violations: [] },
  ]);
});

test('undefined fields hold garbage, which the seed decides', async () => {
  const [first, again, other] = await Promise.all(
    [1, 1, 2].map(async (seed) => (await run('readUndefinedFields', ROCE, { seed })).seen),
  );
  expect(first).not.toContain(0);
  expect(again).toEqual(first);
  expect(other).not.toEqual(first);
});

test.each([
  [
    'useDestroyed',
    [errno.EINVAL, errno.EINVAL],
    [/^ibv_post_send: the qp is destroyed/, /^ibv_destroy_qp: the qp is destroyed/],
  ],
  [
    'destroyParents',
    [errno.EBUSY, errno.EBUSY, errno.EBUSY],
    [/the cq is still used/, /the srq is still used/, /the pd is still used/],
  ],
  ['destroyUnacknowledged', [0], [/^ibv_destroy_qp: .*unacknowledged events/]],
  ['overrunCompletions', [CQ_ERR], [/7 entries was overrun/]],
  ['releasePostedMemory', [0, 0], [/^munmap: posted work/, /^ibv_dereg_mr: posted work/]],
])('%s is a violation', async (name, seen, patterns) => {
  const violations = patterns.map((pattern) => expect.stringMatching(pattern));
  expect(await run(name, ROCE)).toEqual({ seen, violations });
});
