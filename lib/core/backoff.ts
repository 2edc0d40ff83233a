import { optionalInteger, outOfRange } from './arguments';

export interface Delays {
  minDelay: number;
  maxDelay: number;
}

/** A connection that ends sooner does not reset the delay. */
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

/** Gives the milliseconds to wait before connecting again. They double with each setback. */
export class Backoff {
  readonly #delays: Delays;
  #setbacks = 0;

  constructor(delays: Delays) {
    this.#delays = delays;
  }

  afterFailure(): number {
    this.#setbacks++;
    return this.#delay();
  }

  /** A server that accepts and hangs up is a setback too. */
  afterConnection(lasted: number): number {
    this.#setbacks = lasted < STABLE_MS ? this.#setbacks + 1 : 0;
    return this.#delay();
  }

  #delay(): number {
    const { minDelay, maxDelay } = this.#delays;
    const doublings = Math.min(Math.max(this.#setbacks - 1, 0), 32);
    // Jitter keeps the clients of a restarted server from all returning at once.
    return Math.ceil(Math.min(minDelay * 2 ** doublings, maxDelay) * (0.5 + Math.random() / 2));
  }
}
