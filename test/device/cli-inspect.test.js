const { checkTransfer } = require('../../dist/lib/cli/doctor/transfer');
const sysfs = require('../../dist/lib/core/sysfs');
const { driverOf } = require('../../dist/lib/drivers/driver');
const { quirksOf } = require('../../dist/lib/drivers/quirks');
const { anyDevice, eachDeviceButIwarp, failureOf, own, rdma } = require('../support');
const { cli, cliJson, startServer } = require('../support/cli-runner');

anyDevice(({ device, host, transport }) => {
  test('devices gives the port, its address and its GIDs', async () => {
    const { code, devices } = await cliJson(`devices ${device}`);
    expect([code, devices]).toMatchObject([
      0,
      [rdma.listDevices().find(({ name }) => name === device)],
    ]);
    const port = devices[0].ports.find(({ addresses }) => addresses.includes(host));
    expect(port).toMatchObject({ state: 'active', transport, rate: expect.any(Number) });

    const { stdout } = await cli('devices');
    const cells = `${device} +${port.port} +\\S+ +active +${port.rate} Gb/s +${port.mtu}`;
    expect(stdout).toMatch(RegExp(`^${cells} +${port.interfaces[0]} +${port.addresses[0]}$`, 'm'));
    for (const { gid } of port.gids) expect(stdout).toContain(gid);
  });

  test("a typo in a device's name is a usage error", async () => {
    for (const command of ['devices', 'doctor']) {
      const { code, stderr } = await cli(`${command} ${device}x`);
      expect([code, stderr]).toEqual([2, expect.stringContaining(`Did you mean ${device}?`)]);
    }
  });

  test('a device, an interface and an address stand for one another', async () => {
    const [{ ports }] = (await cliJson(`devices ${device}`)).devices;
    const [name] = ports.find(({ addresses }) => addresses.includes(host)).interfaces;
    for (const words of [name, host, `--device ${name}`, `-d ${host} ${device}`]) {
      expect((await cliJson(`devices ${words}`)).devices).toMatchObject([{ name: device }]);
    }
    const server = await startServer('ping', `--device ${name}`);
    expect(server.address).toBe(`${host}:${server.port}`);
    for (const words of [`${host} --device ${device}`, `${name} --source ${name}`]) {
      expect(await cliJson(`ping ${words} -p ${server.port} -c 1`)).toMatchObject({
        code: 0,
        device,
      });
    }
    await server.interrupt();
    expect(await cli(`ping ${host} --device lo`)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(`${device} (${name}`),
    });
  });

  test('doctor makes every check, and finds the device working', async () => {
    const { code, stdout } = await cli(`doctor ${device}`);
    const passed = Array.from(stdout.matchAll(/^ {2}ok +(\S+)/gm), (match) => match[1]);
    const checks =
      'libraries modules device-node memlock devices fork environment cgroup port address gids transfer';
    expect(passed).toEqual(expect.arrayContaining(checks.split(' ')));
    const isOld = transport !== 'iwarp' && quirksOf(driverOf(device)).reportsImmediateSendAsWrite;
    expect(stdout).toMatch(isOld ? /^ {2}warn +provider/m : /^ {2}ok +provider/m);
    expect([code, stdout]).toEqual([0, expect.stringContaining(`RDMA works on ${device}`)]);
  });

  test('a transfer that goes through another device proves nothing', async () => {
    expect(await checkTransfer('other0', { port: 1, addresses: [host] })).toMatchObject({
      status: 'fail',
      message: expect.stringContaining(`leads to ${device}`),
    });
  });
});

eachDeviceButIwarp(({ device }) => {
  test('without an address, the transfer joins its queue pairs by hand', async () => {
    expect(await checkTransfer(device, { port: 1, addresses: [] })).toEqual({
      status: 'ok',
      message: expect.stringContaining('joined by hand'),
    });
  });
});

describe('a device that sysfs describes as it does EFA', () => {
  const names = rdma.listDevices().map(({ name }) => name);
  afterEach(() => jest.restoreAllMocks());

  function disguise(devices) {
    const { readText } = sysfs;
    const files = devices.map((name) => `/sys/class/infiniband/${name}/node_type`);
    jest
      .spyOn(sysfs, 'readText')
      .mockImplementation((path) => (files.includes(path) ? '7: unspecified' : readText(path)));
  }

  test('is listed as unsupported, and can only be queried', async () => {
    disguise([names[0]]);
    expect((await cli('devices')).stdout).toMatch(RegExp(`^${names[0]} +1 +unsupported `, 'm'));
    const context = own(rdma.openDevice(names[0]));
    expect(context.query().transport).toBe('unsupported');
    expect((await failureOf(() => context.createProtectionDomain())).code).toBe(
      'ERR_RDMA_UNSUPPORTED',
    );
  });

  test('is never the default', async () => {
    disguise(names.slice(0, -1));
    expect(own(rdma.openDevice()).name).toBe(names.at(-1));
    jest.restoreAllMocks();
    disguise(names);
    for (const attempt of [() => rdma.openDevice(), () => rdma.listen({ port: 0 })]) {
      expect(await failureOf(attempt)).toMatchObject({
        code: 'ERR_RDMA_NO_DEVICE',
        message: expect.stringContaining('EFA'),
      });
    }
  });
});
