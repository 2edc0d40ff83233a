import { flag, integer, options } from '../../core/arguments';
import { type Linked, LinkedList } from '../../core/linked-list';
import { queueMicrotask } from '../../core/realm';
import type { CloseOptions } from '../../core/resource';
import { inspectAsJson, type Summary } from '../../core/summary';
import { rejectingMisuse } from '../../core/thrown';
import { Deferred, liveSignal, onAbort } from '../../core/waiting';
import type * as api from '../api';
import { FreeList } from './free-list';
import { Block, Lease } from './lease';
import { type MemoryRegion, RetainedSlice } from './memory-region';

class Taker extends Deferred<RetainedSlice> implements Linked<Taker> {
  next: Taker | undefined;
  previous: Taker | undefined;
  unwatch!: () => void;

  constructor(
    readonly length: number,
    readonly zeroed: boolean,
  ) {
    super();
  }
}

/** Hands out slices of one region. The pool and its region always close together. */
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

  take(length: number, given?: api.TakeOptions): Promise<RetainedSlice> {
    return rejectingMisuse(() => {
      const size = integer('length', length, 0, this.#region.length);
      const checked = options('options', given, ['signal', 'zeroed']);
      const zeroed = flag('zeroed', checked.zeroed, true);
      const signal = liveSignal(checked.signal);
      const { registration } = this.#region;
      if (!registration.isOpen) throw registration.closedError();
      const slice = this.#takers.length === 0 ? this.#tryTake(size, zeroed) : undefined;
      return slice === undefined
        ? this.#wait(new Taker(size, zeroed), signal)
        : Promise.resolve(slice);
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

  /** Throws, and closes the pool, if a transfer has detached its buffer. */
  #tryTake(length: number, zeroed: boolean): RetainedSlice | undefined {
    const region = this.#region;
    region.registration.assertAttached();
    const start = length === 0 ? 0 : this.#free.take(length);
    if (start < 0) return undefined;
    if (zeroed) region.buffer.fill(0, start, start + length);
    const block = new Block(region.registration, start, length, () => {
      if (length > 0) this.#free.giveBack(start, length);
      this.#serve();
    });
    return new RetainedSlice(region.registration, start, length, region, new Lease(block));
  }

  #wait(taker: Taker, signal: AbortSignal | undefined): Promise<RetainedSlice> {
    taker.unwatch = onAbort(signal, (error) => {
      this.#remove(taker).reject(error);
      // Serving waits for a microtask, because the next takers may be about to give up on the same
      // signal.
      queueMicrotask(() => this.#serve());
    });
    this.#takers.push(taker);
    return taker.promise;
  }

  /**
   * Serves the takers in order. None overtakes the first, so a taker of a large slice cannot
   * starve.
   */
  #serve(): void {
    for (let taker; (taker = this.#takers.first) !== undefined;) {
      let slice;
      try {
        slice = this.#tryTake(taker.length, taker.zeroed);
      } catch {
        // Closing the pool has rejected its takers.
      }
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
