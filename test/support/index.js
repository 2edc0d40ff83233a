/** For device tests: the devices to run on, and a check after each test that nothing is left. */
require('./channels'); // Its hook must close them before the one below counts what is left.
const { startCounting } = require('./objects');
const { onlyIf } = require('./only-if');
const processes = require('./processes');
const toolkit = require('./toolkit');

const { rdma, kernelObjects, eventually, isFullRun, simulator } = toolkit;

startCounting();

/** 'infiniband' or 'omnipath' in a lab that has such a device, which is then the only target. */
const fabric = process.env.RDMA_LAB && !simulator ? process.env.RDMA_LAB_FABRIC : undefined;

const labHasSiw = (process.env.RDMA_LAB_KERNEL || '6.12')
  .split(',')
  .every((each) => each === '6.12');

function findTargets() {
  if (simulator) {
    return [
      { device: 'sim_roce0', host: '192.0.2.1', host6: '2001:db8:1::1' },
      { device: 'sim_iwarp0', host: '198.51.100.1', host6: '2001:db8:2::1' },
    ];
  }
  if (fabric) {
    const device = fabric === 'omnipath' ? 'hfi1_0' : 'ibloop0';
    // The addresses of ports 1 and 2, for each P_Key index.
    const partitions = [
      ['203.0.113.1', '203.0.113.2'],
      ['203.0.113.17', '203.0.113.18'],
    ];
    const addresses = { host: '203.0.113.1', host6: '2001:db8:3::1', linkLocal: 'fe80::3%ib0' };
    return [{ device, ...addresses, partitions, peerPort: 2 }];
  }
  if (process.env.RDMA_LAB) {
    const all = [
      { device: 'rxe0', host: '192.0.2.1', host6: '2001:db8:1::1', linkLocal: 'fe80::1%roce0' },
      { device: 'siw0', host: '198.51.100.1', host6: '2001:db8:2::1', linkLocal: 'fe80::2%iwarp0' },
    ];
    return labHasSiw ? all : all.slice(0, 1);
  }
  const host = process.env.RDMA_TEST_ADDRESS;
  if (!host) throw new Error('Device tests need the lab (npm test) or RDMA_TEST_ADDRESS.');
  const lookUp = `require(${JSON.stringify(require.resolve('../..'))})
    .resolve({ host: process.argv[1], port: 1 })
    .then((conn) => { console.log(conn.device); return conn.close(); })`;
  const device = require('node:child_process').execFileSync(process.execPath, ['-e', lookUp, host]);
  return [{ device: String(device).trim(), host }];
}

const opened = [];

const targets = findTargets().map((target) => {
  const info = rdma.listDevices().find(({ name }) => name === target.device);
  if (info === undefined) throw new Error(`The device ${target.device} is missing.`);
  const context = rdma.openDevice(target.device);
  opened.push(context.close());
  const { transport, capabilities } = context;
  const onPeer = (address) => (processes.hasSecondHost ? address.replace(/1$/, '2') : address);
  const peer = { peerHost: onPeer(target.host), peerHost6: target.host6 && onPeer(target.host6) };
  return { ...target, ...peer, transport, capabilities, iwarp: transport === 'iwarp' };
});

/** Under emulation, only a full run has the time to repeat what no driver affects. */
const repeatsOn = (target) => isFullRun || simulator !== undefined || target === targets[0];

/** For what the device plays no part in, and is slow in a guest. `npm test` has it on the simulator. */
const testLogic = isFullRun || simulator ? test : test.skip;

/** For what is slow in a guest, and repeats a behaviour that a quicker test has. */
const testInFull = isFullRun ? test : test.skip;

/**
 * Beside the target, `defineTests` gets `testOnce`: a `test` for what no driver affects. On a device
 * that `filter` refuses, the tests are reported as skipped.
 */
function eachDevice(defineTests, filter = () => true) {
  for (const target of targets) {
    const testOnce = repeatsOn(target) ? test : test.skip;
    const define = filter(target) ? describe : describe.skip;
    define(target.device, () => defineTests({ ...target, testOnce }));
  }
}

/** For a group of tests that no driver affects. */
const anyDevice = (defineTests) => eachDevice(defineTests, repeatsOn);

/** For what the iWARP protocol lacks, and for what makes siw's kernel driver panic. */
const eachDeviceButIwarp = (defineTests) => eachDevice(defineTests, ({ iwarp }) => !iwarp);

function eachDeviceWith(capability, defineTests) {
  eachDevice(defineTests, ({ capabilities }) => capabilities[capability]);
}

/** As `anyDevice`, among those that have the capability. */
function anyDeviceWith(capability, defineTests) {
  const able = targets.filter(({ capabilities }) => capabilities[capability]);
  eachDevice(
    defineTests,
    (target) => able.includes(target) && (repeatsOn(target) || target === able[0]),
  );
}

/** For what needs the two ports and the partitions of the lab's InfiniBand or Omni-Path device. */
function onFabric(defineTests) {
  eachDevice(defineTests, () => fabric);
}

/** For tests that add, delete or wire up devices of rxe or siw. */
function withoutFabric(defineTests) {
  onlyIf(!fabric, defineTests);
}

const owned = [];

/** Closes it after the test. */
function own(resource) {
  owned.push(resource);
  return resource;
}

async function pair(host, options) {
  const { client, server } = await toolkit.connectedPair(host, options);
  return { client: own(client), server: own(server) };
}

const holdings = () => ({
  ...kernelObjects(),
  budget: Object.values(rdma.budget.usage()).map(({ used }) => used),
});

let baseline;

/** For after adding or deleting a device, which has kernel objects of its own. */
function takeBaseline() {
  baseline = holdings();
}

beforeAll(() => Promise.all(opened).then(takeBaseline));

afterEach(async () => {
  await processes.stopProcesses();
  await Promise.all(owned.splice(0).map((resource) => resource.close({ timeout: 0 })));
  rdma.budget.set({ queuePairs: null, pinnedBytes: null, queueBytes: null });
  try {
    await eventually(() => expect(holdings()).toEqual(baseline), 15_000);
  } catch (error) {
    takeBaseline(); // One leak fails one test.
    throw error;
  }
  if (simulator) expect(simulator.takeViolations()).toEqual([]);
});

module.exports = {
  ...toolkit,
  ...processes,
  anyDevice,
  anyDeviceWith,
  eachDevice,
  eachDeviceButIwarp,
  eachDeviceWith,
  fabric,
  labHasSiw,
  onFabric,
  own,
  pair,
  takeBaseline,
  targets,
  testInFull,
  testLogic,
  withoutFabric,
};
