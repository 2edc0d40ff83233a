/** What a channel needs from RDMA or TCP: a stream of bytes. */
import type { Connection, HandshakeOptions } from '..';
import type { Carrier, PathOptions } from '../transport/protocol';

export interface LinkReader {
  /** Until the reader is ready, the link must not take more memory than it started with. */
  readonly isReady: boolean;
  /** Takes the next bytes of the stream, which are valid only during the call. */
  onBytes(bytes: Buffer, start: number, end: number): void;
  /**
   * Called after each `onBytes`, and whenever the link may have new room to send. The reader must
   * then `flush` the link.
   */
  resume(): void;
}

/** What a second connection to the same peer needs. */
export interface RdmaPath {
  readonly conn: Connection;
  readonly options: PathOptions & Pick<HandshakeOptions, 'keepAlive' | 'retryCount' | 'timeout'>;
  readonly spin: number;
}

export interface Link extends Carrier {
  /** The RDMA connection and its options. Undefined on TCP. */
  readonly path: RdmaPath | undefined;
  /** Settles after the last `onBytes`, with the failure, if any. */
  readonly closed: Promise<Error | undefined>;
  /**
   * How many more bytes the link could send without the peer's program running. The number is
   * negative while bytes that the link has taken are still in this process.
   */
  readonly room: number;
  /** Whether the device has yet to send some of the bytes that the link has taken. */
  readonly isSending: boolean;
  /**
   * Whether sent bytes are known to have reached the peer, so that they survive the exit of this
   * process.
   */
  readonly confirmsDelivery: boolean;
  attach(reader: LinkReader): void;
  /**
   * Copies as many bytes as the link has room for, and returns their number. The bytes may wait
   * until `flush`.
   */
  put(bytes: Uint8Array, start: number, end: number): number;
  /**
   * Hints that the next `length` bytes are cheaper for the peer to decode if they arrive in one
   * packet.
   */
  keepTogether?(length: number): void;
  flush(): void;
  /**
   * Gives the reader the bytes that have arrived, without using the event loop. Returns false once
   * the peer has gone.
   */
  poll(): boolean;
  /** Closes the link, after delivering the bytes that it has taken. */
  close(): Promise<void>;
  /** Stops the link from keeping the process alive, which the channel does instead. */
  unref(): void;
}
