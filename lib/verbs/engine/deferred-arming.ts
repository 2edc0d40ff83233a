/** The turn in which a wake-up ends, and the next, leave a peer one whole turn to answer. */
const EMPTY_TURNS = 2;
const MOST_SKIPPED_WAKES = 63;

/**
 * Decides whether a queue that has run empty is polled again in the next turn of the event loop, or
 * armed. A completion found that way costs no interrupt and no read of an event. Where none is
 * found, the turns were wasted, so it tries ever more seldom.
 */
export class DeferredArming {
  private turnsLeft = 0;
  private hasPaidOff = false;
  private wakesToSkip = 0;
  private nextSkip = 1;

  get isDeferring(): boolean {
    return this.turnsLeft > 0;
  }

  stop(): void {
    this.turnsLeft = 0;
  }

  /** Asked each time that the queue is empty. `found` is whether it had anything since the last. */
  defers(found: boolean): boolean {
    if (this.turnsLeft === 0) return found && this.begin();
    if (found) {
      this.hasPaidOff = true;
      this.turnsLeft = EMPTY_TURNS;
    } else if (--this.turnsLeft === 0) {
      this.wakesToSkip = this.hasPaidOff ? 0 : this.nextSkip;
      this.nextSkip = Math.min(2 * this.wakesToSkip + 1, MOST_SKIPPED_WAKES);
    }
    return this.isDeferring;
  }

  private begin(): boolean {
    if (this.wakesToSkip > 0) {
      this.wakesToSkip--;
      return false;
    }
    this.hasPaidOff = false;
    this.turnsLeft = EMPTY_TURNS;
    return true;
  }
}
