import { RdmaError } from '..';
import type { Linked, LinkedList } from '../core/linked-list';
import { clearTimeout, now, setTimeout } from '../core/realm';
import { type Abortable, type AbortWatch, watchAbort } from '../core/waiting';
import type { ChannelStats } from './api';
import { withSent } from './errors';
import type { Fields } from './fields';
import type { IncomingTransfer } from './incoming-transfers';
import { Memory, sizeOf, type Source } from './memory';
import type { OutgoingTransfer } from './outgoing-transfers';
import type { StreamFlow } from './stream-flow';

export const NO_BYTES = new Uint8Array(0);

export interface OperationOwner {
  /**
   * Called when one of the owner's operations has been aborted. The owner must end that operation.
   */
  abort(operation: Operation, error: Error): void;
}

/**
 * One request, stream, message or flush. Its promise settles once the operation has ended and no
 * device uses its memory.
 */
export class Operation implements Abortable, Linked<Operation> {
  readonly promise: Promise<unknown>;
  readonly size: number;
  /**
   * `source` and `into` are dropped when the operation settles, because its id may stay in use for
   * much longer.
   */
  source: Source;
  into: Memory | undefined;
  fields: Fields | undefined;
  /** When the timeout ends, on the clock of `now`. */
  deadline: number | undefined;
  flow: StreamFlow | undefined;
  /** Whether the operation has a signal or a timeout. */
  canAbort = false;
  isOver = false;
  /** Whether a handler may have seen the call. */
  isSent = false;
  /** Whether the operation has failed because its connection ended. */
  hasLostPeer = false;
  next: Operation | undefined;
  previous: Operation | undefined;
  /** The following fields are set once a session has taken the operation. */
  stats: ChannelStats | undefined;
  owner: OperationOwner | undefined;
  id = -1;
  /**
   * Where the operation ends in the stream of frames. This is Infinity until it is wholly written,
   * after which it cannot be recalled.
   */
  end = Infinity;
  outgoing: OutgoingTransfer | undefined;
  incoming: IncomingTransfer | undefined;
  onSettled: ((error: Error | undefined) => void) | undefined;

  #resolve!: (result: unknown) => void;
  #reject!: (error: Error) => void;
  #queue: LinkedList<Operation> | undefined;
  #watch: AbortWatch | undefined;
  #timer: NodeJS.Timeout | undefined;
  /** How many transfers may still touch the operation's memory. */
  #holds = 0;
  #result: unknown;
  #error: Error | undefined;
  #isCopied = false;

  constructor(
    readonly kind: 'request' | 'stream' | 'message' | 'flush',
    source: Source,
    into?: Memory,
  ) {
    this.source = source;
    this.into = into;
    this.size = sizeOf(source);
    this.promise = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  limitBy(signal: AbortSignal | undefined, timeout: number): void {
    this.canAbort = signal !== undefined || timeout < Infinity;
    if (signal !== undefined) this.#watch = watchAbort(signal, this);
    if (timeout === Infinity) return;
    this.deadline = now() + timeout;
    this.#timer = setTimeout(() => this.onAbort(timeoutError(this.kind, timeout)), timeout);
  }

  /**
   * Copies small data that has to wait, because the caller may reuse its memory as soon as the call
   * returns.
   */
  copySource(): void {
    if (this.source instanceof Memory || this.#isCopied) return;
    this.source = new Uint8Array(this.source);
    this.#isCopied = true;
  }

  waitIn(queue: LinkedList<Operation>): void {
    this.copySource();
    this.joinQueue(queue);
  }

  /** Adds the operation to `queue`. The operation leaves that queue when it ends. */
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
    if (this.isOver) return;
    if (this.owner === undefined) this.fail(error);
    else this.owner.abort(this, error);
  }

  /** Of the calls to `succeed`, `fail` and `flush`, only the first has an effect. */
  succeed(result?: unknown): void {
    if (this.isOver) return;
    this.#result = result;
    this.#end();
  }

  fail(error: Error): void {
    if (this.isOver) return;
    const isCall = this.kind === 'request' || this.kind === 'stream';
    const isSent = this.isSent || this.outgoing?.isPastRecall === true;
    this.#error = isCall ? withSent(error, isSent) : error;
    this.#end();
  }

  /**
   * Fails the operation because its channel has ended. `closed` reports that end, so this rejection
   * needs no handler.
   */
  flush(error: Error): void {
    if (this.isOver) return;
    this.promise.catch(() => {});
    this.hasLostPeer = true;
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
    if (this.source instanceof Memory) this.source.release();
    this.into?.release();
    if (this.stats !== undefined) this.stats.pending--;
    if (this.#error === undefined) this.#resolve(this.#result);
    else this.#reject(this.#error);
    this.onSettled?.(this.#error);
    this.source = NO_BYTES;
    this.into = this.fields = this.#result = undefined;
  }
}

export function timeoutError(kind: string, timeout: number): RdmaError {
  return new RdmaError('ERR_RDMA_TIMEOUT', `The ${kind} timed out after ${timeout} ms.`);
}
