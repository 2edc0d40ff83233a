import { threadId } from 'node:worker_threads';
import { duration, flag, integer, options } from '../../core/arguments';
import { Charges } from '../../core/budget';
import { RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import { Resource } from '../../core/resource';
import { completionQueueBytes } from '../../drivers/queue-memory';
import type { Summary } from '../../core/summary';
import type * as api from '../api';
import type { Context } from '../context';
import { Poller } from '../engine/completion-loop';
import { chargeQueue, diagnoseQueueMemlock } from './queue-charges';

export function checkPolling(given: api.PollingOptions): Required<api.PollingOptions> {
  return { spin: duration('spin', given.spin, 0), manual: flag('manual', given.manual) };
}

const DEFAULT_ENTRIES = 4095;
/** On iWARP, a shared queue has one spare entry for this many, for the guards of receive pools. */
const ENTRIES_PER_SPARE = 8;
const MIN_SPARE_GROWTH = 16;

/** Each thread starts at its own, so that many which have one queue each do not share an interrupt. */
let nextVector = process.pid + threadId;

export class CompletionQueue extends Resource implements api.CompletionQueue {
  readonly context: Context;

  readonly #polling: Required<api.PollingOptions>;
  #poller: Poller | undefined;
  #charges = new Charges();
  #entries: number;
  #reserved = 0;
  /** Entries that the device has beyond `entries`, for the library's own receives. */
  #spare: number;
  #spareReserved = 0;
  #hidden = 0;

  static createShared(context: Context, given?: api.CompletionQueueOptions): CompletionQueue {
    const { entries, ...polling } = options('options', given, ['entries', 'spin', 'manual']);
    const { maxCqe } = context.limits;
    const size = integer('entries', entries ?? Math.min(DEFAULT_ENTRIES, maxCqe), 1, maxCqe);
    const spare = context.transport === 'iwarp' ? Math.ceil(size / ENTRIES_PER_SPARE) : 0;
    return CompletionQueue.create(context, size, spare, checkPolling(polling));
  }

  static create(
    context: Context,
    size: number,
    spare: number,
    polling = checkPolling({}),
  ): CompletionQueue {
    const cq = new CompletionQueue(context, size, spare, polling);
    try {
      cq.#charge(cq.#charges, size, cq.#spare);
      cq.handle = native().createCompletionQueue(
        context.handle,
        size + cq.#spare,
        nextVector++,
        false,
      );
    } catch (thrown) {
      cq.destroy();
      throw cq.#explainCreation(thrown);
    }
    return cq.#start();
  }

  /** For one queue pair, which has paid for it. A NIC's driver sleeps, so it is made off the event loop. */
  static async createOwn(
    context: Context,
    entries: number,
    spare: number,
    polling: Required<api.PollingOptions>,
  ): Promise<CompletionQueue> {
    const cq = new CompletionQueue(context, entries, spare, polling);
    cq.closeWhenUnused();
    await cq.adoptHandle(
      () => native().createCompletionQueue(context.handle, entries + cq.#spare, nextVector++, true),
      (thrown) => cq.#explainCreation(thrown),
    );
    return cq.#start();
  }

  private constructor(
    context: Context,
    entries: number,
    spare: number,
    polling: Required<api.PollingOptions>,
  ) {
    context.assertUsable();
    super('completion queue', [context]);
    this.context = context;
    this.#polling = polling;
    this.#entries = entries;
    this.#spare = Math.min(spare, context.limits.maxCqe - entries);
  }

  #start(): this {
    this.#poller = new Poller(this.handle, {
      ...this.#polling,
      yieldsCpu: this.context.quirks.runsOnHostCpu,
      onFailure: (thrown) => {
        if (!this.isDestroyed) this.destroy(this.explain(thrown, 'use the completion queue'));
      },
    });
    this.context.eventTargets.set(this.handle, this);
    return this;
  }

  #explainCreation(thrown: unknown): Error {
    const entries = this.#entries;
    return this.#explainRefusal(thrown, entries + this.#spare, `create ${this.#describe(entries)}`);
  }

  override toJSON(): Summary {
    const { entries, available } = this;
    return { ...super.toJSON(), device: this.context.name, entries, available };
  }

  get entries(): number {
    return this.#entries;
  }

  get available(): number {
    return this.#entries - this.#reserved;
  }

  poll(): number {
    const hidden = this.#hidden;
    return (this.#poller?.poll() ?? 0) - (this.#hidden - hidden);
  }

  /** Keeps the completion that is being handled out of the count that `poll()` returns. */
  hideCompletion(): void {
    this.#hidden++;
  }

  resize(entries: number): void {
    const { maxCqe } = this.context.limits;
    const most = maxCqe - this.#spareReserved;
    const size = integer('entries', entries, Math.max(this.#reserved, 1), most);
    this.#resizeOnDevice(size, Math.min(this.#spare, maxCqe - size));
  }

  get manual(): boolean {
    return this.#polling.manual;
  }

  /** A queue that overran would lose completions, so room is claimed in advance. */
  reserve(entries: number): void {
    this.#reserved += entries;
  }

  /** Claims an entry that `available` does not count. False if the queue has none and cannot grow. */
  reserveSpare(): boolean {
    if (this.#spareReserved === this.#spare) {
      try {
        this.#resizeOnDevice(this.#entries, Math.max(this.#spare * 2, MIN_SPARE_GROWTH));
      } catch {
        return false;
      }
    }
    this.#spareReserved++;
    return true;
  }

  releaseSpare(entries: number): void {
    this.#spareReserved -= entries;
  }

  /** Resolves when all that is in the queue now has been handled, however fast others refill it. */
  drain(): Promise<void> {
    return this.#poller!.drain(this.#entries + this.#spare);
  }

  /** While polling is paused, completions wait in the queue. */
  pausePolling(isPaused: boolean): void {
    this.#poller!.isPaused = isPaused;
  }

  onDeviceEvent(): api.DeviceEvent {
    const message = `A completion queue on ${this.context.name} has failed.`;
    this.destroy(new RdmaError('ERR_RDMA_QP_FAILED', message, { hint: 'See the kernel log.' }));
    return { type: 'cqError', cq: this };
  }

  #describe(entries: number): string {
    return `a completion queue of ${entries} entries on ${this.context.name}`;
  }

  #charge(charges: Charges, entries: number, spare: number): void {
    const bytes = completionQueueBytes(this.context.memoryModel, entries + spare);
    chargeQueue(charges, this.context, bytes, this.#describe(entries));
  }

  #explainRefusal(thrown: unknown, entries: number, action: string): Error {
    const { context } = this;
    const bytes = completionQueueBytes(context.memoryModel, entries);
    return diagnoseQueueMemlock(thrown, context, bytes) ?? context.explain(thrown, action);
  }

  #resizeOnDevice(entries: number, spare: number): void {
    this.assertUsable();
    if (this.context.quirks.crashesAfterRefusedResize) {
      const message = `A completion queue on ${this.context.name} cannot be resized safely.`;
      const hint = 'Create it with the entries that it will need.';
      throw new RdmaError('ERR_RDMA_UNSUPPORTED', message, { hint });
    }
    const charges = new Charges();
    try {
      this.#charge(charges, entries, spare);
      native().resizeCompletionQueue(this.handle, entries + spare);
    } catch (thrown) {
      charges.refund();
      throw this.#explainRefusal(thrown, entries + spare, 'resize the completion queue');
    }
    this.#charges.refund();
    this.#charges = charges;
    this.#entries = entries;
    this.#spare = spare;
  }

  protected override release(): Promise<void> {
    this.#poller?.stop();
    this.context.eventTargets.delete(this.handle);
    return super.release().finally(() => this.#charges.refund());
  }
}
