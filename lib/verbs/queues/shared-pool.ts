import { defer, postingTasks, Task } from '../../core/defer';
import { RdmaError } from '../../core/errors';
import { clearTimeout, now, setImmediate, setTimeout } from '../../core/realm';
import { NEVER } from '../../core/waiting';
import type { ReceiveBuffers } from '../api';
import type { Registration } from '../memory/registration';
import type { CompletionQueue } from './completion-queue';
import { allocatePool } from './pool-memory';
import { type PoolBuffer, ReceivePool } from './receive-pool';
import type { Member, SharedReceiver } from './shared-receiver';

/** A connection that ends this soon after the queue ran empty is taken to have found it so. */
const OVERRUN_MS = 500;

/**
 * The buffers of a shared receive queue. Each message is copied out at once, so that no slow reader
 * holds buffers that others need.
 */
export class SharedPool {
  readonly buffers: ReceivePool;

  readonly #queue: SharedReceiver;
  readonly #cq: CompletionQueue;
  readonly #maxUnread: number;
  readonly #behind = new Set<Member>();
  /** Those that may never complete, with the time at which another took their place. */
  readonly #replaced = new Map<PoolBuffer, number>();
  /** Of the pool's own region: replaced, and since come back. */
  readonly #idle: PoolBuffer[] = [];
  /** The regions of the replacements. */
  readonly #regions = new Set<Registration>();
  readonly #reposting = new Task(() => this.#repost(), postingTasks);
  #emptied: PoolBuffer[] = [];
  #overrunTimer: NodeJS.Timeout | undefined;

  constructor(
    queue: SharedReceiver,
    cq: CompletionQueue,
    buffers: ReceiveBuffers,
    maxUnread: number,
  ) {
    this.#queue = queue;
    this.#cq = cq;
    this.#maxUnread = maxUnread;
    const memory = allocatePool(queue, buffers);
    this.buffers = new ReceivePool(queue, buffers, memory, (buffer) => this.#onSettled(buffer));
  }

  /** Posts another in place of a buffer that the device has taken. It does nothing without room. */
  replace(buffer: PoolBuffer): void {
    if (this.#replaced.has(buffer) || !this.#cq.reserveSpare()) return;
    let replacement;
    try {
      replacement = this.#idle.pop() ?? this.buffers.allocateBuffer();
    } catch {
      return this.#cq.releaseSpare(1);
    }
    if (this.#hasOwnRegion(replacement)) this.#regions.add(replacement.memory);
    this.#replaced.set(buffer, now());
    this.#changeExtraSlots(1);
    this.buffers.repost([replacement]);
  }

  /**
   * Whether a buffer was replaced at least `milliseconds` ago, and is safe to give up: it has a
   * region of its own, which is then closed to the device and never used again.
   */
  canGiveUp(buffer: PoolBuffer, milliseconds: number): boolean {
    const since = this.#replaced.get(buffer) ?? Infinity;
    return this.#hasOwnRegion(buffer) && now() - since >= milliseconds;
  }

  #repost(): void {
    const { buffers } = this;
    const emptied = this.#idle.length > 0 ? this.#emptied.map(this.#preferIdle) : this.#emptied;
    const { emptiedAt } = buffers;
    this.#emptied = [];
    buffers.repost(emptied);
    if (buffers.emptiedAt !== emptiedAt) this.#forgetOverrunLater();
  }

  async close(): Promise<void> {
    clearTimeout(this.#overrunTimer);
    await Promise.all([this.buffers, ...this.#regions].map((each) => each.close()));
  }

  #onSettled(buffer: PoolBuffer): void {
    const member = this.#queue.current;
    if (member !== undefined && buffer.received !== undefined) this.#deliver(member, buffer);
    if (this.#replaced.delete(buffer)) {
      this.#changeExtraSlots(-1);
      this.#cq.releaseSpare(1);
      this.#retire(buffer);
    } else {
      this.#emptied.push(buffer);
      defer(this.#reposting);
    }
  }

  #deliver(member: Member, buffer: PoolBuffer): void {
    try {
      member.messages.push(this.buffers.copyOut(buffer));
    } catch (error) {
      member.qp.destroy(error as Error);
      member.messages.end(error as Error);
    }
    if (member.messages.unread <= this.#maxUnread || this.#behind.has(member)) return;
    // Its reader has not yet had the chance to take what came in this wake-up.
    this.#behind.add(member);
    setImmediate(() => {
      this.#behind.delete(member);
      if (member.messages.unread > this.#maxUnread) member.qp.destroy(this.#tooManyUnread());
    });
  }

  #tooManyUnread(): RdmaError {
    const message = `More than ${this.#maxUnread} messages are unread, which is the shared queue's maxUnread.`;
    return new RdmaError('ERR_RDMA_QUEUE_FULL', message, { hint: 'Read sooner, or raise it.' });
  }

  #changeExtraSlots(change: 1 | -1): void {
    this.#queue.extraSlots += change;
    this.#queue.hidden += change;
    this.#queue.reserved += change;
  }

  #hasOwnRegion(buffer: PoolBuffer): boolean {
    return buffer.memory !== this.buffers.memory;
  }

  #retire(buffer: PoolBuffer): void {
    const { memory } = buffer;
    if (!this.#hasOwnRegion(buffer)) return void this.#idle.push(buffer);
    memory.startClosing(NEVER);
    void memory.closed.then(() => this.#regions.delete(memory));
  }

  /** Brings the pool back to its one region. */
  readonly #preferIdle = (buffer: PoolBuffer): PoolBuffer => {
    if (!this.#hasOwnRegion(buffer) || this.#idle.length === 0) return buffer;
    this.#retire(buffer);
    return this.#idle.pop()!;
  };

  #forgetOverrunLater(): void {
    const { buffers } = this;
    const { emptiedAt } = buffers;
    // After the next poll of the event loop, which may have been too busy to hear of the end.
    const forget = (): void => {
      if (buffers.emptiedAt === emptiedAt) buffers.emptiedAt = -1;
    };
    clearTimeout(this.#overrunTimer);
    this.#overrunTimer = setTimeout(() => setImmediate(forget), OVERRUN_MS).unref();
  }
}
