import { nameOf } from '../binding';
import { failedCall, ignore, rethrowLater } from '../core/errors';
import { plural } from '../core/format';
import { changeHolds } from '../core/process-hold';
import { onAbort } from '../core/waiting';
import { type CompletionHandler, completionError, Opcode, Status } from './completion';
import {
  discardWork,
  Extras,
  nextGeneration,
  oldestFirst,
  type Operation,
  type Outcome,
  type Request,
  Work,
} from './ledger';
import type { HeldResource } from './held-resource';
import type { MemorySlice } from './memory-region';
import type { Registration } from './registration';
import { sharedArrays } from './shared-arrays';

const shared = sharedArrays();
const { READ } = Opcode;

/** The queue pair that a queue belongs to. */
export interface QueueOwner {
  readonly handle: number;
  readonly onCompletion: CompletionHandler | undefined;
  explain(thrown: unknown, action: string): Error;
  destroy(error?: Error): void;
  /** The device has begun to flush, without saying why. */
  onFlushed(): void;
}

export function newOutcome(): Outcome {
  let resolve!: Outcome['resolve'], reject!: Outcome['reject'];
  const promise = new Promise((onSuccess, onFailure) => {
    resolve = onSuccess;
    reject = onFailure;
  });
  return { promise, resolve, reject };
}

export function promiseOf<T>(operation: Operation): Promise<T> {
  return (operation.outcome = newOutcome()).promise as Promise<T>;
}

export function extrasOf(operation: Operation): Extras {
  return (operation.extras ??= new Extras());
}

/** Gives a Work a new generation, and writes its identity into the request at word `at`. */
export function identify(at: number, work: Work): Work {
  const { words, request } = shared;
  words[at + request.slot] = work.slot;
  words[at + request.generation] = work.generation = nextGeneration();
  return work;
}

/** Writes the segment at word `at`. */
export function encodeSegment(
  at: number,
  opcode: number,
  slice: MemorySlice,
  offset: number,
  length: number,
): void {
  const { words, doubles, segment } = shared;
  const { registration } = slice;
  words[at + segment.region] = opcode === READ ? registration.sinkHandle : registration.handle;
  words[at + segment.length] = length;
  doubles[(at + segment.offset) >> 1] = slice.start + offset;
}

/** The operations of a send or receive queue. Each is settled exactly once. */
export abstract class WorkQueue {
  /** How many are not yet settled. */
  size = 0;
  /** How many the device has completed, and their bytes. */
  completions = 0;
  completedBytes = 0;
  failures = 0;
  declare readonly depth: number;

  declare protected readonly owner: QueueOwner;
  /** How many segments of scatter/gather lists the batch being built has. */
  protected listedSegments = 0;
  private holdsProcess = true;
  private readonly works: Work[] = [];
  private newest: Work | undefined;

  constructor(owner: QueueOwner, depth: number) {
    this.owner = owner;
    this.depth = depth;
  }

  /** Whether the device has let go of every operation, so that failing them is safe. */
  get deviceIsDone(): boolean {
    return this.works.every((work) => work.generation <= 0);
  }

  /** Having work keeps the process alive, unless a connection decides that for itself. */
  stopHoldingProcess(): void {
    if (this.holdsProcess && this.size > 0) changeHolds(-1);
    this.holdsProcess = false;
  }

  /** Undefined if the caller has no work left. */
  describeOldest(): string | undefined {
    const oldest = this.unsettled().find((each) => each.extras?.isProbe !== true);
    return oldest && describe(oldest);
  }

  holds(resource: HeldResource): boolean {
    return this.unsettled().some(
      (each) =>
        each.extras?.held === resource ||
        (each.extras?.list ?? [each]).some((user) => user.registration === resource),
    );
  }

  /** Handles the completion at word `at` of the shared array. */
  abstract complete(work: Work, at: number): void;

  /** Fails all that is left, once the device cannot touch it. */
  failAll(error: Error): void {
    for (const operation of this.unsettled()) {
      // The failure is reported once, through `closed`. Its echoes need no handler.
      if (operation.extras?.abortError === undefined) operation.outcome?.promise.catch(ignore);
      this.fail(operation, Status.WR_FLUSH_ERR, error);
    }
    this.works.splice(0).forEach(discardWork);
    this.newest = undefined;
  }

  /** Nothing takes posted work back from a device, short of destroying its queue pair. */
  watch(request: Request, signal: AbortSignal): void {
    const extras = extrasOf(request);
    extras.unwatchSignal = onAbort(signal, (error) => {
      extras.abortError = error;
      if (!this.withdraw(request, error)) this.owner.destroy(error);
    });
  }

  /** Fails a request if it still waits in software. */
  protected abstract withdraw(request: Request, error: Error): boolean;

  /** Oldest first. */
  protected unsettled(): Operation[] {
    return this.works.filter((work) => work.generation !== 0).sort(oldestFirst);
  }

  countIn(): void {
    if (this.size++ === 0 && this.holdsProcess === true) changeHolds(1);
  }

  protected countOut(): void {
    if (--this.size === 0 && this.holdsProcess === true) changeHolds(-1);
  }

  /** Counts a new operation, and keeps its memory registered. */
  protected admit(registration: Registration | undefined): void {
    this.countIn();
    if (registration !== undefined) registration.holds++;
  }

  protected admitRequest(request: Request): void {
    this.admit((request.registration = request.local?.registration));
    request.extras?.list?.forEach((slice) => slice.registration.holds++);
    if (request.extras?.held !== undefined) request.extras.held.holds++;
  }

  /** The caller gives it its generation. */
  takeWork(opcode: number, registration: Registration | undefined, length: number): Work {
    let work = this.newest?.following;
    if (work === undefined || work.generation !== 0) work = this.findSpareWork();
    this.newest = work;
    work.opcode = opcode;
    work.registration = registration;
    work.length = length;
    return work;
  }

  /** The ring grows to the queue's depth. Only completions out of order make it search. */
  private findSpareWork(): Work {
    const { newest } = this;
    if (newest !== undefined && this.works.length >= this.depth) {
      for (let work = newest.following; work !== newest; work = work.following) {
        if (work.generation === 0) return work;
      }
      return newest;
    }
    const work = new Work(this);
    if (newest !== undefined) [work.following, newest.following] = [newest.following, work];
    this.works.push(work);
    return work;
  }

  protected adopt(work: Work, { outcome, extras }: Request): void {
    work.outcome = outcome;
    work.extras = extras;
  }

  protected appendSegment(
    opcode: number,
    slice: MemorySlice,
    offset: number,
    length: number,
  ): void {
    const { start, stride } = shared.segment;
    encodeSegment(start + this.listedSegments++ * stride, opcode, slice, offset, length);
  }

  /** Returns the bits that the list adds to its request's control word. */
  protected appendList(opcode: number, list: MemorySlice[]): number {
    for (const slice of list) this.appendSegment(opcode, slice, 0, slice.length);
    return list.length << shared.shift.segments;
  }

  /** Ends the queue's part in a Work that is about to be settled. */
  protected retire(work: Work): void {
    this.letGo(work);
    work.generation = 0;
  }

  protected letGo(operation: Operation): void {
    this.countOut();
    if (operation.registration !== undefined) {
      operation.registration.dropHold();
      operation.registration = undefined;
    }
    if (operation.extras !== undefined) this.releaseExtras(operation);
  }

  protected releaseExtras(operation: Operation): void {
    operation.extras!.list?.forEach((slice) => slice.registration.dropHold());
    operation.extras!.held?.dropHold();
    operation.extras!.unwatchSignal?.();
    operation.extras = undefined;
  }

  /** Settles successful work that has a promise. */
  protected fulfil(work: Work, value: unknown): void {
    const { outcome, extras } = work;
    if (extras?.abortError !== undefined) return this.fail(work, 0, extras.abortError);
    work.outcome = undefined;
    this.retire(work);
    outcome!.resolve(value);
  }

  /** Settles successful work that has none. */
  protected report(work: Work, bytes: number, immediate: number, opcode: number): void {
    const handler = work.extras?.consumer ?? this.owner.onCompletion;
    this.retire(work);
    try {
      handler?.(work.id >>> 0, 0, bytes, immediate, opcode);
    } catch (error) {
      rethrowLater(error);
    }
  }

  protected fail(operation: Operation, status: number, error: Error): void {
    const { id, opcode, outcome, extras } = operation;
    operation.outcome = undefined;
    if (extras?.isProbe !== true) this.failures++;
    if (operation instanceof Work) this.retire(operation);
    else this.letGo(operation);
    if (outcome !== undefined) return outcome.reject(extras?.abortError ?? error);
    try {
      (extras?.consumer ?? this.owner.onCompletion)?.(id >>> 0, status, 0, -1, opcode);
    } catch (thrown) {
      rethrowLater(thrown);
    }
  }

  protected completeInError(work: Work, at: number): void {
    const { words, completion } = shared;
    const status = words[at + completion.status];
    work.generation = -work.generation;
    // A flushed operation waits for teardown, by when the failure behind it is known.
    if (status === Status.WR_FLUSH_ERR) return this.owner.onFlushed();
    const vendorError = words[at + completion.vendorError] >>> 0;
    const error = completionError(describe(work), work.opcode, status, vendorError);
    this.owner.destroy(error);
    this.fail(work, status, error);
  }

  /** A refused chain may be partly in the device, so the queue pair cannot go on. */
  protected refused(syscall: string, code: number): void {
    this.owner.destroy(this.owner.explain(failedCall(syscall, code), 'post to the queue pair'));
  }
}

function describe({ opcode, length, remote, remoteOffset }: Operation): string {
  const name =
    opcode === Opcode.RECV ? 'receive' : nameOf(Opcode, opcode)!.toLowerCase().replace('_', '-');
  const operation = `${name} of ${plural(length, 'byte')}`;
  if (remote === undefined) return operation;
  const address = (remote.address + BigInt(remoteOffset)).toString(16);
  return `${operation} at address 0x${address} with rkey 0x${remote.rkey.toString(16)}`;
}
