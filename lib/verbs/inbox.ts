import { constants } from 'node:buffer';
import { integer, options, outOfRange } from '../core/arguments';
import { RdmaError } from '../core/errors';
import type { Received } from './completion';
import { Extras } from './ledger';
import type { Mailbox, Message } from './mailbox';
import { MemorySlice } from './memory-region';
import type { ProtectionDomain } from './protection-domain';
import type { ReceiveQueue } from './receive-queue';
import { LOCAL_ACCESS, newPages, Registration } from './registration';

export interface ReceiveBuffers {
  /** The largest message, in bytes. */
  size: number;
  /** How many receives stay posted, and so how far the peer may run ahead of the reader. */
  count: number;
}

export function checkReceiveBuffers(given: Partial<ReceiveBuffers>): ReceiveBuffers {
  const size = integer('size', given.size, 1, 2 ** 31);
  const count = integer('count', given.count, 1, 2 ** 31);
  if (size * count > constants.MAX_LENGTH) {
    throw outOfRange(`${count} buffers of ${size} bytes exceed ${constants.MAX_LENGTH} bytes.`);
  }
  return { size, count };
}

/** For the option `messages`. */
export function checkMessages(given: ReceiveBuffers | undefined): ReceiveBuffers | undefined {
  if (given === undefined) return undefined;
  return checkReceiveBuffers(options('messages', given, ['size', 'count']));
}

/** Equal receive buffers in one region, posted at once. */
export abstract class ReceivePool {
  readonly size: number;
  readonly count: number;

  readonly #queue: ReceiveQueue;
  readonly #memory: MemorySlice;
  readonly #extras = new Extras();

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
      queue.reserved++;
      this.onFilled(index, status === 0 ? queue.result(bytes, immediate, opcode) : undefined);
    };
    queue.reserved += count;
    this.repost([...Array(count).keys()]);
  }

  /** Its messages can still be copied out afterwards. */
  close(): Promise<void> {
    return this.#memory.registration.close();
  }

  /** The buffer's slot is kept until it is reposted. `header` is undefined if the receive failed. */
  protected abstract onFilled(index: number, header: Received | undefined): void;

  protected copyOut(index: number, header: Received): Message {
    const start = index * this.size;
    const length = header.kind === 'send' ? header.byteLength : 0;
    // Not from Node's shared pool, where transferring one message would take its neighbours too.
    const data = Buffer.allocUnsafeSlow(length);
    this.#memory.buffer.copy(data, 0, start, start + length);
    return Object.assign(header, { data });
  }

  /** In one chain. */
  protected repost(indices: number[]): void {
    const queue = this.#queue;
    queue.reserved -= indices.length;
    if (!queue.accepting) return;
    for (const index of indices) {
      queue.stage(index, this.#memory, index * this.size, this.size).extras = this.#extras;
    }
    queue.post();
  }
}

/**
 * The buffers of one queue pair. They are emptied and reposted only when the reader asks for more,
 * so a stalled reader holds at most twice `count` messages.
 */
export class Inbox extends ReceivePool {
  readonly #mailbox: Mailbox;
  readonly #filled: [index: number, header: Received][] = [];

  constructor(
    pd: ProtectionDomain,
    queue: ReceiveQueue,
    buffers: ReceiveBuffers,
    mailbox: Mailbox,
  ) {
    super(pd, queue, buffers);
    this.#mailbox = mailbox;
    mailbox.refill = () => {
      const filled = this.#filled.splice(0);
      for (const [index, header] of filled) mailbox.put(this.copyOut(index, header));
      this.repost(filled.map(([index]) => index));
    };
  }

  protected onFilled(index: number, header: Received | undefined): void {
    if (header === undefined) return;
    this.#filled.push([index, header]);
    this.#mailbox.wake();
  }
}
