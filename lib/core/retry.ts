import { optionalInteger, outOfRange } from './arguments';
import { now } from './realm';
import { sleep } from './waiting';

export interface Delays {
  minDelay: number;
  maxDelay: number;
}

/** A connection must last this long to reset the delay. */
const STABLE_MS = 1000;

export function checkDelays(given: Partial<Delays>): Delays {
  const wantedMin = optionalInteger('minDelay', given.minDelay, 0, 2 ** 31 - 1);
  const wantedMax = optionalInteger('maxDelay', given.maxDelay, 0, 2 ** 31 - 1);
  const minDelay = wantedMin ?? Math.min(100, wantedMax ?? Infinity);
  const maxDelay = wantedMax ?? Math.max(10_000, minDelay);
  if (minDelay > maxDelay) {
    throw outOfRange(`minDelay is ${minDelay}, which is more than the maxDelay of ${maxDelay}.`);
  }
  return { minDelay: Math.max(minDelay, 1), maxDelay };
}

/**
 * The loop that every reconnecting client uses. The delay doubles with each failure or short-lived
 * connection.
 */
export class Retrier {
  readonly #delays: Delays;
  #setbacks = 0;
  #connectedAt: number | undefined;

  constructor(delays: Delays) {
    this.#delays = delays;
  }

  /**
   * Repeats `attempt` until it succeeds, `signal` fires or `onFailure` throws. A later call makes
   * the next connection, and first waits for a delay unless `expectReplacement` has been called.
   * Waiting does not keep the process alive.
   */
  async run<T>(
    attempt: (signal: AbortSignal) => Promise<T>,
    signal: AbortSignal,
    onFailure: (error: Error, failures: number, delay: number) => void,
  ): Promise<T> {
    if (this.#connectedAt !== undefined) {
      // A server that accepts and hangs up is a setback too.
      this.#setbacks = now() - this.#connectedAt < STABLE_MS ? this.#setbacks + 1 : 0;
      await sleep(this.#delay(), signal);
    }
    for (let failures = 1; ; failures++) {
      try {
        const result = await attempt(signal);
        this.#connectedAt = now();
        return result;
      } catch (error) {
        if (signal.aborted) throw error;
        this.#setbacks++;
        const delay = this.#delay();
        onFailure(error as Error, failures, delay);
        await sleep(delay, signal);
      }
    }
  }

  /**
   * Skips the next delay, because the server has begun an orderly close and its replacement may be
   * ready now.
   */
  expectReplacement(): void {
    if (now() - (this.#connectedAt ?? Infinity) < STABLE_MS) return;
    this.#connectedAt = undefined;
    this.#setbacks = 0;
  }

  #delay(): number {
    const { minDelay, maxDelay } = this.#delays;
    const doublings = Math.min(Math.max(this.#setbacks - 1, 0), 32);
    // Jitter keeps the clients of a restarted server from all returning at once.
    return Math.ceil(Math.min(minDelay * 2 ** doublings, maxDelay) * (0.5 + Math.random() / 2));
  }
}
