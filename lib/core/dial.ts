/** The one loop over a host's addresses. It knows nothing of what an attempt does. */
import { getDefaultAutoSelectFamilyAttemptTimeout } from 'node:net';
import { hasCode, ignore } from './errors';
import { after, liveSignal, onAbort } from './waiting';

export interface Dialling<T> {
  signal: AbortSignal | undefined;
  /** Milliseconds of silence after which the next address is tried too. Default: as in `node:net`. */
  attemptTimeout?: number;
  /** It must end soon after `signal` fires, and leave nothing behind if it fails. */
  attempt(address: string, signal: AbortSignal): Promise<T>;
  /** Whether another address may do better. */
  allowsNext(error: Error): boolean;
  /** Closes the result of an attempt that has succeeded too late. */
  discard(value: T): unknown;
}

/** A shortage here, and then a refusal, tell more than an address that this machine cannot reach. */
const TELLING_CODES = [
  /^ERR_RDMA_(BUDGET|MEMLOCK)$/,
  /^(ECONNREFUSED|EADDRINUSE|ERR_RDMA_(REJECTED|ADDRESS_IN_USE))$/,
];

export function mostTelling(failures: NodeJS.ErrnoException[]): Error {
  const found = TELLING_CODES.flatMap((codes) => failures.filter(({ code }) => codes.test(code!)));
  return found.at(0) ?? failures.at(-1)!;
}

/**
 * Gives the first attempt that succeeds. The next begins when the one before has failed or stayed
 * silent. A silent one goes on, since an RDMA handshake waits for the server's program.
 */
export function dialEach<T>(addresses: string[], how: Dialling<T>): Promise<T> {
  const { signal, attemptTimeout = getDefaultAutoSelectFamilyAttemptTimeout() } = how;
  const waiting = [...addresses];
  const running = new Set<AbortController>();
  const failures: Error[] = [];
  let decisive: Error | undefined;
  let isOver = false;
  let cancelTimer = ignore;

  return new Promise((resolve, reject) => {
    const stop = (reason?: unknown): void => {
      isOver = true;
      waiting.length = 0;
      for (const attempt of running) attempt.abort(reason);
    };
    const unwatch = onAbort(liveSignal(signal), (error) => {
      decisive = error;
      stop(signal!.reason);
    });
    const onSuccess = (value: T): void => {
      if (isOver) return void how.discard(value);
      resolve(value);
      stop();
    };
    const onFailure = (error: Error): void => {
      failures.push(error);
      if (isOver || how.allowsNext(error)) return;
      decisive ??= error;
      waiting.length = 0;
      // Any other failure may come from the attempts' competing, as for the last of a budget.
      if (hasCode(error, 'ERR_RDMA_REJECTED')) stop();
    };
    const next = (): void => {
      cancelTimer();
      const address = waiting.shift();
      if (address === undefined) {
        if (running.size > 0) return;
        unwatch();
        return reject(decisive ?? mostTelling(failures));
      }
      if (waiting.length > 0) cancelTimer = after(attemptTimeout, next);
      const attempt = new AbortController();
      running.add(attempt);
      void how
        .attempt(address, attempt.signal)
        .finally(() => running.delete(attempt))
        .then(onSuccess, onFailure)
        .then(next);
    };
    next();
  });
}
