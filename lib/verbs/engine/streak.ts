/**
 * Operations that repeat the opcode and the two slices of one that has passed every check. What
 * they share is held and encoded once, and each adds four numbers to a ring in the shared array.
 * A streak handles only successes that come in order. For anything else it becomes ordinary Works.
 */
import type { Handle } from '../../binding';
import { sharedArrays } from '../../binding/shared-arrays';
import type { RemoteRegion } from '../api';
import type { MemorySlice } from '../memory/memory-region';
import type { Registration } from '../memory/registration';
import type { Described } from './completion-errors';
import { encodeStreak, encodeStreakEntry, postStreak } from './encoder';
import { createWork, GENERATION_MASK } from './ledger';
import { fits, isUint32, type Operands } from './operands';
import { type Outcome, type Work, WorkState } from './work';
import type { WorkQueue } from './work-queue';

const shared = sharedArrays();

/** Keeps offsets small integers, which V8 is quickest with. Larger ones become Works. */
const MAX_EXTENT = 2 ** 31 - 1;
/** An idle streak gives up its ring and its slices within this time. */
const SWEEP_MS = 20;

/** By ring. */
const holders: (Streak | undefined)[] = [];
const rings = { vacant: [] as number[], generation: 0, sweeping: false };

function sweep(): void {
  for (const holder of holders) if (holder?.isIdle) holder.release();
  rings.sweeping = rings.vacant.length < holders.length;
  if (rings.sweeping) setTimeout(sweep, SWEEP_MS).unref();
}

export interface StreakQueue extends WorkQueue {
  schedule(): void;
  flush(): void;
  onRoom(): void;
  dissolveStreak(): void;
}

export class Streak {
  /** How many are not yet posted, and not yet settled. */
  unposted = 0;
  size = 0;
  local: MemorySlice | undefined;

  declare private readonly queue: StreakQueue;
  declare private readonly maxBytes: number;
  /** The size that it may grow to: 0 unless it has been started. */
  private limit = 0;
  private opcode = 0;
  private registration: Registration | undefined;
  private remote: RemoteRegion | undefined;
  private localStart = 0;
  private localLength = 0;
  private remoteLength = 0;
  /** -1 while it has none. */
  private ring = -1;
  /** The word at which the ring's entries begin. */
  private entries = 0;
  /** Tells its completions from those of the ring's earlier holders. */
  private generation = 0;
  /** The index of its oldest operation. */
  private oldest = 0;
  private outcomes: (Outcome | undefined)[] = [];
  /** By index, once it has been dissolved. It is not used again. */
  private works: Map<number, Work> | undefined;

  constructor(queue: StreakQueue, { maxBytes }: Operands) {
    this.queue = queue;
    this.maxBytes = Math.min(maxBytes, MAX_EXTENT) | 0;
  }

  get isIdle(): boolean {
    return this.size === 0 && this.works === undefined;
  }

  /** Its queue must be empty and ready, and the operands checked. */
  start(opcode: number, local: MemorySlice, remote: RemoteRegion | undefined): boolean {
    const { registration, start, length } = local;
    // Borrowed memory must be checked for detachment at every post.
    if (registration.borrowed || !(start + length <= MAX_EXTENT) || !this.isIdle) return false;
    if (this.ring < 0 && !this.takeRing()) return false;
    encodeStreak(this.ring, this.generation, opcode, registration, remote);
    this.limit = Math.min(this.queue.depth, shared.streak.length);
    this.opcode = opcode;
    this.local = local;
    this.registration = registration;
    this.remote = remote;
    this.localStart = start | 0;
    this.localLength = length | 0;
    this.remoteLength = Math.min(remote?.length ?? MAX_EXTENT, MAX_EXTENT) | 0;
    return true;
  }

  /** It takes nothing more, since what was checked at its start may have changed. */
  end(): void {
    this.limit = 0;
  }

  /** False leaves the operation to the full checks, which can explain what is wrong. */
  add(
    opcode: number,
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    outcome?: Outcome,
  ): boolean {
    const { size, queue } = this;
    if (size >= this.limit || size !== queue.size) return false;
    if (local !== this.local || remote !== this.remote || opcode !== this.opcode) return false;
    if (!isUint32(id) || !isUint32(length) || length === 0 || length > this.maxBytes) return false;
    if (!fits(offset, length, this.localLength)) return false;
    if (!fits(remoteOffset, length, this.remoteLength)) return false;
    const registration = this.registration!;
    if (registration.usableIn === undefined) return false;

    const index = (this.oldest + size) & shared.streak.mask;
    encodeStreakEntry(this.entries, index, id, this.localStart + offset, length, remoteOffset);
    if (outcome !== undefined) this.outcomes[index] = outcome;
    this.size = size + 1;
    if (size === 0) registration.addHold();
    queue.countIn();
    const unposted = ++this.unposted;
    if (unposted === 1) queue.schedule();
    else if (unposted === shared.batchSize) queue.flush();
    return true;
  }

  /** Returns 0, or a negated errno. */
  post(qp: Handle): number {
    const count = this.unposted;
    this.unposted = 0;
    return postStreak(qp, this.ring, (this.oldest + this.size - count) & shared.streak.mask, count);
  }

  uses(resource: object): boolean {
    return this.size > 0 && this.registration === resource;
  }

  describeOldest(): Described | undefined {
    return this.size > 0 ? this.describe(this.oldest) : undefined;
  }

  /** Returns its operations as Works, oldest first. Those not yet posted never will be. */
  dissolve(): Work[] {
    const { size, unposted, registration } = this;
    const { words, entry, streak } = shared;
    this.works = new Map();
    for (let rank = 0; rank < size; rank++) {
      const index = (this.oldest + rank) & streak.mask;
      const work = Object.assign(createWork(this.queue), this.describe(index));
      work.state = rank < size - unposted ? WorkState.Posted : WorkState.Flushed;
      work.id = words[this.entryAt(index) + entry.id];
      work.outcome = this.outcomes[index];
      work.registration = registration;
      if (rank > 0) registration!.addHold();
      this.works.set(index, work);
    }
    this.size = this.unposted = this.limit = 0;
    this.outcomes = [];
    return [...this.works.values()];
  }

  /** It must be idle, or its queue pair stopped. */
  release(): void {
    if (this.ring < 0) return;
    holders[this.ring] = undefined;
    rings.vacant.push(this.ring);
    this.ring = -1;
    this.limit = 0;
    this.local = this.registration = this.remote = undefined;
  }

  /**
   * Settles the completions from word `at` on that are the next successes of one streak, up to word
   * `end`. Returns the word of the first that is not.
   */
  static completeInOrder(at: number, end: number): number {
    const { words, completion } = shared;
    const slot = words[at + completion.slot];
    const streak = holderOf(slot);
    return streak === undefined ? at : streak.settle(at, end, slot & ~shared.streak.mask);
  }

  /** For any other completion of a streak, which dissolves it. */
  static findWork(at: number): Work | undefined {
    const { words, completion } = shared;
    const slot = words[at + completion.slot];
    const streak = holderOf(slot);
    if (streak?.generation !== words[at + completion.generation]) return undefined;
    // After a success that came out of order, the queue pair goes on.
    if (words[at + completion.status] === 0) streak.queue.flush();
    streak.queue.dissolveStreak();
    const index = slot & shared.streak.mask;
    const work = streak.works?.get(index);
    streak.works?.delete(index);
    return work;
  }

  private settle(at: number, end: number, ringSlot: number): number {
    const { words, completion, entry, streak, indexMask } = shared;
    const { queue, generation } = this;
    for (; at < end && this.size > 0; at = (at + completion.stride) & indexMask) {
      const index = this.oldest;
      if (
        words[at + completion.slot] !== (ringSlot | index) ||
        words[at + completion.generation] !== generation ||
        words[at + completion.status] !== 0
      ) {
        break;
      }
      const outcome = this.outcomes[index];
      if (outcome !== undefined) this.outcomes[index] = undefined;
      const from = (this.entries + index * entry.stride) & indexMask;
      const length = words[from + entry.length];
      this.oldest = (index + 1) & streak.mask;
      if (--this.size === 0) this.registration!.dropHold();
      queue.completions++;
      queue.completedBytes += length;
      queue.report(outcome, words[from + entry.id], 0, undefined, length, -1, this.opcode);
    }
    queue.onRoom();
    return at;
  }

  private describe(index: number): Described {
    const { words, entry } = shared;
    const { opcode, remote } = this;
    const at = this.entryAt(index);
    const [length, remoteOffset] = [words[at + entry.length], words[at + entry.remoteOffset]];
    return { opcode, length, remote, remoteOffset, details: undefined };
  }

  private entryAt(index: number): number {
    const { entry, indexMask } = shared;
    return (this.entries + index * entry.stride) & indexMask;
  }

  private takeRing(): boolean {
    const { streak, entry } = shared;
    const ring = rings.vacant.pop() ?? holders.length;
    if (ring === streak.count) return false;
    holders[ring] = this;
    this.ring = ring;
    this.entries = entry.start + ring * streak.stride;
    this.generation = rings.generation = (rings.generation + 1) & GENERATION_MASK;
    if (this.outcomes.length === 0) this.outcomes = Array.from({ length: streak.length });
    if (!rings.sweeping) setTimeout(sweep, SWEEP_MS).unref();
    rings.sweeping = true;
    return true;
  }
}

function holderOf(slot: number): Streak | undefined {
  return holders[(slot & MAX_EXTENT) >> shared.streak.bits];
}
