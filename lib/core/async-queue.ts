import { AbortError, Deferred, onAbort } from './waiting';

const DONE = { done: true, value: undefined } as const;

class Taker<T> extends Deferred<IteratorResult<T, undefined>> {
  unwatch: (() => void) | undefined;
  /** The iterator that it waits for. */
  iterator: object | undefined;
}

/**
 * Values on their way to those who wait for them, both in order. A taker that gives up, by its
 * signal or by leaving its iterator, takes nothing: the value goes to the next.
 */
export class AsyncQueue<T> {
  readonly #onDemand: (() => void) | undefined;
  readonly #takers = new Set<Taker<T>>();
  #values: (T | undefined)[] = [];
  #oldest = 0;
  #ending: { error: Error | undefined } | undefined;

  /** `onDemand` is called when a taker finds no value, and may `push` some, at once or later. */
  constructor(onDemand?: () => void) {
    this.#onDemand = onDemand;
  }

  /** How many values wait for a taker. */
  get length(): number {
    return this.#values.length - this.#oldest;
  }

  /** How many takers wait for a value. */
  get takers(): number {
    return this.#takers.size;
  }

  push(value: T): void {
    for (const taker of this.#takers) return this.#remove(taker).resolve({ done: false, value });
    this.#values.push(value);
  }

  /** Takers get the values that are left, and then `error` or the end. Only the first call counts. */
  end(error?: Error): void {
    if (this.#takers.size > 0) this.#onDemand?.();
    this.#ending ??= { error };
    for (const taker of this.#takers) this.#finish(taker);
  }

  next(signal?: AbortSignal, iterator?: object): Promise<IteratorResult<T, undefined>> {
    if (signal?.aborted) return Promise.reject(new AbortError(signal));
    if (this.length > 0) return Promise.resolve({ done: false, value: this.#shift() });
    const taker = new Taker<T>();
    taker.iterator = iterator;
    this.#takers.add(taker);
    this.#onDemand?.();
    if (!this.#takers.has(taker)) return taker.promise;
    if (this.#ending !== undefined) this.#finish(taker);
    else taker.unwatch = onAbort(signal, (error) => this.#remove(taker).reject(error));
    return taker.promise;
  }

  /** Leaving it ends its pending `next()` calls. Another iterator carries on where it stopped. */
  iterator(signal?: AbortSignal): AsyncIterableIterator<T> {
    let left = false;
    const leave = (): void => {
      left = true;
      for (const taker of this.#takers) {
        if (taker.iterator === iterator) this.#remove(taker).resolve(DONE);
      }
    };
    const iterator: AsyncIterableIterator<T> = {
      [Symbol.asyncIterator]: () => iterator,
      next: () => (left ? Promise.resolve(DONE) : this.next(signal, iterator)),
      return: () => {
        leave();
        return Promise.resolve(DONE);
      },
      throw: (error: Error) => {
        leave();
        return Promise.reject(error);
      },
    };
    return iterator;
  }

  #finish(taker: Taker<T>): void {
    const { error } = this.#ending!;
    if (error === undefined) this.#remove(taker).resolve(DONE);
    else this.#remove(taker).reject(error);
  }

  #remove(taker: Taker<T>): Taker<T> {
    this.#takers.delete(taker);
    taker.unwatch?.();
    return taker;
  }

  /** Array's own `shift` moves every element of a long array. */
  #shift(): T {
    const value = this.#values[this.#oldest] as T;
    this.#values[this.#oldest++] = undefined;
    if (this.#oldest * 2 >= this.#values.length) {
      this.#values = this.#values.slice(this.#oldest);
      this.#oldest = 0;
    }
    return value;
  }
}
