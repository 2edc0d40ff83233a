// What the lab's software devices cannot show, from sysfs trees and port descriptions.
const { mkdirSync, mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { dirname, join } = require('node:path');
const { checkEnvironment, checkFork } = require('../../dist/lib/cli/doctor/environment');
const { examine } = require('../../dist/lib/cli/doctor/examine');
const {
  checkAddress,
  checkGids,
  checkPortState,
  checkStandby,
} = require('../../dist/lib/cli/doctor/ports');
const { redactor } = require('../../dist/lib/cli/doctor/thorough/redaction');
const { networkOf } = require('../../dist/lib/core/interfaces');
const { isOmniPath } = require('../../dist/lib/drivers/driver');
const { lacksFix } = require('../../dist/lib/drivers/rdma-core');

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

  test("finds its children and its bond by their hardware address, and not the other port's", () => {
    const ipoib = (last) => `80:00:02:08:fe:80:00:00:00:00:00:00:00:02:c9:03:00:01:02:${last}`;
    const sysfs = sysfsWith({
      'class/net/ib0/address': ipoib('01'),
      'class/net/ib1.8002/address': ipoib('02'),
      'class/net/bond0/address': ipoib('02'),
      'class/net/eth0/address': '00:02:c9:01:02:02',
    });
    const gids = [{ gid: 'fe80::2:c903:1:202' }];
    const assigned = [
      { name: 'ib0', address: '10.0.0.1' },
      { name: 'ib1.8002', address: 'fe80::9' },
      { name: 'ib1.8002', address: '10.0.2.1' },
      { name: 'bond0', address: '10.0.3.1' },
    ];
    expect(networkOf('mlx4_0', { ...port, gids }, sysfs, assigned)).toEqual({
      interfaces: ['bond0', 'ib1.8002'],
      addresses: ['10.0.2.1', '10.0.3.1', 'fe80::9%ib1.8002'],
    });
  });

  test('that stands by in a bond needs no address of its own', () => {
    const inBond = (state) =>
      sysfsWith({ 'class/net/ib1/bonding_slave/state': state, 'class/net/ib1/upper_bond0/mtu': 1 });
    const member = { ...port, interfaces: ['ib1'] };
    expect(checkStandby(member, inBond('backup'))).toEqual({
      status: 'ok',
      message: expect.stringContaining('ib1 stands by in bond0'),
    });
    expect(checkStandby(member, inBond('active'))).toBeUndefined();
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

test('an iWARP port has the VLANs above its interface, at any height, but no macvlan', () => {
  const sysfs = sysfsWith({
    'class/net/eth0/address': '02:00:00:00:00:01',
    'class/net/eth0/upper_eth0.5/mtu': 1,
    'class/net/eth0/upper_pod/mtu': 1,
    'class/net/eth0.5/uevent': 'DEVTYPE=vlan',
    'class/net/eth0.5/upper_eth0.5.6/mtu': 1,
    'class/net/eth0.5.6/uevent': 'DEVTYPE=vlan',
    'class/net/pod/address': '02:00:00:00:00:02',
  });
  const port = { port: 1, transport: 'iwarp', gids: [{ gid: '200:0:1::', interface: 'eth0' }] };
  expect(networkOf('cxgb4_0', port, sysfs, []).interfaces).toEqual(['eth0', 'eth0.5', 'eth0.5.6']);
});

test("a RoCE port does not take the address of a namesake of another namespace's interface", () => {
  const port = {
    port: 1,
    transport: 'roce',
    gids: [{ gid: '::ffff:10.0.0.2', interface: 'net1' }],
  };
  const addressesWith = (address) =>
    networkOf('mlx5_0', port, sysfsWith({}), [{ name: 'net1', address }]).addresses;
  expect(['10.0.0.1', '10.0.0.2'].map(addressesWith)).toEqual([[], ['10.0.0.2']]);
});

test('Omni-Path is told by its driver, under any name', () => {
  const sysfs = sysfsWith({
    ...omniPath('0'),
    'class/infiniband/ibp1/device/uevent': 'DRIVER=ib_qib',
  });
  expect(['opa0', 'ibp1'].map((name) => isOmniPath(name, sysfs))).toEqual([true, false]);
});

test('EFA gets one finding, which fails only if the machine has nothing else', async () => {
  const efa = { 'class/infiniband/efa_0/node_type': '7: unspecified' };
  const findingsOf = async (files) =>
    (await examine({ sysfs: sysfsWith(files) })).filter(({ device }) => device === 'efa_0');
  const finding = { check: 'transport', message: expect.stringContaining('is not supported') };
  expect(await findingsOf(efa)).toMatchObject([{ ...finding, status: 'fail' }]);
  const mixed = { ...efa, 'class/infiniband/mlx5_9/node_type': '1: CA' };
  expect(await findingsOf(mixed)).toMatchObject([{ ...finding, status: 'warn' }]);
});

test('a stable release of rdma-core has a fix from its backport on', () => {
  const releases = [
    [36, 9],
    [39, 2],
    [39, 3],
    [40, 0],
    [44, 0],
    [50, 0],
  ];
  expect(releases.filter((release) => lacksFix(44, { 39: 3, 40: 2 }, release))).toEqual([
    [36, 9],
    [39, 2],
    [40, 0],
  ]);
});

test('a kernel without copy-on-fork is a warning', () => {
  expect([true, false].map((copies) => checkFork(copies).status)).toEqual(['ok', 'warn']);
});

test.each([
  [{}, true, 44, undefined],
  [{ RDMAV_FORK_SAFE: '1' }, true, 50, 'unset RDMAV_FORK_SAFE'],
  [{ RDMAV_FORK_SAFE: '1' }, true, 51, undefined],
  [{ IBV_FORK_SAFE: '' }, false, 51, 'unset IBV_FORK_SAFE'],
  [{ RDMAV_FORK_SAFE: '0', MLX5_SINGLE_THREADED: '0' }, false, 44, undefined],
  [{ MLX5_SINGLE_THREADED: '1' }, true, 51, 'unset MLX5_SINGLE_THREADED'],
])('%j, with copy-on-fork %s and rdma-core %i, needs %s', (env, copies, major, command) => {
  const { status, fix } = checkEnvironment(env, copies, [major, 0]);
  expect([status, fix?.[0]]).toEqual([command ? 'warn' : 'ok', command]);
});

test('a report loses addresses, hardware in names and the home folder, and keeps versions', () => {
  const redact = redactor(['1.14.44.0', '10.0.0.1', '10.0.0.11', '::1', 'fe80::1'], '/home/ann');
  expect(
    [
      'Cannot connect to 10.0.0.11:7471 from 10.0.0.1, or to 10.0.0.11.',
      '[fe80::1%enx0002c9010203]:80 and ::ffff:10.0.0.1',
      '/home/ann/lib/libibverbs.so.1.14.44.0',
    ].map(redact),
  ).toEqual([
    'Cannot connect to <IPv4 1>:7471 from <IPv4 2>, or to <IPv4 1>.',
    '[<IPv6 3>%enx<4>]:80 and ::ffff:<IPv4 2>',
    '~/lib/libibverbs.so.1.14.44.0',
  ]);
});
