const { spawn, spawnSync } = require('node:child_process');
const { once } = require('node:events');
const { closeSync, openSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { parse } = require('../../dist/lib/cli/parser');
const { findCommand } = require('../../dist/lib/cli/program');
const { version } = require('../../package.json');
const { CLI, cli } = require('../support/cli-runner');

const COMMANDS = ['devices', 'doctor', 'ping', 'bench', 'sim', 'lab', 'soft-roce'];
const ESCAPE = '\x1b';

function read(line) {
  const words = line.split(' ').filter(Boolean);
  return parse(words, [findCommand(words[0])], { paint: (_, text) => text });
}

test('the entry is a Node script that prints the version', () => {
  expect(readFileSync(CLI, 'utf8')).toMatch(/^#!\/usr\/bin\/env node\n/);
  const { status, stdout } = spawnSync(process.execPath, [CLI, '--version']);
  expect([status, String(stdout)]).toEqual([0, `${version}\n`]);
});

test('the help lists the commands, and is a usage error only when it was not asked for', async () => {
  const [asked, bare] = [await cli('--help'), await cli('')];
  expect([asked.code, bare.code]).toEqual([0, 2]);
  for (const name of COMMANDS) expect(asked.stdout).toMatch(RegExp(`^  ${name} `, 'm'));
});

describe.each(COMMANDS)('%s', (name) => {
  const { options, examples } = findCommand(name);

  test('has help, even after a mistake', async () => {
    const { code, stdout } = await cli(`${name} --nonsense --help`);
    expect([code, stdout]).toEqual([0, expect.stringMatching(/Usage:[^]*Exit status:/)]);
    expect((await cli(`help ${name}`)).stdout).toBe(stdout);
  });

  test('has every option in its help and in the manual', async () => {
    const manual = readFileSync(join(__dirname, '../../docs/cli.md'), 'utf8');
    const { stdout } = await cli(`${name} -h`);
    const lacking = (text) => Object.keys(options).filter((key) => !text.includes(`--${key}`));
    expect([lacking(stdout), lacking(manual)]).toEqual([[], []]);
  });

  test('takes its own examples', () => {
    for (const example of examples) {
      expect(read(`${name} ${example.split('>')[0]}`)).toHaveProperty('values');
    }
  });
});

test.each([
  ['pnig', 2, "unknown command 'pnig'\n(Did you mean ping?)"],
  ['help doctr', 2, 'Did you mean doctor?'],
  ['--verison', 2, 'Did you mean --version?'],
  ['devices --jsno', 2, 'Did you mean --json?'],
  ['devices --constructor', 2, "unknown option '--constructor'"],
  ['devices --json=yes', 2, "unknown option '--json=yes'"],
  ['doctor one two', 2, 'too many arguments'],
  ['ping', 2, "Name the server's host"],
  ['ping host -count 3', 2, 'too many arguments'],
  ['ping host -c', 2, "'-c, --count <N>' argument missing"],
  ['ping host --count --json', 2, "--count: '--json' is not a number"],
  ['ping host --count -1', 2, "--count: '-1' is below the least, 1."],
  ['ping host -s 65k', 2, "--size: '65k' is above the most, 64 KiB."],
  ['ping host:1 -p 2', 2, 'name different ports'],
  ['ping host:0', 2, 'Port 0 is for a server'],
  ['ping host --once', 2, '--once is for the server: add --listen.'],
  ['ping host -c 1 --count 2', 2, "--count is given twice, as '1' and as '2'."],
  ['ping host --device a --source b', 2, 'Give either --device or --source, not both.'],
  ['ping --listen host --device a', 2, 'Give either --device or HOST, not both.'],
  ['bench host -d mlx5_0', 2, 'For a device, use --device mlx5_0.'],
  ['bench --listen --depth 4', 2, '--depth is for the client'],
  ['bench host --op read,wirte', 2, "--op: 'wirte' is not known. Use write, read or send."],
  ['sim', 125, 'Name a command to run'],
  ['sim --profile mlx6 -- true', 125, "'mlx6' is not known. Use default, rxe, mlx5"],
  ['sim --profile mlx5,rxe -- true', 125, 'mlx5 and rxe are profiles of the same device'],
  ['sim --latency 50 -- true', 125, "'50' needs a unit. Did you mean 50us?"],
  ['sim --line-rate 12GB/s -- true', 125, "'12GB/s' is in bytes"],
  ['sim --seed 1.5 -- true', 125, 'not a whole number'],
  ['lab', 125, 'Name a command to run'],
  ['lab --los 1 -- true', 125, 'Did you mean --loss?'],
  ['lab --kernel 5.4 -- true', 125, "'5.4' is not known. Use 6.12, 6.1, latest or arm64."],
  ['lab --delay 50 -- true', 125, "'50' needs a unit. Did you mean 50ms?"],
  ['lab --memory 64 -- true', 125, 'below the least, 256 MiB'],
])('`%s` is refused', async (line, code, message) => {
  expect(await cli(line)).toEqual({ code, stdout: '', stderr: expect.stringContaining(message) });
});

test.each([['-m 1G -- node --help -m'], ['-m 1G node --help -m']])(
  "`lab %s` leaves the command's own options alone",
  (line) => {
    expect(read(`lab ${line}`)).toMatchObject({
      values: { memory: 1024 },
      operands: ['node', '--help', '-m'],
    });
  },
);

test('lists that are given twice add up, and a repeated flag or value is harmless', () => {
  expect(
    read('bench host --op write --op read -s 1k -s 2k..4k -d 4 -d 4 --json --json').values,
  ).toMatchObject({ op: ['write', 'read'], size: [1024, 2048, 4096], depth: 4, json: true });
});

test.each(['-V', '-v', 'version'])('`%s` prints the version', async (line) => {
  expect(await cli(line)).toEqual({ code: 0, stdout: `${version}\n`, stderr: '' });
});

test('colour appears only on a terminal that wants it', async () => {
  const coloured = async (options) => (await cli('--help', options)).stdout.includes(ESCAPE);
  expect(await coloured({ columns: 80 })).toBe(true);
  expect(await coloured({ columns: 80, env: { NO_COLOR: '1' } })).toBe(false);
  expect(await coloured({ columns: 80, env: { TERM: 'dumb' } })).toBe(false);
  expect(await coloured({})).toBe(false);
});

test('a closed pipe ends it quietly, and a full disk does not', async () => {
  const child = spawn(process.execPath, [CLI, '--help']);
  child.stdout.destroy();
  const [complaints, [status]] = await Promise.all([child.stderr.toArray(), once(child, 'close')]);
  expect([status, complaints]).toEqual([0, []]);

  const full = openSync('/dev/full', 'w');
  const result = spawnSync(process.execPath, [CLI, '--help'], { stdio: ['ignore', full, 'pipe'] });
  closeSync(full);
  expect([result.status, String(result.stderr)]).toEqual([1, expect.stringMatching(/ENOSPC/)]);
});

test.each([
  ['devices', { error: { code: 'ERR_RDMA_NO_DEVICE', reason: 'no-addon' } }],
  ['ping --listen', { error: { code: 'ERR_RDMA_NO_DEVICE' } }],
  [
    'doctor',
    {
      working: [],
      findings: expect.arrayContaining([
        expect.objectContaining({
          check: 'libraries',
          status: 'fail',
          fix: ['npm rebuild node-rdma'],
        }),
      ]),
    },
  ],
])('without the addon, `%s --json` says so and exits with 3', (line, expected) => {
  const { status, stdout } = spawnSync(process.execPath, [CLI, ...line.split(' '), '--json'], {
    env: { ...process.env, NODE_RDMA_ADDON: join(__dirname, 'absent.node') },
  });
  expect({ status, ...JSON.parse(stdout) }).toMatchObject({ status: 3, ...expected });
});
