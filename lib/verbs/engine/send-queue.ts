import { Control, SendRecord, Shared } from '../../binding/layouts';
import { defer, isFirstElseDefer, postingTasks, Task } from '../../core/defer';
import { ignore } from '../../core/errors';
import { LinkedList } from '../../core/linked-list';
import { watchAbort } from '../../core/waiting';
import { Status } from '../api';
import type { Registration } from '../memory/registration';
import type { Completion } from './completion';
import { completionError, describeWork } from './completion-errors';
import { encodeSend, encodeWork, regionFor } from './encoder';
import type { SendCompleter } from './wr-id-table';
import type { Operands } from './operands';
import type { RangeTable } from './ranges';
import { SendAges } from './send-ages';
import { SendCopies, sendQueueFull } from './send-copies';
import { type Holder, Mark, SendRing } from './send-ring';
import { type SendOwner, SendWork, type Variant } from './send-work';
import { type QueueOwner, WorkQueue } from './work-queue';

/** The limit on operations that wait in software for a slot on the device. */
export const MAX_WAITING = 65536;

export interface SendQueueOwner extends QueueOwner {
  readonly onDrain: (() => void) | undefined;
  /**
   * Called in place of `onFlushed` when TCP has refused the work. The fatal event that follows adds
   * no information.
   */
  onRefusedByTcp(): void;
}

/**
 * Posts sends, writes, reads, atomics and binds in order. Each operation goes into the ring, or
 * waits in the backlog until the ring has room. The first operation of a tick is posted at once.
 * Later ones are posted as a chain, when the tick ends or a batch is full.
 */
export class SendQueue extends WorkQueue<SendQueueOwner> implements SendCompleter, SendOwner {
  /** Called at the end of a tick in which the last of the caller's operations was settled. */
  onEmpty: (() => void) | undefined;
  declare readonly copies: SendCopies;
  declare readonly ages: SendAges;

  declare protected readonly ring: SendRing;
  /** While the ring's span is below this limit, a new operation may enter the ring at once. */
  protected limit = 0;

  /** How many records may be live. Further operations wait in the backlog. */
  declare private readonly window: number;
  private readonly backlog = new LinkedList<SendWork>();
  private readonly tickEnd = new Task(() => this.onTickEnd(), postingTasks);
  private posting = false;
  /** How many SendWorks are not yet settled, and how many records they have. */
  private works = 0;
  private workRecords = 0;
  /** Set when a `post*` call was refused for lack of room. */
  private owesDrain = false;

  constructor(owner: SendQueueOwner, operands: Operands, depth: number) {
    super(owner, operands, depth);
    this.copies = new SendCopies(operands.pd, () => this.flush());
    this.ring = new SendRing(this, depth);
    this.window = Math.min(depth, operands.maxPosted);
    this.ages = new SendAges(this);
  }

  get deviceIsDone(): boolean {
    const { ring } = this;
    return ring.live().every((each) => !ring.isPosted(each) || !ring.isPending(each));
  }

  /** How many operations are not yet settled. */
  get size(): number {
    return this.ring.size - this.workRecords + this.works;
  }

  /** How many of the caller's operations are not yet settled. */
  get outstanding(): number {
    return this.size - this.hidden;
  }

  get expectedCompletions(): number {
    return Math.max(this.ring.size - this.hidden, 0);
  }

  /**
   * Describes the caller's oldest operation, or returns undefined if the caller has no work left.
   */
  describeOldest(): string | undefined {
    const { ring } = this;
    const oldest = [
      ...ring
        .live()
        .slice(0, this.hidden + 1)
        .map((each) => ring.describe(each)),
      ...this.backlog
        .toArray()
        .slice(0, this.hidden + 1)
        .map((work) => work.described),
    ].find(({ name }) => name === undefined);
    return oldest && describeWork(oldest);
  }

  uses(resource: object): boolean {
    return this.holders().some((holder) =>
      holder instanceof SendWork ? holder.uses(resource) : holder === resource,
    );
  }

  /**
   * A `post*` call takes no hold on its memory. This method adds those holds when the memory begins
   * to close.
   */
  holdIfUsed(memory: Registration): void {
    for (let records = this.ring.adopt(memory); records > 0; records--) memory.addHold();
  }

  /**
   * Must be called whenever the owner's permits change, and whenever the backlog fills or empties.
   */
  updateLimit(): void {
    const { sends, posting } = this.owner.permits;
    this.posting = posting;
    const isClear = sends && posting && this.backlog.first === undefined;
    this.limit = isClear ? Math.min(this.window, this.ring.capacity) : 0;
  }

  /** Posts as much of the waiting work as the device has room for. */
  flush(): void {
    if (this.backlog.first !== undefined) this.advanceBacklog();
    if (this.ring.unposted > 0) this.postBatch();
  }

  flushAll(error: () => Error): void {
    const { ring, backlog } = this;
    for (const sequence of ring.live()) {
      // A handler may have withdrawn the operation.
      if (ring.controlOf(sequence) === 0) continue;
      this.failRecord(sequence, Status.WR_FLUSH_ERR, error());
    }
    while (backlog.first) this.settleFailed(backlog.first, Status.WR_FLUSH_ERR, error());
    ring.release();
    this.setBusy(false);
  }

  private onTickEnd(): void {
    this.flush();
    if (this.onEmpty !== undefined && this.outstanding === 0) this.onEmpty();
    if (this.owesDrain === false || !this.owner.permits.sends || this.outstanding >= this.depth)
      return;
    this.owesDrain = false;
    this.owner.onDrain?.();
  }

  complete(first: number, count: number): void {
    const { ring } = this;
    for (let sequence = first; count > 0; count--) {
      const next = (sequence + 1) & Shared.SequenceMask;
      // A handler may have made the ring grow.
      const { words } = ring;
      const at = ring.wordOf(sequence);
      const isOldest = sequence === ring.tail && sequence !== ring.head && ring.holes === 0;
      const control = isOldest ? words[at] : Mark.HasHolder;
      if ((control & (Mark.HasHolder | Mark.Flushed)) !== 0) {
        this.completeAny(sequence);
      } else {
        const length = words[at | SendRecord.Length] >>> 0;
        ring.tail = next;
        this.completions++;
        this.completedBytes += length;
        if ((control & Mark.Leading) !== 0) this.workRecords--;
        else
          this.report(
            undefined,
            words[at | SendRecord.Id],
            0,
            undefined,
            length,
            -1,
            control & Control.OpcodeMask,
          );
      }
      sequence = next;
    }
    if (ring.tail === ring.head && this.works === 0) this.setBusy(false);
    if (this.owesDrain === true || this.limit === 0) defer(this.tickEnd);
  }

  fail(sequence: number, completion: Completion): void {
    const { ring, owner } = this;
    if (!ring.isPending(sequence)) return;
    const { status } = completion;
    const { quirks } = this.operands.pd.context;
    ring.mark(sequence, Mark.Flushed);
    if (status === Status.WR_FLUSH_ERR) {
      owner.onFlushed();
    } else if (status === Status.LOC_QP_OP_ERR && quirks.failsWorkThatTcpRefuses) {
      // The other causes of this status, such as a wrong lkey, are refused before they reach the
      // device.
      owner.onRefusedByTcp();
    } else if (this.posting || this.outstanding > 0) {
      // If neither holds, a close has cut off only the library's own work, which is not a failure.
      const error = completionError(ring.describe(sequence), completion, quirks);
      this.failRecord(sequence, status, owner.onFailed(error));
    }
  }

  /** Nothing takes posted work back from a device, short of destroying its queue pair. */
  abort(work: SendWork, error: Error): void {
    if (work.records > 0) {
      const isPosted = work.variant?.kind === 'ranges' || this.ring.isPosted(work.sequence);
      if (isPosted) return this.owner.destroy(error);
      this.ring.take(work.sequence);
      this.workRecords--;
    }
    this.withdraw(work, error);
  }

  /** Whether a `post*` call has room. After false, `onDrain` is called when there is room. */
  protected hasFreeSlot(): boolean {
    if (this.outstanding < this.depth) return true;
    this.owesDrain = true;
    return false;
  }

  /** Throws unless a new operation may start, or may wait in the backlog. */
  protected assertRoom(): void {
    if (this.ring.span < this.limit) return;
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
    const hasRoom = ring.span < this.limit || (this.backlog.length === 0 && this.makeRoom() > 0);
    work.addHolds();
    this.works++;
    const isReady = work.variant === undefined || this.admit(work, work.variant);
    if (isReady && hasRoom && work.copy === undefined) {
      this.enter(work);
      return this.arrangePosting();
    }
    this.backlog.push(work);
    this.limit = 0;
    this.setBusy(true);
    if (this.backlog.length === 1) this.schedule();
  }

  /**
   * Only the first and the 32nd unposted records trigger a post. The records between them go with
   * that post.
   */
  protected arrangePosting(): void {
    const { unposted } = this.ring;
    if (unposted === 1) this.schedule();
    else if (unposted === Shared.BatchSize) this.postBatch();
  }

  private holders(): (Holder | undefined)[] {
    const { ring, backlog } = this;
    return [...ring.live().map((sequence) => ring.holderOf(sequence)), ...backlog.toArray()];
  }

  /** Posts now if nothing has been posted in this tick, and otherwise at the end of the tick. */
  private schedule(): void {
    if (isFirstElseDefer(this.tickEnd)) this.flush();
  }

  private postBatch(): void {
    if (this.posting === false) return;
    if (this.ring.span > 0) this.setBusy(true);
    if (this.ages.isSampled === false) this.ages.start();
    const result = this.ring.post(this.handle);
    if (result < 0) this.onPostRefused('ibv_post_send', -result);
  }

  /** Returns false if the operation must go through the backlog. */
  private admit(work: SendWork, variant: Variant): boolean {
    if (variant.kind !== 'datagram' || variant.target.handle !== 0)
      return variant.kind !== 'ranges';
    variant.target.ready.then(
      () => this.flush(),
      (error: Error) => this.backlog.has(work) && this.withdraw(work, error),
    );
    return false;
  }

  /** Encodes the operation into the ring. */
  private enter(work: SendWork): void {
    const { ring } = this;
    const { head } = ring;
    encodeWork(ring.words, ring.wordOf(head), work.control | Mark.Live | Mark.HasHolder, work);
    if (work.list !== undefined) ring.hasUnpostedList = true;
    work.records = 1;
    work.sequence = head;
    this.workRecords++;
    ring.setHolder(head, work);
    ring.add();
  }

  /** Returns how many more records the ring and the device take now. */
  private makeRoom(): number {
    const { ring, window } = this;
    if (this.posting === false || ring.size >= window) return 0;
    if (ring.span === ring.capacity && ring.grow()) this.updateLimit();
    return Math.min(window - ring.size, ring.capacity - ring.span);
  }

  private advanceBacklog(): void {
    const { backlog, ring } = this;
    for (let work, room; (work = backlog.first) !== undefined && (room = this.makeRoom()) > 0;) {
      const { variant, copy } = work;
      if (variant?.kind === 'datagram' && variant.target.handle === 0) break;
      try {
        if (copy !== undefined && !this.copies.placeWaiting(work, copy)) break;
      } catch (error) {
        this.withdraw(work, error as Error);
        continue;
      }
      const table = variant?.kind === 'ranges' ? variant.table : undefined;
      if (table === undefined) this.enter(work);
      else this.enterRanges(work, table, Math.min(room, Shared.BatchSize - ring.unposted));
      if (table === undefined || table.left === 0) backlog.remove(work);
      if (ring.unposted === Shared.BatchSize) this.postBatch();
    }
    this.updateLimit();
  }

  /** Ranges complete in order, so only the last of a chain needs to name its operation. */
  private enterRanges(work: SendWork, table: RangeTable, room: number): void {
    const { ring } = this;
    const { words, head } = ring;
    const { numbers } = table;
    const { offset, remote } = work;
    const count = Math.min(room, table.left);
    const last = (head + count - 1) & Shared.SequenceMask;
    const region = regionFor(work.control, work.registration!);
    const control = work.control | Mark.Live;
    for (let i = 0, next = table.next; i < count; i++, next += 3) {
      const marked = control | (i < count - 1 ? Mark.Leading : Mark.HasHolder);
      const start = offset + numbers[next];
      const at = ring.wordOf(head + i);
      encodeSend(
        words,
        at,
        marked,
        last,
        region,
        start,
        numbers[next + 2],
        remote,
        numbers[next + 1],
      );
    }
    table.next += count * 3;
    work.records++;
    this.workRecords += count;
    ring.setHolder(last, work);
    ring.head = (last + 1) & Shared.SequenceMask;
  }

  /**
   * Completes a record that the fast path cannot: one that has a holder, or that has overtaken an
   * earlier record.
   */
  private completeAny(sequence: number): void {
    const { ring } = this;
    if (!ring.isPending(sequence)) return;
    const at = ring.wordOf(sequence);
    const control = ring.words[at];
    const id = ring.words[at | SendRecord.Id];
    const length = ring.words[at | SendRecord.Length] >>> 0;
    const holder = ring.take(sequence);
    this.completions++;
    this.completedBytes += length;
    if (holder instanceof SendWork) {
      this.workRecords--;
      if (--holder.records === 0) this.completeWork(holder);
      return;
    }
    holder?.dropHold();
    if ((control & Mark.Leading) !== 0) this.workRecords--;
    else this.report(undefined, id, 0, undefined, length, -1, control & Control.OpcodeMask);
  }

  /** Called when an operation's last record has succeeded. */
  private completeWork(work: SendWork): void {
    const { variant } = work;
    let result;
    if (variant !== undefined) {
      if (this.backlog.has(work)) return;
      if (variant.kind === 'ranges') variant.table.recycle();
      if (variant.kind === 'atomic')
        result = work.registration!.buffer.readBigUInt64LE(work.offset);
    }
    this.settle(work, 0, result);
  }

  private failRecord(sequence: number, status: number, error: Error): void {
    const { ring } = this;
    const id = ring.words[ring.wordOf(sequence) + SendRecord.Id];
    const control = ring.controlOf(sequence);
    const isLeading = (control & Mark.Leading) !== 0;
    const own = ring.take(sequence);
    const holder = isLeading && ring.controlOf(id) !== 0 ? ring.holderOf(id) : own;
    if (isLeading || holder instanceof SendWork) this.workRecords--;
    if (holder instanceof SendWork) {
      if (!isLeading && --holder.records === 0) this.settleFailed(holder, status, error);
      // The operation settles only when the device has let go of its other ranges.
      else if (status !== Status.WR_FLUSH_ERR) holder.failure ??= error;
    } else if (!isLeading) {
      this.failures++;
      holder?.dropHold();
      this.report(undefined, id, status, error, 0, -1, control & Control.OpcodeMask);
    }
  }

  private withdraw(work: SendWork, error: Error): void {
    this.settleFailed(work, Status.GENERAL_ERR, error);
    this.setBusy(this.size > 0);
    defer(this.tickEnd); // The operation may have held others back.
  }

  private settleFailed(work: SendWork, status: number, error: Error): void {
    if (this.backlog.has(work)) this.backlog.remove(work);
    this.updateLimit();
    this.failures++;
    // `closed` reports the failure once, so the rejections of flushed work need no handler.
    if (status === Status.WR_FLUSH_ERR && !work.failure) work.outcome?.promise?.catch(ignore);
    this.settle(work, status, error);
  }

  /**
   * Settles an operation that has no record and is not in the backlog. `result` is the error if
   * `status` is not 0.
   */
  private settle(work: SendWork, status: number, result: unknown): void {
    const { outcome, id, failure } = work;
    const opcode = work.control & Control.OpcodeMask;
    this.works--;
    this.copies.drop(work, status === 0);
    work.dropHolds();
    work.watch?.stop();
    if (failure !== undefined) this.report(outcome, id, Status.GENERAL_ERR, failure, 0, -1, opcode);
    else this.report(outcome, id, status, result, status === 0 ? work.length : 0, -1, opcode);
  }
}
