import type { Handle } from '../../binding';
import { CompletionRecord, Shared } from '../../binding/layouts';
import { callNative, sharedArrays } from '../../binding/shared-arrays';
import { openBatch } from '../../core/after-batch';
import { failedCall } from '../../core/errors';
import { processIsHeld } from '../../core/process-hold';
import type { PollingOptions } from '../api';
import { Completion } from './completion';
import { DeferredArming } from './deferred-arming';
import { findPostedReceive, findSendQueue } from './ledger';
import { afterReactions, beginDispatch, endDispatch, followUp } from './tick';

const shared = sharedArrays();
const completion = new Completion();

/** After this many the event loop runs. */
const COMPLETIONS_PER_WAKE = 256;
const EMPTY_POLLS_PER_YIELD = 128;

export interface PollerSettings extends Required<PollingOptions> {
  /** Whether the device needs this thread's CPU to make progress. */
  yieldsCpu: boolean;
  onFailure(thrown: Error): void;
}

/** Hands the completions that were polled to their queues. Returns how many were of probes. */
function dispatchBatch(count: number): number {
  const { words } = shared;
  let probes = 0;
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
      continue;
    }
    const queue = findSendQueue(slot & 0x7fff_ffff);
    if (queue === undefined) continue;
    if (words[at + CompletionRecord.Status] === 0) probes += queue.complete(sequence, run);
    else if (queue.fail(sequence, completion)) probes++;
  }
  return probes;
}

/** Takes the completions of one completion queue, when asked or when woken. */
export class Poller {
  /** 0 once it has stopped. */
  private handle = 0;
  private readonly yieldsCpu: boolean = false;
  private readonly spinMs: number;
  private readonly deferredArming = new DeferredArming(() => this.onEvent());
  /** Whether it has handled a completion since it last thought of arming. */
  private hasFound = false;
  /** False where the wake-up may have a caller's async context, which other queues must not get. */
  private mayDefer = false;
  private emptyPolls = 0;
  private spinUntil = 0;
  private resumePending = false;
  /** How many more completions this wake-up may handle. */
  private allowance = 0;
  /** Whether the last dispatch left the queue empty. */
  private emptied = true;
  /** Those who wait until what was in the queue has been handled. */
  private drains: { left: number; resolve: () => void }[] = [];

  constructor(
    handle: Handle,
    private readonly settings: PollerSettings,
  ) {
    this.handle = handle;
    this.yieldsCpu = settings.yieldsCpu;
    this.spinMs = settings.spin / 1000;
    if (!settings.manual) this.arm();
  }

  poll(): number {
    return this.dispatch(COMPLETIONS_PER_WAKE);
  }

  /**
   * Resolves when all that is in the queue now, `entries` at most, has been handled. It keeps the
   * pace of any wake-up, so that the readers of other queue pairs keep up.
   */
  async drain(entries: number): Promise<void> {
    if (this.drains.length === 0) {
      this.dispatch(Shared.BatchSize);
      if (this.emptied || this.handle === 0) return;
    }
    await new Promise<void>((resolve) => {
      this.drains.push({ left: entries, resolve });
      this.resumeLater();
    });
  }

  stop(): void {
    this.handle = 0;
  }

  pollBeforeEvent(readEvent: () => void): void {
    const handled = this.takeBatch(Shared.BatchSize);
    followUp();
    if (handled > 0) afterReactions(readEvent);
    else readEvent();
  }

  onEvent(): void {
    this.wake(this.spinMs === 0);
  }

  private wake(mayDefer: boolean): void {
    this.mayDefer = mayDefer;
    this.allowance = COMPLETIONS_PER_WAKE;
    this.continueWake();
  }

  /** Arming is a system call on some devices, so what the completions set off goes first. */
  private readonly continueWake = (): void => {
    const handled = this.takeBatch(this.allowance);
    const { emptied } = this;
    this.allowance -= handled;
    if (this.drains.length > 0) this.advanceDrains(handled);
    // With no arming to follow, the reactions to what a socket delivered need not be waited for.
    const isDone = followUp() && this.deferredArming.isDeferring;
    if (this.allowance <= 0) this.endWake(false);
    else if (handled > 0 && !isDone) afterReactions(this.continueWake);
    else this.endWake(emptied);
  };

  private endWake(isIdle: boolean): void {
    if (this.settings.manual) {
      if (this.drains.length === 0) return;
    } else if (isIdle && !this.keepsSpinning()) {
      if (this.defersArming()) return;
      // Arming ignores what is already queued, so the queue is polled once more after it.
      this.arm();
      this.dispatch(COMPLETIONS_PER_WAKE);
      if (this.emptied) return;
    }
    this.resumeLater();
  }

  private resumeLater(): void {
    if (this.resumePending) return;
    this.resumePending = true;
    setImmediate(this.resume);
  }

  private readonly resume = (): void => {
    this.resumePending = false;
    this.wake(false);
  };

  private advanceDrains(handled: number): void {
    this.drains = this.drains.filter((drain) => {
      drain.left = this.emptied ? 0 : drain.left - handled;
      if (drain.left <= 0) drain.resolve();
      return drain.left > 0;
    });
  }

  /** `followUp` must come next. */
  private takeBatch(limit: number): number {
    openBatch();
    const handled = this.dispatch(limit);
    if (handled === 0) return 0;
    this.hasFound = true;
    if (this.spinMs > 0) this.spinUntil = performance.now() + this.spinMs;
    return handled;
  }

  private keepsSpinning(): boolean {
    if (this.spinMs === 0 || this.handle === 0 || !processIsHeld()) return false;
    return performance.now() < this.spinUntil;
  }

  private defersArming(): boolean {
    const { hasFound } = this;
    this.hasFound = false;
    if (this.mayDefer && this.handle !== 0 && processIsHeld()) {
      return this.deferredArming.defer(hasFound);
    }
    this.deferredArming.stop();
    return false;
  }

  private arm(): void {
    if (this.handle === 0) return;
    const result = callNative(shared.arm, this.handle, 0);
    if (result < 0) this.settings.onFailure(failedCall('ibv_req_notify_cq', -result));
  }

  /** Returns how many of the caller's completions it handled. */
  private dispatch(limit: number): number {
    if (!beginDispatch()) return 0;
    let handled = 0;
    let count = 0;
    try {
      while (this.handle !== 0) {
        count = callNative(shared.poll, this.handle, Shared.BatchSize);
        if (count > 0) handled += count - dispatchBatch(count);
        if (count < Shared.BatchSize || handled >= limit) break;
      }
    } finally {
      endDispatch();
    }
    this.emptied = count < Shared.BatchSize;
    if (count < 0) this.settings.onFailure(failedCall('ibv_poll_cq', -count));
    if (this.yieldsCpu === true) this.yieldIfIdle(handled);
    return handled;
  }

  private yieldIfIdle(handled: number): void {
    if (handled === 0 && ++this.emptyPolls < EMPTY_POLLS_PER_YIELD) return;
    this.emptyPolls = 0;
    if (handled === 0) shared.yieldProcessor();
  }
}
