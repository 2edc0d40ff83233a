const { mkdirSync, mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { dirname, join } = require('node:path');
const { estimateQueuePairMemory } = require('../..');
const { native } = require('../../dist/lib/core/native');
const { adviseOnDepth } = require('../../dist/lib/drivers/queue-memory');

const MIB = 2 ** 20;
const LUSTRE = { maxSendWr: 8448, sharedCq: true };
const root = mkdtempSync(join(tmpdir(), 'sysfs-'));
afterAll(() => rmSync(root, { recursive: true }));

function omniPathSysfs({ capMask, taint = '' }) {
  const sysfs = mkdtempSync(join(root, 'host-'));
  const files = {
    'class/infiniband/opa0/device/uevent': 'DRIVER=hfi1\nPCI_ID=8086:24F0',
    'module/hfi1/parameters/cap_mask': capMask,
    'module/hfi1/taint': taint,
  };
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(sysfs, path)), { recursive: true });
    writeFileSync(join(sysfs, path), `${text}\n`);
  }
  return sysfs;
}

const TID_RDMA_ON = { capMask: '0x4c09a01cbba' };
const estimate = (host, options) =>
  estimateQueuePairMemory({
    sysfs: omniPathSysfs(host),
    kernel: '3.10.0-1160.el7',
    ...LUSTRE,
    ...options,
  });

test("an older hfi1 driver with TID RDMA takes the Lustre server's 182 MiB for each queue pair", () => {
  const { bytes, model, parts } = estimate(TID_RDMA_ON);
  expect([model, parts.tidRdma]).toEqual(['hfi1-tid-rdma-preallocated', 190_924_800]);
  expect(Math.floor(parts.tidRdma / MIB)).toBe(182);
  expect(((parts.tidRdma + parts.tidRdmaFlowArrays) / MIB).toFixed(1)).toBe('190.4');
  expect(bytes).toBe(parts.queues + parts.tidRdma + parts.tidRdmaFlowArrays);
});

test('a current driver is charged its worst case of about 135 MiB', () => {
  const { bytes, model } = estimate(TID_RDMA_ON, { kernel: '6.12.1' });
  expect([model, Math.floor(bytes / MIB)]).toEqual(['hfi1-tid-rdma', 135]);
});

test('an out-of-tree driver counts as an older one', () => {
  const { model } = estimate({ ...TID_RDMA_ON, taint: 'OE' }, { kernel: '6.12.1' });
  expect(model).toBe('hfi1-tid-rdma-preallocated');
});

test.each([
  ['bit 5 clear', { capMask: '0x4c09a01cb9a' }, {}],
  ['a mask that cannot be read', { capMask: 'garbage' }, {}],
  ['an unreliable queue pair', TID_RDMA_ON, { type: 'ud' }],
])('with %s, TID RDMA costs nothing', (_, host, options) => {
  const { bytes, parts } = estimate(host, options);
  expect([parts.tidRdma, Math.floor(bytes / MIB)]).toEqual([0, 1]);
});

test('each further segment costs an hfi1 send slot 32 bytes', () => {
  const queues = (maxSendSge) => estimate({ capMask: '0' }, { maxSendWr: 126, maxSendSge }).bytes;
  expect(queues(9) - queues(1)).toBe(128 * 8 * 32);
});

test('an unknown device gets the default model', () => {
  const { bytes, model } = estimateQueuePairMemory({ device: 'mlx5_0', sysfs: root });
  expect([model, bytes]).toEqual(['default', 4096 + 128 * 128 + 128 * 32 + 256 * 64]);
});

test('a refusal names the depth that would fit, and the setting to turn off', () => {
  const sysfs = omniPathSysfs(TID_RDMA_ON);
  const cost = (maxSendWr) => estimateQueuePairMemory({ sysfs, kernel: '4.18', maxSendWr }).bytes;
  const advice = adviseOnDepth('hfi1-tid-rdma-preallocated', (depth) => cost(depth) <= 16 * MIB);
  const depth = Number(/to (\d+) or less/.exec(advice)[1]);
  expect([cost(depth) <= 16 * MIB, cost(depth + 1) <= 16 * MIB]).toEqual([true, false]);
  expect(advice).toMatch(/TID RDMA off.*cap_mask/);
});

test('with pages of 64 KiB, each small ring takes a whole page', () => {
  const addon = native();
  const { pageSize } = addon;
  addon.pageSize = 65536;
  try {
    const { parts } = estimateQueuePairMemory({ sysfs: root, maxSendWr: 8, maxRecvWr: 8 });
    expect(parts).toMatchObject({ queues: 4096 + 2 * 65536, completionQueue: 65536 });
  } finally {
    addon.pageSize = pageSize;
  }
});
