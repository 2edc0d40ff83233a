import { native } from '../core/native';
import { ProcessHold } from '../core/process-hold';
import type { CloseOptions } from '../core/resource';
import { inspectAsJson, type Summary } from '../core/summary';
import type { LinkedQueuePair } from '../verbs';
import type { ProtectionDomain, QueuePair } from '../verbs/api';
import type { CmId } from './cm-id';

/** @internal Moves a queue pair to INIT, on the port and in the partition of the id's address. */
export function initializeFrom(id: CmId, qp: { handle: number }): Promise<void> {
  const state = native().qpState.init;
  return id.run('initialize it', (handle) => id.calls.transition(handle, qp.handle, { state }));
}

/**
 * An object that closes together with its queue pair, and keeps the process alive in the queue
 * pair's place.
 */
export abstract class QueuePairOwner implements AsyncDisposable {
  /** The queue pair that moves the data. */
  readonly qp: QueuePair;
  /**
   * The protection domain, in which you allocate regions. Unless you supplied the domain, it closes
   * with the queue pair, and so do its regions.
   */
  readonly pd: ProtectionDomain;

  readonly #hold = new ProcessHold();

  static {
    inspectAsJson(this);
  }

  /** @internal */
  constructor(qp: LinkedQueuePair) {
    this.qp = qp;
    this.pd = qp.pd;
    void qp.closed.then(() => this.#hold.end());
  }

  /** @internal */
  get linked(): LinkedQueuePair {
    return this.qp as LinkedQueuePair;
  }

  /**
   * Resolves when the object has closed, and never rejects. The result is the failure, or undefined
   * if either side closed and no send was lost.
   */
  get closed(): Promise<Error | undefined> {
    return this.qp.closed;
  }

  /**
   * Refuses new work, waits until the `timeout` for the outstanding sends, and then disconnects.
   * Messages still arrive during the wait.
   */
  close(options?: CloseOptions): Promise<void> {
    return this.qp.close(options);
  }

  /** Disconnects without waiting for sends. */
  destroy(error?: Error): void {
    this.qp.destroy(error);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  abstract toJSON(): Summary;

  /** Keeps the process alive while this object is open, which is the default. */
  ref(): this {
    this.#hold.set(true);
    return this;
  }

  /** Lets the process exit while this object is open. */
  unref(): this {
    this.#hold.set(false);
    return this;
  }
}
