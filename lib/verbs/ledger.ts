/**
 * Each operation that goes to a device has a Work, whose slot and generation are its `wr_id`. A
 * completion that outlives its queue pair therefore finds nothing. A queue reuses its Works, so
 * steady traffic allocates none.
 */
import type { CompletionHandler } from './completion';
import type { HeldResource } from './held-resource';
import type { MemorySlice } from './memory-region';
import type { Registration } from './registration';
import type { RemoteRegion } from './remote-region';
import type { WorkQueue } from './work-queue';

/** What only some operations need, kept apart so that the rest pay nothing for it. */
export class Extras {
  /** Two or more slices, in place of `local`. */
  list: MemorySlice[] | undefined;
  /** Bytes that wait for room in the copy ring. */
  copy: Uint8Array | undefined;
  /** Its end in the copy ring, or 0. */
  ringEnd = 0;
  flags = 0;
  /** The library's own: it counts in no statistics, and its loss is no failure. */
  isProbe = false;
  /** An address handle or window that it uses. */
  held: HeldResource | undefined;
  /** It may not be posted until this has settled, and fails if this does. */
  awaited: Promise<void> | undefined;
  /** Completes the request at word `at`, and may return another native opcode for it. */
  encode: ((at: number) => number | undefined) | undefined;
  /** Gives the promise its value. */
  result: (() => unknown) | undefined;
  unwatchSignal: (() => void) | undefined;
  /** It rejects with this, whatever the device reports. */
  abortError: Error | undefined;
  /** Takes the result in place of a promise or `onCompletion`. */
  consumer: CompletionHandler | undefined;
}

/** One young object, because each store of one into a long-lived Work costs a write barrier. */
export interface Outcome {
  promise: Promise<unknown>;
  resolve: (value: unknown) => void;
  reject: (error: Error) => void;
}

/** What is needed to settle an operation. */
export class Operation {
  /** The `Opcode` that it completes with. */
  opcode = 0;
  /** The caller's uint32, as an int32. */
  id = 0;
  /** What it keeps registered, unless it has a list. */
  registration: Registration | undefined;
  length = 0;
  remote: RemoteRegion | undefined;
  remoteOffset = 0;
  outcome: Outcome | undefined;
  extras: Extras | undefined;
}

/** An operation that has no Work yet, with what is needed to post it. */
export class Request extends Operation {
  local: MemorySlice | undefined;
  offset = 0;
  /** -1 for none. */
  immediate = -1;
}

export class Work extends Operation {
  /** 0 while it is spare. Negated once the device has let go of it without completing it. */
  generation = 0;
  /** Orders those that came from one streak, and so share a generation. */
  rank = 0;
  declare readonly queue: WorkQueue;
  declare readonly slot: number;
  /** A queue's Works form a ring, in the order in which it uses them. */
  following: Work = this;

  constructor(queue: WorkQueue) {
    super();
    this.queue = queue;
    this.slot = freeSlots.pop() ?? works.length;
    works[this.slot] = this;
  }
}

const GENERATIONS = 2 ** 30;

const works: (Work | undefined)[] = [];
const freeSlots: number[] = [];
const ledger = { generation: 0 };

export function discardWork(work: Work): void {
  works[work.slot] = undefined;
  freeSlots.push(work.slot);
}

/** Positive, and not seen twice by a slot while a completion could linger. */
export function nextGeneration(): number {
  return (ledger.generation = (ledger.generation & (GENERATIONS - 1)) + 1);
}

export function oldestFirst(a: Work, b: Work): number {
  const age = (work: Work): number =>
    (ledger.generation - Math.abs(work.generation)) & (GENERATIONS - 1);
  return age(b) - age(a) || a.rank - b.rank;
}

export function findWork(slot: number, generation: number): Work | undefined {
  const work = slot >>> 0 < works.length ? works[slot] : undefined;
  return work !== undefined && work.generation === generation && generation > 0 ? work : undefined;
}
