/** The queue pair that carries large payloads, from the sender's memory straight into the receiver's. */
import type { Connection, MemorySlice, ProtectionDomain } from '..';
import { type LocalDomain, offsetInRegion } from '../verbs/local-domain';
import type { Memory } from './memory';
import { Staging, type StagingBuffer } from './staging';
import { MAX_SEGMENTS } from './wire';

/**
 * An abandoned transfer gets its memory back when the peer has answered the open grants. If the
 * peer takes longer than this, the connection is discarded instead.
 */
export const TAKE_BACK_MS = 250;
/** The size limit of a piece that is copied in whole or in part. */
export const STAGED_PIECE_BYTES = 256 << 10;
const STAGING = { bufferBytes: STAGED_PIECE_BYTES, buffersPerRegion: 1, maxRegions: 256 };
/** How many of the shared buffers one connection may hold in each direction. */
const MAX_STAGED_PIECES = 8;
const [SEND_ID, RECEIVE_ID] = [0, 1];

const stagings = new WeakMap<ProtectionDomain, Staging>();

/**
 * The part of a transfer that one grant covers. Each of the piece's segments is one send, into one
 * receive.
 */
export class Piece {
  length = 0;
  /**
   * For each segment, where the device finds its bytes. The entry is undefined for a segment that
   * is copied.
   */
  readonly places: ({ region: MemorySlice; offset: number } | undefined)[];
  /** Holds the copied segments, each at its offset in the piece. */
  buffer: StagingBuffer | undefined;
  /** Whether the device uses the caller's own memory for any segment. */
  isDirect = false;
  /** How many segments the device has finished. */
  finished = 0;
  /** False once a segment has failed, or has come with the wrong length. */
  isWhole = true;

  constructor(
    readonly offset: number,
    readonly segments: readonly number[],
    /** Called when the device has let go of every segment. `buffer` is valid during the call. */
    readonly onDone: (piece: Piece) => void,
  ) {
    this.places = new Array<undefined>(segments.length);
    for (const segment of segments) this.length += segment;
  }
}

/** The pieces of one direction, oldest first. */
class Pieces {
  readonly posted: Piece[] = [];
  segments = 0;
  staged = 0;
}

export class BulkConnection {
  /** Counts the pieces that have been posted. */
  uses = 0;

  readonly #conn: Connection;
  readonly #domain: LocalDomain;
  readonly #staging: Staging;
  /** Even an empty send must name some memory of the domain. */
  readonly #nothing: MemorySlice;
  readonly #resume: () => void;
  readonly #sends = new Pieces();
  readonly #receives = new Pieces();

  /** `resume` is called whenever a piece that had to wait may now be posted. */
  constructor(
    readonly number: number,
    conn: Connection,
    domain: LocalDomain,
    nothing: MemorySlice,
    resume: () => void,
  ) {
    this.#conn = conn;
    this.#domain = domain;
    this.#nothing = nothing;
    this.#resume = resume;
    this.#staging = stagings.get(conn.pd) ?? new Staging(conn.pd, STAGING);
    stagings.set(conn.pd, this.#staging);
    conn.qp.onCompletion = (id, status, length) =>
      this.#onSegment(id === SEND_ID ? this.#sends : this.#receives, status === 0 ? length : -1);
  }

  get isOpen(): boolean {
    return this.#conn.state === 'connected';
  }

  get isBusy(): boolean {
    return this.#sends.posted.length + this.#receives.posted.length > 0;
  }

  /** How many more sends the device takes now. */
  get sendRoom(): number {
    return MAX_SEGMENTS - this.#sends.segments;
  }

  /**
   * Destroys the connection, which is the only way to take pieces back from the device without the
   * peer's help.
   */
  discard(): void {
    this.#conn.destroy();
  }

  /**
   * Finds registered memory for each segment of `piece`. Returns 'later' if the piece must wait,
   * and 'never' if there is no pinned memory for it. Throws if the caller has detached its memory.
   */
  place(piece: Piece, memory: Memory | undefined, isReceive: boolean): 'now' | 'later' | 'never' {
    const { places, segments } = piece;
    let isStaged = false;
    let isDirect = false;
    for (let index = 0, at = piece.offset; index < segments.length; at += segments[index++]) {
      const part = memory?.partAt(at);
      const slice = part !== undefined && at + segments[index] <= part.end && part.slice;
      const region = slice && this.#domain.find(slice, isReceive);
      if (slice && !region && this.#waitFor(this.#domain.prepare(slice))) return 'later';
      places[index] = region
        ? { region, offset: offsetInRegion(slice) + at - part.start }
        : undefined;
      isDirect ||= !!region;
      isStaged ||= !region;
    }
    piece.isDirect = isDirect;
    if (!isStaged) return 'now';
    if (piece.length > STAGED_PIECE_BYTES) return 'never';
    const pieces = isReceive ? this.#receives : this.#sends;
    if (pieces.staged === MAX_STAGED_PIECES) return 'later';
    piece.buffer = this.#staging.take();
    if (piece.buffer === undefined) {
      return this.#waitFor(this.#staging.grow()) || pieces.staged > 0 ? 'later' : 'never';
    }
    pieces.staged++;
    this.#staging.traffic += piece.length;
    return 'now';
  }

  /**
   * Turns an outgoing piece into empty segments, which only use up the receives that the peer has
   * posted.
   */
  empty(piece: Piece): void {
    piece.places.fill(undefined);
    piece.isDirect = false;
    this.#freeBuffer(this.#sends, piece);
  }

  /** Posts a piece that has been placed or emptied. */
  post(piece: Piece, isReceive: boolean): void {
    const { qp } = this.#conn;
    const { places, segments, buffer } = piece;
    const pieces = isReceive ? this.#receives : this.#sends;
    pieces.posted.push(piece);
    pieces.segments += segments.length;
    this.uses++;
    for (let index = 0, at = 0; index < segments.length; at += segments[index++]) {
      const place = places[index];
      const region = place?.region ?? buffer?.region ?? this.#nothing;
      const offset = place?.offset ?? (buffer === undefined ? 0 : buffer.offset + at);
      const length = region === this.#nothing ? 0 : segments[index];
      const isPosted = isReceive
        ? qp.postRecv(RECEIVE_ID, region, offset, length)
        : qp.postSend(SEND_ID, region, offset, length);
      if (!isPosted) throw new Error('The bulk connection has refused a segment.');
    }
  }

  /**
   * Copies the segments that are not in registered memory, between `memory` and the piece's buffer.
   */
  copy({ places, segments, offset, buffer }: Piece, memory: Memory, isReceive: boolean): void {
    if (buffer === undefined) return;
    for (let index = 0, at = 0; index < segments.length; at += segments[index++]) {
      if (places[index] !== undefined) continue;
      if (isReceive) memory.write(offset + at, segments[index], buffer.bytes, buffer.offset + at);
      else memory.read(offset + at, segments[index], buffer.bytes, buffer.offset + at);
    }
  }

  #waitFor(event: Promise<void> | undefined): boolean {
    void event?.then(this.#resume);
    return event !== undefined;
  }

  #onSegment(pieces: Pieces, length: number): void {
    const piece = pieces.posted[0];
    if (length !== piece.segments[piece.finished]) piece.isWhole = false;
    if (++piece.finished < piece.segments.length) return;
    pieces.posted.shift();
    pieces.segments -= piece.segments.length;
    piece.onDone(piece);
    this.#freeBuffer(pieces, piece);
    this.#resume();
  }

  #freeBuffer(pieces: Pieces, piece: Piece): void {
    if (piece.buffer === undefined) return;
    pieces.staged--;
    this.#staging.giveBack(piece.buffer);
    piece.buffer = undefined;
  }
}
