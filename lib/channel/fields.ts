/** The optional fields of a frame: each a u8 tag, a u16 size and a value. Unknown tags are skipped. */
import { protocolError } from './wire';

export interface Fields {
  method?: string;
  headers?: Record<string, string>;
  /** The milliseconds until the call's timeout, at the moment `clock`. */
  timeLeft?: number;
  /** The sender's monotonic clock, in milliseconds. */
  clock?: number;
  /** The offsets at which the memory of a transfer is not contiguous. */
  cuts?: readonly number[];
  code?: string;
  challenge?: Uint8Array;
  credentials?: Uint8Array;
  maxRequests?: number;
  maxSegments?: number;
  token?: Uint8Array;
}

const enum Tag {
  Method = 1,
  HeaderName,
  HeaderValue,
  TimeLeft,
  Clock,
  Cuts,
  Code,
  Challenge,
  Credentials,
  MaxRequests,
  MaxSegments,
  Token,
}

/** The size of the tag and the length that come before each field's value. */
export const TAG_BYTES = 3;
export const NO_FIELDS: Readonly<Fields> = Object.freeze({});

/** The buffer is larger than the fields of any frame, whose sizes the callers have checked. */
const scratch = Buffer.alloc(1 << 16);
let end = 0;

function close(tag: Tag, size: number): void {
  scratch[end] = tag;
  scratch.writeUInt16LE(size, end + 1);
  end += TAG_BYTES + size;
}

function putText(tag: Tag, value: string | undefined): void {
  if (value !== undefined) close(tag, scratch.write(value, end + TAG_BYTES));
}

function putBytes(tag: Tag, value: Uint8Array | undefined): void {
  if (value === undefined) return;
  scratch.set(value, end + TAG_BYTES);
  close(tag, value.length);
}

function putWord(tag: Tag, value: number | undefined): void {
  if (value === undefined) return;
  scratch.writeUInt32LE(value, end + TAG_BYTES);
  close(tag, 4);
}

/** Encodes into a shared buffer, so the result is valid only until the next call. */
export function encodeFields(fields: Fields): Uint8Array {
  end = 0;
  putText(Tag.Method, fields.method);
  for (const name in fields.headers) {
    putText(Tag.HeaderName, name);
    putText(Tag.HeaderValue, fields.headers[name]);
  }
  putWord(Tag.TimeLeft, fields.timeLeft);
  if (fields.clock !== undefined) {
    scratch.writeDoubleLE(fields.clock, end + TAG_BYTES);
    close(Tag.Clock, 8);
  }
  if (fields.cuts?.length) putBytes(Tag.Cuts, encodeWords(fields.cuts));
  putText(Tag.Code, fields.code);
  putBytes(Tag.Challenge, fields.challenge);
  putBytes(Tag.Credentials, fields.credentials);
  putWord(Tag.MaxRequests, fields.maxRequests);
  putWord(Tag.MaxSegments, fields.maxSegments);
  putBytes(Tag.Token, fields.token);
  return new Uint8Array(scratch.buffer, 0, end);
}

export function decodeFields(bytes: Buffer, start: number, stop: number): Fields {
  const fields: Fields = {};
  const headers: [string, string][] = [];
  for (let at = start, next; at < stop; at = next) {
    const from = at + TAG_BYTES;
    next = from + (bytes[at + 1] | (bytes[at + 2] << 8));
    const tag: Tag = bytes[at];
    if (next > stop || next - from !== (FIXED_SIZES[tag] ?? next - from)) {
      throw protocolError(`its field ${tag} has the wrong size`);
    }
    if (tag === Tag.Method) fields.method = bytes.toString('utf8', from, next);
    else if (tag === Tag.TimeLeft) fields.timeLeft = bytes.readUInt32LE(from);
    else if (tag === Tag.Clock) fields.clock = bytes.readDoubleLE(from) || 0;
    else if (tag === Tag.HeaderName) headers.push([bytes.toString('utf8', from, next), '']);
    else if (tag === Tag.HeaderValue && headers.length > 0) {
      headers.at(-1)![1] = bytes.toString('utf8', from, next);
    } else if (tag === Tag.Cuts) fields.cuts = decodeWords(bytes, from, next);
    else if (tag === Tag.Code) fields.code = bytes.toString('utf8', from, next);
    else if (tag === Tag.Challenge) fields.challenge = new Uint8Array(bytes.subarray(from, next));
    else if (tag === Tag.Credentials)
      fields.credentials = new Uint8Array(bytes.subarray(from, next));
    else if (tag === Tag.MaxRequests) fields.maxRequests = bytes.readUInt32LE(from);
    else if (tag === Tag.MaxSegments) fields.maxSegments = bytes.readUInt32LE(from);
    else if (tag === Tag.Token) fields.token = new Uint8Array(bytes.subarray(from, next));
  }
  // Unlike an assignment, fromEntries treats "__proto__" as a name like any other.
  if (headers.length > 0) fields.headers = Object.fromEntries(headers);
  return fields;
}

const FIXED_SIZES: Partial<Record<Tag, number>> = {
  [Tag.TimeLeft]: 4,
  [Tag.Clock]: 8,
  [Tag.MaxRequests]: 4,
  [Tag.MaxSegments]: 4,
};

function encodeWords(words: readonly number[]): Buffer {
  const bytes = Buffer.allocUnsafe(4 * words.length);
  for (let index = 0; index < words.length; index++) bytes.writeUInt32LE(words[index], 4 * index);
  return bytes;
}

export function decodeWords(bytes: Buffer, start: number, stop: number): number[] {
  const words = new Array<number>(Math.max((stop - start) >> 2, 0));
  for (let index = 0; index < words.length; index++)
    words[index] = wordAt(bytes, start + 4 * index);
  return words;
}

/**
 * Reads a little-endian u32. Buffer's own methods spend too long on their checks for a small call.
 */
export function wordAt(bytes: Buffer, at: number): number {
  return (bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24)) >>> 0;
}
