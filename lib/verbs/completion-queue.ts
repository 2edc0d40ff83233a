import { duration, flag, integer, options } from '../core/arguments';
import { Charges } from '../core/budget';
import { failedCall, RdmaError } from '../core/errors';
import { native } from '../core/native';
import { processIsHeld } from '../core/process-hold';
import { completionQueueBytes } from '../core/queue-memory';
import { Resource } from '../core/resource';
import type { Context } from './context';
import type { DeviceEvent } from './device-events';
import { findWork } from './ledger';
import { cross, sharedArrays } from './shared-arrays';
import { Streak } from './streak';
import { beginDispatch, endDispatch } from './turn';

export interface PollingOptions {
  /**
   * Microseconds to keep polling after a completion before sleeping. Timers and sockets still
   * run meanwhile. Default 0. Infinity never sleeps.
   */
  spin?: number;
  /** Take completions only when `poll()` is called. */
  manual?: boolean;
}

export interface CompletionQueueOptions extends PollingOptions {
  /** Room for the send and receive depths of all its queue pairs. Default 4095. */
  entries?: number;
}

export function checkPolling(given: PollingOptions): Required<PollingOptions> {
  return { spin: duration('spin', given.spin, 0), manual: flag('manual', given.manual) };
}

const shared = sharedArrays();

const DEFAULT_ENTRIES = 4095;
/** After this many the event loop gets a turn. */
const COMPLETIONS_PER_WAKE = 256;
/** A software device is a kernel thread, which a poller could keep off its CPU for a whole tick. */
const EMPTY_POLLS_PER_YIELD = 128;

export class CompletionQueue extends Resource {
  readonly context: Context;
  /** @internal */
  readonly manual: boolean;

  #charges = new Charges();
  readonly #spinMs: number;
  readonly #deviceNeedsCpu: boolean;
  #emptyPolls = 0;
  #entries: number;
  #reserved = 0;
  #spinUntil = 0;
  #resumePending = false;

  /** @internal */
  static createShared(context: Context, given?: CompletionQueueOptions): CompletionQueue {
    const { entries, ...polling } = options('options', given, ['entries', 'spin', 'manual']);
    const { maxCqe } = context.limits;
    const size = integer('entries', entries ?? Math.min(DEFAULT_ENTRIES, maxCqe), 1, maxCqe);
    const bytes = completionQueueBytes(context.memoryModel, size);
    return new CompletionQueue(context, size, checkPolling(polling), bytes);
  }

  /** @internal `chargeBytes` is 0 where the queue pair that it serves has paid for it. */
  constructor(
    context: Context,
    entries: number,
    polling: Required<PollingOptions>,
    chargeBytes = 0,
  ) {
    context.assertUsable();
    super('completion queue', [context]);
    this.context = context;
    this.manual = polling.manual;
    this.#spinMs = polling.spin / 1000;
    this.#deviceNeedsCpu = context.memoryModel === 'rxe' || context.memoryModel === 'siw';
    this.#entries = entries;
    const what = `a completion queue of ${entries} entries on ${context.name}`;
    try {
      this.#charges.add('queueBytes', chargeBytes, what);
      this.handle = native().createCompletionQueue(context.handle, entries);
    } catch (thrown) {
      this.destroy();
      throw context.explain(thrown, `create ${what}`);
    }
    context.eventTargets.set(this.handle, this);
    if (!this.manual) this.#arm();
  }

  get entries(): number {
    return this.#entries;
  }

  /** The entries that no queue pair has claimed. */
  get available(): number {
    return this.#entries - this.#reserved;
  }

  /**
   * Posts what waits, then handles up to 256 completions now and returns their number.
   * It returns 0 when called from a completion handler, or after close.
   */
  poll(): number {
    return this.#dispatch(COMPLETIONS_PER_WAKE);
  }

  /** It cannot shrink below what its queue pairs have claimed. */
  resize(entries: number): void {
    const { limits, memoryModel, name } = this.context;
    const size = integer('entries', entries, Math.max(this.#reserved, 1), limits.maxCqe);
    const charges = new Charges();
    try {
      this.call('resize the completion queue', () => {
        const what = `a completion queue of ${size} entries on ${name}`;
        charges.add('queueBytes', completionQueueBytes(memoryModel, size), what);
        native().resizeCompletionQueue(this.handle, size);
      });
    } catch (error) {
      charges.refund();
      throw error;
    }
    this.#charges.refund();
    this.#charges = charges;
    this.#entries = size;
  }

  /** @internal A queue that overran would lose completions, so room is claimed in advance. */
  reserve(entries: number): void {
    this.#reserved += entries;
  }

  /** @internal Handles all that is in the queue now, however fast others refill it. */
  drain(): void {
    this.#dispatch(this.#entries + 1);
  }

  /** @internal Handles a first batch, before it is known which queue has woken the context. */
  anticipate(): void {
    this.#spinAfter(this.#dispatch(shared.batchSize));
  }

  /** @internal Handles a wake-up, and arranges for the next. */
  service(): void {
    const handled = this.#dispatch(COMPLETIONS_PER_WAKE);
    this.#spinAfter(handled);
    if (handled < COMPLETIONS_PER_WAKE && !this.#keepsSpinning()) {
      // Arming ignores what is already queued, so the queue is polled once more after it.
      this.#arm();
      if (this.#dispatch(COMPLETIONS_PER_WAKE) < COMPLETIONS_PER_WAKE) return;
    }
    if (this.#resumePending) return;
    this.#resumePending = true;
    setImmediate(this.#resume);
  }

  readonly #resume = (): void => {
    this.#resumePending = false;
    this.service();
  };

  #spinAfter(handled: number): void {
    if (this.#spinMs > 0 && handled > 0) this.#spinUntil = performance.now() + this.#spinMs;
  }

  #keepsSpinning(): boolean {
    if (this.#spinMs === 0 || this.handle === 0 || !processIsHeld()) return false;
    return performance.now() < this.#spinUntil;
  }

  #arm(): void {
    if (this.handle === 0) return;
    const result = cross(shared.arm, this.handle, 0);
    if (result < 0) this.#failed('ibv_req_notify_cq', -result);
  }

  #dispatch(limit: number): number {
    if (this.handle === 0 || !beginDispatch()) return 0;
    const { poll, words, completion, batchSize, indexMask } = shared;
    let handled = 0;
    let count;
    try {
      do {
        count = cross(poll, this.handle, batchSize);
        if (count <= 0) break;
        handled += count;
        const end = completion.start + count * completion.stride;
        for (let at = completion.start; at < end; at &= indexMask) {
          const slot = words[at + completion.slot];
          if (slot < 0) {
            at = Streak.complete(at, end);
          } else {
            const work = findWork(slot, words[at + completion.generation]);
            if (work?.extras?.isProbe === true) handled--;
            if (work !== undefined) work.queue.complete(work, at);
            at += completion.stride;
          }
        }
      } while (count === batchSize && handled < limit);
    } finally {
      endDispatch();
    }
    if (count < 0) this.#failed('ibv_poll_cq', -count);
    if (this.#deviceNeedsCpu === true) this.#shareCpu(handled);
    return handled;
  }

  #shareCpu(handled: number): void {
    if (handled === 0 && ++this.#emptyPolls < EMPTY_POLLS_PER_YIELD) return;
    this.#emptyPolls = 0;
    if (handled === 0) shared.yieldProcessor();
  }

  #failed(syscall: string, code: number): void {
    if (this.isDestroyed) return;
    this.destroy(this.explain(failedCall(syscall, code), 'use the completion queue'));
  }

  /** @internal */
  onDeviceEvent(): DeviceEvent {
    const message = `A completion queue on ${this.context.name} has failed.`;
    this.destroy(new RdmaError('ERR_RDMA_QP_FAILED', message, { hint: 'See the kernel log.' }));
    return { type: 'cqError', cq: this };
  }

  /** @internal */
  protected override release(): Promise<void> {
    this.context.eventTargets.delete(this.handle);
    return super.release().finally(() => this.#charges.refund());
  }
}
