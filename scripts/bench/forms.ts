/** The forms that benchmark A times, each written as a program would write it. */
import type { MemorySlice, ProtectionDomain, QueuePair, RemoteRegion } from '../../lib';

export const SIZE = 64;
export const DEPTH = 32;
export const RANGES = 1024;

export interface Memory {
  local: MemorySlice;
  remote: RemoteRegion;
  /** Each of these arrays has `DEPTH` different slices. */
  slices: MemorySlice[];
  remotes: RemoteRegion[];
}

export function allocateMemory(pd: ProtectionDomain): Memory {
  const bytes = RANGES * SIZE * 2;
  const local = pd.allocate(bytes);
  const { remote } = pd.allocate(bytes, { remoteWrite: true });
  const offsets = Array.from({ length: DEPTH }, (_, index) => index * SIZE);
  const slices = offsets.map((offset) => local.slice(offset, SIZE));
  return { local, remote, slices, remotes: offsets.map((offset) => remote.slice(offset, SIZE)) };
}

const counter = { completed: 0 };

export function countCompletion(_id: number, status: number): void {
  if (status === 0) counter.completed++;
}

/** Repeats a batch of `size` operations, each of which must give `each` completions. */
export function inBatches(batch: () => void, size: number, each = 1): (operations: number) => void {
  return (operations) => {
    counter.completed = 0;
    for (let posted = 0; posted < operations; posted += size) batch();
    if (counter.completed === operations * each) return;
    throw new Error(`${counter.completed} of ${operations * each} completions came.`);
  };
}

export function sameSlices(qp: QueuePair, { local, remote }: Memory, depth: number): void {
  for (let id = 0; id < depth; id++) qp.postWrite(id, local, 0, SIZE, remote, 0);
  qp.poll();
}

export function differentSlices(qp: QueuePair, { slices, remotes }: Memory): void {
  for (let id = 0; id < DEPTH; id++) qp.postWrite(id, slices[id], 0, SIZE, remotes[id], 0);
  qp.poll();
}

export function withImmediate(qp: QueuePair, { local, remote }: Memory): void {
  for (let id = 0; id < DEPTH; id++) qp.postWrite(id, local, 0, SIZE, remote, id * SIZE, id);
  qp.poll();
}

export function receivesAndSends(qp: QueuePair, { local }: Memory): void {
  for (let id = 0; id < DEPTH; id++) qp.postRecv(id, local, id * SIZE, SIZE);
  for (let id = 0; id < DEPTH; id++) qp.postSend(id, local, DEPTH * SIZE, SIZE);
  qp.poll();
}

/** Runs `DEPTH` loops, each of which awaits one operation after another. */
export async function inLanes(
  operations: number,
  start: (lane: number) => Promise<unknown>,
): Promise<void> {
  const lane = async (_: unknown, index: number): Promise<void> => {
    for (let i = 0; i < operations / DEPTH; i++) await start(index);
  };
  await Promise.all(Array.from({ length: DEPTH }, lane));
}

/** Runs the same loops on promises with no binding behind them, to show V8's share of the cost. */
export async function barePromises(operations: number): Promise<void> {
  const waiting: ((value?: unknown) => void)[] = [];
  let count = 0;
  const lanes = inLanes(operations, () => new Promise((resolve) => (waiting[count++] = resolve)));
  while (count > 0) {
    for (let i = 0; i < count; i++) waiting[i]();
    count = 0;
    await Promise.resolve();
  }
  await lanes;
}

export async function sendsAndMessages(qp: QueuePair, operations: number): Promise<void> {
  const buffer = Buffer.alloc(SIZE);
  const sent = inLanes(operations, () => qp.send(buffer));
  let bytes = 0;
  for await (const { data } of qp.messages()) {
    bytes += data.length;
    if (bytes === operations * SIZE) break;
  }
  await sent;
}

/** A gap follows each range, so that no two ranges merge. */
const ranges = Array.from({ length: RANGES }, (_, i) => [2 * i * SIZE, 2 * i * SIZE, SIZE]).flat();

export async function manyRanges(
  qp: QueuePair,
  { local, remote }: Memory,
  operations: number,
): Promise<void> {
  for (let done = 0; done < operations; done += RANGES) await qp.writeMany(local, remote, ranges);
}
