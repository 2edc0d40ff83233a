import type { MemoryRegion, MemorySlice, ProtectionDomain, RemoteRegion } from '../..';
import { chunkFor } from '../wire';
import { FIRST_BYTES, type Growth, type RingOwner } from './growth';
import {
  type ConnectionRecord,
  ENTRY_BYTES,
  Kind,
  protocolError,
  SEQUENCE_MASK,
  Shrink,
  viewOf,
  wordOf,
} from './protocol';
import { QUEUE_DEPTH, type Messages } from './messages';

/** Grants and control words need no credit, so some receives are kept for them. */
const CREDITS = QUEUE_DEPTH - 15;
const TABLE_BYTES = 2 * ENTRY_BYTES;
const RING_AT = 64;
export const WRITABLE = { remoteWrite: true };
/** So much may wait in ordinary memory for a program that is not reading. */
const MAX_SPILLED_BYTES = 128 << 10;

interface Offer {
  readonly ring: MemorySlice;
  readonly half: MemorySlice;
  /** Less than the half's length, if the peer has returned the rest. */
  length: number;
  arrived: number;
  taken: number;
}

function offerOf(ring: MemorySlice, index: number): Offer {
  const length = ring.length >> 1;
  return { ring, half: ring.slice((index % 2) * length, length), length, arrived: 0, taken: 0 };
}

/** The ring that the peer writes into. A half is offered again only when all of it has been read. */
export class Inbound implements RingOwner {
  readonly record: ConnectionRecord;
  /** Where the peer writes the buffers that it offers. It can change at any moment. */
  readonly table: DataView;
  unread = 0;

  readonly #growth: Growth | undefined;
  readonly #onNeedsGrant: () => void;
  readonly #firstRing: MemorySlice;
  /** The ring of the next offer. */
  #ring: MemorySlice;
  /** Bytes that were moved out of the ring. They come before those in it. */
  readonly #spilled: Buffer[] = [];
  #recall: 'none' | 'wanted' | number = 'none';
  /** At most two, oldest first. */
  readonly #offers: Offer[];
  #offersMade = 1;
  #received = 0;
  #messageLimit = CREDITS;

  static allocate(pd: ProtectionDomain, bytes: number | undefined): Promise<MemoryRegion> {
    return pd.allocateAsync(bytes === undefined ? FIRST_BYTES : RING_AT + bytes, WRITABLE);
  }

  constructor(
    memory: MemorySlice,
    growthOf: (owner: RingOwner) => Growth | undefined,
    onNeedsGrant: () => void,
  ) {
    this.#growth = growthOf(this);
    this.#onNeedsGrant = onNeedsGrant;
    const table = memory.slice(0, TABLE_BYTES);
    this.#ring = this.#firstRing = memory.slice(RING_AT);
    const [{ half }] = (this.#offers = [offerOf(this.#ring, 0)]);
    this.table = viewOf(table.buffer);
    this.record = {
      littleEndian: true,
      credits: CREDITS,
      table: table.remote,
      buffer: half.remote,
    };
  }

  /** Counts a data message. Throws if the peer had no credit or no room for that message. */
  onData(length: number): void {
    if (this.#received++ === this.#messageLimit) throw protocolError('it sent without a credit');
    const offer = this.#offers.find((each) => each.arrived < each.length);
    const room = offer === undefined ? 0 : offer.length - offer.arrived;
    if (length > room) throw protocolError(`it sent ${length} bytes with room for ${room}`);
    if (offer !== undefined) offer.arrived += length;
    this.unread += length;
  }

  /** Memory for as much as one `take` can give. */
  newChunk(): Buffer {
    if (this.#spilled.length > 0) return chunkFor(this.#spilled[0].length);
    const { arrived, taken } = this.#offers[0];
    return chunkFor(arrived - taken);
  }

  /** Copies out some of what is unread, and returns how much. */
  take(into: Uint8Array): number {
    const length = this.#spilled.length > 0 ? this.#takeSpilled(into) : this.#takeFromRing(into);
    this.unread -= length;
    this.#growth?.count(length);
    return length;
  }

  #takeSpilled(into: Uint8Array): number {
    const length = this.#spilled[0].copy(into);
    this.#spilled[0] = this.#spilled[0].subarray(length);
    if (this.#spilled[0].length === 0) this.#spilled.shift();
    return length;
  }

  #takeFromRing(into: Uint8Array): number {
    const offer = this.#offers[0];
    const length = offer.half.buffer.copy(into, 0, offer.taken, offer.arrived);
    offer.taken += length;
    this.#dropEmptied();
    return length;
  }

  #dropEmptied(): void {
    const offers = this.#offers;
    while (offers.length > 0 && offers[0].taken === offers[0].length) offers.shift();
  }

  /** Without this, two programs that both write before they read would stall on the small ring. */
  spill(): void {
    while (this.#growth !== undefined && this.#offers.length > 0) {
      const { length, arrived, taken } = this.#offers[0];
      if (arrived < length || this.unread > MAX_SPILLED_BYTES) return;
      const chunk = chunkFor(arrived - taken);
      this.#takeFromRing(chunk);
      this.#spilled.push(chunk);
    }
  }

  useRing(ring: MemoryRegion | undefined): void {
    this.#ring = ring ?? this.#firstRing;
  }

  letGo(ring: MemoryRegion): boolean {
    const offers = this.#offers.filter((offer) => offer.ring === ring);
    if (this.#recall === 'none' && offers.some(({ arrived, length }) => arrived < length)) {
      this.#recall = 'wanted';
      this.#onNeedsGrant();
    }
    return offers.length === 0;
  }

  onReturn(offers: number): void {
    const recalled = this.#recall;
    if (typeof recalled !== 'number' || offers !== (recalled & SEQUENCE_MASK))
      throw protocolError('it returned buffers that were not recalled');
    this.#recall = 'none';
    this.endOffers(recalled);
  }

  /** Ends the first `count` offers with what has arrived in them. */
  endOffers(count = this.#offersMade): void {
    const oldest = this.#offersMade - this.#offers.length;
    for (const offer of this.#offers.slice(0, Math.max(0, count - oldest)))
      offer.length = offer.arrived;
    this.#dropEmptied();
  }

  /** Offers the peer each half that is free, and more credits when it has used half of them. */
  grant(messages: Messages, peerTable: RemoteRegion): void {
    if (this.#recall === 'wanted' && messages.hasRoomForGrant) {
      this.#recall = this.#offersMade;
      messages.sendWord(wordOf(Kind.MAPPING, Shrink.RECALL | (this.#recall & SEQUENCE_MASK)));
    }
    while (messages.hasRoomForGrant) {
      const halfIsFree = this.#offers.length < 2;
      if (!halfIsFree && this.#messageLimit - this.#received > CREDITS / 2) return;
      this.#messageLimit = this.#received + CREDITS;
      const word = wordOf(Kind.GRANT, this.#messageLimit & SEQUENCE_MASK);
      if (!halfIsFree) return messages.sendWord(word);
      const index = this.#offersMade++;
      const offer = offerOf(this.#ring, index);
      this.#offers.push(offer);
      messages.sendEntry(
        word,
        offer.half.remote,
        peerTable,
        (index * ENTRY_BYTES) % peerTable.length,
      );
    }
  }
}
