import { ProcessHold } from './process-hold';
import { type AnyResource, Resource } from './resource';

/** A resource that keeps the process alive until it has closed, unless `unref()` says otherwise. */
export abstract class RefCounted<
  Events extends Record<keyof Events, unknown[]> = Record<never, never>,
> extends Resource<Events> {
  readonly #hold = new ProcessHold();
  #isReferenced = true;

  /** @internal */
  constructor(noun: string, parents: readonly AnyResource[]) {
    super(noun, parents);
    void super.closed.then(() => this.#hold.end());
  }

  /** Keeps the process alive while this resource is open, which is the default. */
  ref(): this {
    this.#isReferenced = true;
    this.updateHold();
    return this;
  }

  /** Lets the process exit while this resource is open. */
  unref(): this {
    this.#isReferenced = false;
    this.updateHold();
    return this;
  }

  /** @internal */
  protected get isReferenced(): boolean {
    return this.#isReferenced;
  }

  /** @internal */
  protected updateHold(holds = this.#isReferenced): void {
    this.#hold.set(holds);
  }
}
