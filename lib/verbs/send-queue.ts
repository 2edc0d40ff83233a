import { RdmaError, rethrowLater } from '../core/errors';
import { formatBytes } from '../core/format';
import { Opcode, Status } from './completion';
import { CopyRing } from './copy-ring';
import type { Work } from './ledger';
import type { ProtectionDomain } from './protection-domain';
import { atTurnEnd, type TurnEndListener } from './turn';
import { extrasOf, type QueueOwner, WorkQueue } from './work-queue';

/** Limits on what may wait in software for a slot on the device. */
const MAX_WAITING = 65536;
const MAX_WAITING_COPIED_BYTES = 256 << 20;

export interface SendQueueOwner extends QueueOwner {
  readonly pd: ProtectionDomain;
  readonly onDrain: (() => void) | undefined;
}

/**
 * Sends, writes and reads, posted in order as the device has room. The first of a turn is posted
 * at once, and later ones as a chain when the turn ends or a batch is full.
 */
export class SendQueue extends WorkQueue implements TurnEndListener {
  /** Whether new work is taken. */
  accepting = false;
  /** Whether work may go to the device. */
  ready = false;
  /** Set when a `post*` call was refused for lack of room. */
  owesDrain = false;
  /** Rises with every completion. */
  completions = 0;
  onEmpty: (() => void) | undefined;
  awaitsTurnEnd = false;
  readonly ring: CopyRing;

  declare protected readonly owner: SendQueueOwner;
  #firstWaiting: Work | undefined;
  #waiting = 0;
  #waitingCopiedBytes = 0;
  #postedThisTurn = false;

  constructor(owner: SendQueueOwner, depth: number) {
    super(owner, depth);
    this.ring = new CopyRing(owner.pd);
  }

  /** Throws unless there is room to wait, for an operation that copies `copiedBytes`. */
  assertRoom(copiedBytes: number): void {
    const bytes = this.#waitingCopiedBytes;
    const tooManyBytes = bytes > 0 && bytes + copiedBytes > MAX_WAITING_COPIED_BYTES;
    if (this.size < this.depth + MAX_WAITING && !(tooManyBytes && copiedBytes > 0)) return;
    const excess = tooManyBytes
      ? `copies of ${formatBytes(bytes)} wait, and the limit is ${formatBytes(MAX_WAITING_COPIED_BYTES)}`
      : `${MAX_WAITING} operations wait for its ${this.depth} slots, which is the limit`;
    throw new RdmaError('ERR_RDMA_QUEUE_FULL', `The send queue is full: ${excess}.`, {
      hint: 'Await earlier operations before starting more.',
    });
  }

  /** Takes a copy of `bytes` as the work's data: in the ring if it is its turn, else on the heap. */
  copyInto(work: Work, bytes: Uint8Array): void {
    if (bytes.length === 0) return;
    const inTurn = this.#waitingCopiedBytes === 0 && this.size < this.depth;
    if (inTurn && this.#place(work, bytes)) return;
    extrasOf(work).copy = new Uint8Array(bytes);
    this.#waitingCopiedBytes += bytes.length;
  }

  add(work: Work): void {
    this.append(work);
    this.#firstWaiting ??= work;
    this.#waiting++;
    if (!this.#postedThisTurn) {
      this.#postedThisTurn = true;
      atTurnEnd(this);
      this.flush();
    } else if (this.#waiting >= this.shared.batchSize) {
      this.flush();
    }
  }

  /** Posts as much of what waits as the device has room for. */
  flush(): void {
    while (this.#firstWaiting !== undefined && this.ready && this.#postBatch());
  }

  onTurnEnd(): void {
    this.#postedThisTurn = false;
    this.flush();
    if (!this.owesDrain || !this.accepting || this.size >= this.depth) return;
    this.owesDrain = false;
    try {
      this.owner.onDrain?.();
    } catch (error) {
      rethrowLater(error);
    }
  }

  #postBatch(): boolean {
    const { words, doubles, request, segment, opcodes, batchSize, postSend } = this.shared;
    const limit = Math.min(batchSize, this.depth - this.inDevice);
    this.segmentAt = segment.start;
    let count = 0;
    for (let at = request.start; count < limit; count++, at += request.stride) {
      let work = this.#firstWaiting;
      if (work?.extras?.copy !== undefined) work = this.#placeWaitingCopies();
      if (work === undefined) break;
      this.#firstWaiting = work.next;
      this.encode(work, at);
      const { opcode, remote, immediate } = work;
      words[at + request.flags] = work.extras === undefined ? 0 : work.extras.flags;
      words[at + request.immediate] = immediate;
      if (remote === undefined) {
        words[at + request.opcode] = immediate < 0 ? opcodes.send : opcodes.sendWithImmediate;
        continue;
      }
      const write = immediate < 0 ? opcodes.write : opcodes.writeWithImmediate;
      words[at + request.opcode] = opcode === Opcode.WRITE ? write : opcodes.read;
      words[at + request.rkey] = remote.rkey;
      words[at + request.addressLow] = remote.addressLow;
      words[at + request.addressHigh] = remote.addressHigh;
      doubles[(at + request.remoteOffset) >> 1] = work.remoteOffset;
    }
    if (count === 0) return false;
    this.#waiting -= count;
    const result = postSend(this.owner.handle, count);
    if (result !== undefined) this.refused('ibv_post_send', -result);
    return true;
  }

  /** Returns the first waiting work if it can be posted, moving its bytes to the ring first. */
  #placeWaitingCopies(): Work | undefined {
    for (let work; (work = this.#firstWaiting) !== undefined;) {
      const copy = work.extras?.copy;
      if (copy === undefined) return work;
      try {
        if (!this.#place(work, copy)) return undefined;
      } catch (error) {
        this.fail(work, Status.GENERAL_ERR, error as Error);
        continue;
      }
      work.local!.registration.holds++;
      work.extras!.copy = undefined;
      this.#waitingCopiedBytes -= copy.length;
    }
    return undefined;
  }

  #place(work: Work, bytes: Uint8Array): boolean {
    const { ring } = this;
    if (!ring.claim(bytes.length)) return false;
    ring.memory!.buffer.set(bytes, ring.offset);
    work.local = ring.memory;
    work.offset = ring.offset;
    extrasOf(work).ringEnd = ring.end;
    return true;
  }

  protected succeed(work: Work): void {
    this.completions++;
    if (work.resolve === undefined) this.report(work, 0, work.length, -1, work.opcode);
    else this.fulfil(work, undefined);
  }

  protected onRemove(work: Work): void {
    const { extras } = work;
    const wasPosted = work.generation !== 0;
    if (!wasPosted) {
      this.#waiting--;
      if (work === this.#firstWaiting) this.#firstWaiting = work.next;
    }
    if (extras !== undefined) {
      if (extras.ringEnd > 0) this.ring.release(extras.ringEnd, wasPosted);
      this.#waitingCopiedBytes -= extras.copy?.length ?? 0;
    }
    if (this.#waiting > 0 || this.owesDrain) atTurnEnd(this);
    if (this.size === 1) this.onEmpty?.();
  }
}
