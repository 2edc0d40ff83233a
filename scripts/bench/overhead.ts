/** Benchmark A: the binding's own cost, through the real addon and the public API, on the stand-in. */
import { createRequire } from 'node:module';
import { GCProfiler } from 'node:v8';
import { openDevice, type QueuePair, type StandaloneQueuePairOptions } from '../../lib';
import { alternate, handOver, ratioOf, type Sample, type Table } from './report';

const ROUNDS = 101;
/** Runs are short and many, so that a busy neighbour slows all contenders alike. */
const OPERATIONS = 256_000;
const GC_FREE_OPERATIONS = 10_000_000;
const SIZE = 64;
const DEPTH = 32;

const { empty, cLoop } = createRequire(__filename)(process.argv[2]) as {
  empty: () => void;
  cLoop: (operations: number) => void;
};

const context = openDevice('stand_in0');
const pd = context.createProtectionDomain();
const local = pd.allocate(4096);
const { remote } = pd.allocate(4096, { remoteWrite: true });

async function looped(options?: StandaloneQueuePairOptions): Promise<QueuePair> {
  const qp = await pd.createQueuePair(options);
  await qp.connect(qp.endpoint);
  return qp;
}

function emptyCalls(operations: number): void {
  for (let i = 0; i < operations; i++) empty();
}

const counter = { completed: 0 };

function countCompletion(_id: number, status: number): void {
  if (status === 0) counter.completed++;
}

function postAndPoll(qp: QueuePair, depth: number): void {
  for (let id = 0; id < depth; id++) qp.postWrite(id, local, 0, SIZE, remote, 0);
  qp.poll();
}

function postWrites(qp: QueuePair, depth: number, operations: number): void {
  qp.onCompletion = countCompletion;
  counter.completed = 0;
  for (let posted = 0; posted < operations; posted += depth) postAndPoll(qp, depth);
  if (counter.completed !== operations)
    throw new Error(`${counter.completed} of ${operations} completed`);
}

/** `DEPTH` loops that each await one write after another. */
async function promiseWrites(qp: QueuePair, polled: boolean, operations: number): Promise<void> {
  const slice = local.slice(0, SIZE);
  let running = DEPTH;
  const lanes = Array.from({ length: DEPTH }, async () => {
    for (let i = 0; i < operations / DEPTH; i++) await qp.write(slice, remote);
    running--;
  });
  while (polled && running > 0) {
    qp.poll();
    await Promise.resolve();
  }
  await Promise.all(lanes);
}

/** The same loops on promises that nothing but an array stands behind: V8's share of their cost. */
async function barePromises(operations: number): Promise<void> {
  const waiting: (() => void)[] = [];
  let [count, running] = [0, DEPTH];
  const write = (): Promise<void> => new Promise((resolve) => (waiting[count++] = resolve));
  const lanes = Array.from({ length: DEPTH }, async () => {
    for (let i = 0; i < operations / DEPTH; i++) await write();
    running--;
  });
  while (running > 0) {
    for (let i = 0; i < count; i++) waiting[i]();
    count = 0;
    await Promise.resolve();
  }
  await Promise.all(lanes);
}

/** Neighbours differ, so no two share their checks. */
function postMixedWrites(qp: QueuePair, operations: number): void {
  const slices = [local.slice(0), local.slice(0)];
  for (let posted = 0; posted < operations; posted += DEPTH) {
    for (let id = 0; id < DEPTH; id++) qp.postWrite(id, slices[id & 1], 0, SIZE, remote, 0);
    qp.poll();
  }
}

function nanosecondsEach(run: (operations: number) => void | Promise<void>): () => Promise<number> {
  return async () => {
    const start = performance.now();
    await run(OPERATIONS);
    return ((performance.now() - start) * 1e6) / OPERATIONS;
  };
}

function collectionsDuring(run: () => void): number {
  const profiler = new GCProfiler();
  globalThis.gc!();
  profiler.start();
  run();
  return profiler.stop().statistics.length;
}

async function ownCost(qp: QueuePair): Promise<Table> {
  const eventDriven = await looped();
  const times = await alternate(ROUNDS, {
    empty: nanosecondsEach(emptyCalls),
    c: nanosecondsEach(cLoop),
    batched: nanosecondsEach((operations) => postWrites(qp, DEPTH, operations)),
    mixed: nanosecondsEach((operations) => postMixedWrites(qp, operations)),
    bare: nanosecondsEach(barePromises),
    single: nanosecondsEach((operations) => postWrites(qp, 1, operations)),
    promises: nanosecondsEach((operations) => promiseWrites(qp, true, operations)),
    events: nanosecondsEach((operations) => promiseWrites(eventDriven, false, operations)),
  });
  const row = (work: string, ns: Sample, atMost?: number, depth?: number): Table['rows'][0] => {
    const value = ratioOf(ns, times.empty);
    const row = {
      '64-byte writes': work,
      'ns each': ns,
      'empty calls': atMost ? { value, atMost } : value,
    };
    if (depth === undefined) return row;
    const collections = collectionsDuring(() => postWrites(qp, depth, GC_FREE_OPERATIONS));
    return { ...row, 'GCs in 10 million': { value: collections, atMost: 0 } };
  };
  return {
    title: `A. The binding's own cost, post to completion: median (range) of ${ROUNDS}`,
    rows: [
      row('an empty N-API call', times.empty),
      row('a C loop, 32 in flight', times.c),
      row('`postWrite`, 32 in flight', times.batched, 4, DEPTH),
      row('the same, alternating between two slices', times.mixed),
      row('`postWrite`, one at a time', times.single, 10, 1),
      row('promises alone, with no binding', times.bare),
      row('promises, 32 in flight', times.promises, 15),
      row('promises, 32 in flight, woken by events', times.events),
    ],
  };
}

/** Emulation would hide any growth in the binding's own cost, so that is measured here. */
async function growth(qp: QueuePair): Promise<Table> {
  const withQueuePairs = (count: number) => async (): Promise<number> => {
    const idle = await Promise.all(Array.from({ length: count - 1 }, () => looped()));
    const time = await nanosecondsEach((operations) => postWrites(qp, DEPTH, operations))();
    await Promise.all(idle.map((each) => each.close()));
    return time;
  };
  const times = await alternate(11, {
    10: withQueuePairs(10),
    100: withQueuePairs(100),
    1000: withQueuePairs(1000),
  });
  return {
    title: 'A. The same for `postWrite`, among idle queue pairs: median (range) of 11',
    rows: Object.entries(times).map(([count, ns]) => ({
      'queue pairs': count,
      'ns each': ns,
      growth: { value: ratioOf(ns, times[10]), atMost: 1.2 },
    })),
  };
}

async function main(): Promise<Table[]> {
  const qp = await looped({ manual: true });
  const tables = [await ownCost(qp), await growth(qp)];
  await context.close();
  return tables;
}

handOver(main());
