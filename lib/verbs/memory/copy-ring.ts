import { clearTimeout, setTimeout } from '../../core/realm';
import { NEVER } from '../../core/waiting';
import type { ProtectionDomain } from '../protection-domain';
import { allocateLocal, type Registration } from './registration';

const MIN_BYTES = 4096;
/** The ring grows no larger than this, except to hold one larger message. */
const MAX_BYTES = 1 << 20;
/**
 * A ring above this size is freed after a second without use, or sooner if another ring needs the
 * memory.
 */
const KEPT_BYTES = 64 << 10;
const IDLE_MS = 1000;
const ALIGNMENT = 8;

const largeRings = new Set<CopyRing>();
/** Memory of this thread's rings that no send uses, and that is about to be unpinned. */
const releasing = new Set<Promise<unknown>>();

/**
 * Registered memory for the bytes that one send queue copies. The bytes are released in order, so a
 * ring suffices. The ring is created at its first use, and grows with demand.
 */
export class CopyRing {
  /** The present ring. An earlier ring stays open until the work that uses it has completed. */
  memory: Registration | undefined;
  /**
   * The last claim's offset in `memory`, and its end, which is the position to pass to `release`.
   */
  offset = 0;
  end = 0;

  readonly #pd: ProtectionDomain;
  readonly #onRoom: () => void;
  readonly #retired = new Set<Promise<unknown>>();
  #capacity = 0;
  // Positions only rise. `#base` is the position of the ring's first byte in the present lap.
  #base = 0;
  #tail = 0;
  #claims = 0;
  #growthRefused = false;
  #awaitsRelease = false;
  #idleTimer: NodeJS.Timeout | undefined;

  /** `onRoom` is called when a claim that waited for memory to be unpinned can be tried again. */
  constructor(pd: ProtectionDomain, onRoom: () => void) {
    this.#pd = pd;
    this.#onRoom = onRoom;
  }

  /**
   * Claims room for `bytes`, or returns false if the caller must wait. Throws if memory is refused
   * and waiting would free none.
   */
  claim(bytes: number): boolean {
    if (this.#awaitsRelease) return false;
    const size = Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
    if (this.#claims === 0) {
      this.#base = this.#tail = this.end;
      this.#growthRefused = false;
    }
    return this.#fit(size) || (this.#grow(size) && this.#fit(size));
  }

  /** `inOrder` is false for a send that was withdrawn, perhaps ahead of earlier ones. */
  release(end: number, inOrder: boolean): void {
    if (inOrder && end > this.#tail) this.#tail = end;
    if (--this.#claims > 0 || this.#capacity <= KEPT_BYTES) return;
    if (this.#idleTimer !== undefined) this.#idleTimer.refresh();
    else this.#idleTimer = setTimeout(() => this.#retireIfIdle(), IDLE_MS).unref();
  }

  async close(): Promise<void> {
    clearTimeout(this.#idleTimer);
    this.#retireIfIdle();
    await Promise.all(this.#retired);
  }

  #fit(size: number): boolean {
    const capacity = this.#capacity;
    if (capacity === 0) return false;
    if (this.end - this.#base >= capacity) this.#base += capacity;
    const offset = this.end - this.#base;
    const skipped = offset + size > capacity ? capacity - offset : 0;
    if (this.end + skipped + size - this.#tail > capacity) return false;
    if (skipped > 0) this.#base += capacity;
    this.offset = skipped > 0 ? 0 : offset;
    this.end += skipped + size;
    this.#claims++;
    return true;
  }

  #grow(size: number): boolean {
    const busy = this.#claims > 0;
    const atLimit = this.#capacity >= MAX_BYTES || size > MAX_BYTES || this.#growthRefused;
    if (busy && atLimit) return false;
    const wanted = Math.max(size, Math.min(Math.max(this.#capacity * 2, MIN_BYTES), MAX_BYTES));
    let memory;
    try {
      memory = allocateLocal(this.#pd, wanted);
    } catch (error) {
      if (busy) this.#growthRefused = true;
      else if (!this.#awaitIdleMemory()) throw error;
      return false;
    }
    this.#retire();
    this.memory = memory;
    this.#capacity = wanted;
    this.#base = this.#tail = this.end;
    if (wanted > KEPT_BYTES) largeRings.add(this);
    return true;
  }

  /**
   * Frees the idle rings, which may be what fills the memlock limit. Returns false if there is no
   * memory to wait for.
   */
  #awaitIdleMemory(): boolean {
    for (const ring of [this, ...largeRings]) ring.#retireIfIdle();
    const pending = [...releasing, ...this.#retired];
    if (pending.length === 0) return false;
    this.#awaitsRelease = true;
    void Promise.all(pending).then(() => {
      this.#awaitsRelease = false;
      this.#onRoom();
    });
    return true;
  }

  #retireIfIdle(): void {
    if (this.#claims > 0 || this.memory === undefined) return;
    keepUntilSettled(releasing, this.memory.closed);
    this.#retire();
  }

  #retire(): void {
    if (this.memory === undefined) return;
    this.memory.startClosing(NEVER);
    keepUntilSettled(this.#retired, this.memory.closed);
    this.memory = undefined;
    this.#capacity = 0;
    largeRings.delete(this);
  }
}

function keepUntilSettled(set: Set<Promise<unknown>>, promise: Promise<unknown>): void {
  set.add(promise);
  void promise.then(() => set.delete(promise));
}
