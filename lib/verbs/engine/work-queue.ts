import type { Handle } from '../../binding';
import { failedCall, type RdmaError, rethrowLater } from '../../core/errors';
import { changeHolds } from '../../core/process-hold';
import type { CompletionHandler } from '../api';
import type { Operands } from './operands';
import type { Outcome } from './outcome';

/** What the state of a queue's owner allows. */
export interface Permits {
  /** Whether the caller may start sends. */
  readonly sends: boolean;
  /** Whether the sends that were started go to the device. */
  readonly posting: boolean;
  /** Whether the caller may post receives. */
  readonly receives: boolean;
  /** Whether the library's own buffers are posted again. */
  readonly reposting: boolean;
}

/** All that a queue knows of the queue pair, or shared receive queue, that it belongs to. */
export interface QueueOwner {
  readonly permits: Permits;
  readonly onCompletion: CompletionHandler | undefined;
  /** Returns the error that says why new work is not permitted. */
  refusal(): Error;
  destroy(error: Error): void;
  /** Called when the device has begun to flush work without saying why. */
  onFlushed(): void;
  /**
   * Called when the device has failed an operation. Returns the error to settle that operation
   * with.
   */
  onFailed(error: RdmaError): Error;
  /**
   * Called when the device has refused a chain. Part of the chain may be in the device, so the
   * owner cannot go on.
   */
  onPostRefused(thrown: Error): void;
}

/** The operations of a send or receive queue. Each is settled exactly once. */
export abstract class WorkQueue<Owner extends QueueOwner = QueueOwner> {
  /** The handle of the device's queue, once that queue exists. */
  handle: Handle = 0;
  /** How many operations the device has completed, and their bytes. */
  completions = 0;
  completedBytes = 0;
  failures = 0;
  /** How many unsettled operations are the library's own, which the caller's counts leave out. */
  hidden = 0;
  declare readonly owner: Owner;
  declare readonly operands: Operands;
  declare readonly depth: number;

  private holdsProcess = true;
  private isBusy = false;

  constructor(owner: Owner, operands: Operands, depth: number) {
    this.owner = owner;
    this.operands = operands;
    this.depth = depth;
  }

  /** Whether the device has let go of every operation, so that failing them is safe. */
  abstract get deviceIsDone(): boolean;

  abstract uses(resource: object): boolean;

  /**
   * Fails every operation that is left. The device must have finished with them, and no new work
   * may be permitted.
   */
  abstract flushAll(error: () => Error): void;

  /**
   * Stops outstanding work from keeping the process alive, for a connection that decides that for
   * itself.
   */
  stopHoldingProcess(): void {
    if (this.holdsProcess && this.isBusy) changeHolds(-1);
    this.holdsProcess = false;
  }

  protected setBusy(isBusy: boolean): void {
    if (isBusy === this.isBusy) return;
    this.isBusy = isBusy;
    if (this.holdsProcess === true) changeHolds(isBusy ? 1 : -1);
  }

  /**
   * The only place where the caller learns how an operation ended. All bookkeeping must be done
   * first, because the caller's code may call anything. An exception from that code is rethrown
   * later.
   */
  protected report(
    outcome: Outcome | undefined,
    id: number,
    status: number,
    result: unknown,
    bytes: number,
    immediate: number,
    opcode: number,
  ): void {
    try {
      if (outcome === undefined) {
        this.owner.onCompletion?.(id >>> 0, status, bytes, immediate, opcode);
      } else if (status === 0) outcome.resolve(result);
      else outcome.reject(result as Error);
    } catch (error) {
      rethrowLater(error);
    }
  }

  protected onPostRefused(syscall: string, code: number): void {
    this.owner.onPostRefused(failedCall(syscall, code));
  }
}
