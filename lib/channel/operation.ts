import { RdmaError } from '..';
import type { Linked, LinkedList } from '../core/linked-list';
import { clearTimeout, setTimeout } from '../core/realm';
import { type Abortable, type AbortWatch, watchAbort } from '../core/waiting';
import type { ChannelStats } from './api';
import type { IncomingTransfer } from './incoming-transfers';
import type { Memory } from './memory';
import type { OutgoingTransfer } from './outgoing-transfers';
import { MAX_INLINE_BYTES } from './wire';

export interface OperationOwner {
  /** An operation that had begun has been aborted. */
  abandon(operation: Operation): void;
}

/** One call of `request` or `send`. It settles when it has ended and its memory is free. */
export class Operation implements Abortable, Linked<Operation> {
  readonly promise: Promise<Buffer | undefined>;
  readonly size: number;
  source: Memory;
  isOver = false;
  next: Operation | undefined;
  previous: Operation | undefined;
  /** These are set once it has begun. */
  owner: OperationOwner | undefined;
  id = 0;
  /** For a message that is wholly in the stream, and so cannot be recalled: where it ends. */
  end = Infinity;
  outgoing: OutgoingTransfer | undefined;
  incoming: IncomingTransfer | undefined;

  readonly #stats: ChannelStats;
  #resolve!: (reply: Buffer | undefined) => void;
  #reject!: (error: Error) => void;
  #queue: LinkedList<Operation> | undefined;
  #watch: AbortWatch | undefined;
  #timer: NodeJS.Timeout | undefined;
  /** The transfers that may still touch its memory. */
  #holds = 0;
  #reply: Buffer | undefined;
  #error: Error | undefined;

  constructor(
    readonly kind: 'request' | 'message',
    source: Memory,
    readonly into: Memory | undefined,
    stats: ChannelStats,
  ) {
    this.source = source;
    this.size = source.bytes.length;
    this.promise = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.#stats = stats;
    stats.pending++;
  }

  get canAbort(): boolean {
    return this.#watch !== undefined || this.#timer !== undefined;
  }

  limitBy(signal: AbortSignal | undefined, timeout: number): void {
    if (signal !== undefined) this.#watch = watchAbort(signal, this);
    if (timeout === Infinity) return;
    const message = `The ${this.kind} timed out after ${timeout} ms.`;
    const expire = (): void => this.onAbort(new RdmaError('ERR_RDMA_TIMEOUT', message));
    this.#timer = setTimeout(expire, timeout);
  }

  /** A small message is copied, as it would have been had it gone at once. */
  waitIn(queue: LinkedList<Operation>): void {
    if (this.size <= MAX_INLINE_BYTES) {
      this.source.slice?.release();
      this.source = { bytes: new Uint8Array(this.source.bytes), slice: undefined };
    }
    this.joinQueue(queue);
  }

  /** It leaves the queue when it ends. */
  joinQueue(queue: LinkedList<Operation>): void {
    this.#queue = queue;
    queue.push(this);
  }

  stopWaiting(): void {
    this.#queue?.remove(this);
    this.#queue = undefined;
  }

  addHold(): void {
    this.#holds++;
  }

  dropHold(): void {
    if (--this.#holds === 0 && this.isOver) this.#settle();
  }

  onAbort(error: Error): void {
    if (this.end < Infinity) return this.succeed();
    this.fail(error);
    this.owner?.abandon(this);
  }

  /** Only the first of these three counts. */
  succeed(reply?: Buffer): void {
    if (this.isOver) return;
    this.#reply = reply;
    this.#end();
  }

  fail(error: Error): void {
    if (this.isOver) return;
    this.#error = error;
    this.#end();
  }

  /** The end of a channel is reported once, through `closed`. Its echoes need no handler. */
  flush(error: Error): void {
    if (!this.isOver) this.promise.catch(() => {});
    this.fail(error);
  }

  #end(): void {
    this.isOver = true;
    this.stopWaiting();
    this.#watch?.stop();
    if (this.#timer !== undefined) clearTimeout(this.#timer);
    if (this.#holds === 0) this.#settle();
  }

  #settle(): void {
    this.source.slice?.release();
    this.into?.slice?.release();
    this.#stats.pending--;
    if (this.#error === undefined) this.#resolve(this.#reply);
    else this.#reject(this.#error);
  }
}
