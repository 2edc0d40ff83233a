import { randomFillSync } from 'node:crypto';
import type { Connection } from '../..';
import { Latencies, type LatencySummary } from '../latency';
import { formatSize } from '../units';
import type { Driver, Operation } from './driver';

export interface Step {
  operation: string;
  size: number;
  depth: number;
  /** Milliseconds for latency, and again for bandwidth. */
  time: number;
}

export interface Measurement {
  operation: string;
  size: number;
  latencyUs: LatencySummary;
  operations: number;
  seconds: number;
  operationsPerSecond: number;
  bytesPerSecond: number;
}

/** The share of `time` for which each measurement first runs uncounted. */
const WARM_UP = 0.2;

export function plannedTime(time: number): number {
  return 2 * time * (1 + WARM_UP);
}

/** A timer ends the work, which is cheaper than reading the clock for each operation. */
async function during<T>(
  time: number,
  signal: AbortSignal,
  work: (goesOn: () => boolean) => Promise<T>,
): Promise<T> {
  let going = !signal.aborted;
  const stop = (): void => void (going = false);
  const timer = setTimeout(stop, time);
  signal.addEventListener('abort', stop);
  try {
    return await work(() => going);
  } finally {
    clearTimeout(timer);
    signal.removeEventListener('abort', stop);
  }
}

/** Times `run`, which keeps `depth` operations in flight while `goesOn()`, and gives their number. */
export async function time(
  { operation, size, depth, time }: Step,
  signal: AbortSignal,
  run: (depth: number, goesOn: () => boolean) => Promise<number>,
): Promise<Measurement> {
  const warmedUp = async <T>(work: (goesOn: () => boolean) => Promise<T>): Promise<T> => {
    await during(time * WARM_UP, signal, work);
    return during(time, signal, work);
  };
  const never = (): boolean => false;
  const latencies = await warmedUp(async (goesOn) => {
    const samples = new Latencies();
    do {
      const start = performance.now();
      await run(1, never);
      samples.record(performance.now() - start);
    } while (goesOn());
    return samples;
  });
  const [operations, seconds] = await warmedUp(async (goesOn) => {
    const start = performance.now();
    const count = await run(depth, goesOn);
    return [count, (performance.now() - start) / 1000];
  });
  return {
    operation,
    size,
    latencyUs: latencies.summary()!,
    operations,
    seconds,
    operationsPerSecond: operations / seconds,
    bytesPerSecond: (operations * size) / seconds,
  };
}

/** Measures one verb at one size, and checks the bytes that it moved. */
export async function measure(
  conn: Connection,
  driver: Driver,
  step: Step,
  signal: AbortSignal,
): Promise<Measurement> {
  const { size } = step;
  const operation = step.operation as Operation;
  const [source, sink] = [driver.source.slice(0, size), driver.sink.slice(0, size)];
  randomFillSync(source.buffer);
  if (operation === 'read') await conn.write(source, driver.remote);
  const measurement = await time(step, signal, (depth, goesOn) =>
    driver.run({ operation, size, depth, goesOn }),
  );
  if (operation !== 'read') await conn.read(sink, driver.remote);
  if (sink.buffer.equals(source.buffer)) return measurement;
  throw new Error(`The bytes of a ${operation} of ${formatSize(size)} arrived changed.`);
}
