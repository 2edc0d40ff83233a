/** Checks the method and the headers of a call. */
import { optionsObject, outOfRange, text, wrongType } from '../core/arguments';
import { type Fields, TAG_BYTES } from './fields';

export const MAX_METHOD_BYTES = 256;
/** Each header counts as its name, its value and 6 more bytes. */
const MAX_HEADERS_BYTES = 8 << 10;

export const SEND_KEYS = ['signal', 'timeout'] as const;
export const STREAM_KEYS = [...SEND_KEYS, 'method', 'headers'] as const;
export const REQUEST_KEYS = [...STREAM_KEYS, 'into'] as const;

export function checkMethod(method: unknown): string {
  const bytes = Buffer.byteLength(text('method', method));
  if (bytes <= MAX_METHOD_BYTES) return method as string;
  throw outOfRange(`A method's name has ${bytes} bytes, and the limit is ${MAX_METHOD_BYTES}.`);
}

/** Returns a copy, without the headers whose value is undefined. */
export function checkHeaders(headers: unknown): Record<string, string> {
  const given = Object.entries(optionsObject('headers', headers as Record<string, unknown>));
  const entries = given.filter(([, value]) => value !== undefined);
  let bytes = 0;
  for (const [name, value] of entries) {
    if (typeof value !== 'string') throw wrongType(`The header '${name}'`, 'a string', value);
    bytes += Buffer.byteLength(name) + Buffer.byteLength(value) + 2 * TAG_BYTES;
  }
  if (bytes <= MAX_HEADERS_BYTES) return Object.fromEntries(entries as [string, string][]);
  throw outOfRange(`The headers have ${bytes} bytes, and the limit is ${MAX_HEADERS_BYTES}.`);
}

/** Returns the checked method and headers, or undefined for a call that has neither. */
export function fieldsOf({
  method,
  headers,
}: {
  method?: unknown;
  headers?: unknown;
}): Fields | undefined {
  if (method === undefined && headers === undefined) return undefined;
  return {
    method: method === undefined ? undefined : checkMethod(method),
    headers: headers === undefined ? undefined : checkHeaders(headers),
  };
}
