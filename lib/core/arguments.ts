/** Checks on what callers pass. Misuse is a TypeError or RangeError, with Node's usual codes. */
import { isIP } from 'node:net';
import { inspect } from 'node:util';
import { withoutZone } from './ip';

export const MAX_UINT32 = 0xffff_ffff;
const MAX_TIMER_MS = 0x7fff_ffff;

function show(value: unknown): string {
  if (typeof value === 'object' && value !== null) {
    const name = (Object.getPrototypeOf(value) as object | null)?.constructor?.name;
    return `an instance of ${name ?? 'Object'}`;
  }
  return inspect(value, { maxStringLength: 40 });
}

export function wrongType(name: string, expected: string, value: unknown): TypeError {
  const error = new TypeError(`${name} must be ${expected}, but is ${show(value)}.`);
  return Object.assign(error, { code: 'ERR_INVALID_ARG_TYPE' });
}

export function wrongValue(message: string): TypeError {
  return Object.assign(new TypeError(message), { code: 'ERR_INVALID_ARG_VALUE' });
}

export function outOfRange(message: string): RangeError {
  return Object.assign(new RangeError(message), { code: 'ERR_OUT_OF_RANGE' });
}

export function integer(name: string, value: unknown, min: number, max: number): number {
  if (typeof value !== 'number') throw wrongType(name, 'a number', value);
  if (!Number.isInteger(value) || value < min || value > max) {
    throw outOfRange(`${name} must be an integer from ${min} to ${max}, but is ${value}.`);
  }
  return value + 0; // turns -0 into 0
}

export function isUint32(value: unknown): value is number {
  return typeof value === 'number' && value >>> 0 === value;
}

export function optionalInteger(
  name: string,
  value: unknown,
  min: number,
  max: number,
): number | undefined {
  return value === undefined ? undefined : integer(name, value, min, max);
}

export function uint64(name: string, value: unknown): bigint {
  if (typeof value !== 'bigint') throw wrongType(name, 'a bigint', value);
  if (BigInt.asUintN(64, value) !== value) {
    throw outOfRange(`${name} must be from 0 to 2^64 - 1, but is ${value}.`);
  }
  return value;
}

/** Checks a time in milliseconds, which must fit a timer or be Infinity. */
export function duration(name: string, value: unknown, fallback: number): number {
  if (value === undefined) return fallback;
  if (typeof value !== 'number') throw wrongType(name, 'a number', value);
  if (value !== Infinity && !(value >= 0 && value <= MAX_TIMER_MS)) {
    throw outOfRange(`${name} must be from 0 to ${MAX_TIMER_MS} or Infinity, but is ${value}.`);
  }
  return value;
}

export function flag(name: string, value: unknown, fallback = false): boolean {
  if (value === undefined) return fallback;
  if (typeof value !== 'boolean') throw wrongType(name, 'a boolean', value);
  return value;
}

export function text(name: string, value: unknown): string {
  if (typeof value !== 'string') throw wrongType(name, 'a string', value);
  if (value === '' || value.includes('\0')) {
    throw wrongValue(`${name} must not be empty or contain a NUL, but is ${show(value)}.`);
  }
  return value;
}

export function oneOf<T extends string>(name: string, value: unknown, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T;
  throw wrongValue(`${name} must be one of ${choices.join(', ')}, but is ${show(value)}.`);
}

export function optionalFunction<T>(name: string, value: T | undefined): T | undefined {
  if (value === undefined || typeof value === 'function') return value;
  throw wrongType(name, 'a function', value);
}

/**
 * Checks an object of options. An array is refused, and so is a built-in such as an AbortSignal,
 * around which the caller probably forgot the braces.
 */
export function optionsObject<T extends object>(name: string, value: T): T {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) {
    throw wrongType(name, 'an object', value);
  }
  const kind = (value as { [Symbol.toStringTag]?: string })[Symbol.toStringTag];
  if (kind === undefined || kind === 'Module') return value;
  throw wrongType(
    name,
    `a plain object${kind === 'AbortSignal' ? ', as in { signal }' : ''}`,
    value,
  );
}

const NO_OPTIONS = Object.freeze({});

/** Refuses unknown keys, since a misspelt option would otherwise be dropped in silence. */
export function options<T extends object>(
  name: string,
  value: T | undefined,
  known: readonly (keyof T & string)[],
): Partial<T> {
  if (value === undefined) return NO_OPTIONS;
  optionsObject(name, value);
  // Unlike Object.keys, this allocates nothing.
  for (const key in value) {
    if (!(known as readonly string[]).includes(key) && Object.hasOwn(value, key)) {
      throw wrongValue(`${name} has no option ${show(key)}. It takes ${known.join(', ')}.`);
    }
  }
  return value;
}

/** Checks a part of something `total` bytes long, and returns the part's length. */
export function subrange(what: string, total: number, offset: unknown, length: unknown): number {
  if (isUint32(offset) && isUint32(length) && offset + length <= total) return length >>> 0;
  return anySubrange(what, total, offset, length);
}

function anySubrange(what: string, total: number, offset: unknown, length: unknown): number {
  const start = integer('offset', offset, 0, Number.MAX_SAFE_INTEGER);
  const size = optionalInteger('length', length, 0, Number.MAX_SAFE_INTEGER);
  if (start + (size ?? 0) > total) {
    const part = size === undefined ? `Offset ${start}` : `${size} bytes at offset ${start}`;
    throw outOfRange(`${part} would run past the end of ${what}, which has ${total} bytes.`);
  }
  return size ?? total - start;
}

/**
 * Makes an error with one of Node's own codes, for failures that `node:net` reports under such a
 * code.
 */
export function codedError(code: string, message: string, Kind = Error): Error {
  return Object.assign(new Kind(message), { code });
}

/** Checks a host, and strips the brackets from an IPv6 address that has them. */
export function hostName(name: string, value: unknown): string {
  return text(name, value).replace(/^\[(.+)\]$/, '$1');
}

export function ipAddress(name: string, value: unknown): string {
  const address = hostName(name, value);
  if (isIP(withoutZone(address)) !== 0) return address;
  throw wrongValue(`${name} must be an IP address, but is '${address}'.`);
}
