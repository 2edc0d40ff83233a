import { AsyncQueue } from '../../core/async-queue';
import { defer, postingTasks, Task } from '../../core/defer';
import type { Message, ReceiveBuffers } from '../api';
import type { ReceiveQueue } from '../engine/receive-queue';
import { MAX_WAITING_COPIED_BYTES } from '../engine/send-copies';
import { MAX_WAITING } from '../engine/send-queue';
import { allocatePool } from './pool-memory';
import { type PoolBuffer, ReceivePool } from './receive-pool';

/**
 * The messages of one queue pair, on their way to its readers. The buffers of its own pool are
 * emptied only when a reader asks for more, so a stalled reader holds at most twice `count`.
 */
export class Messages {
  /** Undefined until it is asked for, and where the messages come from a shared queue. */
  pool: ReceivePool | undefined;

  readonly #receives: ReceiveQueue;
  readonly #queue = new AsyncQueue<Message>(() => this.#emptyBuffers());
  readonly #tickEnd = new Task(() => this.#onTickEnd(), postingTasks);
  #filled: PoolBuffer[] = [];
  /** How many more bytes may be copied out with no reader asking. */
  #unaskedBytes = 0;
  #hasGap = false;

  constructor(receives: ReceiveQueue) {
    this.#receives = receives;
  }

  get unread(): number {
    return this.#queue.length;
  }

  createPool(buffers: ReceiveBuffers, memory = allocatePool(this.#receives, buffers)): void {
    this.pool = new ReceivePool(this.#receives, buffers, memory, (buffer) => {
      if (buffer.received === undefined || this.#hasGap) return;
      this.#filled.push(buffer);
      // At the end of the tick, so that its buffers go back as one chain.
      if (this.#queue.takers > 0 || this.#unaskedBytes > 0) defer(this.#tickEnd);
    });
  }

  push(message: Message): void {
    this.#queue.push(message);
  }

  iterator(signal: AbortSignal | undefined): AsyncIterableIterator<Message> {
    return this.#queue.iterator(signal);
  }

  /**
   * For a close: a peer may take this side's last sends only as its replies are taken, and the
   * reader may be the one who awaits the close. There is room for a reply to all that can wait.
   */
  receiveWithoutReader(): void {
    this.#unaskedBytes = MAX_WAITING_COPIED_BYTES;
    defer(this.#tickEnd);
  }

  /** Readers get what has arrived, and then `error` or the end. */
  end(error: Error | undefined): void {
    this.#queue.end(error);
  }

  #onTickEnd(): void {
    const hasRoom = this.#unaskedBytes > 0 && this.unread < MAX_WAITING + this.#receives.depth;
    if (this.#queue.takers > 0 || hasRoom) this.#emptyBuffers();
  }

  #emptyBuffers(): void {
    const filled = this.#filled;
    if (filled.length === 0) return;
    this.#filled = [];
    try {
      for (const buffer of filled) {
        this.#unaskedBytes -= buffer.received!.byteLength;
        this.#queue.push(this.pool!.copyOut(buffer));
      }
    } catch (error) {
      // No memory for the copy. Readers must not get later messages as if none were missing.
      this.#receives.owner.destroy(error as Error);
      this.#hasGap = true;
      this.#queue.end(error as Error);
    }
    this.pool!.repost(filled);
  }
}
