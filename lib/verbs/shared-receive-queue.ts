import { integer, optionalInteger, options, wrongType, wrongValue } from '../core/arguments';
import { Charges } from '../core/budget';
import { RdmaError } from '../core/errors';
import { native } from '../core/native';
import { receiveQueueBytes } from '../core/queue-memory';
import { Resource } from '../core/resource';
import type { WaitOptions } from '../core/waiting';
import { requireCapability } from './capabilities';
import {
  type CompletionHandler,
  completionError,
  flushedError,
  Opcode,
  type Received,
  Status,
} from './completion';
import { CompletionQueue } from './completion-queue';
import type { DeviceEvent } from './device-events';
import type { HeldResource } from './held-resource';
import { checkMessages, type ReceiveBuffers, ReceivePool } from './inbox';
import type { Work } from './ledger';
import type { MemorySlice } from './memory-region';
import { type Local, Operands } from './operands';
import { postReceive, receive } from './operations';
import type { ProtectionDomain } from './protection-domain';
import type { QueuePair } from './queue-pair';
import { ReceiveQueue } from './receive-queue';
import { sharedArrays } from './shared-arrays';
import { atTurnEnd, type TurnEndListener } from './turn';

const shared = sharedArrays();

export interface SharedReceiveQueueOptions {
  /** Receives posted at once. Default: the pool's `count`, or 1023. */
  maxRecvWr?: number;
  maxRecvSge?: number;
  /** Where its receives complete. Default: a queue of its own. */
  cq?: CompletionQueue;
  /** A pool that refills itself, and delivers each message to `messages()` of its queue pair. */
  messages?: ReceiveBuffers;
  /** Unread messages of the pool that one queue pair may have before it is failed. Default 1024. */
  maxUnread?: number;
}

export interface SharedReceiveQueueEvents {
  /** Fewer receives are posted than `setLimit()` asked for. It fires once for each call. */
  limit: [];
}

export interface SharedReceived extends Received {
  qp: QueuePair;
}

const DEFAULT_DEPTH = 1023;
const DEFAULT_MAX_UNREAD = 1024;

/** Completions name their queue pair, and a failed one fails that queue pair alone. */
class RoutedReceiveQueue extends ReceiveQueue {
  declare protected readonly owner: SharedReceiveQueue;

  get currentQueuePair(): QueuePair | undefined {
    return this.owner.queuePairs.get(shared.words[this.current.at + shared.completion.qpNumber]);
  }

  override complete(work: Work, at: number): void {
    const { words, completion } = shared;
    const status = words[at + completion.status];
    const qp = this.owner.queuePairs.get(words[at + completion.qpNumber]);
    if (status === 0) {
      qp?.receives.count(words[at + completion.byteLength] >>> 0);
      return super.complete(work, at);
    }
    if (status === Status.WR_FLUSH_ERR) {
      qp?.onFlushed();
      work.outcome?.promise.catch(() => {});
      return this.fail(work, status, flushedError((qp ?? this.owner).closedError()));
    }
    const error = completionError(`receive of ${work.length} bytes`, Opcode.RECV, status, 0);
    qp?.destroy(error);
    this.fail(work, status, error);
  }

  override result(bytes: number, immediate: number, opcode: number): SharedReceived {
    return { ...super.result(bytes, immediate, opcode), qp: this.currentQueuePair! };
  }

  protected override onInvalidated(rkey: number): void {
    this.currentQueuePair?.onInvalidated(rkey);
  }
}

/** Copies each message out at once, so that no slow reader holds buffers that others need. */
class Dispatcher extends ReceivePool implements TurnEndListener {
  awaitsTurnEnd = false;
  readonly #emptied: number[] = [];

  constructor(
    srq: SharedReceiveQueue,
    buffers: ReceiveBuffers,
    private readonly maxUnread: number,
  ) {
    super(srq.pd, srq.receives, buffers);
  }

  protected onFilled(index: number, header: Received | undefined): void {
    this.#emptied.push(index);
    atTurnEnd(this);
    const { qp, ...rest } = (header ?? {}) as SharedReceived;
    if (qp === undefined) return;
    if (qp.mailbox.unread < this.maxUnread) return qp.mailbox.put(this.copyOut(index, rest));
    const message = `${this.maxUnread} messages are unread, which is the shared queue's maxUnread.`;
    qp.destroy(
      new RdmaError('ERR_RDMA_QUEUE_FULL', message, { hint: 'Read sooner, or raise it.' }),
    );
  }

  onTurnEnd(): void {
    this.repost(this.#emptied.splice(0));
  }
}

/** Receives that many queue pairs draw on, so that each need not hold buffers of its own. */
export class SharedReceiveQueue extends Resource<SharedReceiveQueueEvents> {
  readonly pd: ProtectionDomain;
  readonly cq: CompletionQueue;
  /** For `postRecv`. Within it, `currentQueuePair` is the one that received. */
  onCompletion: CompletionHandler | undefined;

  /** @internal */
  readonly receives: RoutedReceiveQueue;
  /** @internal */
  readonly operands: Operands;
  /** @internal By number. */
  readonly queuePairs = new Map<number, QueuePair>();
  /** @internal */
  pool: ReceivePool | undefined;

  readonly #charges = new Charges();

  /** @internal */
  static create(pd: ProtectionDomain, value?: SharedReceiveQueueOptions): SharedReceiveQueue {
    const { context } = pd;
    const given = options('options', value, [
      'maxRecvWr',
      'maxRecvSge',
      'cq',
      'messages',
      'maxUnread',
    ]);
    const buffers = checkMessages(given.messages);
    const maxUnread =
      optionalInteger('maxUnread', given.maxUnread, 1, 2 ** 31) ?? DEFAULT_MAX_UNREAD;
    requireCapability(context, 'sharedReceiveQueues');
    const { maxSrqWr, maxSrqSge, maxCqe } = context.limits;
    const depth = integer(
      'maxRecvWr',
      given.maxRecvWr ?? buffers?.count ?? DEFAULT_DEPTH,
      1,
      Math.min(maxSrqWr, maxCqe),
    );
    const segments = integer(
      'maxRecvSge',
      given.maxRecvSge ?? 1,
      1,
      Math.min(maxSrqSge, native().limits.maxSegments),
    );
    pd.assertUsable();
    if (given.cq !== undefined) checkQueue(given.cq, pd, depth);
    const cq = given.cq ?? context.createCompletionQueue({ entries: depth });
    if (given.cq === undefined) cq.closesWhenUnused = true;

    const srq = new SharedReceiveQueue(pd, cq, depth, segments);
    const what = `a shared receive queue of ${depth} on ${context.name}`;
    try {
      srq.#charges.add('queueBytes', receiveQueueBytes(context.memoryModel, depth, segments), what);
      srq.handle = native().createSharedReceiveQueue(pd.handle, depth, segments);
      context.eventTargets.set(srq.handle, srq);
      if (buffers !== undefined) srq.pool = new Dispatcher(srq, buffers, maxUnread);
      return srq;
    } catch (thrown) {
      srq.destroy();
      throw srq.explain(thrown, `create ${what}`);
    }
  }

  private constructor(pd: ProtectionDomain, cq: CompletionQueue, depth: number, segments: number) {
    super('shared receive queue', [pd, cq]);
    this.pd = pd;
    this.cq = cq;
    this.operands = new Operands(pd, 'rc', 1, 0, segments);
    this.receives = new RoutedReceiveQueue(this, depth);
    cq.reserve(depth);
  }

  /** How many receives are posted. */
  get posted(): number {
    return this.receives.size;
  }

  get currentQueuePair(): QueuePair | undefined {
    return this.receives.currentQueuePair;
  }

  /** Aborting it destroys the shared queue, and so its queue pairs. */
  recv(local: Local, waitOptions?: WaitOptions): Promise<SharedReceived> {
    return receive(this, local, waitOptions) as Promise<SharedReceived>;
  }

  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean {
    return postReceive(this, id, local, offset, length);
  }

  /** Lets the process exit although receives are posted. */
  unref(): this {
    this.receives.stopHoldingProcess();
    return this;
  }

  /** Asks for one `'limit'` event, when fewer than `count` receives are left. 0 cancels. */
  setLimit(count: number): void {
    const limit = integer('count', count, 0, this.receives.depth);
    this.call('set the limit', () => native().setReceiveLimit(this.handle, limit));
  }

  /** @internal */
  holds(resource: HeldResource): boolean {
    return this.receives.holds(resource);
  }

  /** @internal Its receives are never flushed as a whole. */
  onFlushed(): void {}

  /** @internal */
  onDeviceEvent(type: 'srqError' | 'srqLimitReached'): DeviceEvent {
    if (type === 'srqLimitReached') this.announce('limit');
    else
      this.destroy(
        new RdmaError('ERR_RDMA_QP_FAILED', 'The shared receive queue has failed.', {
          hint: 'See the kernel log.',
        }),
      );
    return { type, srq: this };
  }

  /** @internal */
  protected override windDown(timeout: number): Promise<void> | void {
    this.receives.accepting = false;
    return super.windDown(timeout);
  }

  /** @internal */
  protected override async release(): Promise<void> {
    this.pd.context.eventTargets.delete(this.handle);
    try {
      await super.release();
    } finally {
      this.cq.drain();
      this.receives.failAll(flushedError(this.failure ?? this.closedError()));
      this.cq.reserve(-this.receives.depth);
      this.#charges.refund();
    }
  }

  /** @internal */
  protected override afterRelease(): Promise<unknown> | void {
    return this.pool?.close();
  }
}

function checkQueue(cq: CompletionQueue, pd: ProtectionDomain, depth: number): void {
  if (!(cq instanceof CompletionQueue)) throw wrongType('cq', 'a CompletionQueue', cq);
  cq.assertUsable();
  if (cq.context !== pd.context) throw wrongValue('cq must come from the context of this domain.');
  if (depth <= cq.available) return;
  const message = `The shared receive queue needs ${depth} completion queue entries, and ${cq.available} are free.`;
  throw new RdmaError('ERR_RDMA_QUEUE_FULL', message, {
    hint: 'Resize that queue, or lower maxRecvWr.',
  });
}
