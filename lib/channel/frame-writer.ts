import { defer, type Task } from '../core/defer';
import type { Link } from './link';
import { Flag, Frame, HEADER_BYTES, MAGIC, MAX_INLINE_BYTES } from './wire';

const MIN_BYTES = 4096;
/** If a burst has grown the buffer past this size, the buffer is replaced once it is empty. */
const KEPT_BYTES = 32 << 10;
/** Once this many bytes wait for the link, all traffic that can wait stops writing. */
const CONGESTED_BYTES = 16 << 10;
/** A payload of at least this size goes straight to the link, which saves a copy. */
const DIRECT_BYTES = 1024;

/**
 * Buffers the frames that the link has not yet taken. The first frame of a tick is sent at once,
 * and the rest at the end of the tick.
 */
export class FrameWriter {
  /** While this flag is set, writing a frame does not flush the link. */
  corked = false;
  /** How many bytes of the stream the link has taken. */
  taken = 0;

  readonly #link: Link;
  readonly #tickEnd: Task;
  #bytes = Buffer.allocUnsafeSlow(MIN_BYTES);
  #words = new DataView(this.#bytes.buffer);
  #start = 0;
  #end = 0;
  #flushed = 0;
  #isStopped = false;

  /** `tickEnd` must call `flush`. */
  constructor(link: Link, tickEnd: Task) {
    this.#link = link;
    this.#tickEnd = tickEnd;
  }

  /** How many bytes wait for the link. */
  get backlog(): number {
    return this.#end - this.#start;
  }

  /** How many bytes have been written to the stream so far. */
  get written(): number {
    return this.taken + this.#end - this.#start;
  }

  /** How many bytes of the stream can reach the peer without either program running again. */
  get assured(): number {
    return this.taken + this.#link.room;
  }

  /** Whether the next `flush` sends a packet in any case. */
  get hasUnflushed(): boolean {
    return this.written > this.#flushed;
  }

  get isCongested(): boolean {
    return this.#end - this.#start > CONGESTED_BYTES;
  }

  writeHello(version: number, maxMessageSize: number): void {
    const magic = Buffer.from(MAGIC).readUInt32LE();
    this.#writeHeader(magic, version, maxMessageSize, 0);
    this.#schedule();
  }

  /**
   * Writes one frame. `type` may have flags in its second byte, from `withFlags`. A payload's size
   * replaces `length`.
   */
  write(type: Frame, id = 0, length = 0, fields?: Uint8Array, payload?: Uint8Array): void {
    if (this.#isStopped) return;
    const fieldsBytes = fields === undefined ? 0 : fields.length;
    let first = type | (fieldsBytes << 16);
    if (payload !== undefined) {
      first |= Flag.Payload << 8;
      length = payload.length;
      if (length >= DIRECT_BYTES && length <= MAX_INLINE_BYTES && this.#offer()) {
        this.#link.keepTogether?.(HEADER_BYTES + fieldsBytes + length);
      }
    }
    this.#writeHeader(first, id, length, fieldsBytes);
    if (fieldsBytes > 0) this.#append(fields!);
    if (payload !== undefined && length > 0) this.#writePayload(payload);
    if (this.#end - this.#start > CONGESTED_BYTES) this.#offer();
    this.#schedule();
  }

  writeGrant(id: number, offset: number, connection: number, segments: readonly number[]): void {
    if (this.#isStopped) return;
    const length = 8 + 4 * segments.length;
    this.#writeHeader(withFlags(Frame.Grant, Flag.Payload), id, length, length);
    this.#writeWord(offset);
    this.#writeWord(connection);
    for (const segment of segments) this.#writeWord(segment);
    this.#schedule();
  }

  /** Makes the writer ignore all further frames. */
  stop(): void {
    this.#isStopped = true;
  }

  flush(): void {
    this.#offer();
    this.#link.flush();
    this.#flushed = this.taken;
    if (this.#end === 0 && this.#bytes.length > KEPT_BYTES) this.#allocate(MIN_BYTES);
  }

  #writeHeader(first: number, id: number, length: number, more: number): void {
    this.#makeRoom(HEADER_BYTES + more);
    const at = this.#end;
    this.#words.setUint32(at, first, true);
    this.#words.setUint32(at + 4, id, true);
    this.#words.setUint32(at + 8, length, true);
    this.#end = at + HEADER_BYTES;
  }

  #writeWord(word: number): void {
    this.#words.setUint32(this.#end, word, true);
    this.#end += 4;
  }

  #writePayload(payload: Uint8Array): void {
    if (payload.length < DIRECT_BYTES || !this.#offer()) return this.#append(payload);
    const count = this.#link.put(payload, 0, payload.length);
    this.taken += count;
    if (count < payload.length) this.#append(payload.subarray(count));
  }

  #append(bytes: Uint8Array): void {
    this.#makeRoom(bytes.length);
    this.#bytes.set(bytes, this.#end);
    this.#end += bytes.length;
  }

  /**
   * Gives the link as many bytes as the link has room for. Returns whether the link took them all.
   */
  #offer(): boolean {
    if (this.#end === 0) return true;
    const count = this.#link.put(this.#bytes, this.#start, this.#end);
    this.taken += count;
    if ((this.#start += count) < this.#end) return false;
    this.#start = this.#end = 0;
    return true;
  }

  #schedule(): void {
    if (this.corked || this.#tickEnd.isDeferred) return;
    defer(this.#tickEnd);
    this.flush();
  }

  #allocate(size: number): void {
    this.#bytes = Buffer.allocUnsafeSlow(size);
    this.#words = new DataView(this.#bytes.buffer);
  }

  #makeRoom(size: number): void {
    if (this.#end + size <= this.#bytes.length) return;
    const unsent = this.#bytes.subarray(this.#start, this.#end);
    // The buffer gets room for twice the unsent bytes, so that moving those bytes is rare.
    const wanted = 2 * unsent.length + size;
    if (wanted > this.#bytes.length) this.#allocate(wanted);
    this.#bytes.set(unsent);
    this.#start = 0;
    this.#end = unsent.length;
  }
}

export function withFlags(type: Frame, flags: number): Frame {
  return type | (flags << 8);
}
