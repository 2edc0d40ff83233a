/** What a channel needs of whatever carries it: a stream of bytes. */
import type { Connection, HandshakeOptions } from '..';
import type { Carrier, PathOptions } from '../transport/protocol';

export interface LinkReader {
  /** Until this is true, the link must take no more memory than it starts with. */
  readonly isReady: boolean;
  /** The bytes are valid only during the call. */
  onBytes(bytes: Buffer, start: number, end: number): void;
  /** Follows each `onBytes`, and whatever else may have made room to send. It must lead to a `flush`. */
  resume(): void;
}

/** What a second connection to the same peer needs. */
export interface RdmaPath {
  readonly conn: Connection;
  readonly options: PathOptions & Pick<HandshakeOptions, 'keepAlive' | 'retryCount' | 'timeout'>;
  readonly spin: number;
}

export interface Link extends Carrier {
  /** Undefined on TCP. */
  readonly path: RdmaPath | undefined;
  /** Settles after the last `onBytes`, with the failure, if any. */
  readonly closed: Promise<Error | undefined>;
  /**
   * How many more bytes it could send without the peer's program running. It is negative while
   * bytes that it has taken are still in this process.
   */
  readonly room: number;
  /** Whether the device has yet to send some of what it has taken. */
  readonly isSending: boolean;
  /** Whether what it has sent is known to be at the peer, and so outlives this process. */
  readonly confirmsDelivery: boolean;
  attach(reader: LinkReader): void;
  /** Copies what it has room for, and returns how many bytes that was. They may wait for `flush`. */
  put(bytes: Uint8Array, start: number, end: number): number;
  /** Says that the next `length` bytes are cheaper for the peer if they arrive together. */
  keepTogether?(length: number): void;
  flush(): void;
  /** Hands over what has arrived, without the event loop. False once the peer has gone. */
  poll(): boolean;
  /** What it has taken is still delivered. */
  close(): Promise<void>;
  /** Leaves it to the channel to keep the process alive. */
  unref(): void;
}
