import type { MemoryRegion, RemoteRegion } from '../..';
import { Gatherer } from '../gatherer';
import type { Growth, RingOwner } from './growth';
import {
  type ConnectionRecord,
  ENTRY_BYTES,
  ENTRY_LENGTH_AT,
  Kind,
  protocolError,
  readEntry,
  SEQUENCE_MASK,
  Shrink,
  wordOf,
} from './protocol';
import type { Messages } from './messages';

const MAX_MESSAGE_BYTES = 512 << 10;
const MAX_SPARE_CREDITS = 8;

/**
 * The outgoing direction. It accepts only bytes that the peer has room and credit for, so no
 * accepted byte waits for the peer's program.
 */
export class Outbound extends Gatherer implements RingOwner {
  readonly #messages: Messages;
  readonly #table: DataView;
  readonly #tableWords: Int32Array;
  readonly #mostCredits: number;
  /** librdmacm grants all its receives, and leaves none for words that take no credit. */
  readonly #spareCredits: number;
  readonly #growth: Growth | undefined;
  #credits: number;
  #sequence = 0;
  #target: RemoteRegion;
  #targetUsed = 0;
  #nextEntryAt = ENTRY_BYTES;
  #targetsTaken = 1;
  /** How many offers the peer had made when it recalled them. */
  #recalled: number | undefined;
  /** The ring for the next message. */
  #nextRing = this.ring;

  /** `table` is the local one, into which the peer writes the buffers that it offers. */
  constructor(
    messages: Messages,
    growthOf: (owner: RingOwner) => Growth | undefined,
    table: DataView,
    peer: ConnectionRecord,
  ) {
    super(messages.data);
    this.#growth = growthOf(this);
    this.#messages = messages;
    this.#table = table;
    this.#tableWords = new Int32Array(table.buffer, table.byteOffset, table.byteLength / 4);
    this.#credits = this.#mostCredits = peer.credits;
    this.#spareCredits = Math.min(peer.credits >> 2, MAX_SPARE_CREDITS);
    this.#target = peer.buffer;
  }

  /** Throws for a limit that takes credits back, or exceeds the peer's receives. */
  onGrant(limit: number): void {
    const credits = (limit - this.#sequence) & SEQUENCE_MASK;
    if (credits < this.#credits || credits > this.#mostCredits) {
      const range = `from ${this.#credits} to ${this.#mostCredits}`;
      throw protocolError(`it granted ${credits} credits, where ${range} were possible`);
    }
    this.#credits = credits;
  }

  post(): boolean {
    const length = this.gathered;
    if (length === 0 || !this.#messages.hasRoomForData) return false;
    const word = wordOf(Kind.DATA, length);
    this.#messages.sendData(word, this.ring, this.start, length, this.#target, this.#targetUsed);
    this.onPosted();
    this.#targetUsed += length;
    this.#sequence = (this.#sequence + 1) & SEQUENCE_MASK;
    this.#credits--;
    this.#growth?.count(length);
    this.#changeRing();
    return true;
  }

  useRing(ring: MemoryRegion | undefined): void {
    this.#nextRing = ring ?? this.#messages.data;
    this.#changeRing();
  }

  /** What is in flight from the old ring only makes the new one look fuller than it is. */
  #changeRing(): void {
    if (this.ring === this.#nextRing || this.gathered > 0) return;
    if (!this.busy || this.#nextRing.length > this.ring.length)
      [this.ring, this.start] = [this.#nextRing, 0];
  }

  letGo(ring: MemoryRegion): boolean {
    this.#changeRing();
    return !this.busy && this.ring !== ring;
  }

  onRecall(offers: number): void {
    this.#recalled = offers;
  }

  /** Gives up the buffers that the peer has recalled, once no gathered message needs one. */
  answerRecall(): void {
    const offers = this.#recalled;
    if (offers === undefined || this.gathered > 0 || !this.#messages.hasRoomForGrant) return;
    this.#recalled = undefined;
    const untaken = (offers - this.#targetsTaken) & SEQUENCE_MASK;
    for (let left = untaken <= 2 ? untaken : 0; left > 0; left--) this.#takeNextTarget();
    // A sender that has gone on to a later offer has filled the recalled ones.
    if (offers === (this.#targetsTaken & SEQUENCE_MASK)) this.#targetUsed = this.#target.length;
    this.#messages.sendWord(wordOf(Kind.MAPPING, Shrink.RETURN | offers));
  }

  protected peerRoom(): number {
    if (this.gathered === 0) {
      if (this.#credits <= this.#spareCredits) return 0;
      if (this.#targetUsed === this.#target.length) this.#takeNextTarget();
    }
    return Math.min(MAX_MESSAGE_BYTES, this.#target.length - this.#targetUsed);
  }

  /** An entry's length is 0 from when it is taken until the peer writes it again. */
  #takeNextTarget(): void {
    const at = this.#nextEntryAt;
    // No completion comes first, so this load keeps the CPU from reading the address before it.
    if (Atomics.load(this.#tableWords, (at + ENTRY_LENGTH_AT) / 4) === 0) return;
    this.#target = readEntry(this.#table, at, true);
    this.#targetUsed = 0;
    this.#targetsTaken++;
    this.#table.setUint32(at + ENTRY_LENGTH_AT, 0);
    this.#nextEntryAt = (at + ENTRY_BYTES) % this.#table.byteLength;
  }
}
