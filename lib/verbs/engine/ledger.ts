/**
 * Every Work of the thread, by the slot in its `wr_id`. A slot's generation never repeats while a
 * completion could linger, so one that outlives its queue pair finds nothing.
 */
import { Work, type WorkOwner, WorkState } from './work';

/** Keeps a generation a small integer, which V8 is quickest with. */
export const GENERATION_MASK = 0x3fff_ffff;

const works: (Work | undefined)[] = [];
const vacant: { slot: number; generation: number }[] = [];

export function createWork(queue: WorkOwner): Work {
  const { slot, generation } = vacant.pop() ?? { slot: works.length, generation: 0 };
  return (works[slot] = new Work(queue, slot, generation));
}

export function discardWork({ slot, generation }: Work): void {
  works[slot] = undefined;
  vacant.push({ slot, generation });
}

export function findPostedWork(slot: number, generation: number): Work | undefined {
  const work = slot >>> 0 < works.length ? works[slot] : undefined;
  return work !== undefined && work.generation === generation && work.state === WorkState.Posted
    ? work
    : undefined;
}
