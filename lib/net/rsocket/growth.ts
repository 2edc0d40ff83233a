import { type Access, budget, type Connection, type MemoryRegion } from '../..';
import { clearInterval, now, setInterval } from '../../core/realm';

/** What each direction pins at first, with its headers. */
export const FIRST_BYTES = 16 << 10;

const PERIOD_MS = 1000;

/**
 * A ring grows to the next step when it has carried `after` bytes within one period. Growing is
 * optional, so it may fill only `share` of the budget, and leaves the rest to new sockets.
 */
const STEPS = [
  { after: FIRST_BYTES, sizes: [128 << 10], share: 7 / 8 },
  { after: 1 << 20, sizes: [2 << 20, 1 << 20], share: 1 / 2 },
];

/** A larger ring goes after a period in which it has carried less than this part of its size. */
const IDLE_PART = 1 / 16;

export interface RingOwner {
  /** From now on the owner uses this ring, or without one its first. */
  useRing(ring: MemoryRegion | undefined): void;
  /** Whether the owner is done with a ring that it no longer uses. If not, it is asked again. */
  letGo(ring: MemoryRegion): boolean;
}

/** Gives one direction of a stream a larger ring while it carries bulk, and takes the ring back. */
export class Growth {
  readonly #conn: Connection;
  readonly #owner: RingOwner;
  readonly #access: Access | undefined;
  #ring: MemoryRegion | undefined;
  readonly #retired: MemoryRegion[] = [];
  #step = 0;
  #carried = 0;
  /** When the present count towards the next step began, and what had been carried by then. */
  #countedFrom = { time: now(), carried: 0 };
  #carriedAtReview = 0;
  #nextTry = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(conn: Connection, owner: RingOwner, access: Access | undefined) {
    this.#conn = conn;
    this.#owner = owner;
    this.#access = access;
  }

  count(bytes: number): void {
    const carried = (this.#carried += bytes);
    const step = STEPS.at(this.#step);
    if (step === undefined || carried - this.#countedFrom.carried < step.after) return;
    const time = now();
    const isBulk = time - this.#countedFrom.time < PERIOD_MS;
    this.#countedFrom = { time, carried };
    if (isBulk && time >= this.#nextTry) void this.#grow(step);
  }

  async #grow({ sizes, share }: (typeof STEPS)[number]): Promise<void> {
    const { used, limit } = budget.usage().pinnedBytes;
    const size = sizes.find((each) => used + each <= limit * share);
    if (size === undefined) return;
    const step = this.#step;
    this.#nextTry = Infinity;
    try {
      const ring = await this.#conn.pd.allocateAsync(size, this.#access);
      this.#use(ring, step + 1);
      this.#nextTry = 0;
    } catch {
      // The stream goes on with the ring that it has.
      this.#nextTry = now() + PERIOD_MS;
    }
  }

  #use(ring: MemoryRegion | undefined, step: number): void {
    if (this.#ring !== undefined) this.#retired.push(this.#ring);
    this.#ring = ring;
    this.#step = step;
    this.#owner.useRing(ring);
    // A new ring is reviewed after a whole period.
    this.#carriedAtReview = this.#carried;
    this.#timer?.refresh();
    this.#timer ??= setInterval(() => this.#review(), PERIOD_MS).unref();
  }

  #review(): void {
    // A connection that closes takes its memory with it.
    if (this.#conn.state !== 'connected') return this.#stopReviewing();
    const carried = this.#carried - this.#carriedAtReview;
    this.#carriedAtReview = this.#carried;
    if (carried < (this.#ring?.length ?? 0) * IDLE_PART) this.#use(undefined, 0);
    for (const ring of this.#retired.splice(0)) {
      if (this.#owner.letGo(ring)) void ring.close();
      else this.#retired.push(ring);
    }
    if (this.#ring === undefined && this.#retired.length === 0) this.#stopReviewing();
  }

  #stopReviewing(): void {
    this.#retired.length = 0;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
