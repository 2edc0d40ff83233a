import { constants } from 'node:buffer';
import { integer, outOfRange } from '../core/arguments';
import { RdmaError } from '../core/errors';
import { AbortError, Waiters } from '../core/waiting';
import type { Received } from './completion';
import { Extras } from './ledger';
import { MemorySlice } from './memory-region';
import type { ProtectionDomain } from './protection-domain';
import { received, type ReceiveQueue } from './receive-queue';
import { LOCAL_ACCESS, newPages, Registration } from './registration';
import { atTurnEnd, type TurnEndListener } from './turn';

export interface ReceiveBuffers {
  /** The largest message, in bytes. */
  size: number;
  /** How many receives stay posted, and so how far the peer may run ahead of the reader. */
  count: number;
}

export interface Message extends Received {
  /** A copy that the caller owns. Empty where `kind` is 'write'. */
  data: Buffer;
}

export function checkReceiveBuffers(given: Partial<ReceiveBuffers>): ReceiveBuffers {
  const size = integer('size', given.size, 1, 2 ** 31);
  const count = integer('count', given.count, 1, 2 ** 31);
  if (size * count > constants.MAX_LENGTH) {
    throw outOfRange(`${count} buffers of ${size} bytes exceed ${constants.MAX_LENGTH} bytes.`);
  }
  return { size, count };
}

const END = { done: true, value: undefined } as const;

/**
 * The receive buffers behind `messages()`. They are emptied and reposted, in one chain, only when
 * the reader asks for more, so a stalled reader holds at most twice `count` messages.
 */
export class Inbox implements TurnEndListener {
  awaitsTurnEnd = false;
  readonly size: number;
  readonly count: number;

  readonly #queue: ReceiveQueue;
  readonly #memory: MemorySlice;
  readonly #extras = new Extras();
  readonly #readers = new Waiters<IteratorResult<Message>>();
  #filled: [index: number, header: Received][] = [];
  /** Newest first. */
  #copied: Message[] = [];
  #ending: { error: Error | undefined } | undefined;

  constructor(pd: ProtectionDomain, queue: ReceiveQueue, { size, count }: ReceiveBuffers) {
    if (count > queue.room) {
      throw new RdmaError(
        'ERR_RDMA_QUEUE_FULL',
        `Cannot post ${count} receive buffers: maxRecvWr is ${queue.depth}, with ${queue.room} free.`,
        { hint: 'Lower count, or raise maxRecvWr.' },
      );
    }
    this.size = size;
    this.count = count;
    this.#queue = queue;
    const registration = new Registration(pd, newPages(size * count), LOCAL_ACCESS).register();
    this.#memory = new MemorySlice(registration, 0, size * count);
    this.#extras.consumer = (index, status, bytes, immediate, opcode) => {
      if (status !== 0) return;
      queue.reserved++;
      this.#filled.push([index, received(bytes, immediate, opcode)]);
      if (this.#readers.size > 0) atTurnEnd(this);
    };
    for (let index = 0; index < count; index++) this.#stage(index);
    queue.post();
  }

  /** Leaving the loop keeps the buffers posted: a later reader carries on where this one stopped. */
  reader(signal: AbortSignal | undefined): AsyncIterableIterator<Message> {
    let left = false;
    const reader: AsyncIterableIterator<Message> = {
      [Symbol.asyncIterator]: () => reader,
      next: () => {
        if (left) return Promise.resolve(END);
        if (signal?.aborted) return Promise.reject(new AbortError(signal));
        const next = this.#readers.wait(signal);
        this.onTurnEnd();
        return next;
      },
      return: () => {
        left = true;
        return Promise.resolve(END);
      },
    };
    return reader;
  }

  onTurnEnd(): void {
    while (this.#readers.size > 0) {
      if (this.#copied.length === 0) this.#copyAndRepost();
      const value = this.#copied.pop();
      if (value === undefined) break;
      this.#readers.give({ done: false, value });
    }
    if (this.#ending?.error !== undefined) this.#readers.rejectAll(this.#ending.error);
    else if (this.#ending !== undefined) this.#readers.giveAll(END);
  }

  /** Readers get what has arrived, and then `error` or the end. */
  end(error: Error | undefined): Promise<void> {
    this.#ending = { error };
    this.onTurnEnd();
    return this.#memory.registration.close();
  }

  #copyAndRepost(): void {
    const filled = this.#filled;
    if (filled.length === 0) return;
    this.#filled = [];
    const { buffer } = this.#memory;
    this.#copied = filled.reverse().map(([index, header]) => {
      const start = index * this.size;
      const length = header.kind === 'send' ? header.byteLength : 0;
      // Not from Node's shared pool, where transferring one message would take its neighbours too.
      const data = Buffer.allocUnsafeSlow(length);
      buffer.copy(data, 0, start, start + length);
      return Object.assign(header, { data });
    });
    this.#queue.reserved -= filled.length;
    if (!this.#queue.accepting) return;
    for (const [index] of filled) this.#stage(index);
    this.#queue.post();
  }

  #stage(index: number): void {
    this.#queue.stage(index, this.#memory, index * this.size, this.size).extras = this.#extras;
  }
}
