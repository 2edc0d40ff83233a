import { Buffer } from 'node:buffer';
import { RemoteRegion } from '..';
import { Frame, HEADER_BYTES, MAX_INLINE_BYTES, MAX_PIECE_BYTES, protocolError } from './wire';

export interface FrameReader {
  /** No more frames are handed over once this is true. */
  readonly isOver: boolean;
  /** `payload` is new memory, and undefined for a frame that has none. */
  onFrame(type: Frame, id: number, length: number, payload: Buffer | undefined): void;
}

const NONE = -1;

/** How many bytes follow the header. Each bound holds before anything is allocated. */
function payloadBytes(type: Frame, length: number): number {
  if (type >= Frame.Message && type <= Frame.Reply)
    return length > MAX_INLINE_BYTES ? NONE : length;
  if (type === Frame.Grant) return RemoteRegion.BYTES;
  if (type === Frame.Error || type === Frame.Data) {
    const most = type === Frame.Error ? MAX_INLINE_BYTES : MAX_PIECE_BYTES;
    if (length > most) throw protocolError(`a frame of type ${type} has ${length} bytes`);
    return length;
  }
  if ((type >= Frame.Cancel && type <= Frame.Done) || type === Frame.Hello) return NONE;
  throw protocolError(`there is no frame of type ${type}`);
}

/** Buffer's own methods spend more on their checks than a small call can spare. */
function wordAt(bytes: Buffer, at: number): number {
  return (bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24)) >>> 0;
}

/** Cuts a stream of bytes into frames, wherever its chunks end. */
export class Decoder {
  readonly #reader: FrameReader;
  readonly #header = Buffer.alloc(HEADER_BYTES);
  /** What is being filled: the header, or the payload that follows it. */
  #partial: Buffer = this.#header;
  #filled = 0;
  #type = 0;
  #id = 0;
  #length = 0;
  #payloadBytes = 0;

  constructor(reader: FrameReader) {
    this.#reader = reader;
  }

  /** Whether a one-way message has begun to arrive, and is not whole. */
  get isWithinMessage(): boolean {
    return this.#partial !== this.#header && this.#type === Frame.Message;
  }

  /** It keeps nothing of `bytes`. Throws ERR_RDMA_PROTOCOL. */
  push(bytes: Buffer, at: number, end: number): void {
    const { buffer, byteOffset } = bytes;
    while (at < end && !this.#reader.isOver) {
      const partial = this.#partial;
      if (partial === this.#header && this.#filled === 0 && end - at >= HEADER_BYTES) {
        this.#onHeader(bytes, at);
        at += HEADER_BYTES;
        continue;
      }
      const size = partial === this.#header ? HEADER_BYTES : this.#payloadBytes;
      const count = Math.min(end - at, size - this.#filled);
      partial.set(new Uint8Array(buffer, byteOffset + at, count), this.#filled);
      at += count;
      if ((this.#filled += count) < size) return;
      this.#filled = 0;
      if (partial === this.#header) this.#onHeader(partial, 0);
      else this.#deliver(partial);
    }
  }

  #onHeader(bytes: Buffer, at: number): void {
    this.#type = wordAt(bytes, at);
    this.#id = wordAt(bytes, at + 4);
    this.#length = wordAt(bytes, at + 8);
    const size = (this.#payloadBytes = payloadBytes(this.#type, this.#length));
    // Not from Node's shared pool, where transferring one message would take its neighbours too.
    if (size > 0) this.#partial = Buffer.allocUnsafeSlow(size);
    else this.#deliver(size === 0 ? Buffer.alloc(0) : undefined);
  }

  #deliver(payload: Buffer | undefined): void {
    this.#partial = this.#header;
    this.#reader.onFrame(this.#type, this.#id, this.#length, payload);
  }
}
