interface Extent {
  start: number;
  end: number;
}

const ALIGNMENT = 8;

/** Returns where `length` bytes fit in an extent, or -1 if they do not fit. */
function placeIn({ start, end }: Extent, length: number): number {
  const at = length % ALIGNMENT === 0 ? Math.ceil(start / ALIGNMENT) * ALIGNMENT : end - length;
  return at >= start && at + length <= end ? at : -1;
}

/** The free parts of a range, in order. Neighbours join, so an empty pool is one part again. */
export class FreeList {
  bytes: number;

  readonly #extents: Extent[];
  /** No part before the offset `from` has room for `length`, so a repeated search skips them. */
  #search = { length: 0, from: 0 };

  constructor(bytes: number) {
    this.bytes = bytes;
    this.#extents = [{ start: 0, end: bytes }];
  }

  /**
   * Takes `length` bytes, and returns their offset, or -1 if there is no room. A length that is a
   * multiple of 8 is aligned to 8, as atomics and typed arrays need. Other lengths come from the
   * end of a part, and so cause no padding.
   */
  take(length: number): number {
    if (this.#search.length !== length) this.#search = { length, from: 0 };
    for (let index = this.#countBefore(this.#search.from); index < this.#extents.length; index++) {
      const extent = this.#extents[index];
      const start = placeIn(extent, length);
      if (start < 0) continue;
      const end = start + length;
      this.#search.from = extent.start;
      if (start === extent.start && end === extent.end) this.#extents.splice(index, 1);
      else if (start === extent.start) extent.start = end;
      else if (end === extent.end) extent.end = start;
      else this.#extents.splice(index, 1, { ...extent, end: start }, { ...extent, start: end });
      this.bytes -= length;
      return start;
    }
    this.#search.from = Infinity;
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
    const [joined, search] = [before ?? extents[index], this.#search];
    if (placeIn(joined, search.length) >= 0) search.from = Math.min(search.from, joined.start);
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
