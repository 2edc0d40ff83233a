// The faults are real, and some cannot be undone, so they get a guest of their own.
const fs = require('node:fs');
const path = require('node:path');
const { CLI } = require('../support/cli-runner');
const { BOOT_TIMEOUT, runScript, temporaryFolder } = require('./harness');

// `doctor NAME` leaves its report in a file, and `fix NAME` runs the commands in that report.
// Only those undo a fault, save the provider's, so each report also judges the fixes before it.
const SCRIPT = `
doctor() { name=$1; shift; "$@" "$NODE" "$CLI" doctor > $name; echo "exit $?" >> $name; }
fix() { eval "$(sed -n 's/^ *$ //p' $1 | sed 's/^sudo //')"; }
# It may read any file, wherever the checkout is, but write only what others may.
as_user='setpriv --reuid 1000 --regid 1000 --clear-groups
  --inh-caps +dac_read_search --ambient-caps +dac_read_search'
ulimit -l unlimited

rdma link delete rxe0
rdma link delete siw0
doctor device
fix device
rdma link add siw0 type siw netdev iwarp0

mv /etc/libibverbs.d/siw.driver /tmp
doctor provider
"$NODE" "$CLI" devices > devices 2>&1; echo "exit $?" >> devices
mv /tmp/siw.driver /etc/libibverbs.d

chmod 600 /dev/infiniband/uverbs*
doctor permission $as_user
fix permission

ulimit -l 64
doctor memlock $as_user
fix memlock

ip address flush dev roce0
ip address flush dev iwarp0 scope global
doctor address $as_user
sed -i '/dev roce0/s,ADDRESS/PREFIX,192.0.2.1/24,; s,ADDRESS/PREFIX,198.51.100.1/24,' address
fix address

echo +rdma > /sys/fs/cgroup/cgroup.subtree_control
mkdir -p /sys/fs/cgroup/parent/child
echo $$ > /sys/fs/cgroup/parent/child/cgroup.procs
echo 'rxe0 hca_object=2' > /sys/fs/cgroup/parent/rdma.max
ip link set iwarp0 down
rm /dev/infiniband/rdma_cm
doctor several
fix several

doctor healed $as_user
`;

const cwd = temporaryFolder();
const report = (name) => fs.readFileSync(path.join(cwd, name), 'utf8');
const failures = (name) => report(name).match(/(?<=^ {2}FAIL {2})\S+/gm) ?? [];

beforeAll(async () => {
  const env = { ...process.env, NODE: process.execPath, CLI };
  const result = await runScript(SCRIPT, { cwd, env, kernel: '6.12', timeout: 300_000 });
  expect(result).toMatchObject({ status: 0 });
}, BOOT_TIMEOUT);

test('no device', () => {
  expect(failures('device')).toEqual(['devices']);
  expect(report('device')).toMatch(
    /There is no RDMA device[^]*RDMA cannot work here: 1 failure.\nexit 3/,
  );
});

test('no provider, for one of two devices', () => {
  expect(failures('provider')).toEqual(['provider']);
  expect(report('provider')).toMatch(
    /no provider for siw0.\n +\$ apt-get install .*ibverbs-providers\n/,
  );
  expect(report('provider')).toMatch(/RDMA works on rxe0: 1 failure.\nexit 1/);
  expect(report('devices')).toMatch(/^rxe0 [^]*siw0 is left out.* no provider[^]*exit 1/m);
});

test('device nodes that the user cannot open', () => {
  expect(failures('permission')).toEqual(['device-node', 'device-node']);
  expect(report('permission')).toMatch(
    /User 1000 may not open \S+uverbs0, which has mode 600.*\n +\$ sudo chmod[^]*exit 3/,
  );
});

test('a low memlock limit', () => {
  expect(failures('memlock')).toEqual(['memlock']);
  expect(report('memlock')).toMatch(/may pin only 64 KiB[^]*LimitMEMLOCK[^]*exit 3/);
});

test('an interface with no address, and one with only a link-local address', () => {
  expect(failures('address')).toEqual(['address']);
  expect(report('address')).toMatch(/FAIL +address +The interface roce0 has no IP address/);
  expect(report('address')).toMatch(/warn +address +iwarp0 has only the link-local address/);
  expect(report('address')).toMatch(/RDMA works on siw0: 1 failure and 1 warning.\nexit 1/);
});

test("a missing node, a parent cgroup's limit and a port that is down, all in one run", () => {
  expect(failures('several')).toEqual(['device-node', 'cgroup']);
  expect(report('several')).toMatch(
    /rdma_cm is missing[^]*only 2 of 2 objects[^]*warn +port +Port 1 is down[^]*exit 3/,
  );
});

test('after the commands that it suggested, every check passes for an ordinary user', () => {
  expect(report('healed')).toMatch(/\nRDMA works on rxe0 and siw0.\nexit 0\n$/);
});
