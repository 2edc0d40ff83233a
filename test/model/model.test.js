const { spawnSync } = require('node:child_process');
const { simulatorEnvironment } = require('../../dist/scripts/simulator');
const { describe: describeScenario, generate } = require('./generate');

const SCRIPT = require.resolve('../../dist/scripts/model.js');
const PROGRAMS = 4000;

test('random programs break no rule of the model', () => {
  const seed = process.env.RDMA_TEST_SEED ?? '1';
  const args = [SCRIPT, '--programs', String(PROGRAMS), '--seed', seed];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  // As it is printed, since it has the programs that failed and the command that replays them.
  if (status !== 0) throw new Error(stdout + stderr);
  const count = (name) => Number(new RegExp(`(\\d+) ${name}`).exec(stdout)[1]);
  expect(count('programs')).toBeGreaterThanOrEqual(PROGRAMS);
  expect(count('messages')).toBeGreaterThan(count('connections'));
});

test('a message that comes after destroy() has stopped the reposting is no overrun', () => {
  const args = [SCRIPT, '--replay', '2971', '--profile', 'mlx5,irdma-iwarp'];
  const { status, stdout } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  expect([status, stdout]).toEqual([0, expect.stringMatching(/^\d+ scenarios/m)]);
});

test('a seed stands for one scenario', () => {
  const [first, again, next] = [7, 7, 8].map((seed) => describeScenario(generate(seed)));
  expect(again).toBe(first);
  expect(next.replace('seed=8', 'seed=7')).not.toBe(first);
});

test('random traffic on channels breaks no rule of their model', () => {
  const first = String(1000 * Number(process.env.RDMA_TEST_SEED ?? '1'));
  const env = { ...process.env, ...simulatorEnvironment({ profile: 'rxe,siw' }) };
  const args = [require.resolve('./channels'), first, '100'];
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8', env });
  const lines = stdout.trim().split('\n');
  expect([status, lines.slice(0, -1), stderr]).toEqual([0, [], '']);
  const expected = ['request answered', 'request ABORT_ERR', 'message accepted', 'stream echoed'];
  expect(Object.keys(JSON.parse(lines.at(-1)))).toEqual(expect.arrayContaining(expected));
});
