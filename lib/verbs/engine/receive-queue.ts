import { sharedArrays } from '../../binding/shared-arrays';
import { type Destination, Opcode, type Received } from '../api';
import type { Registration } from '../memory/registration';
import { encodeReceive, type HeaderRoom, postReceives } from './encoder';
import type { Operands } from './operands';
import { type Completion, type Outcome, type Work, type WorkDetails, WorkState } from './work';
import { type QueueOwner, WorkQueue } from './work-queue';

const shared = sharedArrays();
const { RECV, RECV_WRITE } = Opcode;

export interface ReceiveQueueOwner extends QueueOwner {
  /** A send from the peer has revoked the window with this key. */
  onInvalidated(rkey: number): void;
  /** Adds to the result of a receive. */
  describeReceive?(result: Received, work: Work): void;
}

/** Gives each datagram receive a first segment of its own, so that callers never see the header. */
export interface DatagramHeaders extends HeaderRoom {
  /** Returns an offset in `memory`. */
  take(): number;
  senderOf(offset: number, completion: Completion): Destination;
  free(offset: number): void;
}

/** Receives are posted at once: on iWARP, a message that finds none ends the connection. */
export class ReceiveQueue extends WorkQueue<ReceiveQueueOwner> {
  /** Slots kept for buffers that are about to be posted again. */
  reserved = 0;
  /** Slots that the device has beyond `depth`, for the library's own use. */
  extraSlots = 0;
  /** Receives of the library's own, which the caller's counts leave out. */
  hidden = 0;
  /** The `sequence` of the next receive, and of the latest that took a message. */
  nextSequence = 0;
  lastFilled = -1;
  headers: DatagramHeaders | undefined;

  private readonly invalidateFlags: number;
  private readonly needsSegment: boolean;
  private encoded = 0;

  constructor(owner: ReceiveQueueOwner, operands: Operands, depth: number) {
    super(owner, operands, depth);
    const { withInvalidate, checksumOk } = shared.completionFlag;
    const { flagsInvalidateAsChecksum, needsReceiveSegment } = operands.pd.context.quirks;
    this.needsSegment = needsReceiveSegment;
    this.invalidateFlags = withInvalidate | (flagsInvalidateAsChecksum ? checksumOk : 0);
  }

  get room(): number {
    return this.depth + this.extraSlots - this.size - this.reserved;
  }

  get outstanding(): number {
    return Math.max(this.size - this.hidden, 0);
  }

  /** Adds a checked receive to a chain. `post` must follow before any other code runs. */
  begin(
    id: number,
    registration: Registration | undefined,
    offset: number,
    length: number,
    outcome: Outcome | undefined,
    details?: WorkDetails,
  ): Work {
    if (this.encoded === shared.batchSize) this.post();
    const work = this.add(RECV, registration, offset, length);
    work.state = WorkState.Posted;
    work.id = id | 0;
    work.sequence = this.nextSequence++;
    work.outcome = outcome;
    if (details !== undefined) this.addDetails(work, details);
    if (this.headers !== undefined) work.header = this.headers.take();
    encodeReceive(this.encoded++, work, this.headers, this.needsSegment);
    return work;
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

  complete(work: Work, completion: Completion): void {
    if (completion.status !== 0) return this.completeInError(work, completion);
    const { flags } = completion;
    // A datagram is never a write, whatever a provider makes of its immediate data.
    const opcode = this.headers === undefined ? completion.opcode : RECV;
    const bytes = completion.byteLength - (this.headers?.bytesEach ?? 0);
    const word = completion.immediate >>> 0;
    const immediate = (flags & shared.completionFlag.withImmediate) !== 0 ? word : -1;
    const invalidated = (flags & this.invalidateFlags) !== 0;
    this.count(bytes);
    if (work.sequence > this.lastFilled) this.lastFilled = work.sequence;
    if (invalidated) this.owner.onInvalidated(word);

    let result: Received | undefined;
    if (work.outcome !== undefined) {
      result = { byteLength: bytes, kind: opcode === RECV_WRITE ? 'write' : 'send' };
      if (immediate >= 0) result.immediate = immediate;
      if (invalidated) result.invalidatedRkey = word;
      if (this.headers !== undefined)
        result.sender = this.headers.senderOf(work.header, completion);
      this.owner.describeReceive?.(result, work);
    }
    this.headers?.free(work.header);
    this.settle(work, 0, result, bytes, immediate, opcode);
  }

  override flushAll(error: () => Error): void {
    this.failures -= this.size - this.outstanding;
    super.flushAll(error);
  }
}
