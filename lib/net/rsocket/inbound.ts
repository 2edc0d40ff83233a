import type { MemorySlice, ProtectionDomain, RemoteRegion } from '../..';
import { chunkFor } from '../wire';
import { Growth } from './growth';
import {
  type ConnectionRecord,
  ENTRY_BYTES,
  Kind,
  protocolError,
  SEQUENCE_MASK,
  viewOf,
  wordOf,
} from './protocol';
import { QUEUE_DEPTH, type Messages } from './messages';

/** Grants and control words need no credit, so some receives are kept for them. */
const CREDITS = QUEUE_DEPTH - 15;
const TABLE_BYTES = 2 * ENTRY_BYTES;
const RING_AT = 64;
const WRITABLE = { remoteWrite: true };

interface Offer {
  half: MemorySlice;
  arrived: number;
  taken: number;
}

function halvesOf(ring: MemorySlice): MemorySlice[] {
  const length = ring.length >> 1;
  return [ring.slice(0, length), ring.slice(length, length)];
}

/** The ring that the peer writes into. A half is offered again only when all of it has been read. */
export class Inbound {
  readonly record: ConnectionRecord;
  /** Where the peer writes the buffers that it offers. It can change at any moment. */
  readonly table: DataView;
  unread = 0;

  readonly #growth: Growth;
  #halves: MemorySlice[];
  /** At most two, oldest first. */
  readonly #offers: Offer[];
  #offersMade = 1;
  #received = 0;
  #messageLimit = CREDITS;

  static async open(pd: ProtectionDomain, bytes: number | undefined): Promise<Inbound> {
    const growth = new Growth(pd, bytes);
    return new Inbound(await pd.allocateAsync(RING_AT + growth.firstBytes, WRITABLE), growth);
  }

  private constructor(memory: MemorySlice, growth: Growth) {
    this.#growth = growth;
    const table = memory.slice(0, TABLE_BYTES);
    const [half] = (this.#halves = halvesOf(memory.slice(RING_AT)));
    this.#offers = [{ half, arrived: 0, taken: 0 }];
    this.table = viewOf(table.buffer);
    this.record = {
      littleEndian: true,
      credits: CREDITS,
      table: table.remote,
      buffer: half.remote,
    };
  }

  /** Throws if the peer had no right to send it. */
  onData(length: number): void {
    if (this.#received++ === this.#messageLimit) throw protocolError('it sent without a credit');
    const offer = this.#offers.find(({ half, arrived }) => arrived < half.length);
    const room = offer === undefined ? 0 : offer.half.length - offer.arrived;
    if (length > room) throw protocolError(`it sent ${length} bytes with room for ${room}`);
    if (offer !== undefined) offer.arrived += length;
    this.unread += length;
  }

  /** Memory for as much as one `take` can give. */
  newChunk(): Buffer {
    const { arrived, taken } = this.#offers[0];
    return chunkFor(arrived - taken);
  }

  /** Copies out some of what is unread, and returns how much. */
  take(into: Uint8Array): number {
    const offer = this.#offers[0];
    const length = offer.half.buffer.copy(into, 0, offer.taken, offer.arrived);
    offer.taken += length;
    this.unread -= length;
    if (offer.taken === offer.half.length) this.#offers.shift();
    const grown = this.#growth.after(length, WRITABLE);
    if (grown !== undefined) this.#halves = halvesOf(grown);
    return length;
  }

  /** Offers the peer each half that is free, and more credits when it has used half of them. */
  grant(messages: Messages, peerTable: RemoteRegion): void {
    while (messages.hasRoomForGrant) {
      const halfIsFree = this.#offers.length < 2;
      if (!halfIsFree && this.#messageLimit - this.#received > CREDITS / 2) return;
      this.#messageLimit = this.#received + CREDITS;
      const word = wordOf(Kind.GRANT, this.#messageLimit & SEQUENCE_MASK);
      if (!halfIsFree) return messages.sendWord(word);
      const index = this.#offersMade++;
      const half = this.#halves[index % 2];
      this.#offers.push({ half, arrived: 0, taken: 0 });
      messages.sendEntry(word, half.remote, peerTable, (index * ENTRY_BYTES) % peerTable.length);
    }
  }
}
