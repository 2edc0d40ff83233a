/**
 * The quickest way through a send queue: consecutive operations of one kind, between the same two
 * slices. What they share is checked, held and written once. Each adds four numbers to a ring in
 * the shared array, which serves as both its request and its entry in the ledger.
 *
 * A streak knows only success, in order. For anything else it is dissolved into ordinary Works.
 */
import { Opcode } from './completion';
import { nextGeneration, type Outcome, type Work } from './ledger';
import type { MemorySlice } from './memory-region';
import { isUint32 } from './operands';
import type { ProtectionDomain } from './protection-domain';
import type { Registration } from './registration';
import type { RemoteRegion } from './remote-region';
import type { SendQueue } from './send-queue';
import { cross, sharedArrays } from './shared-arrays';

const shared = sharedArrays();
const { SEND, READ } = Opcode;

/** Keeps offsets small integers, which V8 is quickest with. Larger ones take the ordinary path. */
const MAX_EXTENT = 2 ** 31 - 1;

/** An idle streak lets go of its ring and regions within this time. */
const SWEEP_MS = 20;

const ringHolders: (Streak | undefined)[] = [];
const sweeper = { running: false };

function sweep(): void {
  for (const holder of ringHolders) if (holder?.isIdle) holder.unbind();
  sweeper.running = ringHolders.some((holder) => holder !== undefined);
  if (sweeper.running) setTimeout(sweep, SWEEP_MS).unref();
}

export class Streak {
  /** How many are not yet posted, and not yet settled. */
  unposted = 0;
  size = 0;
  /** The size that it may grow to. The queue sets 0 when it takes other work, to keep the order. */
  limit = 0;

  declare private readonly queue: SendQueue;
  declare private readonly pd: ProtectionDomain;
  declare private readonly maxBytes: number;
  // What its operations share. The opcode is -1 while it is not bound.
  private opcode = -1;
  private local: MemorySlice | undefined;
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
  /** Its place among the generations of the queue's Works. */
  private begun = 0;
  /** The index of its oldest operation. */
  private oldest = 0;
  private outcomes: (Outcome | undefined)[] = [];
  /** By index, once it has been dissolved with operations in it. It is not used again. */
  private works: Map<number, Work> | undefined;

  constructor(queue: SendQueue, pd: ProtectionDomain, maxBytes: number) {
    this.queue = queue;
    this.pd = pd;
    this.maxBytes = Math.min(maxBytes, MAX_EXTENT) | 0;
  }

  get isIdle(): boolean {
    return this.size === 0 && this.works === undefined;
  }

  /** Takes an operation that is plainly valid and fits. One with no outcome calls `onCompletion`. */
  add(
    opcode: number,
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    outcome: Outcome | undefined,
  ): boolean {
    const { size, queue } = this;
    if (this.limit === 0 && size !== 0) return false;
    const alike = local === this.local && remote === this.remote && opcode === this.opcode;
    if (!(alike && size < this.limit) && !this.prepare(opcode, local, remote)) return false;
    if (!isUint32(id) || !isUint32(offset) || !isUint32(length) || !isUint32(remoteOffset))
      return false;
    if (offset + length > this.localLength || remoteOffset + length > this.remoteLength)
      return false;
    const registration = this.registration!;
    if (length === 0 || length > this.maxBytes || registration.usableIn !== this.pd) return false;

    const { words, entry, streak } = shared;
    const index = (this.oldest + size) & streak.mask;
    const at = this.entryAt(index);
    words[at + entry.id] = id;
    words[at + entry.offset] = this.localStart + offset;
    words[at + entry.length] = length;
    words[at + entry.remoteOffset] = remoteOffset;
    if (outcome !== undefined) this.outcomes[index] = outcome;
    this.size = size + 1;
    if (size === 0) registration.holds++;
    queue.countIn();
    // Those in between go with the first, for which the queue has made its arrangements.
    const unposted = ++this.unposted;
    if (unposted === 1 || unposted === shared.batchSize) queue.commit();
    return true;
  }

  /** Returns 0, or a negated errno. */
  post(handle: number): number {
    const { words, call, streak } = shared;
    const count = this.unposted;
    this.unposted = 0;
    words[call.lane] = this.ring;
    words[call.first] = (this.oldest + this.size - count) & streak.mask;
    return cross(shared.postStreak, handle, count);
  }

  holds(resource: unknown): boolean {
    return this.size > 0 && this.registration === resource;
  }

  /** Hands its operations to the queue as Works. Those not yet posted never will be. */
  dissolve(): void {
    const { size, unposted, registration } = this;
    if (size === 0) return;
    const { words, entry, streak } = shared;
    this.works = new Map();
    for (let rank = 0; rank < size; rank++) {
      const index = (this.oldest + rank) & streak.mask;
      const at = this.entryAt(index);
      const work = this.queue.takeWork(this.opcode, registration, words[at + entry.length]);
      work.generation = rank < size - unposted ? this.begun : -this.begun;
      work.rank = rank;
      work.id = words[at + entry.id];
      work.remote = this.remote;
      work.remoteOffset = words[at + entry.remoteOffset];
      work.outcome = this.outcomes[index];
      this.works.set(index, work);
    }
    registration!.holds += size - 1;
    this.size = this.unposted = this.limit = 0;
    this.outcomes = [];
  }

  /** It must be idle, or its queue pair gone. */
  unbind(): void {
    if (this.ring >= 0) ringHolders[this.ring] = undefined;
    this.ring = this.opcode = -1;
    this.local = this.registration = this.remote = undefined;
  }

  /**
   * Handles the completion at word `at`, whose slot is negative, and those after it that continue
   * the same streak, up to word `end`. Returns the word of the next completion.
   */
  static complete(at: number, end: number): number {
    const { words, completion, streak } = shared;
    const slot = words[at + completion.slot];
    const self = ringHolders[(slot & MAX_EXTENT) >> streak.bits];
    if (self === undefined || self.generation !== words[at + completion.generation]) {
      return at + completion.stride;
    }
    const next = self.completeInOrder(at, end, slot & ~streak.mask);
    if (next !== at) return next;
    self.queue.dissolveStreak();
    const work = self.works?.get(slot & streak.mask);
    if (work?.generation === self.begun) self.queue.complete(work, at);
    return at + completion.stride;
  }

  private completeInOrder(at: number, end: number, ringSlot: number): number {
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
      const from = this.entryAt(index);
      this.oldest = (index + 1) & streak.mask;
      if (--this.size === 0) this.registration!.dropHold();
      queue.succeed(words[from + entry.id], words[from + entry.length], this.opcode, outcome);
    }
    queue.onRoom();
    return at;
  }

  private entryAt(index: number): number {
    const { entry, indexMask } = shared;
    return (this.entries + index * entry.stride) & indexMask;
  }

  /** Makes room for an operation, if it can continue the streak or begin a new one. */
  private prepare(opcode: number, local: MemorySlice, remote: RemoteRegion | undefined): boolean {
    const { queue, size } = this;
    const room = queue.directLimit - queue.size;
    if (room <= 0 || queue.staged > 0 || this.works !== undefined) return false;
    const alike = local === this.local && remote === this.remote && opcode === this.opcode;
    if (!alike && (size > 0 || !this.bind(opcode, local, remote))) return false;
    if (size === 0) this.begun = nextGeneration();
    this.limit = Math.min(size + room, shared.streak.length);
    return size < this.limit;
  }

  private bind(opcode: number, local: MemorySlice, remote: RemoteRegion | undefined): boolean {
    const registration = local?.registration;
    // Borrowed memory must be checked for detachment at every post.
    if (registration?.usableIn !== this.pd || registration.borrowed) return false;
    if (!(local.start + local.length <= MAX_EXTENT)) return false;
    if (opcode !== SEND && remote?.addressLow === undefined) return false;
    if (opcode === READ && !this.queue.mayReadInto(registration)) return false;
    if (this.ring < 0 && !this.takeRing()) return false;
    const { words, streak, opcodes } = shared;
    const at = streak.start + this.ring * streak.stride;
    words[at + streak.generation] = this.generation;
    words[at + streak.region] = opcode === READ ? registration.sinkHandle : registration.handle;
    words[at + streak.opcode] =
      opcode === SEND ? opcodes.send : opcode === READ ? opcodes.read : opcodes.write;
    if (remote !== undefined) {
      words[at + streak.rkey] = remote.rkey;
      words[at + streak.addressLow] = remote.addressLow;
      words[at + streak.addressHigh] = remote.addressHigh;
    }
    this.opcode = opcode;
    this.local = local;
    this.registration = registration;
    this.remote = remote;
    this.localStart = local.start | 0;
    this.localLength = local.length | 0;
    this.remoteLength = Math.min(remote?.length ?? MAX_EXTENT, MAX_EXTENT) | 0;
    return true;
  }

  private takeRing(): boolean {
    const { streak, entry } = shared;
    const free = ringHolders.indexOf(undefined);
    const ring = free < 0 ? ringHolders.length : free;
    if (ring === streak.count) return false;
    ringHolders[ring] = this;
    this.ring = ring;
    this.entries = entry.start + ring * streak.stride;
    this.generation = nextGeneration();
    if (this.outcomes.length === 0) this.outcomes = Array.from({ length: streak.length });
    if (!sweeper.running) setTimeout(sweep, SWEEP_MS).unref();
    sweeper.running = true;
    return true;
  }
}
