import { integer, optionalInteger, options, wrongType, wrongValue } from '../../core/arguments';
import { Charges } from '../../core/budget';
import { RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import { Resource } from '../../core/resource';
import type { WaitOptions } from '../../core/waiting';
import { receiveQueueBytes } from '../../drivers/queue-memory';
import type { Summary } from '../../core/summary';
import type * as api from '../api';
import { requireCapability } from '../device/capabilities';
import { flushedError } from '../engine/completion-errors';
import { MAX_MESSAGE_BYTES, Operands } from '../engine/operands';
import type { ReceiveQueueOwner } from '../engine/receive-queue';
import type { ReceiveWork } from '../engine/receive-work';
import type { Permits } from '../engine/work-queue';
import type { ProtectionDomain, DomainQueue } from '../protection-domain';
import type { MemorySlice } from '../memory/memory-region';
import { CompletionQueue } from './completion-queue';
import { LostReceives } from './lost-receives';
import { chargeQueue, diagnoseQueueMemlock } from './queue-charges';
import { checkMessages, needsGuardSlot, PoolBuffer } from './receive-pool';
import { SharedPool } from './shared-pool';
import { type Member, SharedReceiver } from './shared-receiver';

const DEFAULT_DEPTH = 1023;
const DEFAULT_MAX_UNREAD = 1024;

const OPEN: Permits = { sends: false, posting: false, receives: true, reposting: true };
/** Its queue pairs are closing, and go on receiving until they have. */
const DRAINING: Permits = { ...OPEN, receives: false };
const STOPPED: Permits = { ...DRAINING, reposting: false };

export class SharedReceiveQueue
  extends Resource<api.SharedReceiveQueueEvents>
  implements api.SharedReceiveQueue, ReceiveQueueOwner, DomainQueue
{
  readonly pd: ProtectionDomain;
  readonly cq: CompletionQueue;
  onCompletion: api.CompletionHandler | undefined;

  readonly #receives: SharedReceiver;
  readonly #charges = new Charges();
  #pool: SharedPool | undefined;
  #lost: LostReceives | undefined;

  static create(pd: ProtectionDomain, value?: api.SharedReceiveQueueOptions): SharedReceiveQueue {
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
    const maxDepth = Math.min(maxSrqWr, maxCqe);
    const wantedDepth = given.maxRecvWr ?? buffers?.count ?? DEFAULT_DEPTH;
    const depth = integer('maxRecvWr', wantedDepth, 1, maxDepth);
    const maxSegments = Math.min(maxSrqSge, native().limits.maxSegments);
    const segments = integer('maxRecvSge', given.maxRecvSge ?? 1, 1, maxSegments);
    const borrowedCq = given.cq;
    pd.assertUsable();
    const guardSlot = needsGuardSlot(context, buffers, depth, maxDepth);
    const cq =
      borrowedCq === undefined
        ? CompletionQueue.create(context, depth, Number(guardSlot))
        : checkQueue(borrowedCq, pd, depth);
    if (borrowedCq === undefined) cq.closeWhenUnused();

    const srq = new SharedReceiveQueue(pd, cq, depth, segments);
    const receives = srq.#receives;
    const what = `a shared receive queue of ${depth} on ${context.name}`;
    if (guardSlot && cq.reserveSpare()) receives.extraSlots++;
    const slots = depth + receives.extraSlots;
    const bytes = receiveQueueBytes(context.memoryModel, slots, segments);
    try {
      chargeQueue(srq.#charges, context, bytes, what);
      srq.handle = receives.handle = native().createSharedReceiveQueue(pd.handle, slots, segments);
      context.eventTargets.set(srq.handle, srq);
      if (buffers !== undefined) srq.#pool = new SharedPool(receives, cq, buffers, maxUnread);
    } catch (thrown) {
      srq.destroy();
      throw diagnoseQueueMemlock(thrown, context, bytes) ?? srq.explain(thrown, `create ${what}`);
    }
    if (context.quirks.losesPartialSharedReceive) srq.#lost = new LostReceives(receives, srq.#pool);
    return srq;
  }

  private constructor(
    pd: ProtectionDomain,
    cq: CompletionQueue,
    depth: number,
    maxRecvSge: number,
  ) {
    super('shared receive queue', [pd, cq]);
    this.pd = pd;
    this.cq = cq;
    const operands = new Operands(pd, {
      type: 'rc',
      maxBytes: MAX_MESSAGE_BYTES,
      maxSendSge: 0,
      maxRecvSge,
    });
    this.#receives = new SharedReceiver(this, operands, depth);
    pd.queues.add(this);
    cq.reserve(depth);
  }

  override toJSON(): Summary {
    return { ...super.toJSON(), device: this.pd.context.name, posted: this.posted };
  }

  get posted(): number {
    return this.#receives.outstanding;
  }

  get currentQueuePair(): api.QueuePair | undefined {
    return this.#receives.current?.qp;
  }

  recv(local: MemorySlice | MemorySlice[], waitOptions?: WaitOptions): Promise<api.SharedReceived> {
    return this.#receives.receive(local, waitOptions) as Promise<api.SharedReceived>;
  }

  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean {
    return this.#receives.postReceive(id, local, offset, length);
  }

  unref(): this {
    this.#receives.stopHoldingProcess();
    return this;
  }

  setLimit(count: number): void {
    const limit = integer('count', count, 0, this.#receives.depth);
    this.call('set the limit', () => native().setReceiveLimit(this.handle, limit));
  }

  /** The sizes of its pool, if it has one. */
  get buffers(): api.ReceiveBuffers | undefined {
    return this.#pool?.buffers;
  }

  join(parts: Omit<Member, 'lastFilled'>): Member {
    const member = { ...parts, lastFilled: this.#lost?.lastTaken ?? this.#receives.lastFilled };
    this.#receives.members.set(parts.qp.number, member);
    return member;
  }

  /** Its queue pair must be destroyed, and all its completions handled. */
  leave(member: Member): void {
    const { members } = this.#receives;
    if (members.get(member.qp.number) === member) members.delete(member.qp.number);
    this.#lost?.onMemberGone();
  }

  wasOverrun(member: Member): boolean {
    return this.#pool?.buffers.wasOverrun(member.lastFilled) ?? false;
  }

  get permits(): Permits {
    if (this.isOpen) return OPEN;
    return this.isDestroyed || this.#receives.members.size === 0 ? STOPPED : DRAINING;
  }

  keepsUsing(resource: object): boolean {
    return this.permits.reposting && this.#receives.uses(resource);
  }

  refusal(): Error {
    return this.closedError();
  }

  /** Flushes and failures belong to the queue pair that a completion names. */
  onFlushed(): void {}

  onFailed(error: RdmaError): Error {
    return error;
  }

  onPostRefused(thrown: Error): void {
    this.destroy(this.explain(thrown, 'post to the shared receive queue'));
  }

  onInvalidated(rkey: number): void {
    this.#receives.current?.receives.owner.onInvalidated(rkey);
  }

  describeReceive(result: api.Received, { outcome }: ReceiveWork): void {
    if (!(outcome instanceof PoolBuffer)) Object.assign(result, { qp: this.currentQueuePair });
  }

  onDeviceEvent(type: 'srqError' | 'srqLimitReached'): api.DeviceEvent {
    if (type === 'srqLimitReached') {
      this.emitSafely('limit');
    } else {
      const message = 'The shared receive queue has failed.';
      this.destroy(new RdmaError('ERR_RDMA_QP_FAILED', message, { hint: 'See the kernel log.' }));
    }
    return { type, srq: this };
  }

  protected override async release(): Promise<void> {
    this.pd.context.eventTargets.delete(this.handle);
    this.#lost?.stop();
    try {
      await super.release();
    } finally {
      await this.cq.drain();
      let error: Error | undefined;
      this.#receives.flushAll(() => (error ??= flushedError(this.failure ?? this.closedError())));
      this.pd.queues.delete(this);
      this.cq.reserve(-this.#receives.depth);
      this.cq.releaseSpare(this.#receives.extraSlots);
      this.#charges.refund();
    }
  }

  protected override afterRelease(): Promise<unknown> | void {
    return this.#pool?.close();
  }
}

function checkQueue(cq: unknown, pd: ProtectionDomain, depth: number): CompletionQueue {
  if (!(cq instanceof CompletionQueue)) throw wrongType('cq', 'a CompletionQueue', cq);
  cq.assertUsable();
  if (cq.context !== pd.context) throw wrongValue('cq must come from the context of this domain.');
  if (depth <= cq.available) return cq;
  const message = `The shared receive queue needs ${depth} completion queue entries, and ${cq.available} are free.`;
  throw new RdmaError('ERR_RDMA_QUEUE_FULL', message, {
    hint: 'Resize that queue, or lower maxRecvWr.',
  });
}
