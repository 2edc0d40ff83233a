/** Cancellation and deadlines. */
import { addAbortListener } from 'node:events';
import { options, wrongType } from './arguments';
import { ignore } from './errors';

export interface WaitOptions {
  signal?: AbortSignal;
}

export class AbortError extends Error {
  override readonly name = 'AbortError';
  readonly code = 'ABORT_ERR';

  constructor(signal: AbortSignal, cause: unknown = signal.reason) {
    super('The operation was aborted.', { cause });
  }
}

export function checkSignal(signal: unknown): AbortSignal | undefined {
  if (signal === undefined) return undefined;
  const candidate = signal as AbortSignal | null;
  if (typeof candidate?.aborted !== 'boolean' || typeof candidate.addEventListener !== 'function') {
    throw wrongType('signal', 'an AbortSignal', signal);
  }
  return candidate;
}

/** Also throws if it has fired. */
export function liveSignal(signal: unknown): AbortSignal | undefined {
  const checked = checkSignal(signal);
  if (checked?.aborted) throw new AbortError(checked);
  return checked;
}

export function signalOf(given: WaitOptions | undefined): AbortSignal | undefined {
  return liveSignal(options('options', given, ['signal']).signal);
}

type OnAbort = (error: AbortError) => void;

// Thousands of operations may share a signal. One listener serves them all.
const watched = new WeakMap<AbortSignal, { callbacks: Set<OnAbort>; listener: Disposable }>();

/** Returns the function that stops watching. */
export function onAbort(signal: AbortSignal | undefined, callback: OnAbort): () => void {
  if (signal === undefined) return ignore;
  let watch = watched.get(signal);
  if (watch === undefined) {
    const callbacks = new Set<OnAbort>();
    const listener = addAbortListener(signal, () => {
      watched.delete(signal);
      const error = new AbortError(signal);
      for (const each of callbacks) each(error);
    });
    watched.set(signal, (watch = { callbacks, listener }));
  }
  const { callbacks, listener } = watch;
  callbacks.add(callback);
  return () => {
    if (!callbacks.delete(callback) || callbacks.size > 0) return;
    watched.delete(signal);
    listener[Symbol.dispose]();
  };
}

/** A timer for which Infinity means never. Returns the function that cancels it. */
export function after(milliseconds: number, callback: () => void): () => void {
  if (milliseconds === Infinity) return ignore;
  const timer = setTimeout(callback, milliseconds);
  return () => clearTimeout(timer);
}

/** When a wait must end, on the clock of `performance.now()`, and the timeout that set it. */
export interface Deadline {
  readonly at: number;
  readonly timeout: number;
}

export function deadlineIn(timeout: number): Deadline {
  return { at: performance.now() + timeout, timeout };
}

export const NEVER: Deadline = { at: Infinity, timeout: Infinity };

export class Deferred<T = void> {
  resolve!: (value: T) => void;
  reject!: (error: Error) => void;
  readonly promise = new Promise<T>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}

/** Waits for `promise`, but no longer than `milliseconds`. Says whether it settled in time. */
export function within(milliseconds: number, promise: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = after(milliseconds, () => resolve(false));
    const settled = (): void => {
      cancel();
      resolve(true);
    };
    promise.then(settled, settled);
  });
}

/** Stops waiting for `promise` when `signal` fires. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (signal === undefined) return promise;
  return new Promise((resolve, reject) => {
    const unwatch = onAbort(signal, reject);
    void promise.finally(unwatch).then(resolve, reject);
  });
}
