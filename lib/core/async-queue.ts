import { type Linked, LinkedList } from './linked-list';
import { type Abortable, AbortError, type AbortWatch, watchAbort } from './waiting';

const DONE = { done: true, value: undefined } as const;

class Taker<T> implements Abortable, Linked<Taker<T>> {
  next: Taker<T> | undefined;
  previous: Taker<T> | undefined;
  watch: AbortWatch | undefined;
  resolve!: (result: IteratorResult<T, undefined>) => void;
  reject!: (error: Error) => void;

  constructor(
    private readonly takers: LinkedList<Taker<T>>,
    /** The iterator that it waits for. */
    readonly iterator: object | undefined,
  ) {}

  leave(): this {
    this.takers.remove(this);
    this.watch?.stop();
    return this;
  }

  onAbort(error: AbortError): void {
    this.leave().reject(error);
  }
}

/**
 * Values on their way to those who wait for them, both in order. A taker that gives up, by its
 * signal or by leaving its iterator, takes nothing: the value goes to the next.
 */
export class AsyncQueue<T> {
  readonly #onDemand: (() => void) | undefined;
  readonly #takers = new LinkedList<Taker<T>>();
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
    return this.#takers.length;
  }

  push(value: T): void {
    const taker = this.#takers.first;
    if (taker === undefined) this.#values.push(value);
    else taker.leave().resolve({ done: false, value });
  }

  /** Takers get the values that are left, and then `error` or the end. Only the first call counts. */
  end(error?: Error): void {
    if (this.#takers.length > 0) this.#onDemand?.();
    this.#ending ??= { error };
    for (const taker of this.#takers.toArray()) this.#finish(taker);
  }

  next(signal?: AbortSignal, iterator?: object): Promise<IteratorResult<T, undefined>> {
    if (signal?.aborted) return Promise.reject(new AbortError(signal));
    if (this.length > 0) return Promise.resolve({ done: false, value: this.#shift() });
    const taker = new Taker(this.#takers, iterator);
    const promise = new Promise<IteratorResult<T, undefined>>((resolve, reject) => {
      taker.resolve = resolve;
      taker.reject = reject;
    });
    this.#takers.push(taker);
    this.#onDemand?.();
    if (!this.#takers.has(taker)) return promise;
    if (this.#ending !== undefined) this.#finish(taker);
    else if (signal !== undefined) taker.watch = watchAbort(signal, taker);
    return promise;
  }

  /** Leaving it ends its pending `next()` calls. Another iterator carries on where it stopped. */
  iterator(signal?: AbortSignal): AsyncIterableIterator<T> {
    let left = false;
    const leave = (): void => {
      left = true;
      for (const taker of this.#takers.toArray()) {
        if (taker.iterator === iterator) taker.leave().resolve(DONE);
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
    if (error === undefined) taker.leave().resolve(DONE);
    else taker.leave().reject(error);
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
