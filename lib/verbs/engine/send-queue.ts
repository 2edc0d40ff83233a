import { sharedArrays } from '../../binding/shared-arrays';
import { RdmaError } from '../../core/errors';
import { formatBytes } from '../../core/format';
import { type RemoteRegion, Status } from '../api';
import { CopyRing } from '../memory/copy-ring';
import type { Registration } from '../memory/registration';
import { describeWork } from './completion-errors';
import { encodeSend, postSends } from './encoder';
import type { Operands } from './operands';
import { Streak } from './streak';
import { atTickEnd, currentTick, type TickEndTask } from './tick';
import { type Completion, isProbe, type Work, type WorkDetails, WorkState } from './work';
import { type QueueOwner, WorkQueue } from './work-queue';

const shared = sharedArrays();

/** Limits on what may wait in software for a slot on the device. */
export const MAX_WAITING = 65536;
export const MAX_WAITING_COPIED_BYTES = 256 << 20;
/** A ring of Works that a burst has grown past this many times the depth is given up when idle. */
const KEPT_WORKS_PER_SLOT = 8;
const MIN_KEPT_WORKS = 1024;

export interface SendQueueOwner extends QueueOwner {
  readonly onDrain: (() => void) | undefined;
}

/**
 * Sends, writes, reads, atomics and binds, posted in order. Each waits as a Work until `flush`
 * encodes it, unless it is part of the streak, whose operations are older than every Work.
 * The first of a tick is posted at once, and later ones as a chain when the tick ends
 * or a batch is full.
 */
export class SendQueue extends WorkQueue<SendQueueOwner> implements TickEndTask {
  awaitsTickEnd = false;
  /** Called at the end of a tick in which the last of the caller's operations was settled. */
  onEmpty: (() => void) | undefined;
  readonly copies: CopyRing;
  declare readonly streak: Streak;

  /** How many of `size` are the library's own. */
  private probes = 0;
  /** How many of `size` are not yet posted. */
  private waiting = 0;
  private waitingCopiedBytes = 0;
  /** Set when a `post*` call was refused for lack of room. */
  private owesDrain = false;
  private lastTick = 0;
  private readonly keptWorks: number;
  /** Why the oldest waiting operation can never be posted. */
  private obstacle: Error | undefined;

  constructor(owner: SendQueueOwner, operands: Operands, depth: number) {
    super(owner, operands, depth);
    this.keptWorks = Math.max(depth * KEPT_WORKS_PER_SLOT, MIN_KEPT_WORKS);
    this.copies = new CopyRing(operands.pd, () => this.flush());
    this.streak = new Streak(this, operands);
  }

  override get deviceIsDone(): boolean {
    return this.streak.size === this.streak.unposted && super.deviceIsDone;
  }

  /** How many of the caller's operations are not yet settled. */
  get outstanding(): number {
    return this.size - this.probes;
  }

  /** Undefined if the caller has no work left. */
  describeOldest(): string | undefined {
    const oldest = this.streak.describeOldest() ?? this.unsettled().find((work) => !isProbe(work));
    return oldest && describeWork(oldest);
  }

  override uses(resource: object): boolean {
    return this.streak.uses(resource) || super.uses(resource);
  }

  override flushAll(error: () => Error): void {
    this.dissolveStreak();
    this.streak.release();
    super.flushAll(error);
  }

  dissolveStreak(): void {
    if (this.streak.size > 0) this.makeRoom(this.streak.dissolve());
  }

  /** For a `post*` call. After false, `onDrain` is called when there is room. */
  hasFreeSlot(): boolean {
    if (this.size - this.probes < this.depth) return true;
    this.owesDrain = true;
    return false;
  }

  /** Throws unless an operation that copies `copiedBytes` may start, and wait if it has to. */
  assertRoom(copiedBytes: number): void {
    if (this.owner.permits.sends === false) throw this.owner.refusal();
    const bytes = this.waitingCopiedBytes;
    if (copiedBytes > 0 && bytes > 0 && bytes + copiedBytes > MAX_WAITING_COPIED_BYTES) {
      throw tooManyBytes(bytes);
    }
    if (this.size >= this.depth + MAX_WAITING) throw tooManyOperations(this.depth);
  }

  /** Records a checked operation. The caller completes the record, and calls `commit`. */
  begin(
    opcode: number,
    registration: Registration | undefined,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    immediate: number,
  ): Work {
    const work = this.add(opcode, registration, offset, length);
    work.state = WorkState.Waiting;
    // A store of an object costs a write barrier, and most operations repeat this one.
    if (work.remote !== remote) work.remote = remote;
    work.remoteOffset = remoteOffset;
    work.immediate = immediate;
    return work;
  }

  /** Those between the first and a full batch go with the first, which has arranged its posting. */
  commit(): void {
    const waiting = ++this.waiting;
    if (waiting === 1) {
      this.firstWaiting = (this.head - 1) & this.mask;
      this.schedule();
    } else if (waiting === shared.batchSize) {
      this.flush();
    }
  }

  /** Takes a copy as the data of the operation that begins next. Nothing is left if it throws. */
  copy(details: WorkDetails, bytes: Uint8Array): void {
    if (bytes.length === 0) return;
    // The ring is released in order, so nothing may enter it ahead of a copy that waits.
    const mayEnter = this.waitingCopiedBytes === 0 && this.size < this.depth;
    if (mayEnter && this.copyToRing(details, bytes)) return;
    this.obstacle = undefined; // It is met again when the operation is the oldest.
    details.copy = new Uint8Array(bytes);
    this.waitingCopiedBytes += details.copy.length;
  }

  override addDetails(work: Work, details: WorkDetails): void {
    super.addDetails(work, details);
    if (details.ringEnd > 0) this.useLastClaim(work);
    const { variant } = details;
    if (variant?.kind === 'probe') this.probes++;
    if (variant?.kind === 'datagram' && variant.target.handle === 0) {
      variant.target.ready.then(
        () => this.flush(),
        (error: Error) => work.details === details && this.withdraw(work, error),
      );
    }
  }

  /** Posts as much of what waits as the device has room for. */
  flush(): void {
    if (this.streak.unposted > 0 && this.owner.permits.posting === true) {
      const result = this.streak.post(this.handle);
      if (result < 0) this.onPostRefused('ibv_post_send', -result);
    }
    if (this.waiting > 0) this.postWaiting();
  }

  private postWaiting(): void {
    while (this.waiting > 0 && this.owner.permits.posting === true) {
      const room = this.depth - (this.size - this.waiting);
      const count = this.encodeBatch(Math.min(this.waiting, room, shared.batchSize));
      const result = count > 0 ? postSends(this.handle, count) : 0;
      if (result < 0) this.onPostRefused('ibv_post_send', -result);
      if (this.obstacle !== undefined) this.withdrawOldest(this.obstacle);
      else if (count < shared.batchSize) return;
    }
  }

  onTickEnd(): void {
    this.flush();
    if (this.outstanding === 0) this.onEmpty?.();
    if (this.size === 0 && this.works.length > this.keptWorks) this.discardWorks();
    if (!this.owesDrain || !this.owner.permits.sends || this.outstanding >= this.depth) return;
    this.owesDrain = false;
    this.owner.onDrain?.();
  }

  complete(work: Work, failed: Completion | undefined): void {
    if (failed !== undefined) return this.completeInError(work, failed);
    let result;
    if (work.details === undefined) this.completions++;
    else result = this.countAndReadResult(work);
    this.completedBytes += work.length;
    this.settle(work, 0, result, work.length, -1, work.opcode);
    this.onRoom();
    if (this.size === 0 && this.works.length > this.keptWorks) atTickEnd(this);
  }

  /** Follows the completion of one or more operations. */
  onRoom(): void {
    if (this.owesDrain === true || this.waiting > 0 || this.onEmpty !== undefined) atTickEnd(this);
  }

  /** Posts now if nothing has been posted in this tick, and otherwise at its end. */
  schedule(): void {
    const tick = currentTick();
    if (tick === this.lastTick) return atTickEnd(this);
    this.lastTick = tick;
    this.flush();
  }

  /** Encodes up to `limit` of the oldest, and returns how many. */
  private encodeBatch(limit: number): number {
    const { works, mask } = this;
    let index = this.firstWaiting;
    let count = 0;
    for (; count < limit; index = (index + 1) & mask) {
      const work = works[index];
      if (work.state !== WorkState.Waiting) continue;
      if (work.details !== undefined && !this.prepare(work, work.details)) break;
      encodeSend(count++, work);
      work.state = WorkState.Posted;
    }
    this.firstWaiting = index;
    this.waiting -= count;
    if (this.waiting > 0) this.skipWithdrawn();
    return count;
  }

  private skipWithdrawn(): void {
    while (this.works[this.firstWaiting].state !== WorkState.Waiting) {
      this.firstWaiting = (this.firstWaiting + 1) & this.mask;
    }
  }

  /** False while it waits for its address handle, or for room in the copy ring. */
  private prepare(work: Work, details: WorkDetails): boolean {
    const { variant, copy } = details;
    if (variant?.kind === 'datagram' && variant.target.handle === 0) return false;
    if (copy === undefined) return true;
    if (!this.copyToRing(details, copy)) return false;
    this.useLastClaim(work);
    details.copy = undefined;
    this.waitingCopiedBytes -= copy.length;
    return true;
  }

  private copyToRing(details: WorkDetails, bytes: Uint8Array): boolean {
    const { copies } = this;
    try {
      if (!copies.claim(bytes.length)) return false;
    } catch (error) {
      this.obstacle = error as Error;
      return false;
    }
    copies.memory!.buffer.set(bytes, copies.offset);
    details.ringEnd = copies.end;
    return true;
  }

  private useLastClaim(work: Work): void {
    const { memory, offset } = this.copies;
    memory!.addHold();
    work.registration = memory;
    work.offset = offset;
  }

  private countAndReadResult(work: Work): bigint | undefined {
    if (!isProbe(work)) this.completions++;
    if (work.details!.variant?.kind !== 'atomic') return undefined;
    return work.registration!.buffer.readBigUInt64LE(work.offset);
  }

  private withdrawOldest(error: Error): void {
    this.obstacle = undefined;
    this.withdraw(this.works[this.firstWaiting], error);
  }

  private withdraw(work: Work, error: Error): void {
    this.settleFailed(work, Status.GENERAL_ERR, error);
    atTickEnd(this); // It may have held others back.
  }

  protected override settleFailed(work: Work, status: number, error: Error): void {
    if (work.state === WorkState.Waiting) {
      // No longer waiting before the caller's code runs, which may start or withdraw others.
      work.state = WorkState.Flushed;
      if (--this.waiting > 0) this.skipWithdrawn();
    }
    super.settleFailed(work, status, error);
  }

  protected override abort(work: Work, error: Error): void {
    if (work.state === WorkState.Waiting) this.withdraw(work, error);
    else super.abort(work, error);
  }

  protected override dropDetails(work: Work, details: WorkDetails): void {
    if (isProbe(work)) this.probes--;
    if (details.ringEnd > 0) this.copies.release(details.ringEnd, work.state === WorkState.Posted);
    this.waitingCopiedBytes -= details.copy?.length ?? 0;
    super.dropDetails(work, details);
  }
}

function queueFull(excess: string): RdmaError {
  return new RdmaError('ERR_RDMA_QUEUE_FULL', `The send queue is full: ${excess}.`, {
    hint: 'Await earlier operations before starting more.',
  });
}

function tooManyBytes(bytes: number): RdmaError {
  const limit = formatBytes(MAX_WAITING_COPIED_BYTES);
  return queueFull(`copies of ${formatBytes(bytes)} wait, and the limit is ${limit}`);
}

function tooManyOperations(depth: number): RdmaError {
  return queueFull(`${MAX_WAITING} operations wait for its ${depth} slots, which is the limit`);
}
