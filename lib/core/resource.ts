import { EventEmitter } from 'node:events';
import { type Handle, isNativeError } from '../binding';
import { duration, options, wrongType } from './arguments';
import { channels } from './diagnostics';
import {
  errno,
  hasCode,
  ignore,
  RdmaError,
  type RdmaErrorCode,
  rethrowLater,
  systemError,
} from './errors';
import { native } from './native';
import { now, queueMicrotask } from './realm';
import { errorField, inspectAsJson, type Summary } from './summary';
import { isError } from './thrown';
import {
  AbortError,
  after,
  checkSignal,
  type Deadline,
  deadlineIn,
  Deferred,
  NEVER,
  onAbort,
} from './waiting';

/** @internal */
const DEFAULT_CLOSE_TIMEOUT = 5000;

export interface CloseOptions {
  /**
   * Milliseconds to wait for outstanding work before failing it. Default 5,000. If the resource or
   * its parents are closed several times, the earliest deadline applies.
   */
  timeout?: number;
  /**
   * Ends the wait when it fires. The resource is then destroyed, and `close()` rejects with an
   * `AbortError`.
   */
  signal?: AbortSignal;
}

/** @internal */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- event maps have no common type
export type AnyResource = Resource<any>;

const DESTROYED: Deadline = { at: -Infinity, timeout: 0 };

/** The open resources that have no parent. Every other open resource is reachable from them. */
const roots = new Set<AnyResource>();

function staleError(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_STALE_CONTEXT',
    'This RDMA object is stale: it was opened before the process forked or changed its user or groups.',
    { hint: 'Call openDevice, listen or connect again, or drop privileges before the first use.' },
  );
}

/** @internal Destroys the resources that a fork or a change of credentials has made useless. */
export function destroyStaleResources(): void {
  for (const root of roots) if (root.isStale()) root.destroy(staleError());
}

/**
 * A node of the ownership tree. A child keeps its parents open, and closing a parent closes its
 * children first. Closing works in every state, any number of times.
 */
export abstract class Resource<
  Events extends Record<keyof Events, unknown[]> = Record<never, never>,
>
  extends EventEmitter<Events>
  implements AsyncDisposable
{
  readonly #noun: string;
  readonly #parents: readonly AnyResource[];
  readonly #children = new Set<AnyResource>();
  readonly #closed = new Deferred<Error | undefined>();
  #handle: Handle = 0;
  #phase: 'open' | 'closing' | 'closed' = 'open';
  #deadline = NEVER;
  #failure: Error | undefined;
  #closesWhenUnused = false;
  #lastCall: Promise<unknown> = Promise.resolve();
  #onChildless: (() => void) | undefined;
  #restartTimer: (() => void) | undefined;

  static {
    inspectAsJson(this);
  }

  /** @internal `noun` is the resource's name in error messages. */
  constructor(noun: string, parents: readonly AnyResource[]) {
    super();
    this.#noun = noun;
    this.#parents = [...new Set(parents)];
    for (const parent of parents) parent.#children.add(this);
    if (parents.length === 0) roots.add(this);
    if (channels.open.hasSubscribers) {
      // Publishing waits until the subclass's constructor has finished.
      queueMicrotask(() => channels.open.publish({ kind: noun, resource: this }));
    }
  }

  /**
   * Resolves when the resource has closed, with the failure that closed it or an error about the
   * work that closing cut off. It never rejects.
   */
  get closed(): Promise<Error | undefined> {
    return this.#closed.promise;
  }

  /**
   * Closes the resource. The resource refuses new work, waits until the `timeout` for its
   * outstanding work, and then frees what it holds.
   */
  async close(closeOptions?: CloseOptions): Promise<void> {
    const given = options('options', closeOptions, ['timeout', 'signal']);
    const signal = checkSignal(given.signal);
    this.startClosing(deadlineIn(duration('timeout', given.timeout, DEFAULT_CLOSE_TIMEOUT)));
    await new Promise((resolve, reject) => {
      const abort = (error: AbortError): void => {
        this.destroy(error);
        reject(error);
      };
      if (signal?.aborted) abort(new AbortError(signal));
      else void this.closed.then(resolve).finally(onAbort(signal, abort));
    });
  }

  /**
   * Closes the resource without waiting for its outstanding work. `error` becomes the result of
   * `closed`.
   */
  destroy(error?: Error): void {
    if (error !== undefined && !isError(error)) throw wrongType('error', 'an Error', error);
    if (this.#phase === 'closed') return;
    this.noteFailure(error);
    if (this.isDestroyed) return;
    const wasOpen = this.isOpen;
    const openChildren = this.#openChildren;
    this.#phase = 'closing';
    this.#deadline = DESTROYED;
    for (const child of [...this.#children]) child.destroy(error);
    if (wasOpen) void this.#tearDown(openChildren);
    else this.#applyDeadline();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /**
   * Returns the resource's state, its peer and its outstanding work, which is also what
   * `console.log` prints. The result is for logs, and its keys may change between releases.
   */
  toJSON(): Summary {
    return { state: this.#phase, ...errorField(this.#failure) };
  }

  /**
   * @internal The handle is 0 until the native object exists, and again once that object is
   * released.
   */
  get handle(): Handle {
    return this.#handle;
  }

  /** @internal */
  protected set handle(handle: Handle) {
    this.#handle = handle;
  }

  /** @internal The first thing that went wrong. */
  get failure(): Error | undefined {
    return this.#failure;
  }

  /** @internal */
  get isOpen(): boolean {
    return this.#phase === 'open';
  }

  /** @internal */
  get isClosed(): boolean {
    return this.#phase === 'closed';
  }

  /** @internal Whether the resource is closing without waiting for any work. */
  get isDestroyed(): boolean {
    return this.#deadline === DESTROYED;
  }

  /** @internal */
  get noun(): string {
    return this.#noun;
  }

  /** @internal The earliest deadline that any close has set. */
  protected get deadline(): Deadline {
    return this.#deadline;
  }

  /** @internal */
  get closesWhenUnused(): boolean {
    return this.#closesWhenUnused;
  }

  /** @internal Makes the resource close by itself when its last child has gone. */
  closeWhenUnused(): void {
    this.#closesWhenUnused = true;
  }

  /** @internal */
  async closeIfUnused(): Promise<void> {
    if (this.#closesWhenUnused && this.isOpen && this.#children.size === 0) await this.close();
  }

  /**
   * @internal Begins to close. If the resource is closing already, the call can only bring the
   * deadline forward.
   */
  startClosing(deadline: Deadline): void {
    if (this.isOpen) {
      this.#phase = 'closing';
      this.#deadline = deadline;
      void this.#tearDown(this.#openChildren);
    } else if (deadline.at < this.#deadline.at) {
      this.#deadline = deadline;
      this.#applyDeadline();
    }
  }

  /** @internal Records why the resource failed. Only the first failure is kept. */
  protected noteFailure(error: Error | undefined): void {
    if (error === undefined || this.#failure !== undefined) return;
    this.#failure = error;
    this.publishError(error);
  }

  /**
   * @internal Publishes in a microtask, because a subscriber could call back into half-updated
   * state.
   */
  protected publishError(error: Error): void {
    if (!channels.error.hasSubscribers) return;
    queueMicrotask(() => channels.error.publish({ kind: this.#noun, resource: this, error }));
  }

  /**
   * @internal Whether a fork or a change of credentials has made the resource useless. Asking costs
   * a system call.
   */
  isStale(): boolean {
    if (this.#parents.length > 0) return this.#parents[0].isStale();
    return this.#handle !== 0 && native().isStale(this.#handle);
  }

  /**
   * @internal Throws if the resource is closed or stale. The check is too slow for the data path.
   */
  assertUsable(): void {
    if (this.isOpen && this.isStale()) destroyStaleResources();
    if (!this.isOpen) throw this.closedError();
  }

  /** @internal The error for using this resource now that it is closed. */
  closedError(cause = this.#failure): RdmaError {
    if (hasCode(cause, 'ERR_RDMA_STALE_CONTEXT')) return staleError();
    const why = cause === undefined ? '.' : `: ${cause.message}`;
    return new RdmaError('ERR_RDMA_CLOSED', `The ${this.#noun} is closed${why}`, { cause });
  }

  /**
   * @internal Turns the failure of a native call on this resource into an error. If the failure
   * shows staleness, the stale resources are destroyed.
   */
  explain(thrown: unknown, action: string, code?: RdmaErrorCode, hint?: string): Error {
    const refusal = isNativeError(thrown) ? thrown.errno : undefined;
    if (refusal === errno.ESTALE || (refusal === errno.EACCES && this.isStale())) {
      destroyStaleResources();
      return staleError();
    }
    return systemError(thrown, action, code, hint);
  }

  /** @internal Makes a native call off the data path. */
  call<T>(action: string, nativeCall: () => T): T {
    this.assertUsable();
    try {
      return nativeCall();
    } catch (thrown) {
      throw this.explain(thrown, action);
    }
  }

  /** @internal Runs blocking calls one after another. Teardown waits for them. */
  serially<T>(call: () => Promise<T>): Promise<T> {
    const result = this.#lastCall.then(call);
    this.#lastCall = result.catch(ignore);
    return result;
  }

  /**
   * @internal Takes ownership of the native object that `create` makes. If `create` fails, the
   * resource is closed.
   */
  async adoptHandle(
    create: () => Promise<Handle>,
    explain: (thrown: unknown) => Error,
  ): Promise<void> {
    try {
      await this.serially(async () => (this.#handle = await create()));
    } catch (thrown) {
      const error = explain(thrown);
      await this.close();
      throw error;
    }
    if (!this.isOpen) throw this.#parents[0].closedError();
  }

  /** @internal */
  protected get callsFinished(): Promise<unknown> {
    return this.#lastCall;
  }

  /** @internal Emits without letting a listener's exception unwind the caller. */
  protected emitSafely<Name extends keyof Events>(name: Name, ...values: Events[Name]): void {
    try {
      (this as EventEmitter).emit(name as string, ...values);
    } catch (error) {
      rethrowLater(error);
    }
  }

  /** @internal Waits for `promise` until the deadline, which can come forward meanwhile. */
  protected untilDeadline(promise: Promise<unknown>): Promise<void> {
    return new Promise((resolve) => {
      let cancelTimer = ignore;
      const finish = (): void => {
        cancelTimer();
        if (this.#restartTimer === startTimer) this.#restartTimer = undefined;
        resolve();
      };
      const startTimer = (): void => {
        cancelTimer();
        if (this.isDestroyed) finish();
        else cancelTimer = after(Math.max(this.#deadline.at - now(), 0), finish);
      };
      this.#restartTimer = startTimer;
      startTimer();
      promise.then(finish, finish);
    });
  }

  /** @internal The first step of closing, entered synchronously. It must not throw. */
  protected windDown(): Promise<void> | void {
    for (const child of [...this.#children]) child.startClosing(this.#deadline);
  }

  /** @internal Called when `destroy()` or another close shortens a close that is under way. */
  protected onEarlierDeadline(): void {}

  /** @internal Runs when no child is left. */
  protected async release(): Promise<void> {
    const handle = this.#handle;
    this.#handle = 0;
    if (handle !== 0) await native().release(handle);
  }

  /** @internal Runs when the parents are free to close. It must not throw. */
  protected afterRelease(): Promise<unknown> | void {}

  #applyDeadline(): void {
    this.#restartTimer?.();
    // The children that are still open get the deadline when `windDown` closes them.
    for (const child of [...this.#children]) if (!child.isOpen) child.startClosing(this.#deadline);
    this.onEarlierDeadline();
  }

  get #openChildren(): AnyResource[] {
    return [...this.#children].filter((child) => child.isOpen);
  }

  /**
   * `openChildren` close because this resource does, so their lost work counts as this resource's
   * failure.
   */
  async #tearDown(openChildren: AnyResource[]): Promise<void> {
    await this.windDown();
    await this.#lastCall;
    while (this.#children.size > 0) {
      await new Promise<void>((resolve) => (this.#onChildless = resolve));
    }
    for (const child of openChildren) this.#failure ??= child.#failure;
    roots.delete(this);
    try {
      await this.release();
    } catch (thrown) {
      this.noteFailure(this.explain(thrown, `release the ${this.#noun}`));
    }
    for (const parent of this.#parents) {
      parent.#children.delete(this);
      if (parent.#children.size === 0) parent.#onChildless?.();
    }
    await Promise.all([
      ...this.#parents.map((parent) => parent.closeIfUnused()),
      this.afterRelease(),
    ]);
    this.#phase = 'closed';
    this.#closed.resolve(this.#failure);
    if (channels.close.hasSubscribers) {
      channels.close.publish({ kind: this.#noun, resource: this, error: this.#failure });
    }
  }
}
