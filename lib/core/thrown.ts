/** A caller's function can throw, or reject with, any value at all. */
import { inspect, types } from 'node:util';

export function isError(value: unknown): value is Error {
  return types.isNativeError(value) || (!types.isProxy(value) && value instanceof Error);
}

/** Any other value becomes the `cause` of an Error, which has its fields too. */
export function asError(thrown: unknown, thrower: string): Error {
  if (isError(thrown)) return thrown;
  const shown = inspect(thrown, { depth: 0, customInspect: false, showProxy: true });
  const error = new Error(`${thrower} failed with ${shown}.`, { cause: thrown });
  if (typeof thrown !== 'object' || thrown === null || types.isProxy(thrown)) return error;
  const fields = Object.entries(Object.getOwnPropertyDescriptors(thrown)).filter(
    ([key, field]) => 'value' in field && !(key in error),
  );
  return Object.defineProperties(error, Object.fromEntries(fields));
}

/** For calls that promise a result, and so report misuse through it. */
export function rejectingMisuse<T>(start: () => Promise<T>): Promise<T> {
  try {
    return start();
  } catch (error) {
    return Promise.reject(error as Error);
  }
}
