const { spawn, spawnSync } = require('node:child_process');
const { once } = require('node:events');
const { closeSync, openSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { readArguments } = require('../../dist/lib/cli/options');
const { findCommand } = require('../../dist/lib/cli/program');
const { version } = require('../../package.json');
const { CLI, cli } = require('../support/cli-runner');

const COMMANDS = ['devices', 'doctor', 'ping', 'bench', 'lab'];
const ESCAPE = '\x1b';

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
      expect(() => readArguments(example.split(' '), options, name === 'lab')).not.toThrow();
    }
  });
});

test.each([
  ['pnig', 2, "Unknown command 'pnig'. Did you mean ping?"],
  ['help doctr', 2, 'Did you mean doctor?'],
  ['--verison', 2, 'Unknown option --verison. Did you mean --version?'],
  ['devices --jsno', 2, 'Unknown option --jsno. Did you mean --json?'],
  ['devices --constructor', 2, 'Unknown option --constructor. Use --json or --help.'],
  ['devices --json=yes', 2, "--json takes no value, but got 'yes'."],
  ['doctor one two', 2, "Unexpected argument 'two'."],
  ['ping', 2, "Name the server's host"],
  ['ping host -count 3', 2, 'Unknown option -count. Did you mean --count?'],
  ['ping host -c', 2, '-c needs a value'],
  ['ping host --count --json', 2, '--count needs a value'],
  ['ping host --count -1', 2, "--count: '-1' is below the least, 1."],
  ['ping host -s 65k', 2, "-s: '65k' is above the most, 64 KiB."],
  ['ping host:1 -p 2', 2, 'name different ports'],
  ['ping host:0', 2, 'Port 0 is for a server'],
  ['ping host --once', 2, '--once is for the server: add --listen.'],
  ['ping host --source eth0', 2, "'eth0' is not an IP address"],
  ['bench --listen --depth 4', 2, '--depth is for the client'],
  ['bench host --op read,wirte', 2, "--op: 'wirte' is not known. Did you mean write?"],
  ['lab', 125, 'Name a command to run'],
  ['lab --los 1 -- true', 125, 'Did you mean --loss?'],
  ['lab --kernel 5.4 -- true', 125, "'5.4' is not known. Use 6.12 or 6.1."],
  ['lab --delay 50 -- true', 125, "'50' needs a unit. Did you mean 50ms?"],
  ['lab --memory 64 -- true', 125, 'below the least, 256 MiB'],
])('`%s` is refused', async (line, code, message) => {
  expect(await cli(line)).toEqual({ code, stdout: '', stderr: expect.stringContaining(message) });
});

test.each([['-m 1G -- node --help -m'], ['-m 1G node --help -m']])(
  "`lab %s` leaves the command's own options alone",
  (line) => {
    expect(readArguments(line.split(' '), findCommand('lab').options, true)).toMatchObject({
      values: { memory: 1024 },
      operands: ['node', '--help', '-m'],
    });
  },
);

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
