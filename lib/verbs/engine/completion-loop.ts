/**
 * The loop that handles every completion. It reads the events, and polls each queue that has an
 * event. It then settles the queue's work, runs the deferred tasks, arms the queue, and polls the
 * queue again.
 */
import type { Handle } from '../../binding';
import { CompletionRecord, Shared } from '../../binding/layouts';
import { callNative, sharedArrays } from '../../binding/shared-arrays';
import { expectDeferred, postingTasks, runDeferred } from '../../core/defer';
import { failedCall } from '../../core/errors';
import { prepareForExit } from '../../core/exit';
import { processIsHeld } from '../../core/process-hold';
import { nextTick, now, setImmediate } from '../../core/realm';
import type { PollingOptions } from '../api';
import { Completion } from './completion';
import { findPostedReceive, findSendQueue } from './wr-id-table';

/** A queue that has given this many completions waits for the next turn of the event loop. */
const COMPLETIONS_PER_TURN = 256;
const EMPTY_POLLS_PER_YIELD = 128;

const shared = sharedArrays();
const completion = new Completion();
const pollers = new Map<Handle, Poller>();
const resolved = Promise.resolve();
/** All queues poll into one array, so a handler must not poll. */
const loop = { isPolling: false };

// A handler that calls process.exit() never returns to its poll.
prepareForExit(() => (loop.isPolling = false));

/** Serves every queue that has an event on the context's descriptor. Returns 0, or a negated errno. */
export function readCompletionEvents(context: Handle): number {
  for (let left = Math.max(pollers.size, 1); left > 0; left -= Shared.BatchSize) {
    const count = callNative(shared.readCompletionEvents, context, left);
    for (let i = 0; i < count; i++) pollers.get(shared.words[Shared.WokenQueues + i])?.wake();
    if (count < Shared.BatchSize) return Math.min(count, 0);
  }
  return 0;
}

/** Hands each polled completion to the queue that the completion's `wr_id` names. */
function settle(count: number): void {
  const { words } = shared;
  for (let at = Shared.Completions; count > 0; at += CompletionRecord.Words) {
    at &= Shared.IndexMask;
    const slot = words[at + CompletionRecord.Slot];
    const sequence = words[at + CompletionRecord.Sequence];
    const run = words[at + CompletionRecord.Count];
    count -= run;
    completion.at = at;
    if (slot >= 0) {
      const work = findPostedReceive(slot, sequence);
      work?.queue.complete(work, completion);
    } else if (words[at + CompletionRecord.Status] === 0) {
      findSendQueue(slot & 0x7fff_ffff)?.complete(sequence, run);
    } else {
      findSendQueue(slot & 0x7fff_ffff)?.fail(sequence, completion);
    }
  }
}

export interface PollerSettings extends Required<PollingOptions> {
  /** Whether the device needs this thread's CPU to make progress. */
  yieldsCpu: boolean;
  onFailure(thrown: Error): void;
}

/** Takes the completions of one completion queue, when asked or when woken. */
export class Poller {
  /** A paused queue does not count as empty, so a wake-up is repeated until the pause ends. */
  isPaused = false;

  /** The completion queue's handle, or 0 once the poller has stopped. */
  private handle = 0;
  private readonly yieldsCpu: boolean = false;
  private emptyPolls = 0;
  private spinUntil = 0;
  private awaitsTurn = false;
  /** How many more completions this turn may handle. */
  private allowance = 0;
  /** Whether the last poll left the queue empty. */
  private emptied = true;
  /**
   * The callers of `drain` that are waiting, each with the number of completions left to handle.
   */
  private drains: { left: number; resolve: () => void }[] = [];

  constructor(
    handle: Handle,
    private readonly settings: PollerSettings,
  ) {
    this.handle = handle;
    this.yieldsCpu = settings.yieldsCpu;
    pollers.set(handle, this);
    if (!settings.manual) this.arm();
  }

  stop(): void {
    pollers.delete(this.handle);
    this.handle = 0;
  }

  /**
   * Posts the waiting work, and settles at most about `limit` completions. Returns how many it
   * settled.
   */
  poll(limit = COMPLETIONS_PER_TURN): number {
    if (loop.isPolling === true) return 0;
    if (this.isPaused === true) {
      this.emptied = false;
      return 0;
    }
    loop.isPolling = true;
    let handled = 0;
    let count = 0;
    try {
      postingTasks.run();
      while (this.handle !== 0) {
        count = callNative(shared.poll, this.handle, Shared.BatchSize);
        if (count <= 0) break;
        handled += count;
        settle(count);
        if (count < Shared.BatchSize || handled >= limit) break;
      }
      postingTasks.run();
    } finally {
      loop.isPolling = false;
    }
    this.emptied = count < Shared.BatchSize;
    if (count < 0) this.settings.onFailure(failedCall('ibv_poll_cq', -count));
    if (this.yieldsCpu === true) this.yieldIfIdle(handled);
    return handled;
  }

  /**
   * Resolves when the completions that are in the queue now, at most `entries` of them, have been
   * handled. They are handled at the usual pace, so that the readers of other queue pairs keep up.
   */
  async drain(entries: number): Promise<void> {
    if (this.drains.length === 0) {
      this.poll(Shared.BatchSize);
      if (this.emptied || this.handle === 0) return;
    }
    await new Promise<void>((resolve) => {
      this.drains.push({ left: entries, resolve });
      this.wakeNextTurn();
    });
  }

  wake(): void {
    this.allowance = COMPLETIONS_PER_TURN;
    this.serve();
  }

  /**
   * Arming the queue is a system call on some devices, so the work that completions trigger is
   * posted first. A poll that finds completions is therefore repeated, after the promise jobs and
   * ticks that it caused.
   */
  private readonly serve = (): void => {
    const handled = this.pollAndRunDeferred();
    if (this.allowance <= 0) return this.wakeNextTurn();
    if (handled > 0) return void resolved.then(this.serveOnTick);
    if (this.settings.manual) return;
    if (this.settings.spin > 0 && now() < this.spinUntil && processIsHeld()) {
      return this.wakeNextTurn();
    }
    // Arming raises no event for completions that are already queued, so the queue is polled once
    // more.
    this.arm();
    this.pollAndRunDeferred();
    if (!this.emptied) this.wakeNextTurn();
  };

  private readonly serveOnTick = (): void => nextTick(this.serve);

  private pollAndRunDeferred(): number {
    expectDeferred();
    const handled = this.poll(this.allowance);
    const { spin } = this.settings;
    this.allowance -= handled;
    if (handled > 0 && spin > 0) this.spinUntil = now() + spin / 1000;
    if (this.drains.length > 0) this.advanceDrains(handled);
    runDeferred();
    return handled;
  }

  private wakeNextTurn(): void {
    const isWanted = this.drains.length > 0 || (this.handle !== 0 && !this.settings.manual);
    if (this.awaitsTurn || !isWanted) return;
    this.awaitsTurn = true;
    setImmediate(() => {
      this.awaitsTurn = false;
      this.wake();
    });
  }

  private advanceDrains(handled: number): void {
    this.drains = this.drains.filter((drain) => {
      drain.left = this.emptied ? 0 : drain.left - handled;
      if (drain.left <= 0) drain.resolve();
      return drain.left > 0;
    });
  }

  private arm(): void {
    if (this.handle === 0) return;
    const result = callNative(shared.arm, this.handle, 0);
    if (result < 0) this.settings.onFailure(failedCall('ibv_req_notify_cq', -result));
  }

  private yieldIfIdle(handled: number): void {
    if (handled === 0 && ++this.emptyPolls < EMPTY_POLLS_PER_YIELD) return;
    this.emptyPolls = 0;
    if (handled === 0) shared.yieldProcessor();
  }
}
