/** Benchmark A: the binding's own cost, through the real addon and the public API, on the stand-in. */
import { spawn } from 'node:child_process';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { GCProfiler } from 'node:v8';
import { openDevice, type QueuePair, type StandaloneQueuePairOptions } from '../../lib';
import { ROOT } from '../helper-addon';
import * as forms from './forms';
import { DEPTH, inBatches, inLanes, SIZE } from './forms';
import { alternate, handOver, ratioOf, type Table } from './report';

const ROUNDS = 101;
/** Runs are short and many, so that a busy neighbour slows all contenders alike. */
const OPERATIONS = 102_400;
const PYVERBS_OPERATIONS = 6400;
const GC_FREE_OPERATIONS = 10_240_000;
const BUSY_QUEUE_PAIRS = 100;

type Run = (operations: number) => void | Promise<void>;

interface Form {
  run: Run;
  /** The target, as a multiple of an empty call's time. */
  atMost?: number;
  allocatesNothing?: boolean;
}

const { empty, cLoop } = createRequire(__filename)(process.argv[2]) as {
  empty: () => void;
  cLoop: (operations: number) => void;
};

const context = openDevice('stand_in0');
const pd = context.createProtectionDomain();
const memory = forms.allocateMemory(pd);

async function looped(options?: StandaloneQueuePairOptions): Promise<QueuePair> {
  const qp = await pd.createQueuePair(options);
  await qp.connect(qp.endpoint);
  qp.onCompletion = forms.countCompletion;
  return qp;
}

function emptyCalls(operations: number): void {
  for (let i = 0; i < operations; i++) empty();
}

async function allForms(qp: QueuePair): Promise<Record<string, Form>> {
  const woken = await looped();
  const receiving = await looped({ messages: { size: SIZE, count: 2 * DEPTH } });
  const busy = await Promise.all(
    Array.from({ length: BUSY_QUEUE_PAIRS }, () => looped({ manual: true })),
  );
  const serveAll = (): void => busy.forEach((each) => forms.differentSlices(each, memory));
  const { local, remote, slices } = memory;
  const buffer = Buffer.alloc(SIZE);
  const { signal } = new AbortController();
  const posted = (atMost: number | undefined, run: Run): Form => ({
    run,
    atMost,
    allocatesNothing: true,
  });
  const awaited = (atMost: number, start: (lane: number) => Promise<void>): Form => ({
    run: (operations) => inLanes(operations, start),
    atMost,
  });
  return {
    'a C loop': { run: cLoop },
    '`postWrite`, the same slices': posted(
      3,
      inBatches(() => forms.sameSlices(qp, memory, DEPTH), DEPTH),
    ),
    '`postWrite`, 32 different slices': posted(
      5,
      inBatches(() => forms.differentSlices(qp, memory), DEPTH),
    ),
    'the same, on 100 queue pairs in turn': posted(
      undefined,
      inBatches(serveAll, BUSY_QUEUE_PAIRS * DEPTH),
    ),
    '`postWrite` with immediate data': posted(
      5,
      inBatches(() => forms.withImmediate(qp, memory), DEPTH),
    ),
    '`postWrite`, one at a time': posted(
      10,
      inBatches(() => forms.sameSlices(qp, memory, 1), 1),
    ),
    '`postRecv` and `postSend`, together': posted(
      10,
      inBatches(() => forms.receivesAndSends(qp, memory), DEPTH, 2),
    ),
    '`writeMany`, for each of 1,024 ranges': {
      run: (operations) => forms.manyRanges(woken, memory, operations),
      atMost: 2.5,
    },
    'a promise, with no binding': { run: forms.barePromises },
    '`await write(slice, remote)`': awaited(25, (lane) => woken.write(slices[lane], remote)),
    '`await write(local.slice(…), remote.slice(…))`': awaited(35, (lane) =>
      woken.write(local.slice(lane * SIZE, SIZE), remote.slice(lane * SIZE, SIZE)),
    ),
    '`await write(buffer, remote)`': awaited(35, () => woken.write(buffer, remote)),
    '`await write(slice, remote, { signal })`': awaited(35, (lane) =>
      woken.write(slices[lane], remote, { signal }),
    ),
    '`send(buffer)`, and its arrival in `messages()`': {
      run: (operations) => forms.sendsAndMessages(receiving, operations),
      atMost: 80,
    },
  };
}

/** Starts pyverbs on the same stand-in, in a process that waits for its turn. */
function startPyverbs(): { measure: () => Promise<number>; stop: () => void } {
  const script = join(ROOT, 'scripts/bench/pyverbs_writes.py');
  const child = spawn('/usr/bin/python3', [script], { stdio: ['pipe', 'pipe', 'inherit'] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const measure = async (): Promise<number> => {
    child.stdin.write(`${PYVERBS_OPERATIONS}\n`);
    const line = await lines.next();
    if (line.done) throw new Error('pyverbs has ended.');
    return Number(line.value);
  };
  return { measure, stop: () => child.stdin.end() };
}

function nanosecondsEach(run: Run): () => Promise<number> {
  return async () => {
    const start = performance.now();
    await run(OPERATIONS);
    return ((performance.now() - start) * 1e6) / OPERATIONS;
  };
}

function collectionsDuring(run: Run): number {
  const profiler = new GCProfiler();
  globalThis.gc!();
  profiler.start();
  void run(GC_FREE_OPERATIONS);
  return profiler.stop().statistics.length;
}

async function ownCost(qp: QueuePair): Promise<Table> {
  const all = await allForms(qp);
  const pyverbs = startPyverbs();
  const unit = 'an empty N-API call';
  const times = await alternate<string>(ROUNDS, {
    [unit]: nanosecondsEach(emptyCalls),
    ...Object.fromEntries(
      Object.entries(all).map(([name, { run }]) => [name, nanosecondsEach(run)]),
    ),
    'pyverbs, `post_send` and `poll`': pyverbs.measure,
  });
  pyverbs.stop();
  const rows = Object.entries(times).map(([name, ns]): Table['rows'][0] => {
    const { run, atMost, allocatesNothing } = all[name] ?? {};
    const value = ratioOf(ns, times[unit]);
    const row = { form: name, 'ns each': ns, 'empty calls': atMost ? { value, atMost } : value };
    if (!allocatesNothing) return row;
    return { ...row, 'GCs in 10 million': { value: collectionsDuring(run), atMost: 0 } };
  });
  return {
    title: `A. The binding's own cost for ${SIZE} bytes, ${DEPTH} in flight: median (range) of ${ROUNDS}`,
    rows,
  };
}

/** Emulation would hide any growth in the binding's own cost, so that is measured here. */
async function growth(qp: QueuePair): Promise<Table> {
  const withQueuePairs = (count: number) => async (): Promise<number> => {
    const idle = await Promise.all(Array.from({ length: count - 1 }, () => looped()));
    const time = await nanosecondsEach(
      inBatches(() => forms.sameSlices(qp, memory, DEPTH), DEPTH),
    )();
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
