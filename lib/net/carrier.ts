/** What a socket needs of whatever carries its bytes. */
import type { Stats } from '..';
import type { Carrier } from '../transport/protocol';

export type StreamTransport = 'rdma' | 'tcp';

export type Done = (error?: Error | null) => void;

export interface Reader {
  /** The user's own memory for the next bytes. Without it, each chunk is new memory. */
  readonly memory: { readonly buffer: Uint8Array } | undefined;
  /** `length` bytes are at the start of `chunk`. False stops the data until `resume()`. */
  onData(chunk: Uint8Array, length: number): boolean;
  onEnd(): void;
  onError(error: Error): void;
  /** A part of a long write has gone. */
  onProgress(): void;
}

export interface StreamCarrier extends Carrier {
  /** Bytes that have arrived, and that the carrier has not handed over. */
  readonly unread: number;
  /** Returns the counts of the RDMA connection, if there is one. */
  stats(): Stats | undefined;
  attach(reader: Reader): void;
  resume(): void;
  pause(): void;
  /** Whether data or an end has come. The check bypasses the event loop, and may lose that data. */
  pollForInput(): boolean;
  /** Takes one write at a time. `done` may be called at once, and never after `close` or `reset`. */
  write(chunks: Buffer[], done: Done): void;
  /** Ends the outgoing direction. */
  shutdown(done: Done): void;
  /** What has been written is still delivered, and the peer sees an end. */
  close(): Promise<void>;
  setNoDelay(noDelay: boolean): void;
  setKeepAlive(enable: boolean, delay: number): void;
  setRef(referenced: boolean): void;
}

/** @internal */
export const bytesIn = (chunks: Buffer[]): number =>
  chunks.reduce((sum, { length }) => sum + length, 0);
