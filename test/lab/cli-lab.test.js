const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { BOOT_TIMEOUT, temporaryFolder } = require('./harness');

const ROOT = path.resolve(__dirname, '../..');
const DELAY_MS = 10;
const PLACES = ['192.0.2.1', '2001:db8:1::1', '198.51.100.1', '2001:db8:2::1'];

// For each address: the least time that a READ takes, and how many packets its link then dropped.
const PROGRAM = `
const { execFileSync } = require('node:child_process');
const { connect, listen } = require('node-rdma');

function drops(link) {
  return JSON.parse(execFileSync('tc', ['-s', '-j', 'qdisc', 'show', 'dev', link]))[0].drops;
}

async function measure(host) {
  const listener = await listen({ host, port: 0, timeout: 60000 });
  const accepting = listener.getRequest().then((conn) => conn.accept().then(() => conn));
  const client = await connect({ host, port: listener.address().port, timeout: 60000, ackTimeout: 14 });
  const server = await accepting;
  const table = server.pd.allocate(8192, { remoteRead: true });
  const copy = client.pd.allocate(8192);
  table.buffer.fill(host);
  const link = client.device === 'rxe0' ? 'roce0' : 'iwarp0';
  const before = drops(link);
  let fastest = Infinity;
  // At least ten, since another connection's packet can be dropped before the first.
  const goesOn = (reads) => reads === 0 || reads % 10 || drops(link) === before;
  for (let reads = 0; reads < 1000 && goesOn(reads); reads++) {
    const start = performance.now();
    await client.read(copy, table.remote);
    fastest = Math.min(fastest, performance.now() - start);
  }
  const intact = copy.buffer.equals(table.buffer);
  console.log(JSON.stringify({ host, fastest, dropped: drops(link) - before, intact }));
}

(async () => {
  for (const host of process.argv.slice(2)) await measure(host);
  process.exit();
})();
`;

const project = temporaryFolder();
const installed = path.join(project, 'node_modules/node-rdma');

const main = path.join(installed, 'dist/lib/cli/main.js');
let result;

// Then the guest, whose files are its own, stands in for a host that lacks two packages.
const SCRIPT = `
"$0" program.js ${PLACES.join(' ')}
rm -f /usr/bin/qemu-system-x86_64 /usr/bin/make
PATH=/nowhere XDG_CACHE_HOME=/run "$0" "$1" lab -- true 2> missing; echo "exit $?" >> missing
exit 7
`;

beforeAll(() => {
  // What an install has: the library and its addon, without the checkout's scripts.
  const copy = (from, to) =>
    fs.cpSync(path.join(ROOT, from), path.join(to, from), { recursive: true });
  for (const part of ['package.json', 'dist/lib', 'lib/lab/ibloop', 'build/Release/rdma.node'])
    copy(part, installed);
  copy('node_modules/commander', project);
  fs.writeFileSync(path.join(project, 'program.js'), PROGRAM);

  const options = `--kernel 6.12 --loss 3% --delay ${DELAY_MS}ms --timeout 4m`.split(' ');
  const command = ['sh', '-c', SCRIPT, process.execPath, main];
  result = spawnSync(process.execPath, [main, 'lab', ...options, '--', ...command], {
    cwd: project,
    encoding: 'utf8',
  });
}, BOOT_TIMEOUT);

test("an installed package runs the lab, and gives the command's exit status", () => {
  expect(result).toMatchObject({ status: 7 });
});

test.each(PLACES)('RDMA traffic to %s is delayed, loses packets, and arrives intact', (place) => {
  const lines = result.stdout.trim().split('\n');
  const measured = lines.map((line) => JSON.parse(line)).find(({ host }) => host === place);
  expect(measured.fastest).toBeGreaterThanOrEqual(2 * DELAY_MS);
  expect(measured.dropped).toBeGreaterThan(0);
  expect(measured.intact).toBe(true);
});

test.each([
  ['infiniband', 'ibloop0'],
  ['omnipath', 'hfi1_0'],
])(
  'an installed package has the fabric %s, with a second partition',
  (fabric, device) => {
    const command = [process.execPath, main, 'devices', '--json'];
    const { stdout } = spawnSync(process.execPath, [main, 'lab', '--fabric', fabric, ...command], {
      cwd: project,
      encoding: 'utf8',
    });
    const listed = JSON.parse(stdout).devices;
    const { transport, ports } = listed.find(({ name }) => name === device);
    expect(transport).toBe(fabric);
    expect(ports[0].addresses).toEqual(expect.arrayContaining(['203.0.113.1', '203.0.113.17']));
  },
  BOOT_TIMEOUT,
);

test('what is missing to boot and to build the image is named in one command', () => {
  expect(fs.readFileSync(path.join(project, 'missing'), 'utf8')).toMatch(
    /apt-get install --no-install-recommends qemu-system-x86 make\nexit 125\n$/,
  );
});
