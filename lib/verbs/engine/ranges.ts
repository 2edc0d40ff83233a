/** The ranges of `writeMany` and `readMany`. */
import { types } from 'node:util';
import { integer, outOfRange, wrongType, wrongValue } from '../../core/arguments';
import type { Ranges } from '../api';

const FIELDS = ['localOffset', 'remoteOffset', 'length'];
/** Allocating a table costs as much as filling it, so one of up to this many numbers is kept. */
const MAX_SPARE_NUMBERS = 3 * 4096;

const MAX_INT32 = 2 ** 31 - 1;

let spare: Int32Array | undefined;

/** V8 is quickest with small integers, which suffice unless a region is larger than they go. */
function allocate(count: number, regionBytes: number): Int32Array | Float64Array {
  if (regionBytes > MAX_INT32) return new Float64Array(count);
  const numbers = spare !== undefined && spare.length >= count ? spare : new Int32Array(count);
  spare = undefined;
  return numbers;
}

/** A private copy, so that the caller may reuse the array at once. */
export class RangeTable {
  /** Three for each range: its two offsets, and its length. */
  declare readonly numbers: Int32Array | Float64Array;
  /** The index of the first number that is not yet in the ring, and of the end. */
  next = 0;
  end = 0;
  bytes = 0;

  /** Checks every range, drops the empty ones, and joins each that continues the one before. */
  constructor(given: Ranges, localBytes: number, remoteBytes: number, maxBytes: number) {
    const ranges = numbersOf(given);
    const count = ranges.length;
    const numbers = allocate(count, Math.max(localBytes, remoteBytes));
    const maxSmallBytes = Math.min(maxBytes, MAX_INT32) | 0;
    let bytes = 0;
    let end = 0;
    let localEnd = -1;
    let remoteEnd = -1;
    for (let at = 0; at < count; at += 3) {
      const localOffset = ranges[at];
      const remoteOffset = ranges[at + 1];
      const length = ranges[at + 2];
      if (
        areSmallIntegers(localOffset, remoteOffset, length) === false ||
        localOffset + length > localBytes ||
        remoteOffset + length > remoteBytes ||
        length > maxSmallBytes
      ) {
        checkRange([localOffset, remoteOffset, length], at, [localBytes, remoteBytes], maxBytes);
      }
      if (length === 0) continue;
      const continues = localOffset === localEnd && remoteOffset === remoteEnd;
      if (continues && numbers[end - 1] + length <= maxBytes) {
        numbers[end - 1] += length;
      } else {
        numbers[end] = localOffset;
        numbers[end + 1] = remoteOffset;
        numbers[end + 2] = length;
        end += 3;
      }
      bytes += length;
      localEnd = localOffset + length;
      remoteEnd = remoteOffset + length;
    }
    this.numbers = numbers;
    this.end = end;
    this.bytes = bytes;
  }

  /** How many ranges are not yet in the ring. */
  get left(): number {
    return (this.end - this.next) / 3;
  }

  /** It is not used again. */
  recycle(): void {
    const { numbers } = this;
    if (numbers instanceof Int32Array && numbers.length <= MAX_SPARE_NUMBERS) spare = numbers;
  }
}

function numbersOf(ranges: Ranges): ArrayLike<number> {
  if (!Array.isArray(ranges) && !types.isTypedArray(ranges)) {
    throw wrongType('ranges', 'an array or typed array of numbers', ranges);
  }
  if (ranges.length % FIELDS.length !== 0) {
    throw wrongValue(
      `ranges needs ${FIELDS.join(', ')} for each range, but has ${ranges.length} numbers.`,
    );
  }
  const isBig = types.isBigUint64Array(ranges) || types.isBigInt64Array(ranges);
  return isBig ? Float64Array.from(ranges as Iterable<bigint>, Number) : (ranges as number[]);
}

/** A value of the wrong type fails a comparison or throws. Testing each type costs far more. */
function areSmallIntegers(a: number, b: number, c: number): boolean {
  try {
    return (a | b | c) >= 0 && (a | 0) === a && (b | 0) === b && (c | 0) === c;
  } catch {
    return false;
  }
}

/** It passes a range that is right but beyond 2 GiB. */
function checkRange(
  range: number[],
  at: number,
  regionBytes: [local: number, remote: number],
  maxBytes: number,
): void {
  FIELDS.forEach((field, index) => {
    const name = `ranges[${at + index}], the ${field} of range ${at / 3},`;
    integer(name, range[index], 0, field === 'length' ? maxBytes : Number.MAX_SAFE_INTEGER);
  });
  const length = range[2];
  const side = regionBytes.findIndex((bytes, index) => range[index] + length > bytes);
  if (side < 0) return;
  throw outOfRange(
    `Range ${at / 3}, ${length} bytes at offset ${range[side]}, would run past the end of ` +
      `the ${side === 0 ? 'local' : 'remote'} region, which has ${regionBytes[side]} bytes.`,
  );
}
