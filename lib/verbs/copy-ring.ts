import { MemorySlice } from './memory-region';
import type { ProtectionDomain } from './protection-domain';
import { LOCAL_ACCESS, newPages, Registration } from './registration';

const MIN_BYTES = 4096;
/** It grows no further, except to hold one larger message. */
const MAX_BYTES = 1 << 20;
/** A larger ring is given up after a second without use. */
const KEPT_BYTES = 64 << 10;
const IDLE_MS = 1000;
const ALIGNMENT = 8;

/**
 * Registered memory for the bytes that one send queue copies. Sends complete in order, so a ring
 * suffices. It is made on first use and grows with demand.
 */
export class CopyRing {
  /** The present ring. Work in an earlier one keeps that open until it completes. */
  memory: MemorySlice | undefined;
  /** Of the last claim: its offset in `memory`, and the position to pass to `release`. */
  offset = 0;
  end = 0;

  readonly #pd: ProtectionDomain;
  readonly #closing = new Set<Promise<unknown>>();
  // Positions only rise. `#base` is that of the present ring's first byte.
  #base = 0;
  #tail = 0;
  #claims = 0;
  #growthRefused = false;
  #idleTimer: NodeJS.Timeout | undefined;

  constructor(pd: ProtectionDomain) {
    this.#pd = pd;
  }

  /** False if it must wait for earlier sends. Throws if there are none and memory is refused. */
  claim(bytes: number): boolean {
    const size = Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
    if (this.#claims === 0) {
      this.#base = this.#tail = this.end;
      this.#growthRefused = false;
    }
    return this.#fit(size) || (this.#grow(size) && this.#fit(size));
  }

  /** `completed` is false for a send that was withdrawn, perhaps out of turn. */
  release(end: number, completed: boolean): void {
    if (completed && end > this.#tail) this.#tail = end;
    if (--this.#claims > 0 || (this.memory?.length ?? 0) <= KEPT_BYTES) return;
    if (this.#idleTimer !== undefined) this.#idleTimer.refresh();
    else this.#idleTimer = setTimeout(() => this.#claims > 0 || this.#retire(), IDLE_MS).unref();
  }

  async close(): Promise<void> {
    clearTimeout(this.#idleTimer);
    this.#retire();
    await Promise.all(this.#closing);
  }

  #fit(size: number): boolean {
    if (this.memory === undefined) return false;
    const capacity = this.memory.length;
    const offset = (this.end - this.#base) % capacity;
    const skipped = offset + size > capacity ? capacity - offset : 0;
    if (this.end + skipped + size - this.#tail > capacity) return false;
    this.offset = skipped > 0 ? 0 : offset;
    this.end += skipped + size;
    this.#claims++;
    return true;
  }

  #grow(size: number): boolean {
    const capacity = this.memory?.length ?? 0;
    const busy = this.#claims > 0;
    if (busy && (capacity >= MAX_BYTES || size > MAX_BYTES || this.#growthRefused)) return false;
    const wanted = Math.max(size, Math.min(Math.max(capacity * 2, MIN_BYTES), MAX_BYTES));
    let registration;
    try {
      registration = new Registration(this.#pd, newPages(wanted), LOCAL_ACCESS).register();
    } catch (error) {
      if (!busy) throw error;
      this.#growthRefused = true;
      return false;
    }
    this.#retire();
    this.memory = new MemorySlice(registration, 0, wanted);
    this.#base = this.#tail = this.end;
    return true;
  }

  #retire(): void {
    const registration = this.memory?.registration;
    if (registration === undefined) return;
    this.memory = undefined;
    registration.startClosing(Infinity);
    const { closed } = registration;
    this.#closing.add(closed);
    void closed.then(() => this.#closing.delete(closed));
  }
}
