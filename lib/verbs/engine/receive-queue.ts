import { CompletionFlag, Shared } from '../../binding/layouts';
import { ignore, type RdmaError } from '../../core/errors';
import { watchAbort } from '../../core/waiting';
import { type Destination, Opcode, type Received, Status } from '../api';
import { type Held, heldBy, type MemorySlice } from '../memory/memory-region';
import type { Registration } from '../memory/registration';
import type { Completion } from './completion';
import { completionError } from './completion-errors';
import { encodeReceive, encodeScatteredReceive, type HeaderRoom, postReceives } from './encoder';
import { createReceive, discardReceive } from './wr-id-table';
import type { Operands } from './operands';
import type { Outcome } from './outcome';
import { ReceiveState, type ReceiveWork } from './receive-work';
import { type QueueOwner, WorkQueue } from './work-queue';

const { RECV, RECV_WRITE } = Opcode;

export interface ReceiveQueueOwner extends QueueOwner {
  /** Called when a send from the peer has revoked the window with this key. */
  onInvalidated(rkey: number): void;
  /** Adds properties to the result of a receive. */
  describeReceive?(result: Received, work: ReceiveWork): void;
}

/** Gives each datagram receive a first segment of its own, so that callers never see the header. */
export interface DatagramHeaders extends HeaderRoom {
  /** Reserves room for one header, and returns the room's offset in `memory`. */
  take(): number;
  senderOf(offset: number, completion: Completion): Destination;
  free(offset: number): void;
}

/**
 * A queue of receives. Receives are posted at once, because on iWARP a message that finds no
 * receive ends the connection.
 */
export class ReceiveQueue extends WorkQueue<ReceiveQueueOwner> {
  /** How many receives are not yet settled. */
  size = 0;
  /** Slots kept for buffers that are about to be posted again. */
  reserved = 0;
  /** Slots that the device has beyond `depth`, for the library's own use. */
  extraSlots = 0;
  /** The `sequence` of the next receive, and of the latest that took a message. */
  nextSequence = 0;
  lastFilled = -1;
  headers: DatagramHeaders | undefined;

  private readonly invalidateFlags: number;
  private readonly needsSegment: boolean;
  private works: ReceiveWork[] = [];
  private firstFree: ReceiveWork | undefined;
  private encoded = 0;

  constructor(owner: ReceiveQueueOwner, operands: Operands, depth: number) {
    super(owner, operands, depth);
    const { flagsInvalidateAsChecksum, needsReceiveSegment } = operands.pd.context.quirks;
    this.needsSegment = needsReceiveSegment;
    this.invalidateFlags =
      CompletionFlag.WithInvalidate | (flagsInvalidateAsChecksum ? CompletionFlag.ChecksumOk : 0);
  }

  get room(): number {
    return this.depth + this.extraSlots - this.size - this.reserved;
  }

  get outstanding(): number {
    return Math.max(this.size - this.hidden, 0);
  }

  get deviceIsDone(): boolean {
    return this.works.every((work) => work.state !== ReceiveState.Posted);
  }

  /** Returns the unsettled receives, oldest first. */
  unsettled(): ReceiveWork[] {
    const works = this.works.filter((work) => work.state !== ReceiveState.Free);
    return works.sort((a, b) => a.sequence - b.sequence);
  }

  uses(resource: object): boolean {
    return this.works.some(
      ({ registration, others }) => registration === resource || others?.includes(resource as Held),
    );
  }

  /** Adds a checked receive to a chain. `post` must follow before any other code runs. */
  begin(
    id: number,
    registration: Registration,
    offset: number,
    length: number,
    outcome: Outcome | undefined,
  ): ReceiveWork {
    const work = this.takeWork(id, length, outcome);
    work.registration = registration;
    registration.addHold();
    if (length > 0 && this.headers === undefined) {
      encodeReceive(this.encoded++, work, registration.postHandle, offset, length);
    } else {
      this.encodeScattered(work, offset);
    }
    return work;
  }

  /** Does what `begin` does, for a list of two or more slices. */
  protected beginList(list: MemorySlice[], length: number, outcome: Outcome): ReceiveWork {
    const work = this.takeWork(0, length, outcome);
    this.hold(work, list.flatMap(heldBy));
    this.encodeScattered(work, 0, list);
    return work;
  }

  protected hold(work: ReceiveWork, others: Held[]): void {
    work.others = others;
    for (const held of others) held.addHold();
  }

  /**
   * An abort destroys the queue's owner, because nothing else takes a receive back from a device.
   */
  protected watch(work: ReceiveWork, signal: AbortSignal): void {
    const onAbort = (error: Error): void => this.owner.destroy((work.abortError = error));
    work.watch = watchAbort(signal, { onAbort });
  }

  post(): void {
    const count = this.encoded;
    if (count === 0) return;
    this.encoded = 0;
    const result = postReceives(this.handle, count);
    if (result < 0) this.onPostRefused('ibv_post_recv', -result);
  }

  count(bytes: number): void {
    this.completions++;
    this.completedBytes += bytes;
  }

  complete(work: ReceiveWork, completion: Completion): void {
    if (completion.status !== 0) return this.completeInError(work, completion);
    const { headers } = this;
    const { flags } = completion;
    // A datagram is never a write, whatever a provider makes of its immediate data.
    const opcode = headers === undefined ? completion.opcode : RECV;
    const bytes = completion.byteLength - (headers === undefined ? 0 : headers.bytesEach);
    const immediate = (flags & CompletionFlag.WithImmediate) !== 0 ? completion.immediate : -1;
    const invalidated = (flags & this.invalidateFlags) !== 0;
    this.count(bytes);
    if (work.sequence > this.lastFilled) this.lastFilled = work.sequence;
    if (invalidated) this.owner.onInvalidated(completion.immediate);

    let result: Received | undefined;
    if (work.outcome !== undefined) {
      result = { byteLength: bytes, kind: opcode === RECV_WRITE ? 'write' : 'send' };
      if (immediate >= 0) result.immediate = immediate;
      if (invalidated) result.invalidatedRkey = completion.immediate;
      if (headers !== undefined) result.sender = headers.senderOf(work.header, completion);
      this.owner.describeReceive?.(result, work);
    }
    headers?.free(work.header);
    this.settle(work, 0, result, bytes, immediate, opcode);
  }

  flushAll(error: () => Error): void {
    this.failures -= this.size - this.outstanding;
    for (const work of this.unsettled()) this.settleFlushed(work, error());
    this.works.forEach(discardReceive);
    this.works = [];
    this.firstFree = undefined;
  }

  protected errorOf({ length }: ReceiveWork, completion: Completion): RdmaError {
    return completionError({ opcode: RECV, length }, completion, this.operands.pd.context.quirks);
  }

  /** Fails a receive, unless that receive has already settled. */
  protected settleFailed(work: ReceiveWork, status: number, error: Error): void {
    if (work.state === ReceiveState.Free) return;
    this.failures++;
    this.settle(work, status, error, 0, -1, RECV);
  }

  protected settleFlushed(work: ReceiveWork, error: Error): void {
    // `closed` reports the failure once, so the rejections of flushed work need no handler.
    if (work.abortError === undefined) work.outcome?.promise?.catch(ignore);
    this.settleFailed(work, Status.WR_FLUSH_ERR, error);
  }

  private takeWork(id: number, length: number, outcome: Outcome | undefined): ReceiveWork {
    if (this.encoded === Shared.BatchSize) this.post();
    const work = this.firstFree ?? this.createWork();
    this.firstFree = work.nextFree;
    work.generation = (work.generation + 1) & Shared.SequenceMask;
    work.state = ReceiveState.Posted;
    work.id = id;
    work.length = length;
    work.sequence = this.nextSequence++;
    if (outcome !== undefined) work.outcome = outcome;
    if (this.size++ === 0) this.setBusy(true);
    return work;
  }

  private createWork(): ReceiveWork {
    const work = createReceive(this);
    this.works.push(work);
    return work;
  }

  private encodeScattered(work: ReceiveWork, offset: number, list?: MemorySlice[]): void {
    const { headers } = this;
    if (headers !== undefined) work.header = headers.take();
    const hasData = work.length > 0 || this.needsSegment;
    encodeScatteredReceive(this.encoded++, work, offset, list, headers, hasData);
  }

  private completeInError(work: ReceiveWork, completion: Completion): void {
    const { status } = completion;
    work.state = ReceiveState.Flushed;
    if (status === Status.WR_FLUSH_ERR) this.owner.onFlushed();
    else this.settleFailed(work, status, this.owner.onFailed(this.errorOf(work, completion)));
  }

  /** `result` is the error if `status` is not 0. */
  private settle(
    work: ReceiveWork,
    status: number,
    result: unknown,
    bytes: number,
    immediate: number,
    opcode: number,
  ): void {
    const { registration, outcome, id, abortError } = work;
    if (registration !== undefined) registration.dropHold();
    if (work.others !== undefined || work.watch !== undefined) dropOthers(work);
    work.state = ReceiveState.Free;
    work.outcome = work.registration = undefined;
    work.nextFree = this.firstFree;
    this.firstFree = work;
    if (--this.size === 0) this.setBusy(false);
    if (abortError === undefined)
      this.report(outcome, id, status, result, bytes, immediate, opcode);
    else this.report(outcome, id, Status.GENERAL_ERR, abortError, 0, -1, opcode);
  }
}

function dropOthers(work: ReceiveWork): void {
  work.others?.forEach((held) => held.dropHold());
  work.watch?.stop();
  work.others = work.watch = work.abortError = undefined;
}
