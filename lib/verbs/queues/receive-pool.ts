import { constants } from 'node:buffer';
import { randomBytes } from 'node:crypto';
import { integer, options, outOfRange } from '../../core/arguments';
import type { Message, ReceiveBuffers, Received } from '../api';
import type { Context } from '../context';
import type { Outcome } from '../engine/outcome';
import type { ReceiveQueue } from '../engine/receive-queue';
import { allocateLocal, type Registration } from '../memory/registration';
import { repairImmediateSend } from './immediate-sends';
import { MARK_BYTES, strideOf } from './pool-memory';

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

/** Whether a pool fills its queue, so that its guard needs a slot beyond the caller's `depth`. */
export function needsGuardSlot(
  { transport }: Context,
  buffers: ReceiveBuffers | undefined,
  depth: number,
  maxDepth: number,
): boolean {
  return transport === 'iwarp' && buffers?.count === depth && depth < maxDepth;
}

/**
 * Written at the start of a posted buffer. Once it has changed, the device has taken the buffer.
 * Its last byte keeps it from being NaN.
 */
const MARK = randomBytes(MARK_BYTES).fill(0x40, 7).readDoubleLE();

export class PoolBuffer implements Outcome {
  /** Of its latest receive. */
  sequence = -1;
  /** Undefined if that receive failed. */
  received: Received | undefined;

  readonly arrayBuffer: ArrayBufferLike;

  private readonly mark: DataView;

  constructor(
    readonly memory: Registration,
    readonly offset: number,
    private readonly onSettled: (buffer: PoolBuffer) => void,
  ) {
    this.arrayBuffer = memory.buffer.buffer;
    this.mark = new DataView(this.arrayBuffer, offset, MARK_BYTES);
  }

  /** Shows a message that has begun to arrive, of which the completion queue says nothing yet. */
  get isTaken(): boolean {
    return this.mark.getFloat64(0, true) !== MARK;
  }

  reset(): void {
    this.received = undefined;
    this.mark.setFloat64(0, MARK, true);
  }

  resolve(received: Received | undefined): void {
    this.received = received;
    this.onSettled(this);
  }

  reject(): void {
    this.resolve(undefined);
  }
}

/**
 * Equal receive buffers in one region, which are posted again once they have been copied out.
 *
 * On iWARP a message that finds no receive ends the connection, and a device need not say why.
 * So one buffer more than `count` is posted there, as a guard: a peer that keeps within `count`
 * never empties the queue, and one that has emptied it has run too far ahead.
 */
export class ReceivePool {
  readonly size: number;
  readonly count: number;
  readonly memory: Registration;
  /** The `sequence` of the receive that last left the queue empty, or -1. */
  emptiedAt = -1;

  readonly #queue: ReceiveQueue;
  readonly #onSettled: (buffer: PoolBuffer) => void;
  readonly #stride: number;
  readonly #guarded: boolean;
  #newest: PoolBuffer | undefined;

  /** A buffer that has settled keeps its slot until it is given to `repost`. */
  constructor(
    queue: ReceiveQueue,
    { size, count }: ReceiveBuffers,
    memory: Registration,
    onSettled: (buffer: PoolBuffer) => void,
  ) {
    this.size = size;
    this.count = count;
    this.#queue = queue;
    this.#stride = strideOf(size);
    this.#onSettled = (buffer) => {
      queue.reserved++;
      onSettled(buffer);
    };
    this.memory = memory;
    this.#guarded = memory.buffer.length > this.#stride * count;
    const length = count + Number(this.#guarded);
    queue.hidden += length - count;
    queue.reserved += length;
    this.repost(
      Array.from(
        { length },
        (_, i) => new PoolBuffer(this.memory, i * this.#stride, this.#onSettled),
      ),
    );
  }

  /** One more buffer, in a region of its own. */
  allocateBuffer(): PoolBuffer {
    const memory = allocateLocal(this.#queue.operands.pd, this.#stride);
    return new PoolBuffer(memory, 0, this.#onSettled);
  }

  /** Its messages can still be copied out afterwards. */
  close(): Promise<void> {
    return this.memory.close();
  }

  copyOut(buffer: PoolBuffer): Message {
    const { offset, received } = buffer;
    const { quirks } = this.#queue.operands.pd.context;
    let length = received!.kind === 'send' ? received!.byteLength : 0;
    if (received!.kind === 'write' && quirks.reportsImmediateSendAsWrite) {
      length = repairImmediateSend(received!, this.size, buffer.isTaken);
    }
    // Not from Node's shared pool, where transferring one message would take its neighbours too.
    const data = Buffer.allocUnsafeSlow(length);
    data.set(new Uint8Array(buffer.arrayBuffer, offset, length));
    const message = received as Message;
    message.data = data;
    return message;
  }

  /** In one chain. */
  repost(buffers: readonly PoolBuffer[]): void {
    const queue = this.#queue;
    queue.reserved -= buffers.length;
    if (!queue.owner.permits.reposting || buffers.length === 0) return;
    const [previous, sequence] = [this.#newest, queue.nextSequence - 1];
    for (const buffer of buffers) {
      buffer.reset();
      buffer.sequence = queue.begin(0, buffer.memory, buffer.offset, this.size, buffer).sequence;
    }
    queue.post();
    this.#newest = buffers.at(-1);
    if (!this.#guarded) return;
    // After the post, since the queue could still run empty just before it.
    const taken = previous?.sequence === sequence && previous.isTaken;
    if (taken || queue.lastFilled === sequence) this.emptiedAt = sequence;
  }

  /** Whether the queue ran empty, and nothing has come since the receive number `lastFilled`. */
  wasOverrun(lastFilled: number): boolean {
    if (!this.#guarded) return false;
    const queue = this.#queue;
    const isEmpty = queue.lastFilled === queue.nextSequence - 1;
    return isEmpty || (this.emptiedAt >= 0 && lastFilled <= this.emptiedAt);
  }
}
