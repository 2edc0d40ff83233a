// The guest becomes a bare runner: no device, link, RDMA module or librdmacm, and a user with sudo.
const fs = require('node:fs');
const path = require('node:path');
const { cacheFolder } = require('../../dist/lib/lab/image-cache');
const { cacheKey, recipeFor } = require('../../dist/lib/lab/recipe');
const { CLI } = require('../support/cli-runner');
const { textOf } = require('../support/manual');
const { BOOT_TIMEOUT, runScript, temporaryFolder } = require('./harness');

const [, STEP] = /- run: npx node-rdma (soft-roce.*)/.exec(textOf('docs/lab.md'));

const SCRIPT = `set -e
# The user may read any file, wherever the checkout is, but write only what others may.
as_user='setpriv --reuid 65534 --regid 65534 --clear-groups
  --inh-caps +dac_read_search --ambient-caps +dac_read_search'
cli() { name=$1; shift; $as_user "$NODE" "$CLI" "$@" > $name.out 2> $name.err || echo "exit $?" >> $name.out; }
echo 'nobody ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/runner

rdma link delete rxe0
rdma link delete siw0
ip link delete roce0
rmmod siw rdma_rxe rdma_ucm rdma_cm iw_cm ib_cm ib_uverbs ib_core dummy
ls /sys/class /sys/module > before
cli refused ${STEP}

# The guest has no network, so a stand-in for apt puts back what is taken away here.
mkdir /run/packages
mv /usr/lib/x86_64-linux-gnu/librdmacm.so* /run/packages
(cd /run/packages; /run/lab/busybox cpio -id 'modules/*' < "$INITRD")
rm /etc/os-release
echo ID=ubuntu > /etc/os-release
cat > /usr/local/sbin/apt-get << 'END'
#!/bin/sh -e
cd /run/packages
for word; do case $word in
  librdmacm1) mv librdmacm.so* /usr/lib/x86_64-linux-gnu ;;
  linux-modules-extra-$(uname -r))
    mkdir -p /lib/modules/$(uname -r)
    for file in modules/*; do mv $file /lib/modules/$(uname -r)/\${file#*-}; done
    depmod 2> /dev/null ;;
esac; done
END
chmod +x /usr/local/sbin/apt-get

cli first ${STEP}
cli doctor doctor --json
cli again ${STEP}

rdma link delete rxe0
rdma link add rxe0 type rxe netdev lo
cli taken ${STEP}
`;

const cwd = temporaryFolder();
const read = (name) => fs.readFileSync(path.join(cwd, name), 'utf8');

beforeAll(async () => {
  const INITRD = path.join(cacheFolder(), cacheKey(recipeFor('6.12')), 'initrd');
  const env = { ...process.env, NODE: process.execPath, CLI, INITRD };
  const result = await runScript(SCRIPT, { cwd, env, kernel: '6.12', timeout: 300_000 });
  expect(result).toEqual({ status: 0, stdout: '', stderr: expect.any(String) });
}, BOOT_TIMEOUT);

test('the documented step takes a bare runner to a device that carries data', () => {
  expect(read('before')).not.toMatch(/infiniband|rdma_|ib_core/);
  expect(read('first.err')).toMatch(/apt-get -qq install .* librdmacm1 linux-modules-extra-6\.12/);
  expect(read('first.out')).toBe('192.0.2.1\n');
  expect(JSON.parse(read('doctor.out')).working).toEqual(['rxe0']);
});

test('a second run changes nothing', () => {
  expect([read('again.out'), read('again.err')]).toEqual(['192.0.2.1\n', '']);
});

test('a kernel without the module is a failure that names the other ways', () => {
  expect(read('refused.out')).toBe('exit 1\n');
  expect(read('refused.err')).toMatch(
    /modprobe -a rdma_rxe .*` failed.*node-rdma sim or node-rdma lab/,
  );
});

test('a device of that name on another link is left alone', () => {
  expect(read('taken.out')).toBe('exit 1\n');
  expect(read('taken.err')).toMatch(/rxe0 exists, but is not on the link roce0/);
});
