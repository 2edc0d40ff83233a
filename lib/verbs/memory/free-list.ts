interface Extent {
  start: number;
  end: number;
}

const ALIGNMENT = 8;

/** The free parts of a range, in order. Neighbours join, so an empty pool is one part again. */
export class FreeList {
  bytes: number;

  readonly #extents: Extent[];

  constructor(bytes: number) {
    this.bytes = bytes;
    this.#extents = [{ start: 0, end: bytes }];
  }

  /**
   * Returns an offset, or -1. A length that is a multiple of 8 gets an offset that is one, as atomics
   * and typed arrays need. Other lengths come from the end of a part, and so cause no padding.
   */
  take(length: number): number {
    const isAligned = length % ALIGNMENT === 0;
    for (let index = 0; index < this.#extents.length; index++) {
      const extent = this.#extents[index];
      const start = isAligned
        ? Math.ceil(extent.start / ALIGNMENT) * ALIGNMENT
        : extent.end - length;
      const end = start + length;
      if (start < extent.start || end > extent.end) continue;
      if (start === extent.start && end === extent.end) this.#extents.splice(index, 1);
      else if (start === extent.start) extent.start = end;
      else if (end === extent.end) extent.end = start;
      else this.#extents.splice(index, 1, { ...extent, end: start }, { ...extent, start: end });
      this.bytes -= length;
      return start;
    }
    return -1;
  }

  giveBack(start: number, length: number): void {
    const extents = this.#extents;
    const index = this.#countBefore(start);
    const before = index > 0 && extents[index - 1].end === start ? extents[index - 1] : undefined;
    const after = extents.at(index)?.start === start + length ? extents[index] : undefined;
    if (before !== undefined) before.end = after?.end ?? start + length;
    else if (after !== undefined) after.start = start;
    else extents.splice(index, 0, { start, end: start + length });
    if (before !== undefined && after !== undefined) extents.splice(index, 1);
    this.bytes += length;
  }

  #countBefore(offset: number): number {
    let [low, high] = [0, this.#extents.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.#extents[middle].start < offset) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
