import type { Socket } from 'node:net';
import type { AddressInfo, RdmaError } from '..';
import { tcpBytes } from '../core/diagnostics';
import { addressInfo } from '../core/ip';
import { readNow } from '../internals/descriptor';
import type { Link, LinkReader } from './link';

/** How much the link gathers for one write to the socket. */
const BATCH_BYTES = 256 << 10;

/** The fallback. TCP has its own flow control. */
export class TcpLink implements Link {
  readonly transport = 'tcp';
  readonly path = undefined;
  /** The kernel drops what it still has if the peer writes to a socket that has been closed. */
  readonly confirmsDelivery = false;
  readonly isSending = false;
  readonly local: AddressInfo;
  readonly remote: AddressInfo;
  readonly closed: Promise<Error | undefined>;

  readonly #socket: Socket;
  #reader!: LinkReader;
  #batch: Buffer[] = [];
  #batchBytes = 0;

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
    return -this.#socket.writableLength - this.#batchBytes;
  }

  attach(reader: LinkReader): void {
    this.#reader = reader;
    this.#socket.on('data', this.#onData).resume();
  }

  put(bytes: Uint8Array, start: number, end: number): number {
    if (this.#socket.writableLength > 0 || !this.#socket.writable) return 0;
    this.#batch.push(Buffer.from(bytes.subarray(start, end)));
    if ((this.#batchBytes += end - start) >= BATCH_BYTES) this.flush();
    return end - start;
  }

  flush(): void {
    if (this.#batchBytes === 0) return;
    const last = this.#batch.pop()!;
    this.#socket.cork();
    for (const chunk of this.#batch) this.#socket.write(chunk);
    this.#socket.write(last, this.#onWritten);
    this.#socket.uncork();
    tcpBytes.sent += this.#batchBytes;
    this.#batch = [];
    this.#batchBytes = 0;
  }

  readonly #onData = (chunk: Buffer): void => {
    tcpBytes.received += chunk.length;
    this.#reader.onBytes(chunk, 0, chunk.length);
    this.#reader.resume();
  };

  readonly #onWritten = (error?: Error | null): void => {
    if (!error) this.#reader.resume();
  };

  poll(): boolean {
    const bytes = readNow(this.#socket);
    if (bytes !== null) this.#onData(bytes);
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
