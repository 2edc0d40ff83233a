/** Fetches the peer's large requests when the limits and the server's pool have room for them. */
import type { MemoryPool } from '..';
import { LinkedList } from '../core/linked-list';
import type { Incoming } from './decoder';
import type { Exchange } from './exchange';
import { destinationOf, type Memory } from './memory';
import type { Peer } from './peer';

/**
 * Requests above this size have their own queue, so that a shorter request does not wait until they
 * find room.
 */
const LONG_BYTES = 8 << 20;

export class LargeRequests {
  readonly #peer: Peer;
  readonly #pool: MemoryPool | undefined;
  readonly #onEnd: (exchange: Exchange, error: Error | undefined) => void;
  readonly #unfetched = [new LinkedList<Exchange>(), new LinkedList<Exchange>()];

  /** `onEnd` is called when a request has its data, or will get none. */
  constructor(
    peer: Peer,
    pool: MemoryPool | undefined,
    onEnd: (exchange: Exchange, error: Error | undefined) => void,
  ) {
    this.#peer = peer;
    this.#pool = pool;
    this.#onEnd = onEnd;
  }

  get hasUnfetched(): boolean {
    return this.#unfetched[0].length + this.#unfetched[1].length > 0;
  }

  onAnnounced(exchange: Exchange, frame: Incoming): void {
    const { incoming } = this.#peer;
    const size = frame.length;
    let failure: Error | undefined;
    exchange.unfetched = this.#unfetched[Number(size > LONG_BYTES)];
    exchange.unfetched.push(exchange);
    exchange.transfer = incoming.onAnnounced(frame, {
      onEnd: (memory, error) => {
        this.#dequeue(exchange);
        if (memory === undefined) exchange.poolWait?.abort();
        exchange.data = memory?.views(size) as Buffer | undefined;
        failure = error;
      },
      onRelease: () => this.#onEnd(exchange, failure),
    });
    if (exchange.refusal !== undefined) incoming.decline(exchange.transfer);
  }

  advance(): void {
    for (const queue of this.#unfetched) {
      for (let first; (first = queue.first) !== undefined && this.#fetch(first, false););
      // If the handlers are waiting for the peer to call back, that call is the last in the queue.
      if (queue.last !== undefined && this.#peer.share.mayBeDeadlocked)
        this.#fetch(queue.last, true);
    }
  }

  /** Frees the request's memory, once the handler has finished with it. */
  release(exchange: Exchange): void {
    if (exchange.claim !== undefined) this.#peer.share.release(exchange.claim);
    exchange.slice?.release();
    exchange.claim = exchange.slice = undefined;
  }

  #dequeue(exchange: Exchange): void {
    exchange.unfetched?.remove(exchange);
    exchange.unfetched = undefined;
  }

  /** Starts to fetch a request. Returns false if the request must wait. */
  #fetch(exchange: Exchange, isCallBack: boolean): boolean {
    const transfer = exchange.transfer!;
    const pool = this.#pool;
    exchange.claim = this.#peer.share.claim(transfer.size, isCallBack);
    if (exchange.claim === undefined) return false;
    this.#dequeue(exchange);
    if (pool === undefined || transfer.size > pool.region.length || isCallBack) {
      this.#peer.incoming.start(transfer);
    } else {
      void this.#takeFrom(pool, exchange);
    }
    return true;
  }

  async #takeFrom(pool: MemoryPool, exchange: Exchange): Promise<void> {
    const transfer = exchange.transfer!;
    const { share } = this.#peer;
    share.poolTakers++;
    // An AbortSignal is costly, so only a request that is likely to wait gets one.
    if (pool.waiting > 0 || pool.available < transfer.size)
      exchange.poolWait = new AbortController();
    share.limits.startTicking();
    // The slice needs no zeroing, because the peer fills every byte before a handler sees any. If
    // the pool has closed, the request arrives in plain memory.
    const taken = pool.take(transfer.size, { zeroed: false, signal: exchange.poolWait?.signal });
    const slice = await taken.catch(() => undefined);
    share.poolTakers--;
    if (transfer.isOver) return slice?.release();
    let into: Memory | undefined;
    if (slice !== undefined) (into = destinationOf((exchange.slice = slice))).release();
    this.#peer.incoming.start(transfer, into);
    this.#peer.resume();
  }
}
