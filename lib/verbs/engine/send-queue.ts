import { Control, SendRecord, Shared } from '../../binding/layouts';
import { ignore } from '../../core/errors';
import { LinkedList } from '../../core/linked-list';
import { watchAbort } from '../../core/waiting';
import { Status } from '../api';
import type { Registration } from '../memory/registration';
import type { Completion } from './completion';
import { completionError, describeWork } from './completion-errors';
import { encodeRemote, encodeSend, encodeWork, regionFor } from './encoder';
import type { SendCompleter } from './ledger';
import type { Operands } from './operands';
import type { RangeTable } from './ranges';
import { SendCopies, sendQueueFull } from './send-copies';
import { isProbeHolder, Mark, SendRing } from './send-ring';
import { type SendOwner, SendWork, type Variant } from './send-work';
import { atTickEnd, currentTick, type TickEndTask } from './tick';
import { type QueueOwner, WorkQueue } from './work-queue';

/** The limit on operations that wait in software for a slot on the device. */
export const MAX_WAITING = 65536;

export interface SendQueueOwner extends QueueOwner {
  readonly onDrain: (() => void) | undefined;
}

/**
 * Sends, writes, reads, atomics and binds, posted in order. Each goes into the ring, or waits in the
 * backlog until it can. The first of a tick is posted at once, and later ones as a chain when the
 * tick ends or a batch is full.
 */
export class SendQueue
  extends WorkQueue<SendQueueOwner>
  implements SendCompleter, SendOwner, TickEndTask
{
  awaitsTickEnd = false;
  /** Called at the end of a tick in which the last of the caller's operations was settled. */
  onEmpty: (() => void) | undefined;
  declare readonly copies: SendCopies;

  declare protected readonly ring: SendRing;
  /** While the ring has fewer records, a new operation may enter it at once. */
  protected limit = 0;

  private readonly backlog = new LinkedList<SendWork>();
  private posting = false;
  /** How many of `size` are the library's own. */
  private probes = 0;
  /** Set when a `post*` call was refused for lack of room. */
  private owesDrain = false;
  private lastTick = 0;

  constructor(owner: SendQueueOwner, operands: Operands, depth: number) {
    super(owner, operands, depth);
    this.copies = new SendCopies(operands.pd, () => this.flush());
    this.ring = new SendRing(this, depth);
  }

  get deviceIsDone(): boolean {
    const { ring } = this;
    return ring.live().every((each) => !ring.isPosted(each) || ring.controlIfPending(each) === 0);
  }

  /** How many of the caller's operations are not yet settled. */
  get outstanding(): number {
    return this.size - this.probes;
  }

  /** Undefined if the caller has no work left. */
  describeOldest(): string | undefined {
    const { ring } = this;
    const sequence = ring.live().find((each) => !isProbeHolder(ring.holderOf(each)));
    if (sequence !== undefined) return describeWork(ring.describe(sequence));
    const waiting = this.backlog.toArray().find((work) => !work.isProbe);
    return waiting && describeWork(waiting.described);
  }

  uses(resource: object): boolean {
    const holders = this.ring.live().map((sequence) => this.ring.holderOf(sequence));
    return [...holders, ...this.backlog.toArray()].some((holder) =>
      holder instanceof SendWork ? holder.uses(resource) : holder === resource,
    );
  }

  /** Follows each change of the owner's permits, and of whether anything waits. */
  updateLimit(): void {
    const { sends, posting } = this.owner.permits;
    this.posting = posting;
    this.limit = sends && posting && this.backlog.first === undefined ? this.depth : 0;
  }

  /** Posts as much of what waits as the device has room for. */
  flush(): void {
    if (this.backlog.first !== undefined) this.advanceBacklog();
    if (this.ring.unposted > 0) this.postBatch();
  }

  flushAll(error: () => Error): void {
    const { ring, backlog } = this;
    for (const sequence of ring.live()) {
      // A handler may have withdrawn it.
      if (ring.holderOf(sequence) === undefined) continue;
      this.failRecord(sequence, Status.WR_FLUSH_ERR, error());
    }
    while (backlog.first) this.settleFailed(backlog.first, Status.WR_FLUSH_ERR, error());
    ring.release();
  }

  onTickEnd(): void {
    this.flush();
    if (this.outstanding === 0) this.onEmpty?.();
    if (!this.owesDrain || !this.owner.permits.sends || this.outstanding >= this.depth) return;
    this.owesDrain = false;
    this.owner.onDrain?.();
  }

  complete(first: number, count: number): number {
    const { ring } = this;
    let probes = 0;
    for (let sequence = first; sequence < first + count; sequence++) {
      const control = ring.controlIfPending(sequence);
      if (control === 0) continue;
      const at = ring.wordOf(sequence);
      const length = ring.words[at + SendRecord.Length] >>> 0;
      const id = ring.words[at + SendRecord.Id];
      const holder = ring.take(sequence);
      this.completions++;
      this.completedBytes += length;
      if ((control & Mark.HasWork) !== 0) {
        const work = holder as SendWork;
        if (--work.records === 0) probes += this.completeWork(work);
      } else {
        (holder as Registration).dropHold();
        this.report(undefined, id, 0, undefined, length, -1, control & Control.OpcodeMask);
      }
    }
    if (this.owesDrain === true || this.limit === 0) atTickEnd(this);
    return probes;
  }

  fail(sequence: number, completion: Completion): boolean {
    const { ring, owner } = this;
    if (ring.controlIfPending(sequence) === 0) return false;
    const { status } = completion;
    const isProbe = isProbeHolder(ring.holderOf(sequence));
    ring.markFlushed(sequence);
    if (status === Status.WR_FLUSH_ERR) {
      owner.onFlushed();
    } else if (!isProbe || this.posting) {
      const { quirks } = this.operands.pd.context;
      const error = completionError(ring.describe(sequence), completion, quirks);
      this.failRecord(sequence, status, owner.onFailed(error));
    }
    return isProbe;
  }

  /** Nothing takes posted work back from a device, short of destroying its queue pair. */
  abort(work: SendWork, error: Error): void {
    if (work.records > 0) {
      const isPosted = work.records > 1 || this.ring.isPosted(work.sequence);
      if (isPosted) return this.owner.destroy(error);
      this.ring.take(work.sequence);
    }
    this.withdraw(work, error);
  }

  /** For a `post*` call. After false, `onDrain` is called when there is room. */
  protected hasFreeSlot(): boolean {
    if (this.size - this.probes < this.depth) return true;
    this.owesDrain = true;
    return false;
  }

  /** Throws unless an operation may start, and wait if it has to. */
  protected assertRoom(): void {
    if (this.ring.size < this.limit) return;
    if (this.owner.permits.sends === false) throw this.owner.refusal();
    if (this.size < this.depth + MAX_WAITING) return;
    throw sendQueueFull(
      `${MAX_WAITING} operations wait for its ${this.depth} slots, which is the limit`,
    );
  }

  /** Starts a checked operation. */
  protected submit(work: SendWork, signal: AbortSignal | undefined): void {
    const { ring } = this;
    if (signal !== undefined) work.watch = watchAbort(signal, work);
    const hasRoom = work.copy === undefined && ring.size < this.limit && ring.makeRoom();
    work.addHolds();
    this.countIn();
    const isReady = work.variant === undefined || this.admit(work, work.variant);
    if (isReady && hasRoom) return this.arrangePosting(this.enter(work));
    this.backlog.push(work);
    this.limit = 0;
    if (this.backlog.length === 1) this.schedule();
  }

  /** Those between the first and a full batch go with the first, which has arranged its posting. */
  protected arrangePosting(unposted: number): void {
    if (unposted === 1) this.schedule();
    else if (unposted === Shared.BatchSize) this.postBatch();
  }

  /** Posts now if nothing has been posted in this tick, and otherwise at its end. */
  private schedule(): void {
    const tick = currentTick();
    if (tick === this.lastTick) return atTickEnd(this);
    this.lastTick = tick;
    this.flush();
  }

  private postBatch(): void {
    if (this.posting === false) return;
    const result = this.ring.post(this.handle);
    if (result < 0) this.onPostRefused('ibv_post_send', -result);
  }

  /** False if it must go through the backlog. */
  private admit(work: SendWork, variant: Variant): boolean {
    if (variant.kind === 'probe') this.probes++;
    if (variant.kind !== 'datagram' || variant.target.handle !== 0)
      return variant.kind !== 'ranges';
    variant.target.ready.then(
      () => this.flush(),
      (error: Error) => this.backlog.has(work) && this.withdraw(work, error),
    );
    return false;
  }

  /** Gives it its record, and returns how many are now unposted. */
  private enter(work: SendWork): number {
    const { ring } = this;
    work.records = 1;
    work.sequence = ring.head;
    encodeWork(ring.words, ring.wordOf(ring.head), work.control | Mark.Live | Mark.HasWork, work);
    if (work.list !== undefined) ring.hasUnpostedList = true;
    return ring.add(work);
  }

  private hasRoomInRing(): boolean {
    return this.posting === true && this.ring.size < this.depth && this.ring.makeRoom();
  }

  private advanceBacklog(): void {
    const { backlog } = this;
    for (let work; (work = backlog.first) !== undefined && this.hasRoomInRing();) {
      const { variant, copy } = work;
      if (variant?.kind === 'datagram' && variant.target.handle === 0) break;
      try {
        if (copy !== undefined && !this.copies.placeWaiting(work, copy)) break;
      } catch (error) {
        this.withdraw(work, error as Error);
        continue;
      }
      if (variant?.kind === 'ranges') {
        if (!this.enterRanges(work, variant.table)) break;
      } else if (this.enter(work) === Shared.BatchSize) {
        this.postBatch();
      }
      backlog.remove(work);
    }
    this.updateLimit();
  }

  /** Returns whether the last has entered. */
  private enterRanges(work: SendWork, table: RangeTable): boolean {
    const { ring } = this;
    const { numbers, end } = table;
    const { offset, remote } = work;
    const control = work.control | Mark.Live | Mark.HasWork;
    const region = regionFor(work.control, work.registration!);
    let { next } = table;
    for (; next < end && this.hasRoomInRing(); next += 3) {
      const { words, head } = ring;
      const at = ring.wordOf(head);
      encodeSend(words, at, control, 0, region, offset + numbers[next], numbers[next + 2]);
      encodeRemote(words, at, remote!, numbers[next + 1]);
      work.records++;
      work.sequence = head;
      if (ring.add(work) === Shared.BatchSize) this.postBatch();
    }
    table.next = next;
    return next === end;
  }

  /** Its last record has succeeded. Returns 1 for a probe, and otherwise 0. */
  private completeWork(work: SendWork): number {
    const { variant } = work;
    let result;
    if (variant !== undefined) {
      if (this.backlog.has(work)) return 0;
      if (variant.kind === 'probe') this.completions--;
      if (variant.kind === 'atomic')
        result = work.registration!.buffer.readBigUInt64LE(work.offset);
    }
    this.settle(work, 0, result);
    return variant?.kind === 'probe' ? 1 : 0;
  }

  private failRecord(sequence: number, status: number, error: Error): void {
    const { ring } = this;
    const id = ring.words[ring.wordOf(sequence) + SendRecord.Id];
    const { opcode } = ring.describe(sequence);
    const holder = ring.take(sequence);
    if (!(holder instanceof SendWork)) {
      this.failures++;
      holder.dropHold();
      this.report(undefined, id, status, error, 0, -1, opcode);
    } else if (--holder.records === 0) {
      this.settleFailed(holder, status, error);
    } else if (status !== Status.WR_FLUSH_ERR) {
      holder.failure ??= error; // It settles when the device has let go of its other ranges.
    }
  }

  private withdraw(work: SendWork, error: Error): void {
    this.settleFailed(work, Status.GENERAL_ERR, error);
    atTickEnd(this); // It may have held others back.
  }

  private settleFailed(work: SendWork, status: number, error: Error): void {
    if (this.backlog.has(work)) this.backlog.remove(work);
    this.updateLimit();
    if (!work.isProbe) this.failures++;
    // The failure is reported once, through `closed`. Its echoes need no handler.
    if (status === Status.WR_FLUSH_ERR && !work.failure) work.outcome?.promise?.catch(ignore);
    this.settle(work, status, error);
  }

  /** It has no record, and is not in the backlog. `result` is the error if `status` is not 0. */
  private settle(work: SendWork, status: number, result: unknown): void {
    const { outcome, id, failure } = work;
    const opcode = work.control & Control.OpcodeMask;
    if (work.isProbe) this.probes--;
    this.copies.drop(work, status === 0);
    work.dropHolds();
    work.watch?.stop();
    if (failure !== undefined) this.report(outcome, id, Status.GENERAL_ERR, failure, 0, -1, opcode);
    else this.report(outcome, id, status, result, status === 0 ? work.length : 0, -1, opcode);
  }
}
