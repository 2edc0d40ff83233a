import { ProcessHold } from '../core/process-hold';
import type { CloseOptions } from '../core/resource';
import type { ProtectionDomain } from '../verbs/protection-domain';
import type { QueuePair } from '../verbs/queue-pair';

/** What lives and dies with a queue pair, and keeps the process alive in its place. */
export abstract class QueuePairOwner implements AsyncDisposable {
  readonly qp: QueuePair;
  /** Unless the caller supplied it, this closes with the queue pair, and its regions too. */
  readonly pd: ProtectionDomain;

  readonly #hold = new ProcessHold();

  /** @internal */
  constructor(qp: QueuePair) {
    this.qp = qp;
    this.pd = qp.pd;
    qp.sends.stopHoldingProcess();
    qp.receives.stopHoldingProcess();
    void qp.closed.then(() => this.#hold.end());
  }

  /**
   * Settles after teardown, and never rejects. It gives the failure, or undefined if either side
   * closed it and no send was lost.
   */
  get closed(): Promise<Error | undefined> {
    return this.qp.closed;
  }

  /** Refuses new work, lets sends complete until a deadline, then disconnects. */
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

  ref(): this {
    this.#hold.set(true);
    return this;
  }

  /** Lets the process exit while this is open. */
  unref(): this {
    this.#hold.set(false);
    return this;
  }
}
