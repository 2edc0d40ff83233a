/** What a socket needs of whatever carries its bytes. */
import type { AddressInfo } from '..';

export type StreamTransport = 'rdma' | 'tcp';

export type Done = (error?: Error | null) => void;

export interface Reader {
  /** False stops the data until `resume()`. */
  onData(chunk: Buffer): boolean;
  onEnd(): void;
  onError(error: Error): void;
  /** A part of a long write has gone. */
  onProgress(): void;
}

export interface Channel {
  readonly transport: StreamTransport;
  readonly local: AddressInfo;
  readonly remote: AddressInfo;
  attach(reader: Reader): void;
  resume(): void;
  /** One at a time. `done` may be called at once, and is not called after `close` or `reset`. */
  write(chunks: Buffer[], done: Done): void;
  /** Ends the outgoing direction. */
  shutdown(done: Done): void;
  /** What has been written is still delivered, and the peer sees an end. */
  close(): Promise<void>;
  /** The peer sees an error. */
  reset(): Promise<void>;
  setNoDelay(noDelay: boolean): void;
  setKeepAlive(enable: boolean, delay: number): void;
  setRef(held: boolean): void;
}

export function addressOf(address: string, port: number): AddressInfo {
  return { address, family: address.includes(':') ? 'IPv6' : 'IPv4', port };
}

export function isLoopback(address: string): boolean {
  return /^(::ffff:)?127\./.test(address) || address === '::1';
}

export function isWildcard(address: string): boolean {
  return address === '0.0.0.0' || address === '::';
}
