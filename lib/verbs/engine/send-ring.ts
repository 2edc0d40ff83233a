import type { Handle } from '../../binding';
import { Control, SendRecord, Shared } from '../../binding/layouts';
import { native } from '../../core/native';
import { Opcode } from '../api';
import type { Registration } from '../memory/registration';
import type { Described } from './completion-errors';
import { appendList, postSends } from './encoder';
import { addSendQueue, removeSendQueue, type SendCompleter } from './ledger';
import { SendWork } from './send-work';

/** Bits of a record's control word that the addon ignores. */
export const enum Mark {
  /** Keeps the word from being 0 until the record has ended. */
  Live = 1 << 7,
  /** The device has flushed it. It is settled at teardown, when the reason is known. */
  Flushed = 1 << 8,
  /** Its holder is a SendWork. */
  HasWork = 1 << 9,
}

/** What a record keeps open. A `post*` call needs no more than its memory. */
export type Holder = Registration | SendWork;

/** Stands for a ring until the first send. It is full, and none of it is live. */
const NO_WORDS = new Int32Array(SendRecord.Words).fill(Mark.Flushed);

/**
 * The work requests of one send queue, from when there is room for them until they have ended.
 * Each is a record of numbers at its sequence number, which the addon reads in place.
 */
export class SendRing {
  words = NO_WORDS;
  /** How many records are live. */
  size = 0;
  /** The sequence number of the next record. */
  head = 0;
  /** How many of the latest are not yet posted. */
  unposted = 0;
  hasUnpostedList = false;

  private holders: (Holder | undefined)[] = [];
  private mask = 0;
  private slot = -1;

  constructor(
    private readonly queue: SendCompleter & { readonly handle: Handle },
    private readonly depth: number,
  ) {}

  /** The first word of the record with this sequence number. */
  wordOf(sequence: number): number {
    return (sequence & this.mask) * SendRecord.Words;
  }

  /** False if it has come round to a record that later ones overtook, and cannot grow. */
  makeRoom(): boolean {
    return this.words[this.wordOf(this.head)] === 0 || this.grow();
  }

  /** Follows the encoding of a record at `head`. Returns how many are now unposted. */
  add(holder: Holder): number {
    const { head } = this;
    this.holders[head & this.mask] = holder;
    this.head = (head + 1) & Shared.SequenceMask;
    this.size++;
    return ++this.unposted;
  }

  /** Ends a live record. Its other words stay as they are until the next is added. */
  take(sequence: number): Holder {
    const index = sequence & this.mask;
    const holder = this.holders[index]!;
    this.holders[index] = undefined;
    this.words[index * SendRecord.Words] = 0;
    this.size--;
    return holder;
  }

  /** A record's control word, or 0 unless the device has yet to report on it. */
  controlIfPending(sequence: number): number {
    const control = this.words[this.wordOf(sequence)];
    return this.ageOf(sequence) <= this.mask && (control & Mark.Flushed) === 0 ? control : 0;
  }

  holderOf(sequence: number): Holder | undefined {
    return this.holders[sequence & this.mask];
  }

  isPosted(sequence: number): boolean {
    return this.ageOf(sequence) >= this.unposted;
  }

  markFlushed(sequence: number): void {
    this.words[this.wordOf(sequence)] |= Mark.Flushed;
  }

  /** The sequence numbers of the live records, oldest first. */
  live(): number[] {
    const { head, holders } = this;
    const all = holders.map((_, index) => (head - holders.length + index) & Shared.SequenceMask);
    return all.filter((sequence) => this.holderOf(sequence) !== undefined);
  }

  describe(sequence: number): Described {
    const at = this.wordOf(sequence);
    const word = (field: SendRecord): number => this.words[at + field] >>> 0;
    const long = (high: SendRecord, low: SendRecord): bigint =>
      (BigInt(word(high)) << 32n) | BigInt(word(low));
    const opcode = word(SendRecord.Control) & Control.OpcodeMask;
    const length = word(SendRecord.Length);
    if (opcode === Opcode.SEND || opcode === Opcode.BIND) return { opcode, length };
    const address =
      long(SendRecord.AddressHigh, SendRecord.AddressLow) +
      long(SendRecord.RemoteOffsetHigh, SendRecord.RemoteOffsetLow);
    const isProbe = isProbeHolder(this.holderOf(sequence));
    return { opcode, length, remote: { address, rkey: word(SendRecord.Rkey) }, isProbe };
  }

  /** Returns 0, or a negated errno. */
  post(qp: Handle): number {
    const count = this.unposted;
    const first = (this.head - count) & Shared.SequenceMask;
    if (this.hasUnpostedList === true) this.appendLists(first, count);
    this.unposted = 0;
    return postSends(qp, first, count);
  }

  /** No record may be live, and none is added afterwards. */
  release(): void {
    if (this.slot >= 0) removeSendQueue(this.slot, this.head);
    this.slot = -1;
    this.words = NO_WORDS;
    this.holders = [];
    this.mask = this.unposted = 0;
  }

  /** How many records came after it. */
  private ageOf(sequence: number): number {
    return (this.head - 1 - sequence) & Shared.SequenceMask;
  }

  private appendLists(first: number, count: number): void {
    this.hasUnpostedList = false;
    for (let sequence = first; sequence < first + count; sequence++) {
      const holder = this.holderOf(sequence);
      if (!(holder instanceof SendWork) || holder.list === undefined) continue;
      appendList(holder.control & Control.OpcodeMask, holder.list);
    }
  }

  /** On siw writes overtake reads, so it may need more records than the queue has slots. */
  private grow(): boolean {
    if (this.holders.length >= this.depth * 2) return false;
    const length = Math.max(this.holders.length * 2, Shared.BatchSize);
    const words = new Int32Array(length * SendRecord.Words);
    const holders = Array.from({ length }, (): Holder | undefined => undefined);
    if (this.slot < 0) ({ slot: this.slot, number: this.head } = addSendQueue(this.queue));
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

export function isProbeHolder(holder: Holder | undefined): boolean {
  return holder instanceof SendWork && holder.isProbe;
}
