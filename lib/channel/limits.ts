/** What all of a server's clients together can make it hold. A client has such limits for its one peer. */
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
/** What the reply of an async handler is taken to need, before the handler has returned it. */
const GUESSED_REPLY_BYTES = 1 << 20;
/** The most that one stream counts for, in a guess or with its unsent bytes. */
export const STREAM_BYTES = 128 << 10;
/** A guess counts for two ticks at most. A handler that takes longer may be a long poll. */
const TICK_MS = 250;
/** Guesses shrink by this factor with each tick that they hold a handler up. */
const EASING = 0.7;
/** A guess that has shrunk doubles again in this time. */
const RECOVERY_MS = 4000;
/** A peer that moves less in this many ticks, while others wait for the memory that it holds, is dropped. */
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
  /** A count that grows while the peer takes or brings bytes. Undefined while nothing waits for that. */
  readonly progress: number | undefined;
  /** Retries blocked work, now or on the next tick. */
  onWritable(): void;
  resume(): void;
  onStalled(milliseconds: number): void;
}

/** The room that one large request or message has been given. */
export interface Claim {
  readonly bytes: number;
  /** 0 if it is within the limit, and otherwise the number of the overdraft that it has. */
  readonly overdraft: number;
}

/**
 * A connection may take more only while it holds less than is free. So one connection gets half of
 * the room at most, and there is always some for a newcomer.
 */
export class Limits {
  readonly maxRunning: number;
  readonly maxBytes: number;
  readonly shares = new Set<Share>();
  running = 0;
  /** Requests, replies and messages, without those that have an overdraft. */
  bytes = 0;
  guessedBytes = 0;
  /** What has been written to streams and has not gone. It holds up no call, only new streams. */
  streamBytes = 0;
  /** By number, the bytes of each overdraft. The first is for any claim, and the second for a call back. */
  readonly overdrafts = [0, 0, 0];
  /** Those whose next handler waits for what others hold, in turn. */
  readonly inTurn = new Set<Share>();
  /** Those whose next handler waits for what they hold themselves. */
  readonly overShare = new Set<Share>();
  /** Those that wait to fetch something large. */
  readonly fetchers = new Set<Share>();
  /** The one whose turn it is. */
  served: Share | undefined;
  tick = 0;
  lastFreedAt = 0;

  readonly #turns = new Task(() => this.#giveTurns());
  readonly #fetches = new Task(() => this.fetchers.forEach(({ holder }) => holder.resume()));
  /** The memory of the replies that came when the limit had been passed. */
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

  /** How much credit one connection may have for small requests, or for small messages. */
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
   * Slow handlers can return more than was guessed. Their replies are kept until the process is in
   * danger, and for good if they take no new memory.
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
  /** How many of its requests wait for room in the server's pool. */
  poolTakers = 0;

  /** Small requests that handlers have, and replies that have not gone. */
  #bytes = 0;
  #claimedBytes = 0;
  #streamBytes = 0;
  /** The guesses of this tick and of the one before, by the lowest bit of the tick. */
  readonly #guesses = [0, 0];
  #stall = { ticks: 0, progress: 0 };

  constructor(
    readonly limits: Limits,
    readonly holder: Holder,
  ) {}

  /** Whether large claims have stood still while this side waits for the peer, whose handler may be calling back. */
  get mayBeDeadlocked(): boolean {
    return this.holder.isCalling && this.limits.tick - this.limits.lastFreedAt > 1;
  }

  open(): void {
    this.limits.shares.add(this);
  }

  /** What its handlers and readers still hold counts until they let go of it. */
  close(): void {
    const { limits } = this;
    for (const set of [limits.shares, limits.inTurn, limits.overShare]) set.delete(this);
    this.stopFetching();
    for (const index of [0, 1]) this.#dropGuesses(index);
    limits.onFreed();
  }

  /** Whether a handler may start. If not, the holder is called again. */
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

  /** `bytes` is negative to let go. */
  holdForStream(bytes: number): void {
    this.#streamBytes += bytes;
    this.limits.streamBytes += bytes;
  }

  /** `bytes` is negative to let go. */
  hold(bytes: number): void {
    this.#bytes += bytes;
    this.limits.bytes += bytes;
    if (bytes < 0) this.limits.onFreed();
  }

  /** How much a reply counts for. A few huge ones must not hold up every other call. */
  weigh(bytes: number): number {
    return Math.min(bytes, Math.ceil(this.limits.maxBytes / 4));
  }

  /** For a handler that has returned a promise. Gives the bytes that its reply is taken to need. */
  addGuess(isStream: boolean): number {
    const { limits } = this;
    limits.startTicking();
    const bytes = Math.min(limits.guess, isStream ? STREAM_BYTES : Infinity);
    this.#guesses[limits.tick & 1] += bytes;
    limits.guessedBytes += bytes;
    return bytes;
  }

  /** `tick` is that of the guess, which may have lapsed. */
  dropGuess(bytes: number, tick: number): void {
    const { limits } = this;
    if (limits.tick - tick > 1 || this.#guesses[tick & 1] < bytes) return;
    this.#guesses[tick & 1] -= bytes;
    limits.guessedBytes -= bytes;
  }

  /** Room for something large, or undefined if it must wait. The holder is then called again. */
  claim(bytes: number, isCallBack = false): Claim | undefined {
    const { limits } = this;
    // The rest is left to handlers, which must run for large requests to end.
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

  /** Room that would only make things faster. */
  claimSpare(bytes: number): Claim | undefined {
    const { limits } = this;
    return limits.bytes + bytes <= limits.maxBytes / 4 ? this.#take(bytes) : undefined;
  }

  release({ bytes, overdraft }: Claim): void {
    if (overdraft > 0) this.limits.overdrafts[overdraft] = 0;
    else this.#take(-bytes);
    this.limits.onClaimEnded();
  }

  /** It has nothing large left to wait for. */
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
