import { RdmaError } from '../../core/errors';
import { clearTimeout, setTimeout } from '../../core/realm';
import { ReceiveState, type ReceiveWork } from '../engine/receive-work';
import { PoolBuffer } from './receive-pool';
import type { SharedPool } from './shared-pool';
import type { SharedReceiver } from './shared-receiver';

const FIRST_CHECK_MS = 50;
const LAST_CHECK_MS = 1000;
/** No live connection is expected to stall for this long in the middle of a message. */
const GIVE_UP_MS = 30_000;

/**
 * For the quirk `losesPartialSharedReceive`: finds the receives that died with a queue pair.
 *
 * The device hands out receives in order, and a queue pair fills one at a time. So one that was
 * taken is lost once every queue pair that is left has filled a later one. Until then a live queue
 * pair could still be writing to it, and a pool posts other memory in its place.
 */
export class LostReceives {
  /** The `sequence` of the latest receive that the device is known to have taken. */
  #taken = -1;
  /** No later receive can have been lost. */
  #lastSuspect = -1;
  #timer: NodeJS.Timeout | undefined;
  #delay = 0;

  constructor(
    private readonly queue: SharedReceiver,
    private readonly pool: SharedPool | undefined,
  ) {}

  get lastTaken(): number {
    return Math.max(this.#taken, this.queue.lastFilled);
  }

  /** Its queue pair is destroyed, and all its completions have been handled. */
  onMemberGone(): void {
    for (const { outcome, sequence } of this.queue.unsettled()) {
      // Of the caller's own memory, only a later completion shows that it was taken.
      if (outcome instanceof PoolBuffer) {
        if (!outcome.isTaken) continue;
        this.#taken = Math.max(this.#taken, sequence);
      }
      this.#lastSuspect = Math.max(this.#lastSuspect, sequence);
    }
    this.#lastSuspect = Math.max(this.#lastSuspect, this.lastTaken);
    this.#flushLost();
    // Not put off again by each departure, or a steady flow of them would put it off for good.
    if (this.#delay > FIRST_CHECK_MS) this.stop();
    if (this.#timer === undefined) this.#checkIn(FIRST_CHECK_MS);
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  #suspects(): ReceiveWork[] {
    return this.queue.unsettled().filter(({ sequence }) => sequence <= this.#lastSuspect);
  }

  #flushLost(): void {
    let lastLost = this.lastTaken;
    for (const { lastFilled } of this.queue.members.values()) {
      lastLost = Math.min(lastLost, lastFilled);
    }
    for (const work of this.#suspects()) {
      const { outcome, sequence, state } = work;
      const abandoned = outcome instanceof PoolBuffer && this.pool!.canGiveUp(outcome, GIVE_UP_MS);
      // The handler of an earlier one may have posted this one anew, with a later sequence.
      if (state === ReceiveState.Posted && (sequence <= lastLost || abandoned)) {
        const message = 'Its connection ended in the middle of a message.';
        this.queue.flush(work, new RdmaError('ERR_RDMA_DISCONNECTED', message));
      }
    }
  }

  #checkIn(delay: number): void {
    if (this.#suspects().length === 0 || !this.queue.owner.permits.reposting) return;
    this.#delay = delay;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      if (!this.queue.owner.permits.reposting) return;
      this.#flushLost();
      for (const { outcome, sequence } of this.#suspects()) {
        const isTaken = outcome instanceof PoolBuffer && sequence <= this.lastTaken;
        if (isTaken) this.pool!.replace(outcome);
      }
      this.#checkIn(Math.min(delay * 2, LAST_CHECK_MS));
    }, delay).unref();
  }
}
