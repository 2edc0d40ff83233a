const { execFile, spawnSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { promisify } = require('node:util');
const { installSystemPackages, packagesFor } = require('../../scripts/setup');
const { configureArguments } = require('../../scripts/install/configure');
const { matchesLockFile } = require('../../scripts/setup/npm');

const checkout = path.resolve(__dirname, '../..');
let root;

function write(files) {
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(root, name)), { recursive: true });
    fs.writeFileSync(
      path.join(root, name),
      typeof content === 'string' ? content : JSON.stringify(content),
    );
  }
}

beforeEach(() => (root = fs.mkdtempSync(path.join(os.tmpdir(), 'setup-test-'))));
afterEach(() => {
  fs.rmSync(root, { recursive: true });
  jest.restoreAllMocks();
});

describe('targets', () => {
  const names = (target, host = {}) => packagesFor(target, host).map((entry) => entry.debian);

  test('a build needs only the compiler, the headers and flock', () => {
    expect(names('build')).toEqual([
      'g++',
      'make',
      'python3',
      'libibverbs-dev',
      'librdmacm-dev',
      'util-linux',
    ]);
  });

  test('start needs the lab only without a device', () => {
    expect(names('start')).toContain('qemu-system-x86');
    expect(names('start', { hasDevice: true })).toEqual([...names('build'), 'ibverbs-providers']);
  });

  test('the tests need the lab unless they are pointed at a NIC', () => {
    expect(names('test', { hasDevice: true })).toContain('qemu-system-x86');
    expect(names('test', { hasTestAddress: true })).not.toContain('qemu-system-x86');
    expect(names('test', { hasTestAddress: true })).toContain('rdmacm-utils');
  });

  test('an unknown target fails and lists the known ones', () => {
    const script = path.join(checkout, 'scripts/setup.js');
    const result = spawnSync(process.execPath, [script, '--for', 'tset'], { encoding: 'utf8' });
    expect(result.status).toBe(1);
    expect(result.stderr).toMatch(/one of build, start, test, full, lab, lint, bench.*'tset'/);
  });
});

describe('system packages', () => {
  const present = { debian: 'dash', program: 'sh' };
  const absent = { debian: 'absent-dev', fedora: 'absent-devel', file: '/no/such/header.h' };
  let events;
  const system = (overrides) => ({
    hasApt: true,
    hasLists: true,
    isRoot: true,
    run: (command) => events.push(command.join(' ')),
    ...overrides,
  });

  beforeEach(() => {
    events = [];
    jest.spyOn(console, 'error').mockImplementation((line) => events.push(line));
  });

  test('nothing happens, on any distribution, when all are present', () => {
    installSystemPackages([present], system({ hasApt: false }));
    expect(events).toEqual([]);
  });

  test('the missing ones are named, then installed through sudo', () => {
    installSystemPackages([present, absent, absent], system({ isRoot: false, hasSudo: true }));
    expect(events).toEqual([
      'setup: installing Debian packages: absent-dev',
      expect.stringMatching(/^sudo .*apt-get .*install .*--no-remove absent-dev$/),
    ]);
  });

  test('the lists are updated when the first attempt fails', () => {
    const run = jest.fn().mockImplementationOnce(() => {
      throw new Error('Unable to locate package');
    });
    installSystemPackages([absent], system({ run }));
    expect(run.mock.calls.map(([command]) => command.at(-1))).toEqual([
      'absent-dev',
      'update',
      'absent-dev',
    ]);
  });

  test('the lists are fetched first when there are none', () => {
    installSystemPackages([absent], system({ hasLists: false }));
    expect(events.slice(1).map((command) => command.split(' ').at(-1))).toEqual([
      'update',
      'absent-dev',
    ]);
  });

  test('without root or sudo it gives the command', () => {
    expect(() => installSystemPackages([absent], system({ isRoot: false }))).toThrow(
      'As root, run: apt-get install absent-dev',
    );
  });

  test('other distributions get both names', () => {
    expect(() => installSystemPackages([absent], system({ hasApt: false }))).toThrow(
      /apt-get install absent-dev\n.*dnf install absent-devel$/,
    );
  });
});

describe('node_modules', () => {
  const a = { 'node_modules/a': { version: '1.0.0' } };

  test.each([
    ['the same packages', a, true],
    ['an optional package left out', { ...a, 'node_modules/b': { optional: true } }, true],
    ['another version', { 'node_modules/a': { version: '2.0.0' } }, false],
    ['a new package', { ...a, 'node_modules/b': { version: '1.0.0' } }, false],
    ['a dropped package', {}, false],
  ])('against a lock file with %s', (_, locked, matches) => {
    write({ 'package-lock.json': { packages: { '': {}, ...locked } } });
    expect(matchesLockFile(root)).toBe(false);
    write({ 'node_modules/.package-lock.json': { packages: a }, 'node_modules/a/index.js': '' });
    expect(matchesLockFile(root)).toBe(matches);
  });
});

describe('building', () => {
  const SLOW = 60_000;
  const exists = (name) => fs.existsSync(path.join(root, name));
  function step(name, env) {
    const code = `require(${JSON.stringify(path.join(checkout, 'scripts/setup'))}).${name}(process.cwd())`;
    const options = {
      cwd: root,
      encoding: 'utf8',
      env: { ...process.env, RDMA_WERROR: '', ...env },
    };
    const { status, stdout, stderr } = spawnSync(process.execPath, ['-e', code], options);
    return { status, stdout, stderr };
  }
  const silent = { status: 0, stdout: '', stderr: '' };

  beforeEach(() =>
    fs.symlinkSync(path.join(checkout, 'node_modules'), path.join(root, 'node_modules')),
  );

  test("node-gyp is given Node's own headers when there are any", () => {
    const node = path.join(root, 'bin/node');
    expect(configureArguments({}, node)).toEqual([]);
    write({ 'include/node/common.gypi': '' });
    expect(configureArguments({}, node)).toEqual([`--nodedir=${root}`]);
  });

  test(
    'the addon is rebuilt only when its sources or flags change',
    () => {
      const target = {
        target_name: 'sample',
        sources: ['native/sample.c'],
        conditions: [['werror==1', { cflags: ['-Werror'] }]],
      };
      write({
        'binding.gyp': { variables: { 'werror%': 0 }, targets: [target] },
        'native/sample.c': '#warning careful\n',
      });
      expect(step('buildAddon')).toMatchObject({ status: 0, stdout: '' });
      expect(step('buildAddon')).toEqual(silent);

      fs.rmSync(path.join(root, 'build/Release/sample.node'));
      expect(step('buildAddon').status).toBe(0);
      expect(exists('build/Release/sample.node')).toBe(true);

      const strict = { RDMA_WERROR: '1' };
      expect(step('buildAddon', strict).stderr).toMatch(/error: .*careful/);
      expect(step('buildAddon', strict).status).toBe(1);
      write({ 'native/sample.c': 'int answer = 42;\n' });
      expect(step('buildAddon', strict).status).toBe(0);
    },
    SLOW,
  );

  test(
    'set-ups that start together take turns',
    async () => {
      // In place of node-gyp and tsc, a program that notes when it begins and ends.
      const tool = `const fs = require('node:fs');
      fs.mkdirSync('dist', { recursive: true });
      fs.appendFileSync('turns', process.ppid + '\\n');
      setTimeout(() => fs.appendFileSync('turns', process.ppid + '\\n'), 300);`;
      fs.unlinkSync(path.join(root, 'node_modules'));
      write({
        'package-lock.json': { packages: {} },
        'node_modules/.package-lock.json': { packages: {} },
        'node_modules/node-gyp/bin/node-gyp.js': tool,
        'node_modules/typescript/bin/tsc': tool,
      });
      const code = `require(${JSON.stringify(path.join(checkout, 'scripts/setup'))}).setUp(process.cwd(), 'build')`;
      const setUp = () => promisify(execFile)(process.execPath, ['-e', code], { cwd: root });
      await Promise.all([setUp(), setUp()]);

      const turns = fs.readFileSync(path.join(root, 'turns'), 'utf8').trim().split('\n');
      expect(turns.map((pid) => (pid === turns[0] ? 'a' : 'b')).join('')).toBe('aaaaaabbbbbb');
    },
    SLOW,
  );

  test(
    'dist follows the sources',
    () => {
      const compilerOptions = {
        rootDir: '.',
        outDir: 'dist',
        declaration: true,
        incremental: true,
        types: [],
        lib: ['ES5'],
        skipLibCheck: true,
      };
      write({
        'tsconfig.json': { compilerOptions, include: ['lib'] },
        'lib/kept.ts': 'export const kept = 1;',
        'lib/gone.ts': 'export const gone = 1;',
      });
      expect(step('compileTypeScript').status).toBe(0);
      expect(step('compileTypeScript')).toEqual(silent);

      fs.rmSync(path.join(root, 'lib/gone.ts'));
      expect(step('compileTypeScript').status).toBe(0);
      expect(fs.readdirSync(path.join(root, 'dist/lib')).sort()).toEqual(['kept.d.ts', 'kept.js']);

      fs.rmSync(path.join(root, 'dist'), { recursive: true });
      expect(step('compileTypeScript').status).toBe(0);
      expect(exists('dist/lib/kept.js')).toBe(true);

      write({ 'lib/kept.ts': 'export const kept: string = 1;' });
      expect(step('compileTypeScript').stderr).toContain('TS2322');
      expect(step('compileTypeScript').status).toBe(1);
    },
    SLOW,
  );
});
