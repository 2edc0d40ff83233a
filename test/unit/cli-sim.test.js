const { spawnSync } = require('node:child_process');
const { existsSync } = require('node:fs');
const { PROFILE_NAMES, PROFILES } = require('../../dist/lib/simulator/profiles');
const { buildSimulator } = require('../../dist/scripts/simulator');
const { CLI } = require('../support/cli-runner');
const { onlyIf } = require('../support/only-if');
const { start, stopProcesses } = require('../support/processes');

const LIBRARY = JSON.stringify(require.resolve('../..'));
const { execPath } = process;

beforeAll(() => void buildSimulator());
afterEach(stopProcesses);

function startSim(flags, command, { prefix = [], env } = {}) {
  const line = [...prefix, execPath, CLI, 'sim', ...flags, '--', ...command];
  return start(line, { env: { ...process.env, ...env } });
}

const sim = (flags, command, options) => startSim(['--offline', ...flags], command, options).exited;

test('the options reach the simulator, as people type them', async () => {
  const flags = [
    ...['--profile', ' MLX5, ,', '-p', 'cxgb4', '--seed', '7', '--latency', '25 us'],
    ...['--line-rate', '500Mbit/s', '--failure-rate', '2%', '--steady'],
    ...['--register-cost', '1ms', '--register-cost-per-mib', '30us', '--timeout-scale', '0.5'],
  ];
  const { stdout } = await sim(flags, ['env']);
  const variables = [...stdout.matchAll(/^RDMA_SIMULATOR_(\w+)=(.*)/gm)].map((it) => it.slice(1));
  expect(Object.fromEntries(variables)).toMatchObject({
    PROFILE: 'mlx5,cxgb4',
    SEED: '7',
    LATENCY: '25',
    LINE_RATE: '0.5',
    FAILURE_RATE: '0.02',
    DELAYS: '0',
    REGISTER_COST: '1000',
    REGISTER_COST_PER_MIB: '30',
    TIMEOUT_SCALE: '0.5',
  });
});

test('a profile replaces the device of its transport', async () => {
  const script = `require(${LIBRARY}).listDevices().map(({ name }) =>
    fs.readFileSync('/sys/class/infiniband/' + name + '/node_desc', 'utf8')).join('')`;
  const { stdout } = await sim(['-p', PROFILES.iwarp[0]], [execPath, '-p', script]);
  expect(stdout).toBe('Simulated RoCE\nSoftware iWARP stack\n\n');
});

test('a wrong variable stops it before the command, and the simulator knows the same profiles', async () => {
  const env = { RDMA_SIMULATOR_PROFILE: 'mlx6' };
  const { code, stdout, stderr } = await sim([], ['echo', 'ran'], { env });
  expect([code, stdout]).toEqual([125, '']);
  const known = /RDMA_SIMULATOR_PROFILE must be one or two of (.*), with a comma/.exec(stderr)[1];
  expect(known.split(' ').sort()).toEqual([...PROFILE_NAMES].sort());
});

test.each([
  [['sh', '-c', 'exit 7'], 7, /^$/],
  [['sh', '-c', 'kill -TERM $$'], 143, /^$/],
  [['nonesuch'], 127, /Cannot run nonesuch: it was not found/],
  [[__filename], 126, /EACCES/],
])('%j ends it with status %d', async (command, code, stderr) => {
  expect(await sim([], command)).toMatchObject({ code, stderr: expect.stringMatching(stderr) });
});

test('a signal reaches the command, and no file is left', async () => {
  const script = `process.on('SIGTERM', () => process.exit(9));
    console.log(process.env.RDMA_SIMULATOR_CLAIMS); setInterval(() => {}, 1000)`;
  const running = startSim(['--offline'], [execPath, '-e', script]);
  const [, claims] = await running.printed(/(.*)\n/);
  expect(existsSync(claims)).toBe(true);
  running.child.kill('SIGTERM');
  expect([(await running.exited).code, existsSync(claims)]).toEqual([9, false]);
});

test("the process's memlock limit applies only on request", async () => {
  const script = `const context = require(${LIBRARY}).openDevice();
    try { console.log(context.createProtectionDomain().allocate(2 ** 20).length) }
    catch ({ code }) { console.log(code) }`;
  const asUser = process.getuid() === 0 ? ['setpriv', '--bounding-set=-ipc_lock'] : [];
  const prefix = ['prlimit', '--memlock=65536', ...asUser];
  const runs = [[], ['--memlock']].map((flags) => sim(flags, [execPath, '-e', script], { prefix }));
  const outputs = (await Promise.all(runs)).map(({ stdout }) => stdout);
  expect(outputs).toEqual(['1048576\n', 'ERR_RDMA_MEMLOCK\n']);
});

// The namespace has no interface but loopback, so nothing that these tests send can leave it.
const ALONE = ['unshare', '--map-root-user', '--net', '--mount'];

onlyIf(spawnSync(ALONE[0], [...ALONE.slice(1), 'true']).status === 0, () => {
  test.each([
    [[], ['reached', 'reached', 'ENETUNREACH', 'ECONNREFUSED']],
    [['--offline'], ['ENOTFOUND', 'ENETUNREACH', 'ENETUNREACH', 'ECONNREFUSED']],
  ])('with %j, a database and hosts on the simulated subnet give %j', async (flags, outcomes) => {
    const fixture = require.resolve('../fixtures/sim-network');
    const { stdout, stderr } = await start([...ALONE, execPath, fixture, CLI, ...flags]).exited;
    expect([stderr, JSON.parse(stdout)]).toEqual(['', outcomes]);
  });
});

test('npm start uses the simulator where the lab cannot run, and says so', async () => {
  const script = require.resolve('../../dist/scripts/start');
  const onArm = `Object.defineProperty(process, 'arch', { value: 'arm64' }); require(process.argv[1])`;
  const noDevice = `require('${require.resolve('../../dist/scripts/devices')}').rdmaAddresses = async () => [];`;
  const { code, stdout } = await start([execPath, '-e', noDevice + onArm, script]).exited;
  expect(stdout).toMatch(/The lab cannot run.*arm64.*\nUsing the simulated devices/);
  expect([code, stdout.match(/sim_\w+/g)]).toEqual([0, ['sim_roce0', 'sim_iwarp0']]);
});
