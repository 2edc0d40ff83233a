const { randomBytes } = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { BOOT_TIMEOUT, startLab, temporaryFolder } = require('./harness');

// One boot, which leaves its findings as files in the shared folder.
const SCRIPT = `
cat /sys/class/infiniband/rxe0/ports/1/gids/[1-3] > gids
rdma link > devices
ip -json address > links
getent hosts rxe0.lab siw0.lab > hosts
stat -c %a /dev/infiniband/* > modes
stat -f -c %T /sys/fs/cgroup > cgroup
ls /sys/module > modules
echo "$(id -u) $RDMA_LAB $PWD" > identity
printf %s "$AWKWARD" > variable
printf '[%s]' "$@" > arguments
cat "$OUTSIDE/visible" > seen
echo changed > "$OUTSIDE/visible" && echo new > "$OUTSIDE/new" && cat "$OUTSIDE/visible" "$OUTSIDE/new" > overlay
for address in 192.0.2.1 198.51.100.1; do
  rping -s -a $address -C 1 > /dev/null 2>&1 &
  until rdma resource show cm_id | grep -q "LISTEN.*$address"; do sleep 0.1; done
  rping -c -a $address -C 1 -V > /dev/null 2>&1; echo $? >> pings
done
echo '<4>WARNING: CPU: 0 PID: 1 at a test' > /dev/kmsg
setsid sleep 1000 &
cat /dev/stdin > input
touch copying
head -c 300000 input > /dev/stderr
cat input
exit 42
`;

const cwd = temporaryFolder("lab test, it's é-");
const outside = temporaryFolder();
const labTemp = temporaryFolder();
const input = randomBytes(3 << 20);
const found = (name) => fs.readFileSync(path.join(cwd, name), 'utf8').trim();
const hostsBefore = fs.readFileSync('/etc/hosts', 'utf8');
let result;

beforeAll(async () => {
  fs.writeFileSync(path.join(outside, 'visible'), 'original');
  const lab = startLab(['sh', '-c', SCRIPT, 'sh', '', "a 'b' $c", 'é\n'], {
    cwd,
    env: { ...process.env, OUTSIDE: outside, TMPDIR: labTemp, RDMA_LAB_KERNEL: '6.12' },
    prelude: `export AWKWARD="$(printf '\\377\\201\\001\\n\\047$x')"`,
  });
  lab.child.stdin.on('error', () => {}).end(input);
  // A reader that lags makes the output pile up all the way back to the guest.
  lab.child.stdout.pause();
  while (lab.child.exitCode === null && !fs.existsSync(path.join(cwd, 'copying'))) await sleep(100);
  await sleep(1000);
  lab.child.stdout.resume();
  result = await lab.ended;
}, BOOT_TIMEOUT);

test('the exit status comes back, though a background process remains', () => {
  expect(result.status).toBe(42);
});

test('standard input, output and error carry every byte, separately', () => {
  expect(fs.readFileSync(path.join(cwd, 'input')).equals(input)).toBe(true);
  expect(result.stdout.equals(input)).toBe(true);
  expect(result.stderr.includes(input.subarray(0, 300000))).toBe(true);
});

test('the command runs as root in the working folder, with its arguments and environment', () => {
  expect(found('identity')).toBe(`0 1 ${cwd}`);
  expect(found('arguments')).toBe("[][a 'b' $c][é\n]");
  expect(fs.readFileSync(path.join(cwd, 'variable'), 'latin1')).toBe("\xff\x81\x01\n'$x");
});

test('both devices are ready from the start, and carry traffic', () => {
  expect(found('gids').split('\n')).toEqual([
    '0000:0000:0000:0000:0000:ffff:c000:0201',
    '2001:0db8:0001:0000:0000:0000:0000:0001',
    'fe80:0000:0000:0000:0000:0000:0000:0001',
  ]);
  expect(found('devices')).toMatch(
    /rxe0\/1 state ACTIVE .* roce0\s+link siw0\/1 state ACTIVE .* iwarp0/,
  );
  expect(new Set(found('modes').split('\n'))).toEqual(new Set(['666']));
  expect(found('pings')).toBe('0\n0');
});

test('the links have their addresses and names, and there is no network card', () => {
  const links = JSON.parse(found('links')).filter(
    ({ ifname }) => !/^(lo|dummy0|bond0)$/.test(ifname),
  );
  const summary = links.map(({ ifname, mtu, addr_info }) =>
    [ifname, mtu, ...addr_info.map(({ local, prefixlen }) => `${local}/${prefixlen}`)].join(' '),
  );
  expect(summary).toEqual([
    'roce0 4200 192.0.2.1/24 2001:db8:1::1/64 fe80::1/64',
    'iwarp0 4200 198.51.100.1/24 2001:db8:2::1/64 fe80::2/64',
  ]);
  expect(found('hosts').split(/\s+/)).toEqual([
    '192.0.2.1',
    'rxe0.lab',
    '198.51.100.1',
    'siw0.lab',
  ]);
});

test('cgroups and the modules for fault injection are there', () => {
  expect(found('cgroup')).toBe('cgroup2fs');
  expect(found('modules').split('\n')).toEqual(
    expect.arrayContaining(['veth', 'dummy', 'sch_netem', '8021q', 'macvlan', 'bonding']),
  );
});

test("the host's other files are visible, and writes to them are dropped", () => {
  expect(found('seen')).toBe('original');
  expect(found('overlay')).toBe('changed\nnew');
  expect(fs.readFileSync(path.join(outside, 'visible'), 'utf8')).toBe('original');
  expect(fs.readFileSync('/etc/hosts', 'utf8')).toBe(hostsBefore);
});

test('a kernel warning is printed', () => {
  expect(result.stderr.toString('latin1')).toMatch(
    /kernel warned:\n.*WARNING: CPU: 0 PID: 1 at a test/,
  );
});

test('no temporary files remain', () => {
  expect(fs.readdirSync(labTemp)).toEqual([]);
});
