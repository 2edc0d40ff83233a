import { Buffer } from 'node:buffer';
import { decodeFields, NO_FIELDS, wordAt } from './fields';
import { copyBytes } from './memory';
import {
  Flag,
  Frame,
  HEADER_BYTES,
  MAGIC,
  MAX_CHUNK_BYTES,
  MAX_FIELDS_BYTES,
  MAX_HANDSHAKE_BYTES,
  MAX_INLINE_BYTES,
  protocolError,
} from './wire';

/**
 * The frame that the decoder is handing to its reader. The frame's bytes are valid only during that
 * call.
 */
export class Incoming {
  type = Frame.Hello;
  flags = 0;
  id = 0;
  length = 0;
  fields = NO_FIELDS;
  fieldsBytes = 0;
  /** How many bytes of payload follow the fields. */
  payloadBytes = 0;
  /** The buffer that holds the payload, from index `at` on. */
  bytes: Buffer = Buffer.alloc(0);
  at = 0;
  /** Whether `bytes` was allocated for this frame alone. */
  isOwn = false;

  get hasPayload(): boolean {
    return (this.flags & Flag.Payload) !== 0;
  }

  /**
   * Returns the payload in a Buffer that the caller may keep. The Buffer is not from Node's shared
   * pool, where transferring it would take other Buffers' bytes along.
   */
  take(): Buffer {
    if (this.isOwn && this.at === 0) return this.bytes;
    const payload = Buffer.allocUnsafeSlow(this.payloadBytes);
    copyBytes(this.bytes, this.at, this.payloadBytes, payload, 0);
    return payload;
  }
}

export interface FrameReader {
  /** No more frames are handed over once this is true. */
  readonly isOver: boolean;
  /** Until this is true, frames must be small. */
  readonly isReady: boolean;
  /** Takes one frame. A Data frame is handed over in as many parts as it arrived in. */
  onFrame(frame: Incoming): void;
}

/** Cuts a stream of bytes into frames, wherever its chunks end. */
export class Decoder {
  readonly #reader: FrameReader;
  readonly #frame = new Incoming();
  readonly #header = Buffer.alloc(HEADER_BYTES);
  #hasGreeting = false;
  /**
   * The buffer being filled, with a header or with the bytes after one. A Data frame's payload is
   * passed on without buffering.
   */
  #partial = this.#header;
  #filled = 0;
  #dataLeft = 0;

  constructor(reader: FrameReader) {
    this.#reader = reader;
  }

  /** Whether a one-way message has begun to arrive, and is not whole. */
  get isWithinMessage(): boolean {
    return this.#partial !== this.#header && this.#frame.type === Frame.Message;
  }

  /** Decodes the next bytes of the stream. Throws ERR_RDMA_PROTOCOL for a malformed frame. */
  push(bytes: Buffer, at: number, end: number): void {
    while (at < end && !this.#reader.isOver) {
      if (this.#dataLeft > 0) at = this.#passData(bytes, at, end);
      else if (this.#partial !== this.#header || this.#filled > 0 || end - at < HEADER_BYTES) {
        at = this.#fill(bytes, at, end);
      } else {
        this.#readHeader(bytes, at);
        at = this.#startBody(bytes, at + HEADER_BYTES, end);
      }
    }
    this.#frame.bytes = this.#header;
    this.#frame.fields = NO_FIELDS;
  }

  #fill(bytes: Buffer, at: number, end: number): number {
    const partial = this.#partial;
    const count = bytes.copy(partial, this.#filled, at, end);
    if ((this.#filled += count) < partial.length) return end;
    this.#filled = 0;
    if (partial === this.#header) {
      this.#readHeader(partial, 0);
      return this.#startBody(bytes, at + count, end);
    }
    this.#partial = this.#header;
    this.#deliver(partial, 0, true);
    return at + count;
  }

  /** Reads a header, and checks its sizes before anything is allocated for the frame. */
  #readHeader(bytes: Buffer, at: number): void {
    const frame = this.#frame;
    frame.id = wordAt(bytes, at + 4);
    frame.length = wordAt(bytes, at + 8);
    if (!this.#hasGreeting) {
      this.#hasGreeting = true;
      if (bytes.toString('latin1', at, at + MAGIC.length) === MAGIC) return;
      throw protocolError('it did not begin with a greeting');
    }
    const type: Frame = (frame.type = bytes[at]);
    frame.flags = bytes[at + 1];
    const fields = (frame.fieldsBytes = bytes[at + 2] | (bytes[at + 3] << 8));
    const payload = (frame.payloadBytes = frame.hasPayload ? frame.length : 0);
    const most = type === Frame.Data || type === Frame.Chunk ? MAX_CHUNK_BYTES : MAX_INLINE_BYTES;
    const isTooEarly = !this.#reader.isReady && fields + payload > MAX_HANDSHAKE_BYTES;
    if (payload > most || fields > MAX_FIELDS_BYTES || isTooEarly) {
      throw protocolError(`a frame of type ${type} has ${fields + payload} bytes`);
    }
  }

  #startBody(bytes: Buffer, at: number, end: number): number {
    const { type, fieldsBytes, payloadBytes } = this.#frame;
    const size = fieldsBytes + payloadBytes;
    if (size <= end - at) {
      this.#deliver(bytes, at, false);
      return at + size;
    }
    if (type === Frame.Data && fieldsBytes === 0) this.#dataLeft = size;
    else this.#partial = Buffer.allocUnsafeSlow(size);
    return at;
  }

  #passData(bytes: Buffer, at: number, end: number): number {
    const count = (this.#frame.payloadBytes = Math.min(end - at, this.#dataLeft));
    this.#dataLeft -= count;
    this.#deliver(bytes, at, false);
    return at + count;
  }

  #deliver(bytes: Buffer, at: number, isOwn: boolean): void {
    const frame = this.#frame;
    frame.bytes = bytes;
    frame.at = at + frame.fieldsBytes;
    frame.isOwn = isOwn;
    frame.fields = frame.fieldsBytes === 0 ? NO_FIELDS : decodeFields(bytes, at, frame.at);
    this.#reader.onFrame(frame);
  }
}
