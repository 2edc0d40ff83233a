import type { Socket } from 'node:net';
import type { RdmaError } from '../..';
import { tcpBytes } from '../../core/diagnostics';
import { addressInfo } from '../../core/ip';
import { queueMicrotask } from '../../core/realm';
import { readNow } from '../../internals/descriptor';
import { writeAll } from '../../internals/stream-handle';
import { bytesIn, type Done, type Reader, type StreamCarrier } from '../carrier';

/** A longer write goes in parts of this size, each of which counts as activity. */
const PART_BYTES = 256 << 10;

/** The fallback: a connected `net.Socket` that allows half-open connections. */
export class TcpCarrier implements StreamCarrier {
  readonly transport = 'tcp';
  readonly local;
  readonly remote;

  readonly #socket: Socket;
  readonly #closed: Promise<void>;
  #reader: Reader | undefined;

  constructor(
    socket: Socket,
    readonly fallbackReason: RdmaError,
  ) {
    this.#socket = socket;
    // The addresses are missing if the peer has reset it already.
    this.local = addressInfo(socket.localAddress ?? '', socket.localPort ?? 0);
    this.remote = addressInfo(socket.remoteAddress ?? '', socket.remotePort ?? 0);
    this.#closed = new Promise((resolve) => socket.once('close', () => resolve()));
    socket.on('error', (error) => this.#reader?.onError(error));
  }

  get unread(): number {
    return this.#socket.readableLength;
  }

  stats(): undefined {
    return undefined;
  }

  attach(reader: Reader): void {
    const socket = this.#socket;
    this.#reader = reader;
    socket.pause();
    socket.on('data', (chunk) => this.#deliver(reader, chunk));
    socket.on('end', () => reader.onEnd());
  }

  #deliver(reader: Reader, chunk: Buffer): void {
    const socket = this.#socket;
    const into = reader.memory?.buffer;
    const length = into === undefined ? chunk.length : chunk.copy(into);
    if (length < chunk.length) {
      // A flowing socket would emit the rest at once, ahead of this part.
      socket.pause().unshift(chunk.subarray(length));
      socket.resume();
    }
    tcpBytes.received += length;
    if (!reader.onData(into ?? chunk, length)) socket.pause();
  }

  resume(): void {
    this.#socket.resume();
  }

  pause(): void {
    this.#socket.pause();
  }

  pollForInput(): boolean {
    return this.unread > 0 || readNow(this.#socket)?.length !== 0;
  }

  write(chunks: Buffer[], done: Done): void {
    const [part, rest] = split(chunks, PART_BYTES);
    if (rest.length > 0) return this.#writeInParts(part, rest, done);
    tcpBytes.sent += bytesIn(chunks);
    // Waiting a tick for the callback would lose the next write to a destroy() that follows it.
    writeAll(this.#socket, chunks, (error) => this.#reader !== undefined && done(error));
  }

  #writeInParts(part: Buffer[], rest: Buffer[], done: Done): void {
    this.write(part, (error) => {
      if (error) return done(error);
      this.#reader!.onProgress();
      // A part that the kernel takes at once calls back at once, and must not deepen the stack.
      queueMicrotask(() => this.#reader !== undefined && this.write(rest, done));
    });
  }

  shutdown(done: Done): void {
    this.#socket.end(() => done());
  }

  close(): Promise<void> {
    this.#reader = undefined;
    this.#socket.destroy();
    return this.#closed;
  }

  reset(): Promise<void> {
    if (!this.#socket.destroyed) this.#socket.resetAndDestroy();
    return this.close();
  }

  setNoDelay(noDelay: boolean): void {
    this.#socket.setNoDelay(noDelay);
  }

  setKeepAlive(enable: boolean, delay: number): void {
    this.#socket.setKeepAlive(enable, delay);
  }

  setRef(referenced: boolean): void {
    if (referenced) this.#socket.ref();
    else this.#socket.unref();
  }
}

function split(chunks: Buffer[], bytes: number): [first: Buffer[], rest: Buffer[]] {
  let left = bytes;
  const index = chunks.findIndex(({ length }) => (left -= length) < 0);
  if (index < 0) return [chunks, []];
  const chunk = chunks[index];
  return [
    [...chunks.slice(0, index), chunk.subarray(0, left)],
    [chunk.subarray(left), ...chunks.slice(index + 1)],
  ];
}
