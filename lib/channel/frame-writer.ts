import { defer, type Task } from '../core/defer';
import type { Link } from './link';
import { type Frame, HEADER_BYTES } from './wire';

const MIN_BYTES = 4096;
/** A buffer that a burst has grown past this is given up once it is empty. */
const KEPT_BYTES = 64 << 10;
/** With more than this unsent, whatever can wait does. */
const CONGESTED_BYTES = 256 << 10;

/** The frames that the link has not yet taken. A tick's first goes at once, and the rest at its end. */
export class FrameWriter {
  /** While it is set, nothing goes until `flush`. */
  corked = false;
  /** How many bytes of the stream the link has taken. */
  taken = 0;

  readonly #link: Link;
  readonly #tickEnd: Task;
  #bytes = Buffer.allocUnsafeSlow(MIN_BYTES);
  #words = new DataView(this.#bytes.buffer);
  #start = 0;
  #end = 0;

  /** `tickEnd` must call `flush`. */
  constructor(link: Link, tickEnd: Task) {
    this.#link = link;
    this.#tickEnd = tickEnd;
  }

  get isEmpty(): boolean {
    return this.#start === this.#end;
  }

  /** How many bytes the stream has so far. */
  get written(): number {
    return this.taken + this.#end - this.#start;
  }

  /** How much of the stream can reach the peer without its program running, or this event loop. */
  get assured(): number {
    return this.taken + this.#link.room;
  }

  get isCongested(): boolean {
    return this.#end - this.#start > CONGESTED_BYTES;
  }

  write(type: Frame, id: number, length: number, payload?: Uint8Array): void {
    const size = HEADER_BYTES + (payload === undefined ? 0 : payload.length);
    if (this.#end + size > this.#bytes.length) this.#makeRoom(size);
    const bytes = this.#bytes;
    const at = this.#end;
    this.#words.setUint32(at, type, true);
    this.#words.setUint32(at + 4, id, true);
    this.#words.setUint32(at + 8, length, true);
    if (size > HEADER_BYTES) bytes.set(payload!, at + HEADER_BYTES);
    this.#end = at + size;
    if (this.corked || this.#tickEnd.isDeferred) return;
    defer(this.#tickEnd);
    this.flush();
  }

  flush(): void {
    if (this.isEmpty) return;
    const count = this.#link.send(this.#bytes, this.#start, this.#end);
    this.#start += count;
    this.taken += count;
    if (!this.isEmpty) return;
    this.#start = this.#end = 0;
    if (this.#bytes.length > KEPT_BYTES) this.#allocate(MIN_BYTES);
  }

  #allocate(size: number): void {
    this.#bytes = Buffer.allocUnsafeSlow(size);
    this.#words = new DataView(this.#bytes.buffer);
  }

  #makeRoom(size: number): void {
    const unsent = this.#bytes.subarray(this.#start, this.#end);
    // Twice what is needed, so that moving the bytes is rare.
    const wanted = 2 * unsent.length + size;
    if (wanted > this.#bytes.length) this.#allocate(wanted);
    this.#bytes.set(unsent);
    this.#start = 0;
    this.#end = unsent.length;
  }
}
