import type { Handle } from '../../binding';
import { failedCall, ignore, type RdmaError, rethrowLater } from '../../core/errors';
import { changeHolds } from '../../core/process-hold';
import { onAbort } from '../../core/waiting';
import { type CompletionHandler, Status } from '../api';
import type { Registration } from '../memory/registration';
import { completionError } from './completion-errors';
import type { Operands } from './operands';
import {
  type Completion,
  isProbe,
  type Outcome,
  type Work,
  type WorkDetails,
  WorkState,
} from './work';
import { WorkRing } from './work-ring';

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
  /** Why new work is not permitted. */
  refusal(): Error;
  destroy(error: Error): void;
  /** The device has begun to flush, without saying why. */
  onFlushed(): void;
  /** The device has failed an operation. Returns the error to settle it with. */
  onFailed(error: RdmaError): Error;
  /** A refused chain may be partly in the device, so the owner cannot go on. */
  onPostRefused(thrown: Error): void;
}

/** The operations of a send or receive queue. Each is settled exactly once. */
export abstract class WorkQueue<Owner extends QueueOwner = QueueOwner> extends WorkRing {
  /** Of its queue on the device, once that exists. */
  handle: Handle = 0;
  /** How many are not yet settled. */
  size = 0;
  /** How many the device has completed, and their bytes. */
  completions = 0;
  completedBytes = 0;
  failures = 0;
  declare readonly owner: Owner;
  declare readonly operands: Operands;
  declare readonly depth: number;

  private holdsProcess = true;

  constructor(owner: Owner, operands: Operands, depth: number) {
    super();
    this.owner = owner;
    this.operands = operands;
    this.depth = depth;
  }

  /** Whether the device has let go of every operation, so that failing them is safe. */
  get deviceIsDone(): boolean {
    return this.works.every((work) => work.state !== WorkState.Posted);
  }

  /** Having work keeps the process alive, unless a connection decides that for itself. */
  stopHoldingProcess(): void {
    if (this.holdsProcess && this.size > 0) changeHolds(-1);
    this.holdsProcess = false;
  }

  uses(resource: object): boolean {
    return this.works.some(
      ({ registration, details }) =>
        registration === resource ||
        details?.variant?.target === resource ||
        details?.list?.some((slice) => slice.registration === resource),
    );
  }

  /** Fails all that is left. The device must be done with it, and no new work permitted. */
  flushAll(error: () => Error): void {
    for (const work of this.unsettled()) this.settleFlushed(work, error());
    this.discardWorks();
  }

  /** Records an operation, and keeps its memory registered. The caller gives it its state. */
  protected add(
    opcode: number,
    registration: Registration | undefined,
    offset: number,
    length: number,
  ): Work {
    const work = this.takeWork();
    work.opcode = opcode;
    work.offset = offset;
    work.length = length;
    if (registration !== undefined) {
      work.registration = registration;
      registration.addHold();
    }
    this.countIn();
    return work;
  }

  countIn(): void {
    if (this.size++ === 0 && this.holdsProcess === true) changeHolds(1);
  }

  protected addDetails(work: Work, details: WorkDetails): void {
    work.details = details;
    details.list?.forEach((slice) => slice.registration.addHold());
    details.variant?.target?.addHold();
    if (details.signal === undefined) return;
    details.unwatchSignal = onAbort(details.signal, (error) => {
      details.abortError = error;
      this.abort(work, error);
    });
  }

  /** Nothing takes posted work back from a device, short of destroying its queue pair. */
  protected abort(_work: Work, error: Error): void {
    this.owner.destroy(error);
  }

  /** Ends a Work, unless that has happened. `result` is the error if `status` is not 0. */
  protected settle(
    work: Work,
    status: number,
    result: unknown,
    bytes: number,
    immediate: number,
    opcode: number,
  ): void {
    if (work.state === WorkState.Free) return;
    const { registration, details, outcome } = work;
    if (details !== undefined) this.dropDetails(work, details);
    work.state = WorkState.Free;
    work.outcome = work.registration = undefined;
    registration?.dropHold();
    const abortError = details?.abortError;
    if (abortError === undefined)
      this.report(outcome, work.id, status, result, bytes, immediate, opcode);
    else this.report(outcome, work.id, Status.GENERAL_ERR, abortError, 0, -1, opcode);
  }

  /**
   * The one place where the caller learns how an operation ended. All bookkeeping comes first,
   * since the caller's code may call anything, and nothing that it throws gets past here.
   */
  report(
    outcome: Outcome | undefined,
    id: number,
    status: number,
    result: unknown,
    bytes: number,
    immediate: number,
    opcode: number,
  ): void {
    if (--this.size === 0 && this.holdsProcess === true) changeHolds(-1);
    try {
      if (outcome === undefined)
        this.owner.onCompletion?.(id >>> 0, status, bytes, immediate, opcode);
      else if (status === 0) outcome.resolve(result);
      else outcome.reject(result as Error);
    } catch (error) {
      rethrowLater(error);
    }
  }

  protected settleFailed(work: Work, status: number, error: Error): void {
    if (work.state !== WorkState.Free && !isProbe(work)) this.failures++;
    this.settle(work, status, error, 0, -1, work.opcode);
  }

  protected settleFlushed(work: Work, error: Error): void {
    // The failure is reported once, through `closed`. Its echoes need no handler.
    if (work.details?.abortError === undefined) work.outcome?.promise?.catch(ignore);
    this.settleFailed(work, Status.WR_FLUSH_ERR, error);
  }

  protected dropDetails(work: Work, details: WorkDetails): void {
    work.details = undefined;
    details.list?.forEach((slice) => slice.registration.dropHold());
    details.variant?.target?.dropHold();
    details.unwatchSignal?.();
  }

  protected completeInError(work: Work, completion: Completion): void {
    work.state = WorkState.Flushed;
    if (completion.status === Status.WR_FLUSH_ERR) return this.owner.onFlushed();
    if (isProbe(work) && !this.owner.permits.posting) return;
    const error = completionError(work, completion, this.operands.pd.context.quirks);
    this.settleFailed(work, completion.status, this.owner.onFailed(error));
  }

  protected onPostRefused(syscall: string, code: number): void {
    this.owner.onPostRefused(failedCall(syscall, code));
  }
}
