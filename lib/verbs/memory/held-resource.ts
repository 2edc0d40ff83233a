import { RdmaError } from '../../core/errors';
import { Resource } from '../../core/resource';
import type { Summary } from '../../core/summary';
import { Deferred } from '../../core/waiting';
import type { ProtectionDomain } from '../protection-domain';

/**
 * A resource that operations can use. Closing waits for those operations, and at the deadline fails
 * their queues.
 */
export abstract class HeldResource extends Resource {
  readonly pd: ProtectionDomain;

  /** How many operations use the resource. */
  #holds = 0;
  #onIdle: (() => void) | undefined;

  constructor(noun: string, pd: ProtectionDomain, owner?: HeldResource) {
    super(noun, owner === undefined ? [pd] : [pd, owner]);
    this.pd = pd;
  }

  override toJSON(): Summary {
    return { ...super.toJSON(), device: this.pd.context.name, outstanding: this.#holds };
  }

  addHold(): void {
    this.#holds++;
  }

  dropHold(): void {
    if (--this.#holds === 0) this.#onIdle?.();
  }

  protected override async windDown(): Promise<void> {
    void super.windDown();
    if (this.#holds === 0) return;
    const idle = new Deferred();
    this.#onIdle = idle.resolve;
    await this.untilDeadline(idle.promise);
    const error = this.#holds > 0 ? (this.failure ?? this.#stillInUse()) : undefined;
    if (error !== undefined && this.pd.failQueuesThatUse(this, error)) this.noteFailure(error);
    await idle.promise;
  }

  #stillInUse(): RdmaError {
    return new RdmaError(
      'ERR_RDMA_CLOSED',
      `The ${this.noun} was closed while work on this queue still used it after ${this.deadline.timeout} ms.`,
      { hint: 'Wait for its operations, or close the connection, first.' },
    );
  }
}
