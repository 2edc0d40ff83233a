import type { Handle } from '../../binding';
import { Control, SendRecord, Shared } from '../../binding/layouts';
import { native } from '../../core/native';
import { Opcode } from '../api';
import type { Registration } from '../memory/registration';
import type { Described } from './completion-errors';
import { appendList, postSends } from './encoder';
import { addSendQueue, removeSendQueue, type SendCompleter } from './wr-id-table';
import { SendWork } from './send-work';

/** Bits of a record's control word that the addon ignores. */
export const enum Mark {
  /** Keeps the word from being 0, which marks a hole. */
  Live = 1 << 8,
  /**
   * The device has flushed the record. The record is settled at teardown, when the reason is known.
   */
  Flushed = 1 << 9,
  HasHolder = 1 << 10,
  /**
   * The record is a range that is not the last of its chain. Its id is the sequence number of the
   * last range.
   */
  Leading = 1 << 11,
}

/**
 * What a record belongs to. The record of a `post*` call has no holder, unless its memory begins to
 * close and becomes the holder.
 */
export type Holder = SendWork | Registration;

const NO_WORDS = new Int32Array(0);

/**
 * The work requests of one send queue, from when the queue has room for them until they have ended.
 * Each request is a record of numbers, stored at its sequence number. The addon reads the records
 * in place.
 */
export class SendRing {
  words = NO_WORDS;
  /** The sequence numbers of the oldest live record, of the first unposted one, and of the next. */
  tail = 0;
  posted = 0;
  head = 0;
  /**
   * How many records after `tail` have ended, because they were withdrawn or overtook the oldest
   * record.
   */
  holes = 0;
  hasUnpostedList = false;

  private holders: (Holder | undefined)[] = [];
  private mask = 0;
  private slot = -1;

  constructor(
    private readonly queue: SendCompleter & { readonly handle: Handle },
    private readonly depth: number,
  ) {}

  get capacity(): number {
    return this.holders.length;
  }

  /** How much of the capacity is in use. */
  get span(): number {
    return (this.head - this.tail) & Shared.SequenceMask;
  }

  /** How many records are live. */
  get size(): number {
    return this.span - this.holes;
  }

  get unposted(): number {
    return (this.head - this.posted) & Shared.SequenceMask;
  }

  /** The first word of the record with this sequence number. */
  wordOf(sequence: number): number {
    return (sequence & this.mask) << SendRecord.Shift;
  }

  /** Adds the record that has just been encoded at `head`. */
  add(): void {
    this.head = (this.head + 1) & Shared.SequenceMask;
  }

  /** The record's control word must have `HasHolder`. */
  setHolder(sequence: number, holder: Holder): void {
    this.holders[sequence & this.mask] = holder;
  }

  holderOf(sequence: number): Holder | undefined {
    return this.holders[sequence & this.mask];
  }

  /**
   * Makes `memory` the holder of the `post*` records that use it. Returns how many records those
   * are.
   */
  adopt(memory: Registration): number {
    const { words } = this;
    const found = this.live().filter((sequence) => {
      const region = words[this.wordOf(sequence) + SendRecord.Region];
      const uses = region === memory.postHandle || region === memory.sinkHandle;
      return uses && (this.controlOf(sequence) & (Mark.HasHolder | Mark.Leading)) === 0;
    });
    for (const sequence of found) {
      this.mark(sequence, Mark.HasHolder);
      this.setHolder(sequence, memory);
    }
    return found.length;
  }

  /** Ends a live record. */
  take(sequence: number): Holder | undefined {
    const { words, head } = this;
    const holder = this.holderOf(sequence);
    this.holders[sequence & this.mask] = undefined;
    words[this.wordOf(sequence)] = 0;
    for (this.holes++; this.tail !== head && words[this.wordOf(this.tail)] === 0; this.holes--) {
      this.tail = (this.tail + 1) & Shared.SequenceMask;
    }
    return holder;
  }

  /** Returns the record's control word, or 0 if the record is not live. */
  controlOf(sequence: number): number {
    const isInUse = ((sequence - this.tail) & Shared.SequenceMask) < this.span;
    return isInUse ? this.words[this.wordOf(sequence)] : 0;
  }

  /** Whether the device has yet to report on the record. */
  isPending(sequence: number): boolean {
    return (this.controlOf(sequence) & (Mark.Live | Mark.Flushed)) === Mark.Live;
  }

  isPosted(sequence: number): boolean {
    return ((sequence - this.posted) & Shared.SequenceMask) >= this.unposted;
  }

  mark(sequence: number, mark: Mark): void {
    this.words[this.wordOf(sequence)] |= mark;
  }

  /** The sequence numbers of the live records, oldest first. */
  live(): number[] {
    const all = Array.from({ length: this.span }, (_, i) => (this.tail + i) & Shared.SequenceMask);
    return all.filter((sequence) => this.controlOf(sequence) !== 0);
  }

  describe(sequence: number): Described {
    const at = this.wordOf(sequence);
    const word = (field: SendRecord): number => this.words[at + field] >>> 0;
    const long = (high: SendRecord, low: SendRecord): bigint =>
      (BigInt(word(high)) << 32n) | BigInt(word(low));
    const opcode = word(SendRecord.Control) & Control.OpcodeMask;
    const length = word(SendRecord.Length);
    if (opcode === Opcode.SEND || opcode === Opcode.BIND) return { opcode, length };
    const isWide = (word(SendRecord.Control) & Control.Wide) !== 0;
    const offset = isWide
      ? long(SendRecord.RemoteOffsetHigh, SendRecord.RemoteOffsetLow)
      : BigInt(word(SendRecord.RemoteOffsetLow));
    const address = long(SendRecord.AddressHigh, SendRecord.AddressLow) + offset;
    const holder = this.holderOf(sequence);
    const name = holder instanceof SendWork ? holder.outcome?.name : undefined;
    return { opcode, length, remote: { address, rkey: word(SendRecord.Rkey) }, name };
  }

  /** Posts the unposted records. Returns 0, or a negated errno. */
  post(qp: Handle): number {
    const { posted, unposted } = this;
    if (this.hasUnpostedList === true) this.appendLists(posted, unposted);
    this.posted = this.head;
    return postSends(qp, posted, unposted);
  }

  /** Frees the ring. No record may be live, and none may be added afterwards. */
  release(): void {
    if (this.slot >= 0) removeSendQueue(this.slot, this.head);
    this.slot = -1;
    this.words = NO_WORDS;
    this.holders = [];
    this.posted = this.head;
  }

  private appendLists(first: number, count: number): void {
    this.hasUnpostedList = false;
    for (let sequence = first; sequence < first + count; sequence++) {
      const holder = this.holderOf(sequence);
      if (!(holder instanceof SendWork) || holder.list === undefined) continue;
      appendList(holder.control & Control.OpcodeMask, holder.list);
    }
  }

  /**
   * Doubles the ring if it may still grow. On siw writes overtake reads, so the ring may need more
   * records than the queue has slots.
   */
  grow(): boolean {
    if (this.capacity >= this.depth * 2) return false;
    const length = Math.max(this.capacity * 2, Shared.BatchSize);
    const words = new Int32Array(length * SendRecord.Words);
    const holders = Array.from({ length }, (): Holder | undefined => undefined);
    if (this.slot < 0) {
      const { slot, number } = addSendQueue(this.queue);
      this.slot = slot;
      this.tail = this.posted = this.head = number;
    }
    for (const sequence of this.live()) {
      const [from, index] = [this.wordOf(sequence), sequence & (length - 1)];
      words.set(this.words.subarray(from, from + SendRecord.Words), index * SendRecord.Words);
      holders[index] = this.holderOf(sequence);
    }
    native().useSendRing(this.queue.handle, words, this.slot);
    this.words = words;
    this.holders = holders;
    this.mask = length - 1;
    return true;
  }
}
