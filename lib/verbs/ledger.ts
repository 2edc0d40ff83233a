/**
 * Every operation in progress is a Work. Its slot and generation are its `wr_id`, so a completion
 * that outlives its queue pair finds nothing. Works are reused: steady traffic allocates none.
 */
import type { MemorySlice } from './memory-region';
import type { RemoteRegion } from './remote-region';
import type { WorkQueue } from './work-queue';

/** What only some operations need, kept apart so that the rest pay nothing to clear it. */
export class Extras {
  /** A scatter/gather list, in place of `local`. */
  list: MemorySlice[] | undefined;
  /** Bytes that wait for room in the copy ring. */
  copy: Uint8Array | undefined;
  /** Its end in the copy ring, or 0. */
  ringEnd = 0;
  flags = 0;
  unwatchSignal: (() => void) | undefined;
  /** It rejects with this, whatever the device reports. */
  abortError: Error | undefined;
  /** Takes the result in place of a promise or `onCompletion`. */
  consumer:
    ((id: number, status: number, bytes: number, imm: number, op: number) => void) | undefined;
}

export class Work {
  /** 0 unless it is posted. */
  generation = 0;
  queue: WorkQueue | undefined;
  previous: Work | undefined;
  next: Work | undefined;
  /** The `Opcode` that it completes with. */
  opcode = 0;
  /** The caller's uint32, as an int32. */
  id = 0;
  local: MemorySlice | undefined;
  offset = 0;
  length = 0;
  remote: RemoteRegion | undefined;
  remoteOffset = 0;
  /** -1 for none. */
  immediate = -1;
  promise: Promise<unknown> | undefined;
  resolve: ((value: unknown) => void) | undefined;
  reject: ((error: Error) => void) | undefined;
  extras: Extras | undefined;

  constructor(readonly slot: number) {}
}

/** Spare Works beyond this many are dropped when queue pairs close. */
const SPARE_WORKS = 4096;

const works: Work[] = [];
const ledger = { free: undefined as Work | undefined, generation: 0 };

export function takeWork(opcode: number): Work {
  let work = ledger.free;
  if (work === undefined) works.push((work = new Work(works.length)));
  else ledger.free = work.next;
  work.opcode = opcode;
  return work;
}

export function recycleWork(work: Work): void {
  work.generation = 0;
  work.queue = work.previous = work.local = work.remote = undefined;
  work.next = ledger.free;
  ledger.free = work;
}

/** A positive int31 that a slot does not see twice while a completion could linger. */
export function nextGeneration(): number {
  return (ledger.generation = (ledger.generation & 0x3fff_ffff) + 1);
}

export function findWork(slot: number, generation: number): Work | undefined {
  const work = slot >>> 0 < works.length ? works[slot] : undefined;
  return work !== undefined && work.generation === generation ? work : undefined;
}

/** Gives back the memory that a burst has left behind. */
export function trimLedger(): void {
  const before = works.length;
  while (works.length > SPARE_WORKS && works.at(-1)!.queue === undefined) works.pop();
  if (works.length === before) return;
  ledger.free = undefined;
  for (const work of works.toReversed()) if (work.queue === undefined) recycleWork(work);
}
