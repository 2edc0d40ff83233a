import { RdmaError } from '../core/errors';
import { Resource } from '../core/resource';
import { Deferred, within } from '../core/waiting';
import type { ProtectionDomain } from './protection-domain';

/** What posted work can use. Closing it waits for that work, and at the deadline fails its queues. */
export abstract class HeldResource extends Resource {
  readonly pd: ProtectionDomain;
  /** @internal The operations that use it. */
  holds = 0;

  #onIdle: (() => void) | undefined;
  #stopWaiting: (() => void) | undefined;

  /** @internal */
  constructor(noun: string, pd: ProtectionDomain) {
    super(noun, [pd]);
    this.pd = pd;
  }

  /** @internal */
  dropHold(): void {
    if (--this.holds === 0 && this.#onIdle !== undefined) this.#onIdle();
  }

  /** @internal */
  protected override async windDown(timeout: number): Promise<void> {
    if (this.holds === 0) return;
    const [idle, hurried] = [new Deferred(), new Deferred()];
    this.#onIdle = idle.resolve;
    this.#stopWaiting = hurried.resolve;
    await within(timeout, Promise.race([idle.promise, hurried.promise]));
    if (this.holds > 0) this.pd.failQueuesThatHold(this, this.failure ?? this.#stillInUse(timeout));
    await idle.promise;
  }

  /** @internal */
  protected override hurry(): void {
    this.#stopWaiting?.();
  }

  #stillInUse(timeout: number): RdmaError {
    return new RdmaError(
      'ERR_RDMA_CLOSED',
      `The ${this.noun} was closed while work on this queue still used it after ${timeout} ms.`,
      { hint: 'Wait for its operations, or close the connection, first.' },
    );
  }
}
