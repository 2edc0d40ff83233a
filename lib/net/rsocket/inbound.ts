import type { ProtectionDomain, RemoteRegion } from '../..';
import {
  type ConnectionRecord,
  ENTRY_BYTES,
  Kind,
  protocolError,
  SEQUENCE_MASK,
  viewOf,
  wordOf,
} from './protocol';
import { QUEUE_DEPTH, type Wire } from './wire';

/** Grants and control words need no credit, so some receives are kept for them. */
const CREDITS = QUEUE_DEPTH - 15;
const TABLE_BYTES = 2 * ENTRY_BYTES;
const RING_AT = 64;
const MAX_CHUNK_BYTES = 64 << 10;

/** The ring that the peer writes into. A half is offered again only when all of it has been read. */
export class Inbound {
  readonly record: ConnectionRecord;
  /** Where the peer writes the buffers that it offers. It can change at any moment. */
  readonly table: DataView;

  readonly #ring: Buffer;
  readonly #half: number;
  readonly #halves: RemoteRegion[];
  // Totals since the start of the stream.
  #offered: number;
  #arrived = 0;
  #taken = 0;
  #messages = 0;
  #messageLimit = CREDITS;

  constructor(pd: ProtectionDomain, bytes: number) {
    const half = (this.#offered = this.#half = bytes >> 1);
    const { buffer, remote } = pd.allocate(RING_AT + 2 * half, { remoteWrite: true });
    this.#ring = buffer.subarray(RING_AT);
    this.#halves = [remote.slice(RING_AT, half), remote.slice(RING_AT + half, half)];
    this.table = viewOf(buffer.subarray(0, TABLE_BYTES));
    const table = remote.slice(0, TABLE_BYTES);
    this.record = { littleEndian: true, credits: CREDITS, table, buffer: this.#halves[0] };
  }

  get unread(): number {
    return this.#arrived - this.#taken;
  }

  /** Throws if the peer had no right to send it. */
  onData(length: number): void {
    if (this.#messages++ === this.#messageLimit) throw protocolError('it sent without a credit');
    const room = Math.min(this.#offered - this.#arrived, this.#half - (this.#arrived % this.#half));
    if (length > room) throw protocolError(`it sent ${length} bytes with room for ${room}`);
    this.#arrived += length;
  }

  /** Copies out some of what is unread. */
  take(): Buffer {
    const start = this.#taken % this.#ring.length;
    const length = Math.min(this.unread, this.#ring.length - start, MAX_CHUNK_BYTES);
    const chunk = Buffer.allocUnsafe(length);
    this.#taken += this.#ring.copy(chunk, 0, start, start + length);
    return chunk;
  }

  /** Offers the peer each half that is free, and more credits when it has used half of them. */
  grant(wire: Wire, peerTable: RemoteRegion): void {
    while (wire.hasRoomFor('grant')) {
      const halfIsFree = this.#offered - this.#taken <= this.#half;
      if (!halfIsFree && this.#messageLimit - this.#messages > CREDITS / 2) return;
      this.#messageLimit = this.#messages + CREDITS;
      const word = wordOf(Kind.GRANT, this.#messageLimit & SEQUENCE_MASK);
      if (!halfIsFree) return wire.sendWord(word);
      const index = this.#offered / this.#half;
      this.#offered += this.#half;
      const at = (index * ENTRY_BYTES) % peerTable.length;
      wire.sendEntry(word, this.#halves[index % 2], peerTable, at);
    }
  }
}
