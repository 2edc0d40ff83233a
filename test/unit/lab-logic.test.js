const { execFileSync } = require('node:child_process');
const { findKernelRelease } = require('../../dist/lib/lab/apt');
const { guestEnvironment } = require('../../dist/lib/lab/environment');
const { qemuArguments } = require('../../dist/lib/lab/guest');
const { requirePackages } = require('../../dist/lib/lab/host');
const { runInLab } = require('../../dist/lib/lab');
const { isShareable } = require('../../dist/lib/lab/job');
const { findCrash, findWarnings } = require('../../dist/lib/lab/kernel-log');
const { quote, scriptBytes } = require('../../dist/lib/lab/shell');

test.each([
  [[], {}, /command must be/],
  ['ls', {}, /command must be/],
  [['a\0b'], {}, /without NUL/],
  [
    ['true'],
    { kernel: '5.4' },
    /kernel must be one of '6.12', '6.1', 'latest', 'arm64'; got '5.4'/,
  ],
  [['true'], { accelerator: 'hvf' }, /accelerator must be one of/],
  [['true'], { hosts: 3 }, /hosts must be an integer from 1 to 2/],
  [['true'], { kernel: ['6.1', '6.12'] }, /kernel names 2 kernels, but hosts is 1/],
  [['true'], { hosts: 2, kernel: ['6.1', '5.4'] }, /kernel must be one of/],
  [['true'], { fabric: 'roce' }, /fabric must be one of 'infiniband', 'omnipath'/],
  [['true'], { fabric: 'omnipath', kernel: '6.1' }, /fabric needs Linux 6.12/],
  [['true'], { fabric: 'infiniband', hosts: 2 }, /fabric lies within one guest/],
  [['true'], { cpus: 0 }, /cpus must be an integer/],
  [['true'], { memory: '4G' }, /memory \(MiB\) must be an integer/],
  [['true'], { timeout: Infinity }, /timeout must be an integer/],
  [['true'], { loss: 101 }, /loss \(percent\) must be a number from 0 to 100/],
  [['true'], { delay: '5ms' }, /delay \(ms\) must be a number/],
  [['true'], { cwd: __filename }, /cwd must be a folder/],
])('runInLab(%j, %j) is refused before anything boots', async (command, options, message) => {
  await expect(runInLab(command, options)).rejects.toThrow(message);
});

test('missing packages are named', () => {
  const packages = [
    { debian: 'dash', program: 'sh' },
    { debian: 'absent', program: 'no-such-program' },
  ];
  expect(() => requirePackages(packages)).toThrow(
    /apt-get install --no-install-recommends absent$/,
  );
});

test('a shell reads back every byte of a quoted word', () => {
  const word = Buffer.from(Array.from({ length: 255 }, (_, index) => index + 1));
  expect(execFileSync('sh', { input: scriptBytes(`printf %s ${quote(word)}`) })).toEqual(word);
});

describe('the environment', () => {
  test('gains the system folders and RDMA_LAB', () => {
    const entries = guestEnvironment({ PATH: '/sbin:/bin', UNSET: undefined }, Buffer.alloc(0));
    expect(entries.map(String)).toEqual(['PATH=/sbin:/bin:/usr/sbin', 'RDMA_LAB=1']);
  });

  test('keeps bytes that are not UTF-8, unless the variable has changed since', () => {
    const atStartUp = Buffer.from('KEPT=\xff\0CHANGED=\xff\0', 'latin1');
    const [kept, changed] = guestEnvironment({ KEPT: '\ufffd', CHANGED: 'new' }, atStartUp);
    expect([kept.toString('latin1'), String(changed)]).toEqual(['KEPT=\xff', 'CHANGED=new']);
  });
});

test('only folders that the guest does not need for itself are shared', () => {
  const shared = ['/tmp', '/system', '/run/user/1000', '/dev/shm/work'];
  const reserved = ['/', '/run', '/dev', '/proc/1', '/sys'];
  expect([...shared, ...reserved].filter(isShareable)).toEqual(shared);
});

test('QEMU gets the root read-only, and commas in the shared folder doubled', () => {
  const machine = { image: '/image', accelerator: 'tcg', cpus: 1, memory: 256 };
  const shares = qemuArguments({ ...machine, sharedFolder: '/a,b' }).filter((word) =>
    word.startsWith('local,'),
  );
  expect(shares).toEqual([
    expect.stringMatching(/path=\/,.*readonly=on/),
    expect.stringMatching(/path=\/a,,b,.*readonly=off/),
  ]);
});

test.each([
  [undefined, []],
  [
    2,
    [
      expect.stringMatching(/^socket,id=eth0,fd=\d+$/),
      expect.stringMatching(/^socket,id=eth1,fd=\d+$/),
    ],
  ],
])('host %s reaches no network but inherited sockets', (host, expected) => {
  const words = qemuArguments({ image: '/image', accelerator: 'tcg', cpus: 1, memory: 256, host });
  expect(words.filter((_, index) => words[index - 1] === '-netdev')).toEqual(expected);
  expect(words[words.indexOf('-nic') + 1]).toBe('none');
});

test('only an emulated processor goes without protection keys', () => {
  const processorUnder = (accelerator) => {
    const words = qemuArguments({ image: '/image', accelerator, cpus: 1, memory: 256 });
    return words[words.indexOf('-cpu') + 1];
  };
  expect(['kvm', 'tcg'].map(processorUnder)).toEqual(['max', 'max,-pku,-erms,-la57']);
});

describe('the kernel package', () => {
  const offering = (...releases) => ({
    dependenciesOf: async () => releases.map((release) => `linux-image-${release}`),
  });
  const debian12 = offering('6.1.0-59-amd64', '6.12.122+deb12-amd64');
  const debian13 = offering('6.12.48+deb13-amd64');

  test('is the one of the series asked for', async () => {
    expect(await findKernelRelease(debian12, '6.1')).toBe('6.1.0-59-amd64');
    expect(await findKernelRelease(debian12, '6.12')).toBe('6.12.122+deb12-amd64');
    expect(await findKernelRelease(debian13, '6.12')).toBe('6.12.48+deb13-amd64');
  });

  test('is never one of another series', async () => {
    await expect(findKernelRelease(debian13, '6.1')).rejects.toThrow('apt offers no Linux 6.1 ');
  });
});

describe('the kernel log', () => {
  const log = (...lines) => lines.map((line) => `[   12.345678] ${line}\r\n`).join('');

  test.each([
    'BUG: kernel NULL pointer dereference, address: 0000000000000008',
    'kernel BUG at lib/list_debug.c:29!',
    'Oops: general protection fault, probably for non-canonical address',
    'Internal error: Oops: 0000000096000004 [#1]  SMP',
    'Kernel panic - not syncing: Fatal exception',
  ])('shows a crash in "%s"', (line) => {
    expect(findCrash(log('list_add corruption', line, 'Call Trace:'))).toMatch(
      /list_add corruption[^]*Call Trace:$/,
    );
  });

  test("shows none in a program's fault or in a warning", () => {
    const lines = ['traps: node[90] general protection fault ip:1', 'DEBUG: x', 'WARNING: CPU: 0'];
    expect(findCrash(log(...lines))).toBeUndefined();
  });

  test('gives each warning up to the end of its trace', () => {
    const warning = ['WARNING: CPU: 1 PID: 9 at siw_cm.c', 'Call Trace:', '---[ end trace 0 ]---'];
    const expected = log(...warning)
      .replaceAll('\r', '')
      .trimEnd();
    expect(findWarnings(log(...warning, 'unrelated', ...warning))).toEqual([expected, expected]);
  });
});
