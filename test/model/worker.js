/**
 * `node worker.js FIRST COUNT REPEATS`, on the simulated devices: runs the scenarios of COUNT seeds
 * REPEATS times over, and prints a line of JSON for each failure and one for the totals.
 */
const rdma = require('../..');
const { describe, generate, HUGE_MESSAGE } = require('./generate');
const { untilNone } = require('./patience');
const { Scenario, Thrown } = require('./scenario');

const simulator = require(process.env.RDMA_SIMULATOR);

const MIB = 1 << 20;
/** The simulated devices keep to the memlock limit, which is 8 MiB for most users. */
const MAY_PIN = rdma.budget.usage().pinnedBytes.limit;
/** Scenarios spend most of their time waiting, so this many run at once. */
const OVERLAP = Math.max(1, Math.min(48, Math.floor(MAY_PIN / (16 * MIB))));
const HAS_ROOM_FOR_HUGE_MESSAGES = MAY_PIN >= 1024 * MIB;
/** What concerns the whole process is checked after this many, when nothing is running. */
const ROUND = 256;
const EXIT_PATIENCE_MS = 10_000;

const totals = { scenarios: 0, programs: 0, connections: 0, operations: 0, messages: 0 };
const processFaults = [];
const contexts = new Map();

const print = (record) => console.log(JSON.stringify(record));

process.on('uncaughtException', (thrown) => {
  if (thrown instanceof Thrown) thrown.onUncaught();
  else processFaults.push(['uncaught exception', String(thrown?.stack ?? thrown)]);
});
process.on('unhandledRejection', (reason) => {
  processFaults.push(['unhandled rejection', String(reason?.stack ?? reason)]);
});
process.on('warning', ({ stack }) => processFaults.push(['warning', stack]));

function contextOf(device) {
  if (!contexts.has(device)) contexts.set(device, rdma.openDevice(device));
  return contexts.get(device);
}

async function runScenario(seed) {
  const plan = generate(seed);
  if (plan.sharing.pool?.size === HUGE_MESSAGE && !HAS_ROOM_FOR_HUGE_MESSAGES) return;
  const scenario = new Scenario(plan, { simulator, contextOf });
  const faults = await scenario.run().catch((error) => [['error code', error.stack]]);
  for (const [key, count] of Object.entries(scenario.counts)) totals[key] += count;
  if (faults.length > 0) print({ first: seed, count: 1, faults, programs: describe(plan) });
}

function countResources() {
  const { pd, mr, mw, cq, qp, srq, cm_id } = simulator.objects();
  const charges = Object.entries(rdma.budget.usage()).map(([name, { used }]) => [name, used]);
  return { pd, mr, mw, cq, qp, srq, cm_id, ...Object.fromEntries(charges) };
}

function leftSince(before) {
  return Object.entries(countResources())
    .filter(([name, count]) => count !== before[name])
    .map(([name, count]) => ['leak', `${name} went from ${before[name]} to ${count}`]);
}

async function runRound(seeds) {
  const before = countResources();
  const queue = seeds.values();
  const runQueue = async () => {
    for (const seed of queue) await runScenario(seed);
  };
  await Promise.all(Array.from({ length: OVERLAP }, runQueue));
  const faults = [];
  for (const context of contexts.values()) {
    const { queuePairs } = context.stats();
    if (queuePairs > 0) faults.push(['leak', `${context.name} has ${queuePairs} queue pairs`]);
    context.destroy();
  }
  contexts.clear();
  faults.push(...(await untilNone(() => leftSince(before))), ...processFaults.splice(0));
  faults.push(...simulator.takeViolations().map((text) => ['violation', text]));
  return faults;
}

async function main(first, count, repeats) {
  const seeds = Array.from({ length: count * repeats }, (_, i) => first + (i % count));
  for (let start = 0; start < seeds.length; start += ROUND) {
    const round = seeds.slice(start, start + ROUND);
    simulator.reseed(first + start);
    const faults = await runRound(round);
    const range = repeats > 1 ? { first, count } : { first: round[0], count: round.length };
    if (faults.length > 0) print({ ...range, faults });
  }
  print({ totals });

  // This timer holds nothing, so it fires only if something else does.
  setTimeout(() => {
    const holders = process.getActiveResourcesInfo().join(', ') || 'the addon';
    print({ first, count, faults: [['leak', `the process is held open by ${holders}`]] });
    process.exit(1);
  }, EXIT_PATIENCE_MS).unref();
  process.once('beforeExit', () => {
    if (processFaults.length > 0) print({ first, count, faults: processFaults });
  });
}

main(...process.argv.slice(2).map(Number)).catch((error) => {
  console.error(error);
  process.exit(1);
});
