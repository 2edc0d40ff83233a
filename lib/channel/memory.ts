/** The caller's memory, in whichever form it was given. */
import { isUint8Array } from 'node:util/types';
import type { MemorySlice, RetainedSlice } from '..';
import { outOfRange, wrongType, wrongValue } from '../core/arguments';
import { MAX_INLINE_BYTES } from './wire';

const MAX_PARTS = 65_536;
/**
 * The most cuts that the peer is told of. A cut is a place where a list's memory is not contiguous.
 * Later parts may be copied.
 */
const MAX_CUTS = 4096;
/** A shorter part of a list costs less to copy than to send by itself. */
const MIN_SEGMENT_BYTES = 2048;
export const NO_CUTS: readonly number[] = Object.freeze([]);

const SOURCE_KINDS = 'a string, a typed array, a DataView, registered memory, or a list of those';
const DESTINATION_KINDS = 'a typed array, a DataView, registered memory, or a list of those';

export interface Part {
  readonly bytes: Uint8Array;
  /** The slice that the bytes belong to, if they are registered memory. */
  readonly slice: RetainedSlice | undefined;
  /** The part's offsets within the whole data. */
  readonly start: number;
  readonly end: number;
}

export function copyBytes(
  source: Uint8Array,
  start: number,
  count: number,
  target: Uint8Array,
  at: number,
): void {
  // Creating a view costs more than copying a few bytes one by one.
  if (count <= 16) for (let i = 0; i < count; i++) target[at + i] = source[start + i];
  else if (count === source.length) target.set(source, at);
  else target.set(new Uint8Array(source.buffer, source.byteOffset + start, count), at);
}

/** One range of memory, or a list of ranges. Each owner must call `release`. */
export class Memory {
  readonly size: number;
  /** Whether any part is registered memory. */
  readonly isRegistered: boolean;

  #owners = 1;
  #cursor = 0;

  constructor(
    readonly parts: readonly Part[],
    readonly isList: boolean,
  ) {
    this.size = parts.length === 0 ? 0 : parts[parts.length - 1].end;
    this.isRegistered = parts.some(({ slice }) => slice !== undefined);
  }

  /** Adds an owner. */
  retain(): this {
    this.#owners++;
    return this;
  }

  release(): void {
    if (--this.#owners === 0) for (const { slice } of this.parts) slice?.release();
  }

  /**
   * Returns the offsets at which a send or receive must end, so that the registered parts need no
   * copy.
   */
  cuts(): readonly number[] {
    if (this.parts.length < 2) return NO_CUTS;
    const cuts: number[] = [];
    for (const { slice, start, end } of this.parts) {
      if (slice === undefined || end - start < MIN_SEGMENT_BYTES) continue;
      if (start > (cuts.at(-1) ?? 0)) cuts.push(start);
      cuts.push(end);
    }
    return cuts;
  }

  /** Returns as many of the cuts as an announcement has room for. */
  announcedCuts(): readonly number[] {
    const cuts = this.cuts();
    return cuts.length > MAX_CUTS ? cuts.slice(0, MAX_CUTS) : cuts;
  }

  /**
   * Returns the part that holds the byte at `offset`. Throws if the caller has detached that part's
   * buffer.
   */
  partAt(offset: number): Part {
    const { parts } = this;
    // Offsets come nearly in order, so the search starts where the last one ended.
    while (parts[this.#cursor].start > offset) this.#cursor--;
    while (parts[this.#cursor].end <= offset) this.#cursor++;
    const part = parts[this.#cursor];
    if (part.bytes.length === part.end - part.start) return part;
    throw wrongValue('The buffer was detached or resized while the channel was using it.');
  }

  /** Copies `count` bytes from `offset` to `target`. */
  read(offset: number, count: number, target: Uint8Array, at: number): void {
    for (const end = offset + count; offset < end;) {
      const part = this.partAt(offset);
      const length = Math.min(end, part.end) - offset;
      copyBytes(part.bytes, offset - part.start, length, target, at);
      offset += length;
      at += length;
    }
  }

  /** Copies `count` bytes from `source` to `offset`. */
  write(offset: number, count: number, source: Uint8Array, at: number): void {
    for (const end = offset + count; offset < end;) {
      const part = this.partAt(offset);
      const length = Math.min(end, part.end) - offset;
      copyBytes(source, at, length, part.bytes, offset - part.start);
      offset += length;
      at += length;
    }
  }

  /** Returns a view of the range if it lies within one part, and otherwise a copy. */
  range(offset: number, count: number): Uint8Array {
    const part = count > 0 ? this.partAt(offset) : undefined;
    if (part !== undefined && offset + count <= part.end) {
      return part.bytes.subarray(offset - part.start, offset - part.start + count);
    }
    const copy = Buffer.allocUnsafe(count);
    this.read(offset, count, copy, 0);
    return copy;
  }

  /** Returns a view of the first `size` bytes. For a list, returns one view for each part. */
  views(size: number): Buffer | Buffer[] {
    if (!this.isList) return viewOf(this.parts[0], size);
    return this.parts.map((part) => viewOf(part, size));
  }
}

function viewOf({ bytes, start, end }: Part, size: number): Buffer {
  const length = Math.min(Math.max(Math.min(end, size) - start, 0), bytes.length);
  if (length === bytes.length && bytes instanceof Buffer) return bytes;
  return length === 0 ? Buffer.alloc(0) : Buffer.from(bytes.buffer, bytes.byteOffset, length);
}

/**
 * The data to send. Data that fits in one frame stays a plain Uint8Array, because it is copied at
 * once.
 */
export type Source = Uint8Array | Memory;

export function sizeOf(source: Source): number {
  return source instanceof Memory ? source.size : source.length;
}

function partOf(name: string, value: unknown, start: number, kinds: string): Part {
  let bytes, slice;
  if (isUint8Array(value)) bytes = value;
  else if (typeof value === 'string' && kinds === SOURCE_KINDS) bytes = Buffer.from(value);
  else if (ArrayBuffer.isView(value)) {
    bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  } else {
    const given = value as MemorySlice | undefined;
    if (typeof given?.retain !== 'function') throw wrongType(name, kinds, value);
    bytes = given.buffer;
    if (bytes.length !== given.length) {
      throw wrongValue(`${name} must be in host memory, and this region is a dma-buf or detached.`);
    }
    slice = given.retain();
  }
  return { bytes, slice, start, end: start + bytes.length };
}

function memoryOf(name: string, value: unknown, kinds: string): Memory {
  if (value instanceof Memory) return value.retain();
  if (!Array.isArray(value)) return new Memory([partOf(name, value, 0, kinds)], false);
  const { length } = value;
  if (length > MAX_PARTS) {
    throw outOfRange(`${name} has ${length} parts, and a list may have ${MAX_PARTS}.`);
  }
  const parts: Part[] = [];
  try {
    for (let index = 0, start = 0; index < length; start = parts[index++].end) {
      parts.push(partOf(name, value[index], start, kinds));
    }
  } catch (error) {
    for (const { slice } of parts) slice?.release();
    throw error;
  }
  return new Memory(parts, true);
}

export function sourceOf(name: string, data: unknown): Source {
  if (isUint8Array(data) && data.length <= MAX_INLINE_BYTES) return data;
  if (typeof data === 'string') return sourceOf(name, Buffer.from(data));
  const memory = memoryOf(name, data, SOURCE_KINDS);
  if (memory.size > MAX_INLINE_BYTES) return memory;
  const bytes = memory.parts.length === 1 ? memory.parts[0].bytes : memory.range(0, memory.size);
  memory.release();
  return bytes;
}

export function destinationOf(into: unknown): Memory {
  return memoryOf('into', into, DESTINATION_KINDS);
}
