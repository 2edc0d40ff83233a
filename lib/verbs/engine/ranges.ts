/** The ranges of `writeMany` and `readMany`. */
import { types } from 'node:util';
import { outOfRange, wrongType, wrongValue } from '../../core/arguments';
import type { Ranges, RemoteRegion } from '../api';
import type { MemorySlice } from '../memory/memory-region';

const FIELDS = ['localOffset', 'remoteOffset', 'length'];

/** A private copy, so that the caller may reuse the array at once. */
export class RangeTable {
  /** Three for each range: its two offsets, and its length. */
  declare readonly numbers: Float64Array;
  /** The index of the first number that is not yet in the ring, and of the end. */
  next = 0;
  end = 0;

  /** It can run the caller's getters. */
  constructor(ranges: Ranges) {
    if (!Array.isArray(ranges) && !types.isTypedArray(ranges)) {
      throw wrongType('ranges', 'an array or typed array of numbers', ranges);
    }
    if (ranges.length % FIELDS.length !== 0) {
      throw wrongValue(
        `ranges needs ${FIELDS.join(', ')} for each range, but has ${ranges.length} numbers.`,
      );
    }
    this.numbers = copyOf(ranges);
  }

  /**
   * Checks every range, drops the empty ones, and joins each that continues the one before.
   * Returns their bytes in all.
   */
  checkAndMerge(local: MemorySlice, remote: RemoteRegion, maxBytes: number): number {
    const { numbers } = this;
    const [localBytes, remoteBytes] = [local.length, remote.length];
    let bytes = 0;
    let end = 0;
    let localEnd = -1;
    let remoteEnd = -1;
    for (let at = 0; at < numbers.length; at += 3) {
      const localOffset = numbers[at];
      const remoteOffset = numbers[at + 1];
      const length = numbers[at + 2];
      const isRight =
        isWithin(length, maxBytes) &&
        isWithin(localOffset, localBytes - length) &&
        isWithin(remoteOffset, remoteBytes - length);
      if (!isRight) throw wrongRange(numbers, at, [localBytes, remoteBytes], maxBytes);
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
    this.end = end;
    return bytes;
  }
}

function isWithin(value: number, max: number): boolean {
  return value >= 0 && value <= max && Math.floor(value) === value;
}

function copyOf(ranges: Ranges): Float64Array {
  if (types.isBigUint64Array(ranges) || types.isBigInt64Array(ranges)) {
    return Float64Array.from(ranges as Iterable<bigint>, Number);
  }
  if (!Array.isArray(ranges)) return new Float64Array(ranges as ArrayLike<number>);
  const numbers = new Float64Array(ranges.length);
  for (let at = 0; at < numbers.length; at++) {
    const value: unknown = ranges[at];
    if (typeof value !== 'number') throw wrongType(nameAt(at), 'a number', value);
    numbers[at] = value;
  }
  return numbers;
}

function nameAt(index: number): string {
  return `ranges[${index}], the ${FIELDS[index % 3]} of range ${Math.floor(index / 3)},`;
}

function wrongRange(
  numbers: Float64Array,
  at: number,
  regionBytes: [local: number, remote: number],
  maxBytes: number,
): RangeError {
  const limits = [Number.MAX_SAFE_INTEGER, Number.MAX_SAFE_INTEGER, maxBytes];
  const field = limits.findIndex((max, index) => !isWithin(numbers[at + index], max));
  if (field >= 0) {
    const wanted = `an integer from 0 to ${limits[field]}`;
    return outOfRange(`${nameAt(at + field)} must be ${wanted}, but is ${numbers[at + field]}.`);
  }
  const length = numbers[at + 2];
  const side = numbers[at] + length > regionBytes[0] ? 0 : 1;
  return outOfRange(
    `Range ${at / 3}, ${length} bytes at offset ${numbers[at + side]}, would run past the end of ` +
      `the ${side === 0 ? 'local' : 'remote'} region, which has ${regionBytes[side]} bytes.`,
  );
}
