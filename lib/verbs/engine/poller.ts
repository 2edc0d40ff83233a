import type { Handle } from '../../binding';
import { callNative, sharedArrays } from '../../binding/shared-arrays';
import { failedCall } from '../../core/errors';
import { processIsHeld } from '../../core/process-hold';
import { Opcode, type PollingOptions } from '../api';
import { findPostedWork } from './ledger';
import { Streak } from './streak';
import { beginDispatch, endDispatch } from './tick';
import { type Completion, isProbe } from './work';

const shared = sharedArrays();
const { RECV } = Opcode;

/** After this many the event loop runs. */
const COMPLETIONS_PER_WAKE = 256;
const EMPTY_POLLS_PER_YIELD = 128;

export interface PollerSettings extends Required<PollingOptions> {
  /** Whether the device needs this thread's CPU to make progress. */
  yieldsCpu: boolean;
  onFailure(thrown: Error): void;
}

function decode(at: number): Completion {
  const { words, completion } = shared;
  return {
    status: words[at + completion.status],
    opcode: words[at + completion.opcode],
    byteLength: words[at + completion.byteLength] >>> 0,
    flags: words[at + completion.flags],
    immediate: words[at + completion.immediate],
    vendorError: words[at + completion.vendorError],
    qpNumber: words[at + completion.qpNumber],
    sourceQpNumber: words[at + completion.sourceQpNumber],
    sourceLid: words[at + completion.sourceLid],
    pathBits: words[at + completion.pathBits] & 127,
    serviceLevel: words[at + completion.serviceLevel] & 15,
  };
}

/** Hands the completions that were polled to their queues. Returns how many were of probes. */
function dispatchBatch(count: number): number {
  const { words, completion, indexMask } = shared;
  let probes = 0;
  const end = completion.start + count * completion.stride;
  for (let at = completion.start; at < end; at = (at + completion.stride) & indexMask) {
    const slot = words[at + completion.slot];
    let work;
    if (slot >= 0) {
      work = findPostedWork(slot, words[at + completion.generation]);
    } else {
      const next = Streak.completeInOrder(at, end);
      if (next === at) work = Streak.findWork(at);
      else at = next - completion.stride;
    }
    if (work === undefined) continue;
    if (work.details !== undefined && isProbe(work)) probes++;
    const sent = words[at + completion.status] === 0 && work.opcode !== RECV;
    work.queue.complete(work, sent ? undefined : decode(at));
  }
  return probes;
}

/** Takes the completions of one completion queue, when asked or when woken. */
export class Poller {
  /** 0 once it has stopped. */
  private handle = 0;
  private readonly yieldsCpu: boolean = false;
  private readonly spinMs: number;
  private emptyPolls = 0;
  private spinUntil = 0;
  private resumePending = false;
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
      this.dispatch(shared.batchSize);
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

  pollBeforeEvent(): void {
    this.spinAfter(this.dispatch(shared.batchSize));
  }

  onEvent(): void {
    const handled = this.dispatch(COMPLETIONS_PER_WAKE);
    this.spinAfter(handled);
    if (this.drains.length > 0) this.advanceDrains(handled);
    if (this.settings.manual) {
      if (this.drains.length === 0) return;
    } else if (this.emptied && !this.keepsSpinning()) {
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
    this.onEvent();
  };

  private advanceDrains(handled: number): void {
    this.drains = this.drains.filter((drain) => {
      drain.left = this.emptied ? 0 : drain.left - handled;
      if (drain.left <= 0) drain.resolve();
      return drain.left > 0;
    });
  }

  private spinAfter(handled: number): void {
    if (this.spinMs > 0 && handled > 0) this.spinUntil = performance.now() + this.spinMs;
  }

  private keepsSpinning(): boolean {
    if (this.spinMs === 0 || this.handle === 0 || !processIsHeld()) return false;
    return performance.now() < this.spinUntil;
  }

  private arm(): void {
    if (this.handle === 0) return;
    const result = callNative(shared.arm, this.handle, 0);
    if (result < 0) this.settings.onFailure(failedCall('ibv_req_notify_cq', -result));
  }

  /** Returns how many of the caller's completions it handled. */
  private dispatch(limit: number): number {
    if (!beginDispatch()) return 0;
    const { poll, batchSize } = shared;
    let handled = 0;
    let count = 0;
    try {
      while (this.handle !== 0) {
        count = callNative(poll, this.handle, batchSize);
        if (count > 0) handled += count - dispatchBatch(count);
        if (count < batchSize || handled >= limit) break;
      }
    } finally {
      endDispatch();
    }
    this.emptied = count < batchSize;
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
