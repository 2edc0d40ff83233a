// What the lab's software devices cannot show, from sysfs trees and port descriptions.
const { mkdirSync, mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { dirname, join } = require('node:path');
const { examine } = require('../../dist/lib/cli/doctor/examine');
const { checkAddress, checkGids, checkPortState } = require('../../dist/lib/cli/doctor/ports');
const { networkOf } = require('../../dist/lib/core/interfaces');

const root = mkdtempSync(join(tmpdir(), 'cli-sysfs-'));
afterAll(() => rmSync(root, { recursive: true }));

function sysfsWith(files) {
  const sysfs = mkdtempSync(join(root, 'host-'));
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(sysfs, path)), { recursive: true });
    writeFileSync(join(sysfs, path), `${text}\n`);
  }
  return sysfs;
}

async function findingOf(wanted, files) {
  return (await examine({ sysfs: sysfsWith(files) })).find(({ check }) => check === wanted);
}

const omniPath = (capMask) => ({
  'class/infiniband/opa0/device/uevent': 'DRIVER=hfi1',
  'module/hfi1/parameters/cap_mask': capMask,
  'module/hfi1/taint': 'OE',
});

test("hfi1's TID RDMA is a warning, with its cost and the mask that turns it off", async () => {
  const { device, status, message, fix } = await findingOf('tid-rdma', omniPath('0x4c09a01cbba'));
  expect([device, status]).toEqual(['opa0', 'warn']);
  // 23,552 bytes for each of 127 + 27 and 8,448 + 27 slots, plus the queues.
  expect(message).toMatch(/takes 3\.5\d MiB .* default depth, and 19\d MiB at a depth of 8448/);
  const [, mask] = /options hfi1 cap_mask=(\w+)/.exec(fix[0]);
  expect(mask).toBe('0x4c09a01cb9a');
  expect(await findingOf('tid-rdma', omniPath(mask))).toMatchObject({ status: 'ok' });
});

test('other devices get no word about TID RDMA', async () => {
  const files = { 'class/infiniband/mlx5_9/device/uevent': 'DRIVER=mlx5_core' };
  expect(await findingOf('tid-rdma', files)).toBeUndefined();
});

test('only the modules that are missing are named', async () => {
  const { status, fix } = await findingOf('modules', omniPath('0'));
  expect([status, fix]).toEqual([
    'fail',
    [expect.stringMatching(/modprobe -a ib_uverbs rdma_ucm$/)],
  ]);
});

test("with no device, a NIC's own RDMA module is preferred to a software device", async () => {
  const nic = { 'class/net/eth1/device/uevent': 'DRIVER=mlx5_core' };
  expect((await findingOf('devices', nic)).fix).toEqual([
    expect.stringMatching(/modprobe mlx5_ib$/),
  ]);
  const tried = await findingOf('devices', { ...nic, 'module/mlx5_ib/refcnt': '0' });
  expect(tried.fix.join()).toMatch(/modprobe rdma_rxe,.*rdma link add rxe0 type rxe netdev/);
});

describe('an InfiniBand port', () => {
  const port = { port: 2, transport: 'infiniband', gids: [], interfaces: [], addresses: [] };

  test('finds its IPoIB interface', () => {
    const net = 'class/infiniband/mlx4_0/device/net';
    const sysfs = sysfsWith({ [`${net}/ib0/dev_port`]: 0, [`${net}/ib1/dev_port`]: 1 });
    expect(networkOf('mlx4_0', port, sysfs).interfaces).toEqual(['ib1']);
  });

  test('that stays in init needs a subnet manager, but fails only if it is the last', () => {
    const waiting = { ...port, state: 'init' };
    expect(checkPortState(waiting, false)).toMatchObject({
      status: 'fail',
      fix: [expect.stringMatching(/start opensm$/)],
    });
    expect(checkPortState(waiting, true).status).toBe('warn');
  });

  test('can do without an address, but not without a GID', () => {
    expect([checkAddress(port).status, checkGids(port).status]).toEqual(['warn', 'fail']);
  });
});
