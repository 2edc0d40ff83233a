import { integer } from '../../core/arguments';
import { type Linked, LinkedList } from '../../core/linked-list';
import type { CloseOptions } from '../../core/resource';
import { inspectAsJson, type Summary } from '../../core/summary';
import { rejectingMisuse } from '../../core/thrown';
import { Deferred, onAbort, signalOf, type WaitOptions } from '../../core/waiting';
import type * as api from '../api';
import { FreeList } from './free-list';
import { Block, Lease } from './lease';
import { type MemoryRegion, RetainedSlice } from './memory-region';

class Taker extends Deferred<RetainedSlice> implements Linked<Taker> {
  next: Taker | undefined;
  previous: Taker | undefined;
  unwatch!: () => void;

  constructor(readonly length: number) {
    super();
  }
}

/** It lives and dies with its region. */
export class MemoryPool implements api.MemoryPool {
  readonly #region: MemoryRegion;
  readonly #free: FreeList;
  readonly #takers = new LinkedList<Taker>();

  static {
    inspectAsJson(this);
  }

  constructor(region: MemoryRegion) {
    this.#region = region;
    this.#free = new FreeList(region.length);
    // A pool that is dropped would otherwise be collected, with its takers left waiting.
    region.registration.rooted = this;
    region.registration.onClosing = () => this.#rejectTakers();
  }

  get region(): MemoryRegion {
    return this.#region;
  }

  get available(): number {
    return this.#free.bytes;
  }

  get waiting(): number {
    return this.#takers.length;
  }

  get closed(): Promise<Error | undefined> {
    return this.#region.closed;
  }

  take(length: number, given?: WaitOptions): Promise<RetainedSlice> {
    return rejectingMisuse(() => {
      const size = integer('length', length, 0, this.#region.length);
      const signal = signalOf(given);
      const { registration } = this.#region;
      if (!registration.isOpen) throw registration.closedError();
      const slice = this.#takers.length === 0 ? this.#tryTake(size) : undefined;
      return slice === undefined ? this.#wait(size, signal) : Promise.resolve(slice);
    });
  }

  toJSON(): Summary {
    return { ...this.#region.toJSON(), available: this.available, waiting: this.waiting };
  }

  close(options?: CloseOptions): Promise<void> {
    return this.#region.close(options);
  }

  destroy(error?: Error): void {
    this.#region.destroy(error);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #tryTake(length: number): RetainedSlice | undefined {
    const start = length === 0 ? 0 : this.#free.take(length);
    if (start < 0) return undefined;
    const block = new Block(() => {
      if (length > 0) this.#free.giveBack(start, length);
      this.#serve();
    });
    const region = this.#region;
    return new RetainedSlice(region.registration, start, length, region, new Lease(block));
  }

  #wait(length: number, signal: AbortSignal | undefined): Promise<RetainedSlice> {
    const taker = new Taker(length);
    taker.unwatch = onAbort(signal, (error) => {
      this.#remove(taker).reject(error);
      // Later, since those behind it may be about to give up on the same signal.
      queueMicrotask(() => this.#serve());
    });
    this.#takers.push(taker);
    return taker.promise;
  }

  /** Nobody overtakes the first, so a large one cannot starve. */
  #serve(): void {
    for (let taker; (taker = this.#takers.first) !== undefined;) {
      const slice = this.#tryTake(taker.length);
      if (slice === undefined) return;
      this.#remove(taker).resolve(slice);
    }
  }

  #remove(taker: Taker): Taker {
    this.#takers.remove(taker);
    taker.unwatch();
    return taker;
  }

  #rejectTakers(): void {
    const { registration } = this.#region;
    for (const taker of this.#takers.toArray())
      this.#remove(taker).reject(registration.closedError());
  }
}
