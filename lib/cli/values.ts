/** Readers of what people type. Each throws a UsageError that names the text it was given. */
import { listOf } from '../core/format';
import { UsageError } from './exit';
import { formatDuration, formatSize } from './units';

export type Reader<T> = (text: string) => T;

interface Quantity {
  noun: string;
  examples: string;
  /** By lower-case spelling. The empty spelling is a bare number. */
  factors: Map<string, number>;
  format: (value: number) => string;
}

const spelt = (factor: number, ...spellings: string[]): [string, number][] =>
  spellings.map((spelling) => [spelling, factor]);

const SIZE: Quantity = {
  noun: 'a size',
  examples: '512, 64k or 1MiB',
  factors: new Map([
    ...spelt(1, '', 'b', 'byte', 'bytes'),
    ...[...'kmgt'].flatMap((prefix, index) =>
      spelt(1024 ** (index + 1), prefix, `${prefix}b`, `${prefix}i`, `${prefix}ib`),
    ),
  ]),
  format: (bytes) => (bytes % 1024 === 0 ? formatSize(bytes) : `${bytes} B`),
};

const DURATION: Quantity = {
  noun: 'a duration',
  examples: '200ms, 1.5s or 2m',
  factors: new Map([
    ...spelt(0.001, 'us', 'µs', 'μs', 'usec'),
    ...spelt(1, 'ms', 'msec'),
    ...spelt(1000, '', 's', 'sec', 'secs', 'second', 'seconds'),
    ...spelt(60_000, 'm', 'min', 'mins', 'minute', 'minutes'),
    ...spelt(3_600_000, 'h', 'hour', 'hours'),
  ]),
  format: formatDuration,
};

const PERCENTAGE: Quantity = {
  noun: 'a percentage',
  examples: '5% or 0.1%',
  factors: new Map(spelt(1, '', '%')),
  format: (value) => `${value}%`,
};

const COUNT: Quantity = {
  noun: 'a number',
  examples: '5 or 10k',
  factors: new Map([...spelt(1, ''), ...spelt(1e3, 'k'), ...spelt(1e6, 'm')]),
  format: String,
};

const BIT_RATE: Quantity = {
  noun: 'a rate in bits',
  examples: '100Gb/s or 500Mb/s',
  factors: new Map([
    ...spelt(1, '', 'g', 'gb', 'gb/s', 'gbps', 'gbit', 'gbit/s'),
    ...spelt(0.001, 'm', 'mb', 'mb/s', 'mbps', 'mbit', 'mbit/s'),
  ]),
  format: (value) => `${value} Gb/s`,
};

const DECIMAL: Quantity = {
  noun: 'a number',
  examples: '2 or 0.1',
  factors: new Map(spelt(1, '')),
  format: String,
};

/** Longer than this, a timer would fire at once. */
export const LONGEST_DURATION = 24 * 24 * 3_600_000;

function readQuantity(text: string, quantity: Quantity, min: number, max: number): number {
  const { noun, examples, factors, format } = quantity;
  const [, digits, unit] = /^(-?(?:\d+\.?\d*|\.\d+)) ?([^\d\s]*)$/.exec(text.trim()) ?? [];
  const factor = digits === undefined ? undefined : factors.get(unit.toLowerCase());
  if (factor === undefined)
    throw new UsageError(`'${text}' is not ${noun}. Write it like ${examples}.`);
  const value = Number(digits) * factor;
  if (value < min) throw new UsageError(`'${text}' is below the least, ${format(min)}.`);
  if (value > max) throw new UsageError(`'${text}' is above the most, ${format(max)}.`);
  return value;
}

function whole(text: string, value: number, what: string): number {
  if (!Number.isInteger(value)) throw new UsageError(`'${text}' is not a whole ${what}.`);
  return value;
}

/** In bytes. Every prefix is a power of 1,024. */
export function size(min: number, max: number): Reader<number> {
  return (text) => whole(text, readQuantity(text, SIZE, min, max), 'number of bytes');
}

/** In milliseconds. A bare number is seconds. */
export function duration(min = 0, max = LONGEST_DURATION): Reader<number> {
  return (text) => readQuantity(text, DURATION, min, max);
}

/** In milliseconds. A bare 50 is unlikely to mean seconds, and a wrong guess looks like a hang. */
export function delay(max: number, likelyUnit: string): Reader<number> {
  return (text) => {
    if (Number(text) > 0) {
      throw new UsageError(`'${text}' needs a unit. Did you mean ${text.trim()}${likelyUnit}?`);
    }
    return duration(0, max)(text);
  };
}

/** In gigabits a second, which is also what a bare number means. */
export function bitRate(text: string): number {
  // Units are read in any letter case, but a capital B is the usual sign for bytes.
  if (/B\/s/.test(text)) throw new UsageError(`'${text}' is in bytes. Give bits, as in 100Gb/s.`);
  return readQuantity(text, BIT_RATE, 0, 10_000);
}

export function decimal(min: number, max: number): Reader<number> {
  return (text) => readQuantity(text, DECIMAL, min, max);
}

export const percentage: Reader<number> = (text) => readQuantity(text, PERCENTAGE, 0, 100);

export function count(min: number, max = Number.MAX_SAFE_INTEGER): Reader<number> {
  return (text) => whole(text, readQuantity(text, COUNT, min, max), 'number');
}

export function choice<T extends string>(choices: readonly T[]): Reader<T> {
  return (text) => {
    const chosen = choices.find((each) => each.toLowerCase() === text.toLowerCase());
    if (chosen !== undefined) return chosen;
    throw new UsageError(`'${text}' is not known. Use ${listOf(choices, 'disjunction')}.`);
  };
}

/** Values between commas, each kept once. */
export function list<T>(readItem: Reader<T | T[]>): Reader<T[]> {
  return (text) => [...new Set(text.split(',').flatMap((item) => readItem(item.trim())))];
}

/** One size, or `FROM..TO`, which doubles from one end and includes the other. */
export function sizeRange(min: number, max: number): Reader<number[]> {
  return (text) => {
    const ends = text.split(/\.\.|(?<=\w)-/);
    if (ends.length > 2 || (ends.length === 2 && ends.includes(''))) {
      throw new UsageError(`'${text}' is not a range. Write it like 64..1M.`);
    }
    const [from, to = from] = ends.map(size(min, max));
    if (from > to) {
      throw new UsageError(`'${text}' runs backwards. Did you mean ${ends[1]}..${ends[0]}?`);
    }
    const sizes = [];
    for (let bytes = from; bytes < to; bytes *= 2) sizes.push(bytes);
    return [...sizes, to];
  };
}
