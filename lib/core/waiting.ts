/** Cancellation and deadlines. */
import { addAbortListener } from 'node:events';
import { options, wrongType } from './arguments';
import { ignore } from './errors';
import { type Linked, LinkedList } from './linked-list';
import { clearTimeout, now, setTimeout } from './realm';

export interface WaitOptions {
  /** Aborts the call, which then rejects with an `AbortError`. */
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

/** Checks a signal as `checkSignal` does, and also throws if the signal has fired. */
export function liveSignal(signal: unknown): AbortSignal | undefined {
  const checked = checkSignal(signal);
  if (checked?.aborted) throw new AbortError(checked);
  return checked;
}

export function signalOf(given: WaitOptions | undefined): AbortSignal | undefined {
  return liveSignal(options('options', given, ['signal']).signal);
}

export interface Abortable {
  onAbort(error: AbortError): void;
}

/**
 * The watchers of one signal. Thousands of operations may share a signal, so one listener serves
 * them all.
 */
class Watches extends LinkedList<AbortWatch> {
  private readonly listener: Disposable;

  constructor(private readonly signal: AbortSignal) {
    super();
    this.listener = addAbortListener(signal, () => {
      const error = new AbortError(signal);
      for (let watch; (watch = this.first) !== undefined;) {
        watch.stop();
        watch.target.onAbort(error);
      }
    });
    watched.set(signal, this);
  }

  end(): void {
    watched.delete(this.signal);
    this.listener[Symbol.dispose]();
  }
}

const watched = new WeakMap<AbortSignal, Watches>();

export class AbortWatch implements Linked<AbortWatch> {
  next: AbortWatch | undefined;
  previous: AbortWatch | undefined;

  constructor(
    private readonly watches: Watches,
    readonly target: Abortable,
  ) {}

  stop(): void {
    const { watches } = this;
    if (!watches.has(this)) return;
    watches.remove(this);
    if (watches.length === 0) watches.end();
  }
}

export function watchAbort(signal: AbortSignal, target: Abortable): AbortWatch {
  const watches = watched.get(signal) ?? new Watches(signal);
  const watch = new AbortWatch(watches, target);
  watches.push(watch);
  return watch;
}

/** Calls `callback` when `signal` fires. Returns a function that stops watching. */
export function onAbort(
  signal: AbortSignal | undefined,
  callback: Abortable['onAbort'],
): () => void {
  if (signal === undefined) return ignore;
  const watch = watchAbort(signal, { onAbort: callback });
  return () => watch.stop();
}

/** Starts a timer, for which Infinity means never. Returns a function that cancels the timer. */
export function after(milliseconds: number, callback: () => void): () => void {
  if (milliseconds === Infinity) return ignore;
  const timer = setTimeout(callback, milliseconds);
  return () => clearTimeout(timer);
}

/**
 * Waits for `milliseconds`, or rejects when `signal` fires. The timer does not keep the process
 * alive.
 */
export function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.reject(new AbortError(signal));
  let timer: NodeJS.Timeout;
  const slept = new Promise<void>((resolve) => (timer = setTimeout(resolve, milliseconds).unref()));
  return abortable(slept, signal).finally(() => clearTimeout(timer));
}

/** The time at which a wait must end, on the clock of `now`, and the timeout that set that time. */
export interface Deadline {
  readonly at: number;
  readonly timeout: number;
}

export function deadlineIn(timeout: number): Deadline {
  return { at: now() + timeout, timeout };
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

/**
 * Waits at most `milliseconds` for `promise`. The result says whether the promise settled in time.
 */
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
