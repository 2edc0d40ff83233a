const { hostname, networkInterfaces } = require('node:os');
const { runSelfCheck, SELF_CHECKS } = require('../../dist/lib/cli/doctor/thorough/checks');
const { QueuePair } = require('../../dist/lib/verbs/queues/queue-pair');
const { anyDevice, eachDevice, eachDeviceButIwarp, eventually } = require('../support');
const { rdma, simulator, start, testLogic } = require('../support');
const { CLI, cli, cliJson, startCli } = require('../support/cli-runner');

/** A sixth of it is each check's deadline. */
const TIME = simulator ? '30s' : '2m';
/** It may read the checkout, wherever that is. The simulator's user cannot change. */
const ORDINARY_USER = [
  ...['prlimit', `--memlock=${8 * 2 ** 20}`],
  ...(process.getuid() === 0 ? ['setpriv', '--bounding-set=-ipc_lock'] : []),
  ...(simulator ? [] : ['--reuid=1000', '--regid=1000', '--clear-groups']),
  ...(simulator ? [] : ['--inh-caps=+dac_read_search', '--ambient-caps=+dac_read_search']),
];
const NEEDS = {
  'immediate-data': 'immediateData',
  atomics: 'atomics',
  srq: 'sharedReceiveQueues',
  'on-demand-paging': 'onDemandPaging',
  'window-type-1': 'memoryWindowsType1',
  'window-type-2': 'memoryWindowsType2',
  'rc-by-hand': 'unreliable',
  uc: 'unreliableConnected',
  ud: 'unreliableDatagram',
  multicast: 'multicast',
};
const ALWAYS = ['send', 'write', 'read', 'rejection', 'keep-alive', 'streams', 'memlock-limit'];

const doctor = (device) => [process.execPath, CLI, 'doctor', device, '--thorough', '-t', TIME];

jest.setTimeout(180_000);
afterEach(() => jest.restoreAllMocks());

eachDevice(({ device, capabilities }) => {
  testLogic(
    'an ordinary user with 8 MiB passes all that the device reports, and no more',
    async () => {
      const { code, stdout } = await start([...ORDINARY_USER, ...doctor(device), '--json']).exited;
      const { working, findings, versions, devices, selfChecks } = JSON.parse(stdout);
      // The library cannot mend what an old provider reports, so that must show.
      const isOld = findings.some(({ check, status }) => check === 'provider' && status === 'warn');
      const failures = isOld ? [{ check: 'immediate-data' }] : [];
      expect(selfChecks.filter(({ status }) => status === 'fail')).toMatchObject(failures);
      const statuses = Object.fromEntries(selfChecks.map(({ check, status }) => [check, status]));
      expect(Object.keys(statuses)).toEqual(Object.keys(SELF_CHECKS));
      const offered = Object.entries(NEEDS).map(([check, key]) => [
        check,
        capabilities[key] ? 'ok' : 'skip',
      ]);
      expect(statuses).toMatchObject({
        ...Object.fromEntries([...offered, ...ALWAYS.map((check) => [check, 'ok'])]),
        ...(isOld && { 'immediate-data': 'fail' }),
        'empty-read': 'ok',
        'dma-buf': 'skip',
      });
      expect([code, working, versions['rdma-core'], devices]).toMatchObject([
        failures.length,
        [device],
        expect.stringMatching(/^\d+\.\d+$/),
        [{ name: device, opened: { capabilities, limits: { maxQpWr: expect.any(Number) } } }],
      ]);
    },
  );
});

eachDeviceButIwarp(({ device }) => {
  test('without an address, checks join by hand or say that they need one', async () => {
    const target = { device, port: 1, addresses: [] };
    expect((await runSelfCheck('gather-lists', target)).status).toBe('ok');
    expect(await runSelfCheck('streams', target)).toEqual({
      status: 'skip',
      message: 'it needs an IP address',
    });
  });
});

anyDevice(({ device, host }) => {
  testLogic('a crash or a hang fails one check, in a report that is fit to publish', async () => {
    const NODE_OPTIONS = `--require ${JSON.stringify(require.resolve('../support/self-check-faults'))}`;
    const { code, stdout } = await start(doctor(device), {
      env: { ...process.env, NODE_OPTIONS },
    }).exited;
    // Each port has the same lines.
    expect([...new Set(stdout.match(/^ {2}FAIL +(?!immediate-data)\S.*/gm))]).toEqual([
      expect.stringMatching(/write +The process ended with SIGKILL. a provider has .* last word$/),
      expect.stringMatching(/read +It had not finished after/),
    ]);
    expect(stdout).toMatch(/^ {2}ok +streams /m);
    expect([code, stdout.match(/^```.*/gm)]).toEqual([1, ['```text', '```']]);
    expect(stdout).toMatch(/\n```\n\nRDMA works on .* [1-9] failed, \d+ not tried.*\n$/);
    const addresses = Object.values(networkInterfaces()).flatMap((each) =>
      each.map(({ address }) => address),
    );
    const words = stdout.split(/[\s%,[\]]+/);
    expect([hostname(), ...addresses].filter((secret) => words.includes(secret))).toEqual([]);
  });

  test('what there is no time for is not passed', async () => {
    const { selfChecks } = await cliJson(`doctor ${device} --thorough --time 1ms`);
    expect([...new Set(selfChecks.map(({ status, message }) => `${status}: ${message}`))]).toEqual([
      'skip: the time ran out',
    ]);
    expect((await cli('doctor --time 1s')).code).toBe(2);
  });

  testLogic('Ctrl-C ends the checks, and leaves no process behind', async () => {
    const running = startCli(`doctor ${device} --thorough`, { columns: 80 });
    await running.printed(/port 1: write/, 'stderr');
    expect(await running.interrupt()).toMatchObject({ code: 130, stdout: '' });
    await eventually(() => !process.getActiveResourcesInfo().includes('ProcessWrap'));
  });

  test.each([
    [
      'empty-write',
      'write',
      (write, local, remote) =>
        local.length > 0
          ? write(local, remote)
          : write(
              Buffer.of(1),
              new rdma.RemoteRegion({ address: remote.address, rkey: remote.rkey, length: 1 }),
            ),
      /changed bytes that were not its own/,
    ],
    ['gather-lists', 'send', (send, local) => send([local].flat()[0]), /delivered wrong bytes/],
    ['send', 'send', (send, local) => send(local.slice(0, local.length - 1)), /arrived as 0/],
  ])('%s notices a fault in %s', async (check, method, fault, message) => {
    const original = QueuePair.prototype[method];
    jest.spyOn(QueuePair.prototype, method).mockImplementation(function (local, remote) {
      return fault(original.bind(this), local, remote);
    });
    expect(await runSelfCheck(check, { device, port: 1, addresses: [host] })).toEqual({
      status: 'fail',
      message: expect.stringMatching(message),
    });
  });
});
