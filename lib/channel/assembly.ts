import { detachedError, type Memory, viewOf } from './memory';

/** Its buffer is never more than this many times what has arrived, and a seventh is copied again. */
const GROWTH = 8;

/** Puts the pieces of a message together, in the caller's memory or in a Buffer that grows. */
export class Assembly {
  arrived = 0;

  readonly #size: number;
  readonly #isBorrowed: boolean;
  #bytes: Buffer;

  constructor(size: number, into: Memory | undefined) {
    this.#size = size;
    this.#isBorrowed = into !== undefined;
    this.#bytes = into === undefined ? Buffer.alloc(0) : viewOf(into, size);
  }

  /** Undefined until it is whole. */
  get message(): Buffer | undefined {
    return this.arrived === this.#size ? this.#bytes : undefined;
  }

  /** Without `piece`, the device has put it in place. Throws if there is no memory for it. */
  add(length: number, piece: Buffer | undefined): void {
    const end = this.arrived + length;
    if (end > this.#bytes.length) this.#grow(end);
    if (piece !== undefined) piece.copy(this.#bytes, this.arrived, 0, length);
    this.arrived = end;
  }

  #grow(needed: number): void {
    if (this.#isBorrowed) throw detachedError();
    let capacity = this.#size;
    while (capacity / GROWTH >= needed) capacity = Math.ceil(capacity / GROWTH);
    const bytes = Buffer.allocUnsafeSlow(capacity);
    this.#bytes.copy(bytes, 0, 0, this.arrived);
    this.#bytes = bytes;
  }
}
