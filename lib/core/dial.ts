/**
 * Tries a host's addresses in turn, for every kind of connection. The caller supplies the attempt.
 */
import { getDefaultAutoSelectFamilyAttemptTimeout } from 'node:net';
import { hasCode, ignore } from './errors';
import { after, liveSignal, onAbort } from './waiting';

export interface Dialling<T> {
  signal: AbortSignal | undefined;
  /** Milliseconds of silence after which the next address is tried too. Default: as in `node:net`. */
  attemptTimeout?: number;
  /**
   * Connects to one address. The attempt must end soon after `signal` fires, and leave nothing
   * behind if it fails.
   */
  attempt(address: string, signal: AbortSignal): Promise<T>;
  /** Whether another address might succeed after this error. */
  allowsNext(error: Error): boolean;
  /** Closes the result of an attempt that has succeeded too late. */
  discard(value: T): unknown;
}

/**
 * The failures that are most useful to report: first a local shortage, and then a refusal. Both say
 * more than an unreachable address does.
 */
const TELLING_CODES = [
  /^ERR_RDMA_(BUDGET|MEMLOCK)$/,
  /^(ECONNREFUSED|EADDRINUSE|ERR_RDMA_(REJECTED|ADDRESS_IN_USE))$/,
];

export function mostTelling(failures: NodeJS.ErrnoException[]): Error {
  const found = TELLING_CODES.flatMap((codes) => failures.filter(({ code }) => codes.test(code!)));
  return found.at(0) ?? failures.at(-1)!;
}

/**
 * Resolves with the first attempt that succeeds. The next attempt begins when the one before has
 * failed or stayed silent. A silent attempt keeps running, because an RDMA handshake waits for the
 * server's program.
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
      // Only a rejection stops the running attempts. Any other failure may come from the attempts
      // competing with one another, for example for the last of a budget.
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
