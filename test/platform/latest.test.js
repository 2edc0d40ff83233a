// Without this, the stage could fall back to the host's libraries, and still pass.
const { release } = require('node:os');
const { rdmaCoreRelease } = require('../../dist/lib/drivers/rdma-core');
const { rdma } = require('../support');

test('the guest has Linux 7.3, rdma-core 65 and Node 26 or later', () => {
  rdma.listDevices();
  expect(release().localeCompare('7.3', 'en', { numeric: true })).toBe(1);
  expect(rdmaCoreRelease()[0]).toBeGreaterThanOrEqual(65);
  expect(parseInt(process.versions.node)).toBeGreaterThanOrEqual(26);
});
