/** What an RDMA carrier needs of the protocol that it speaks. */

/** A shutdown ends one direction, and a disconnect ends both. */
export type Ending = 'shutdown' | 'disconnect';

export interface WireOwner {
  /** False once the stream has failed, or the peer has closed it. */
  readonly isListening: boolean;
  /** There may be more to read, or more room to write. */
  onActivity(): void;
  /** A message has completed. */
  onSent(): void;
  onPeerEnding(ending: Ending): void;
  /** The peer broke the protocol. */
  onFault(error: Error): void;
}

export interface StreamWire {
  /** Whether a peer says that it has ended. If not, its disconnection is the end of the stream. */
  readonly announcesEnd: boolean;
  /** Connects or accepts. */
  shakeHands(signal: AbortSignal | undefined): Promise<void>;

  readonly unread: number;
  /** Memory for as much as one `take` can give. */
  newChunk(): Buffer;
  /** Copies out some of what is unread, and returns how much. */
  take(into: Uint8Array): number;
  /** Offers the peer the room that reading has made. */
  grant(): void;
  /** Makes room for the peer although the program is not reading, as a kernel's buffer would. */
  spill?(): void;

  /** The bytes of the message that is not yet posted. */
  readonly gathered: number;
  /** Messages that have not completed. */
  readonly inFlight: number;
  /** Whether the wire holds bytes that are not yet sent. */
  readonly busy: boolean;
  /** Gives what to send in place of a chunk that was written. */
  rewrite?(chunk: Buffer): Buffer;
  /** Copies from `offset` on, posts each message that fills, and returns the offset reached. */
  gather(chunk: Buffer, offset: number): number;
  /** Posts the gathered message. Returns false if there is none, or no room for it yet. */
  post(): boolean;
  /** Tells the peer of the ending. Returns false if the call must be repeated later. */
  sendEnding(ending: Ending): boolean;
}

/** Creates a wire, which posts its receives. */
export type OpenWire = (owner: WireOwner) => StreamWire;

const MAX_CHUNK_BYTES = 512 << 10;

/** Not from Node's shared pool, where a chunk's ArrayBuffer would hold other sockets' bytes. */
export function chunkFor(unread: number): Buffer {
  return Buffer.allocUnsafeSlow(Math.min(unread, MAX_CHUNK_BYTES));
}
