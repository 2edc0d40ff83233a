import type { RemoteRegion } from '../..';
import { Gatherer } from '../gatherer';
import type { Growth } from './growth';
import {
  type ConnectionRecord,
  ENTRY_BYTES,
  ENTRY_LENGTH_AT,
  Kind,
  protocolError,
  readEntry,
  SEQUENCE_MASK,
  wordOf,
} from './protocol';
import type { Messages } from './messages';

const MAX_MESSAGE_BYTES = 512 << 10;
const MAX_SPARE_CREDITS = 8;

/**
 * It takes only what the peer has room and credit for, so nothing that it has taken waits for the
 * peer's program.
 */
export class Outbound extends Gatherer {
  readonly #messages: Messages;
  readonly #table: DataView;
  readonly #tableWords: Int32Array;
  readonly #mostCredits: number;
  /** librdmacm grants all its receives, and leaves none for words that take no credit. */
  readonly #spareCredits: number;
  readonly #growth: Growth;
  #credits: number;
  #sequence = 0;
  #target: RemoteRegion;
  #targetUsed = 0;
  #nextEntryAt = ENTRY_BYTES;

  /** `table` is the local one, into which the peer writes the buffers that it offers. */
  constructor(messages: Messages, growth: Growth, table: DataView, peer: ConnectionRecord) {
    super(messages.data);
    this.#growth = growth;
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
    // What is in flight from the old ring only makes the new one look fuller than it is.
    const grown = this.#growth.after(length);
    if (grown !== undefined) [this.ring, this.start] = [grown, 0];
    return true;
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
    this.#table.setUint32(at + ENTRY_LENGTH_AT, 0);
    this.#nextEntryAt = (at + ENTRY_BYTES) % this.#table.byteLength;
  }
}
