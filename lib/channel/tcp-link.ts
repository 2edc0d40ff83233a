import type { Socket } from 'node:net';
import type { AddressInfo, RdmaError } from '..';
import { addressInfo } from '../core/ip';
import { readNow } from '../transport/tcp';
import type { Link, LinkReader } from './link';

/** The fallback. TCP has its own flow control, and nothing one-sided. */
export class TcpLink implements Link {
  readonly transport = 'tcp';
  readonly oneSided = undefined;
  /** The kernel drops what it still has if the peer writes to a socket that has been closed. */
  readonly confirmsDelivery = false;
  readonly isSending = false;
  readonly local: AddressInfo;
  readonly remote: AddressInfo;
  readonly closed: Promise<Error | undefined>;

  readonly #socket: Socket;
  #reader!: LinkReader;

  constructor(
    socket: Socket,
    keepAlive: number,
    readonly fallbackReason: RdmaError,
  ) {
    this.local = addressInfo(socket.localAddress ?? '', socket.localPort ?? 0);
    this.remote = addressInfo(socket.remoteAddress ?? '', socket.remotePort ?? 0);
    this.#socket = socket.setNoDelay().setKeepAlive(keepAlive > 0, Math.max(keepAlive, 1000));
    this.closed = new Promise((resolve) => {
      socket.on('error', () => {}).on('close', () => resolve(socket.errored ?? undefined));
    });
    socket.on('end', () => socket.destroy());
  }

  get room(): number {
    return -this.#socket.writableLength;
  }

  attach(reader: LinkReader): void {
    this.#reader = reader;
    this.#socket
      .on('data', (chunk: Buffer) => {
        reader.onBytes(chunk, 0, chunk.length);
        reader.onWritable();
      })
      .resume();
  }

  send(bytes: Buffer, start: number, end: number): number {
    if (this.#socket.writableLength > 0 || !this.#socket.writable) return 0;
    this.#socket.write(Buffer.copyBytesFrom(bytes, start, end - start), this.#onWritten);
    return end - start;
  }

  readonly #onWritten = (error?: Error | null): void => {
    if (!error) this.#reader.onWritable();
  };

  poll(): boolean {
    const bytes = readNow(this.#socket);
    if (bytes !== null) this.#reader.onBytes(bytes, 0, bytes.length);
    return bytes !== null;
  }

  /** It waits for the peer's own end: closing with bytes unread would reset the connection. */
  async close(): Promise<void> {
    this.#socket.end().resume();
    await this.closed;
  }

  async reset(): Promise<void> {
    this.#socket.destroy();
    await this.closed;
  }

  unref(): void {
    this.#socket.unref();
  }
}
