/** The caller's memory, in whichever form it was given. */
import { isUint8Array } from 'node:util/types';
import type { MemorySlice, RetainedSlice } from '..';
import { wrongType, wrongValue } from '../core/arguments';

export interface Memory {
  readonly bytes: Uint8Array;
  /** For registered memory. Whoever has this must release it. */
  readonly slice: RetainedSlice | undefined;
}

function memoryOf(name: string, value: unknown, expected: string): Memory {
  if (isUint8Array(value)) return { bytes: value, slice: undefined };
  if (ArrayBuffer.isView(value)) {
    const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
    return { bytes, slice: undefined };
  }
  const slice = value as MemorySlice | undefined;
  if (typeof slice?.retain !== 'function') throw wrongType(name, expected, value);
  if (slice.buffer.length !== slice.length) {
    throw wrongValue(`${name} must be in host memory, and this region is a dma-buf or detached.`);
  }
  return { bytes: slice.buffer, slice: slice.retain() };
}

export function sourceOf(name: string, data: unknown): Memory {
  if (typeof data === 'string') return { bytes: Buffer.from(data), slice: undefined };
  return memoryOf(name, data, 'a string, a typed array, a DataView or registered memory');
}

export function destinationOf(into: unknown): Memory {
  return memoryOf('into', into, 'a typed array, a DataView or registered memory');
}

export function viewOf({ bytes }: Memory, length: number): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, length);
}

export function detachedError(): TypeError {
  return wrongValue('The buffer was detached or resized while the channel was using it.');
}
