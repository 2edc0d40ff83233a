/**
 * Carries a stream's bytes in Chunk frames. Each stream has its own credit, so no stream holds up
 * another.
 */
import type { Incoming } from './decoder';
import { withFlags } from './frame-writer';
import { type Claim, STREAM_BYTES } from './limits';
import { TURN_BYTES } from './outgoing-transfers';
import type { Peer } from './peer';
import { addCredit, costOf, Flag, Frame, MAX_CHUNK_BYTES, protocolError } from './wire';

/**
 * A window doubles up to this size, each time that the reader has taken a whole window, if the
 * limits have room to spare.
 */
const MAX_WINDOW = 2 << 20;
/**
 * A stream's first window, and the window that it gets instead when the limits have no room to
 * spare.
 */
const [FIRST_WINDOW, LEAST_WINDOW] = [32 << 10, 2 << 10];

export interface FlowReader {
  /** Takes a chunk, or null at the end. Returns whether the reader wants more. */
  push(chunk: Buffer | null): boolean;
}

/** The flows of one connection that have something to write. They take turns. */
export class StreamWriters {
  readonly flows = new Set<StreamFlow>();

  /** Writes frames for one turn. Returns whether more are left. */
  advance({ writer }: Peer): boolean {
    if (this.flows.size === 0) return false;
    const end = writer.written + TURN_BYTES;
    for (const flow of this.flows) {
      if (writer.isCongested || writer.written >= end) return true;
      this.flows.delete(flow);
      if (flow.writeNext()) this.flows.add(flow);
    }
    return false;
  }
}

export class StreamFlow {
  reader: FlowReader | undefined;
  /** Whether an End has arrived, and whether one has been written. */
  hasPeerEnded = false;
  hasEnded = false;

  readonly #flags: number;
  #peer: Peer | undefined;
  #id = 0;
  /** The sending side: its credit, and the one write or end that is waiting. */
  #credit = 0;
  #chunks: Buffer[] = [];
  #nextChunk = 0;
  #onWritten: (() => void) | undefined;
  #isEnding = false;
  #counted = 0;
  /**
   * The receiving side: the peer's credit, and the chunks that the reader has not yet been given.
   */
  #peerCredit = 0;
  readonly #unread: (Buffer | null)[] = [];
  #unreadCost = 0;
  #window = 0;
  #takenOfWindow = 0;
  readonly #claims: Claim[] = [];
  #hasReader = false;
  #isWanted = false;

  constructor(isHandler: boolean) {
    this.#flags = isHandler ? Flag.FromHandler : 0;
  }

  get hasUnsent(): boolean {
    return this.#nextChunk < this.#chunks.length;
  }

  attach(peer: Peer, id: number): void {
    this.#peer = peer;
    this.#id = id;
    this.#schedule();
  }

  /** Called when the call has ended. The chunks that have arrived can still be read. */
  detach(): void {
    const peer = this.#peer;
    this.#setCounted(0);
    this.#peer = undefined;
    peer?.streams.flows.delete(this);
    for (const claim of this.#claims.splice(0)) peer!.share.release(claim);
  }

  write(chunks: Buffer[], onWritten: () => void): void {
    this.#chunks = chunks.filter(({ length }) => length > 0);
    this.#nextChunk = 0;
    this.#onWritten = onWritten;
    this.#countUnsent();
    this.#schedule();
  }

  end(onWritten: () => void): void {
    this.#isEnding = true;
    this.write([], onWritten);
  }

  /** Called when the reader wants more. The peer gets no credit until the first such call. */
  read(): void {
    this.#isWanted = true;
    this.#hasReader = true;
    this.deliver();
    if (this.#window === 0 || this.#owed > 0) this.#schedule();
  }

  onFrame(frame: Incoming): void {
    if (this.#peer === undefined) return;
    if (frame.type === Frame.ChunkCredit) {
      this.#credit = addCredit(this.#credit, frame.length);
    } else if (this.hasPeerEnded) {
      throw protocolError('it went on after the end of a stream');
    } else if (frame.type === Frame.End) {
      this.hasPeerEnded = true;
      this.#unread.push(null);
    } else {
      const cost = costOf(frame.payloadBytes);
      if ((this.#peerCredit -= cost) < 0) throw protocolError('it sent a chunk without credit');
      if (frame.payloadBytes === 0) return;
      this.#peer.stats.bytesReceived += frame.payloadBytes;
      this.#unreadCost += cost;
      this.#unread.push(frame.take());
    }
    this.#schedule();
  }

  /**
   * Serves the reader, and writes at most one frame of each kind. Returns whether the flow could
   * write more.
   */
  writeNext(): boolean {
    this.deliver();
    if (this.#peer === undefined) return false; // The reader has destroyed the stream.
    if (this.#hasReader && this.#window === 0 && !this.#grow(FIRST_WINDOW))
      this.#window = LEAST_WINDOW;
    const owed = this.#owed;
    if (owed > 0) this.#send(Frame.ChunkCredit, owed);
    this.#peerCredit += owed;
    if (this.hasUnsent && this.#credit > costOf(0)) this.#sendChunk();
    if (this.hasUnsent) return this.#credit > costOf(0);
    const onWritten = this.#onWritten;
    if (onWritten === undefined) return false;
    if (this.#isEnding) this.#send(Frame.End, 0);
    this.hasEnded = this.#isEnding;
    this.#onWritten = undefined;
    this.#chunks = [];
    this.#setCounted(0);
    onWritten();
    return false;
  }

  /** The credit to give the peer now, or 0 if the amount is too small to be worth a frame. */
  get #owed(): number {
    const owed = this.#window - this.#peerCredit - this.#unreadCost;
    return owed >= this.#window / 4 && !this.hasPeerEnded ? owed : 0;
  }

  #schedule(): void {
    this.#peer?.streams.flows.add(this);
    this.#peer?.resume();
  }

  #send(type: Frame, length: number, payload?: Uint8Array): void {
    this.#peer!.writer.write(withFlags(type, this.#flags), this.#id, length, undefined, payload);
  }

  #sendChunk(): void {
    const chunk = this.#chunks[this.#nextChunk];
    const length = Math.min(chunk.length, this.#credit - costOf(0), MAX_CHUNK_BYTES);
    this.#send(Frame.Chunk, 0, chunk.subarray(0, length));
    this.#credit -= costOf(length);
    this.#peer!.stats.bytesSent += length;
    if (length === chunk.length) this.#nextChunk++;
    else this.#chunks[this.#nextChunk] = chunk.subarray(length);
  }

  /** Gives the reader the chunks that have arrived, for as long as the reader wants more. */
  deliver(): void {
    while (
      this.reader !== undefined &&
      this.#unread.length > 0 &&
      (this.#isWanted || this.#unread[0] === null)
    ) {
      const chunk = this.#unread.shift() as Buffer | null;
      if (chunk !== null) this.#onTaken(costOf(chunk.length));
      // The flag is cleared first, because the reader may ask for more from within `push`.
      this.#isWanted = false;
      if (this.reader.push(chunk)) this.#isWanted = true;
    }
  }

  #onTaken(cost: number): void {
    this.#unreadCost -= cost;
    if ((this.#takenOfWindow += cost) < this.#window || this.#window === MAX_WINDOW) return;
    this.#takenOfWindow = 0;
    this.#grow(this.#window);
  }

  #grow(bytes: number): boolean {
    const claim = this.#peer?.share.claimSpare(bytes);
    if (claim === undefined) return false;
    this.#claims.push(claim);
    this.#window += bytes;
    return true;
  }

  /** Tells the limits how many bytes wait for the peer's reader. */
  #countUnsent(): void {
    let bytes = 0;
    if (this.hasUnsent) for (const { length } of this.#chunks) bytes += length;
    this.#setCounted(Math.min(bytes, STREAM_BYTES));
  }

  #setCounted(bytes: number): void {
    if (this.#peer === undefined) return;
    this.#peer.share.holdForStream(bytes - this.#counted);
    this.#counted = bytes;
  }
}
