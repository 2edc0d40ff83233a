/** What a channel needs of whatever carries it: a stream of bytes, and one-sided writes if it can. */
import type { MemorySlice, ProtectionDomain, RemoteRegion } from '..';
import type { Carrier } from '../transport/protocol';

export interface LinkReader {
  /** The bytes are valid only during the call. */
  onBytes(bytes: Buffer, start: number, end: number): void;
  /** Follows each `onBytes`, and whatever else may have made room to send. */
  onWritable(): void;
}

export interface OneSided {
  /** No other peer is in it. It closes with the link. */
  readonly pd: ProtectionDomain;
  /**
   * It lands before any bytes that are sent afterwards. `done` is called when the device has let go
   * of `local`, whether or not it succeeded. At most `MAX_GRANTS` may be outstanding.
   */
  write(local: MemorySlice, offset: number, remote: RemoteRegion, done: () => void): void;
}

export interface Link extends Carrier {
  readonly oneSided: OneSided | undefined;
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
  /** Copies what it has room for, and returns how many bytes that was. */
  send(bytes: Buffer, start: number, end: number): number;
  /** Hands over what has arrived, without the event loop. False once the peer has gone. */
  poll(): boolean;
  /** What it has taken is still delivered. */
  close(): Promise<void>;
  /** Leaves it to the channel to keep the process alive. */
  unref(): void;
}
