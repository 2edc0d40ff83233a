import * as timers from 'node:timers';
import { CallbackList } from '../../core/callback-list';

// Taken now, or a test that fakes timers would stop every busy queue.
const { setImmediate } = timers;

/** The turn in which a wake-up ends, and the next, leave a peer one whole turn to answer. */
const EMPTY_TURNS = 2;
const MOST_SKIPPED_WAKES = 63;

/** All the thread's queues share one immediate. */
const nextTurn = new CallbackList();

/**
 * Polls a queue that has run empty in the next turns of the event loop, before it is armed. A
 * completion found that way costs no interrupt and no read of an event. Where none is found, the
 * turns were wasted, so it tries ever more seldom.
 */
export class DeferredArming {
  private turnsLeft = 0;
  private awaitsTurn = false;
  private hasPaidOff = false;
  private wakesToSkip = 0;
  private nextSkip = 1;

  constructor(private readonly poll: () => void) {}

  get isDeferring(): boolean {
    return this.turnsLeft > 0;
  }

  /**
   * For a queue that is empty. `found` is whether it has had anything since the last call.
   * False if it must be armed.
   */
  defer(found: boolean): boolean {
    if (this.isDeferring) this.countTurn(found);
    else if (found) this.begin();
    if (this.isDeferring && !this.awaitsTurn) {
      this.awaitsTurn = true;
      if (nextTurn.isEmpty) setImmediate(nextTurn.run);
      nextTurn.add(this.onTurn);
    }
    return this.isDeferring;
  }

  stop(): void {
    this.turnsLeft = 0;
  }

  private begin(): void {
    if (this.wakesToSkip > 0) return void this.wakesToSkip--;
    this.hasPaidOff = false;
    this.turnsLeft = EMPTY_TURNS;
  }

  private countTurn(found: boolean): void {
    if (found) {
      this.hasPaidOff = true;
      this.turnsLeft = EMPTY_TURNS;
    } else if (--this.turnsLeft === 0) {
      this.wakesToSkip = this.hasPaidOff ? 0 : this.nextSkip;
      this.nextSkip = Math.min(2 * this.wakesToSkip + 1, MOST_SKIPPED_WAKES);
    }
  }

  private readonly onTurn = (): void => {
    this.awaitsTurn = false;
    this.poll();
  };
}
