/**
 * Limits what all of a server's clients together can make the server hold. A client has the same
 * limits for its one peer.
 */
import { totalmem } from 'node:os';
import { optionalInteger } from '../core/arguments';
import { defer, Task } from '../core/defer';
import { now, setTimeout } from '../core/realm';
import type { Memory } from './memory';
import { MIN_WINDOW } from './wire';

export interface LimitOptions {
  maxConcurrentRequests?: number;
  maxBufferedBytes?: number;
}

const DEFAULT_CONCURRENT_REQUESTS = 100_000;
const DEFAULT_BUFFERED_BYTES = 256 << 20;
/**
 * The bytes that are reserved for an async handler's reply, whose size is not yet known. Such a
 * reservation is a "guess".
 */
const GUESSED_REPLY_BYTES = 1 << 20;
/** The most bytes that one stream counts as, both in a guess and for its unsent data. */
export const STREAM_BYTES = 128 << 10;
/** A guess lasts two ticks at most, because a handler that takes longer may be a long poll. */
const TICK_MS = 250;
/** Guesses shrink by this factor in each tick in which they keep a handler waiting. */
const EASING = 0.7;
/**
 * A guess that has shrunk doubles in each period of this length, until it has its first size again.
 */
const RECOVERY_MS = 4000;
/**
 * A peer is dropped if it moves fewer than `bytes` in `ticks`, while others wait for the memory
 * that it holds.
 */
const STALL = { ticks: 40, bytes: 64 << 10 };

function memoryLimit(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity);
}

export function checkLimits(given: LimitOptions): Required<LimitOptions> {
  const most = Number.MAX_SAFE_INTEGER;
  const check = (name: keyof LimitOptions, least: number): number | undefined =>
    given[name] === Infinity ? most : optionalInteger(name, given[name], least, most);
  return {
    maxConcurrentRequests: check('maxConcurrentRequests', 1) ?? DEFAULT_CONCURRENT_REQUESTS,
    maxBufferedBytes:
      check('maxBufferedBytes', 1) ??
      Math.min(DEFAULT_BUFFERED_BYTES, Math.floor(memoryLimit() / 4)),
  };
}

/** One connection, as the limits see it. */
export interface Holder {
  /** Whether this side waits for an answer from the peer. */
  readonly isCalling: boolean;
  /**
   * A count that grows while bytes move to or from the peer. It is undefined while no bytes are
   * waiting to move.
   */
  readonly progress: number | undefined;
  /** `onWritable` retries blocked work now, and `resume` retries it on the next tick. */
  onWritable(): void;
  resume(): void;
  onStalled(milliseconds: number): void;
}

/** The room that one large request or message has been given. */
export interface Claim {
  readonly bytes: number;
  /**
   * An overdraft lets one claim exceed the limit. This is the overdraft's number, or 0 for a claim
   * within the limit.
   */
  readonly overdraft: number;
}

/**
 * The limits of one server. A connection may take more bytes only while it holds fewer than are
 * free. So one connection gets at most half of the room, and a new client always finds some.
 */
export class Limits {
  readonly maxRunning: number;
  readonly maxBytes: number;
  readonly shares = new Set<Share>();
  running = 0;
  /**
   * The bytes of the requests, replies and messages that are held, except those that have an
   * overdraft.
   */
  bytes = 0;
  guessedBytes = 0;
  /**
   * The bytes that were written to streams and are not yet sent. They hold up no call, but can
   * refuse new streams.
   */
  streamBytes = 0;
  /**
   * The bytes of each overdraft, by its number. Overdraft 1 is for any claim, and overdraft 2 is
   * for a peer's call back.
   */
  readonly overdrafts = [0, 0, 0];
  /**
   * The connections whose next handler waits for room that others hold, in the order of their
   * turns.
   */
  readonly inTurn = new Set<Share>();
  /** The connections whose next handler waits because they hold their whole share. */
  readonly overShare = new Set<Share>();
  /** The connections that wait for room to fetch a large request or message. */
  readonly fetchers = new Set<Share>();
  /** The connection whose turn it is. */
  served: Share | undefined;
  tick = 0;
  lastFreedAt = 0;

  readonly #turns = new Task(() => this.#giveTurns());
  readonly #fetches = new Task(() => this.fetchers.forEach(({ holder }) => holder.resume()));
  /** The buffers of the replies that handlers returned while the limit was exceeded. */
  #lateReplies: WeakSet<ArrayBufferLike> | undefined;
  #ceiling: number | undefined;
  #leastGuess = 0;
  #easedAt = 0;
  #usualReply: number | undefined;
  #isTicking = false;

  constructor({ maxConcurrentRequests, maxBufferedBytes }: Required<LimitOptions>) {
    this.maxRunning = maxConcurrentRequests;
    this.maxBytes = maxBufferedBytes;
    this.#leastGuess = this.#firstGuess;
  }

  get free(): number {
    return this.maxBytes - this.bytes - this.guessedBytes;
  }

  get bufferedBytes(): number {
    return this.bytes + this.overdrafts[1] + this.overdrafts[2];
  }

  get guess(): number {
    return Math.ceil(Math.max(this.#leastGuess, this.#usualReply ?? 0));
  }

  /** Returns how much credit one connection may have for small requests, or for small messages. */
  window(most: number): number {
    const share = Math.floor(this.maxBytes / 8 / Math.max(this.shares.size, 1));
    return Math.max(Math.min(share, most), MIN_WINDOW);
  }

  noteReply(bytes: number): void {
    const usual = this.#usualReply ?? bytes;
    this.#usualReply = usual + (bytes - usual) / 8;
    if (bytes > this.#leastGuess) this.#leastGuess = Math.min(bytes, this.#firstGuess);
  }

  /**
   * Whether a reply must be dropped. Slow handlers can return more bytes than were guessed. Their
   * replies are kept until the process is close to running out of memory, and are always kept if
   * they take no new memory.
   */
  cannotKeep({ isRegistered, parts }: Memory): boolean {
    if (this.bytes <= this.maxBytes || isRegistered) return false;
    const known = (this.#lateReplies ??= new WeakSet());
    const isNew = parts.some(({ bytes }) => !known.has(bytes.buffer));
    for (const { bytes } of parts) known.add(bytes.buffer);
    this.#ceiling ??= Math.max(1.5 * this.maxBytes, 0.375 * memoryLimit());
    return isNew && this.bytes > this.#ceiling;
  }

  onFreed(): void {
    if (this.inTurn.size > 0) defer(this.#turns);
  }

  onClaimEnded(): void {
    this.lastFreedAt = this.tick;
    if (this.fetchers.size > 0) defer(this.#fetches);
    this.onFreed();
  }

  startTicking(): void {
    if (this.#isTicking) return;
    this.#isTicking = true;
    const recovery = 2 ** Math.min((now() - this.#easedAt) / RECOVERY_MS, 32);
    this.#leastGuess = Math.min(this.#leastGuess * recovery, this.#firstGuess);
    this.#easedAt = now();
    setTimeout(() => this.#onTick(), TICK_MS).unref();
  }

  get #firstGuess(): number {
    return Math.min(GUESSED_REPLY_BYTES, this.maxBytes / 16);
  }

  #giveTurns(): void {
    for (const share of this.inTurn) {
      if (this.running >= this.maxRunning || this.free <= 0) break;
      this.inTurn.delete(share);
      this.served = share;
      share.holder.onWritable();
    }
    this.served = undefined;
  }

  #onTick(): void {
    const waiting = new Set([...this.inTurn, ...this.overShare, ...this.fetchers]);
    for (const share of this.shares) if (share.poolTakers > 0) waiting.add(share);
    const areGuessesInTheWay = this.guessedBytes > this.bytes && this.running < this.maxRunning;
    const isHeldUp = areGuessesInTheWay && this.inTurn.size + this.overShare.size > 0;
    if (isHeldUp && this.#usualReply !== undefined) this.#usualReply *= EASING;
    if (isHeldUp) this.#leastGuess = Math.max(this.#leastGuess * EASING, 1);
    this.tick++;
    for (const share of this.shares) share.onTick(waiting.size > Number(waiting.has(share)));
    this.overShare.clear();
    for (const { holder } of waiting) holder.resume();
    this.onFreed();
    this.#isTicking = false;
    if (waiting.size > 0 || this.guessedBytes > 0) this.startTicking();
  }
}

/** What one connection holds of the limits. */
export class Share {
  /** How many of the connection's requests wait for room in the server's pool. */
  poolTakers = 0;

  /**
   * The bytes of the small requests of running handlers, and of the replies that are not yet sent.
   */
  #bytes = 0;
  #claimedBytes = 0;
  #streamBytes = 0;
  /**
   * The bytes guessed in this tick and in the one before, indexed by the lowest bit of the tick.
   */
  readonly #guesses = [0, 0];
  #stall = { ticks: 0, progress: 0 };

  constructor(
    readonly limits: Limits,
    readonly holder: Holder,
  ) {}

  /**
   * Whether no claim has ended for a while, and this side is waiting for the peer. The peer's
   * handler may then be stuck in a call back.
   */
  get mayBeDeadlocked(): boolean {
    return this.holder.isCalling && this.limits.tick - this.limits.lastFreedAt > 1;
  }

  open(): void {
    this.limits.shares.add(this);
  }

  /**
   * Takes the connection out of the limits. The bytes that its handlers and readers still hold
   * count until they are released.
   */
  close(): void {
    const { limits } = this;
    for (const set of [limits.shares, limits.inTurn, limits.overShare]) set.delete(this);
    this.stopFetching();
    for (const index of [0, 1]) this.#dropGuesses(index);
    limits.onFreed();
  }

  /** Whether a handler may start. If not, the holder is called again when there may be room. */
  mayStart(): boolean {
    const { limits } = this;
    const { free } = limits;
    const isBehindOthers = limits.inTurn.size > 0 && limits.served !== this;
    if (isBehindOthers || limits.running >= limits.maxRunning || free <= 0) {
      limits.inTurn.add(this);
      if (isBehindOthers) limits.onFreed();
    } else if (this.#bytes + this.#guesses[0] + this.#guesses[1] >= free) {
      limits.overShare.add(this);
    } else {
      limits.served = undefined;
      return true;
    }
    limits.startTicking();
    return false;
  }

  get hasRoomForStream(): boolean {
    return this.#streamBytes <= this.limits.maxBytes - this.limits.streamBytes;
  }

  /** Counts the unsent bytes of a stream. A negative `bytes` releases them. */
  holdForStream(bytes: number): void {
    this.#streamBytes += bytes;
    this.limits.streamBytes += bytes;
  }

  /** Counts bytes against the limit. A negative `bytes` releases them. */
  hold(bytes: number): void {
    this.#bytes += bytes;
    this.limits.bytes += bytes;
    if (bytes < 0) this.limits.onFreed();
  }

  /**
   * Returns how many bytes a reply counts as. The cap keeps a few huge replies from holding up
   * every other call.
   */
  weigh(bytes: number): number {
    return Math.min(bytes, Math.ceil(this.limits.maxBytes / 4));
  }

  /**
   * Reserves room for the reply of a handler that has returned a promise. Returns the bytes
   * reserved.
   */
  addGuess(isStream: boolean): number {
    const { limits } = this;
    limits.startTicking();
    const bytes = Math.min(limits.guess, isStream ? STREAM_BYTES : Infinity);
    this.#guesses[limits.tick & 1] += bytes;
    limits.guessedBytes += bytes;
    return bytes;
  }

  /** Ends a guess that was made in `tick`, unless the guess has already lapsed. */
  dropGuess(bytes: number, tick: number): void {
    const { limits } = this;
    if (limits.tick - tick > 1 || this.#guesses[tick & 1] < bytes) return;
    this.#guesses[tick & 1] -= bytes;
    limits.guessedBytes -= bytes;
  }

  /**
   * Claims room for a large request or message. Returns undefined if there is none, and the holder
   * is then called again later.
   */
  claim(bytes: number, isCallBack = false): Claim | undefined {
    const { limits } = this;
    // A quarter of the limit is left to handlers, which must be able to run for large requests to
    // end.
    const room = (limits.maxBytes * 3) / 4 - limits.bytes;
    if (bytes <= room && this.#claimedBytes <= room) return this.#take(bytes);
    const [first = this] = limits.fetchers;
    const overdraft = isCallBack ? 2 : 1;
    if (limits.overdrafts[overdraft] === 0 && (first === this || isCallBack)) {
      limits.overdrafts[overdraft] = bytes;
      this.stopFetching();
      return { bytes, overdraft };
    }
    limits.fetchers.add(this);
    limits.startTicking();
    return undefined;
  }

  /** Claims room that only improves speed, if the server has plenty to spare. */
  claimSpare(bytes: number): Claim | undefined {
    const { limits } = this;
    return limits.bytes + bytes <= limits.maxBytes / 4 ? this.#take(bytes) : undefined;
  }

  release({ bytes, overdraft }: Claim): void {
    if (overdraft > 0) this.limits.overdrafts[overdraft] = 0;
    else this.#take(-bytes);
    this.limits.onClaimEnded();
  }

  /** Notes that the connection no longer waits for room for anything large. */
  stopFetching(): void {
    const { limits } = this;
    if (limits.fetchers.size > 0 && limits.fetchers.delete(this)) limits.onClaimEnded();
  }

  onTick(othersWait: boolean): void {
    this.#dropGuesses(this.limits.tick & 1);
    const { progress } = this.holder;
    if (!othersWait || progress === undefined || progress - this.#stall.progress >= STALL.bytes) {
      this.#stall = { ticks: 0, progress: progress ?? this.#stall.progress };
    } else if (++this.#stall.ticks === STALL.ticks) {
      this.holder.onStalled(STALL.ticks * TICK_MS);
    }
  }

  #take(bytes: number): Claim {
    this.#claimedBytes += bytes;
    this.limits.bytes += bytes;
    return { bytes, overdraft: 0 };
  }

  #dropGuesses(index: number): void {
    this.limits.guessedBytes -= this.#guesses[index];
    this.#guesses[index] = 0;
  }
}
