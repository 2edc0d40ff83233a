import type { CloseOptions } from '..';
import { duration, options } from '../core/arguments';
import { AbortError, after, checkSignal, onAbort } from '../core/waiting';

const DEFAULT_TIMEOUT_MS = 5000;

export interface Closable {
  readonly closed: Promise<unknown>;
  destroy(error?: Error): void;
}

/** Calls `begin`, and waits until it has closed. Each call has its own timer, so the earliest wins. */
export async function closeWithin(
  resource: Closable,
  closeOptions: CloseOptions | undefined,
  begin: () => void,
  expire: (timeout: number) => void,
): Promise<void> {
  const given = options('options', closeOptions, ['timeout', 'signal']);
  const signal = checkSignal(given.signal);
  const timeout = duration('timeout', given.timeout, DEFAULT_TIMEOUT_MS);
  begin();
  await new Promise((resolve, reject) => {
    const abort = (error: Error): void => {
      resource.destroy(error);
      reject(error);
    };
    if (signal?.aborted) return abort(new AbortError(signal));
    const cancelTimer = after(timeout, () => expire(timeout));
    void resource.closed.then(resolve).finally(cancelTimer).finally(onAbort(signal, abort));
  });
}
