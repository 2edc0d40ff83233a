const { mkdtempSync } = require('node:fs');
const { join } = require('node:path');
const { environmentFor } = require('../../dist/lib/simulator/environment');
const { anyDevice, inChild, own, rdma, rdmaChannel, patternOf } = require('../support');
const { pinnedByProcess } = require('../../dist/lib/core/memlock');

anyDevice(({ device, host }) => {
  test('on arm64, the budget counts the 16 KiB pages that the kernel pins', async () => {
    const pd = own(rdma.openDevice(device)).createProtectionDomain();
    const pinned = () => [rdma.budget.usage().pinnedBytes.used, pinnedByProcess()];
    const before = pinned();
    const region = pd.allocate(16384 + 1);
    await pd.register(region.buffer.subarray(4090, 4100));
    expect(process.arch).toBe('arm64');
    expect(pinned()).toEqual(before.map((bytes) => bytes + 3 * 16384));
  });

  test('a channel carries a request that is too large for its packets', async () => {
    const onRequest = (request) => Buffer.from(request);
    const server = own(await rdmaChannel.listenChannels({ host, port: 0, onRequest }));
    const channel = own(await rdmaChannel.connectChannel({ host, port: server.address().port }));
    const request = patternOf(2 ** 20 + 1);
    expect((await channel.request(request)).equals(request)).toBe(true);
  });
});

test("the prebuild's simulator carries a message", async () => {
  const folder = join(__dirname, '../../prebuilds/linux-arm64/simulator');
  const env = { ...process.env, ...environmentFor(folder, mkdtempSync('/run/sim-'), {}, {}) };
  const scenario = async ({ echoServer, rdma, roundTrip }, host) => {
    const server = await echoServer(host);
    const conn = await rdma.connect({ host, port: server.port });
    return roundTrip(conn, conn.device).finally(() => Promise.all([conn.close(), server.close()]));
  };
  expect(await inChild(scenario, '192.0.2.1', { env })).toBe('sim_roce0');
});
