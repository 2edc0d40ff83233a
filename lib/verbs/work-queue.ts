import { nameOf } from '../binding';
import { failedCall, ignore, rethrowLater } from '../core/errors';
import { plural } from '../core/format';
import { changeHolds } from '../core/process-hold';
import { onAbort } from '../core/waiting';
import { type CompletionHandler, completionError, Opcode, Status } from './completion';
import { Extras, nextGeneration, recycleWork, type Work } from './ledger';
import type { MemorySlice } from './memory-region';
import type { Registration } from './registration';
import { sharedArrays } from './shared-arrays';

/** The queue pair that a queue belongs to. */
export interface QueueOwner {
  readonly handle: number;
  readonly onCompletion: CompletionHandler | undefined;
  explain(thrown: unknown, action: string): Error;
  destroy(error?: Error): void;
  /** The device has begun to flush, without saying why. */
  onFlushed(): void;
}

// One executor for all promises, so that making one allocates no closure.
const captured = {
  resolve: ignore as (value: never) => void,
  reject: ignore as (e: Error) => void,
};
function capture(resolve: (value: never) => void, reject: (error: Error) => void): void {
  captured.resolve = resolve;
  captured.reject = reject;
}

export function promiseOf<T>(work: Work): Promise<T> {
  const promise = new Promise<T>(capture);
  work.promise = promise;
  work.resolve = captured.resolve as (value: unknown) => void;
  work.reject = captured.reject;
  return promise;
}

export function extrasOf(work: Work): Extras {
  return (work.extras ??= new Extras());
}

/** The operations of a send or receive queue, oldest first. Each is settled exactly once. */
export abstract class WorkQueue {
  /** How many are not yet settled. */
  size = 0;

  protected readonly shared = sharedArrays();
  protected first: Work | undefined;
  protected last: Work | undefined;
  /** Posted, and with no completion yet. */
  protected inDevice = 0;
  /** Where the next segment of the batch goes. */
  protected segmentAt = 0;
  #holdsProcess = true;

  constructor(
    protected readonly owner: QueueOwner,
    readonly depth: number,
  ) {}

  /** Whether the device has let go of every operation, so that failing them is safe. */
  get deviceIsDone(): boolean {
    return this.inDevice === 0;
  }

  /** Having work keeps the process alive, unless a connection decides that for itself. */
  stopHoldingProcess(): void {
    if (this.#holdsProcess && this.size > 0) changeHolds(-1);
    this.#holdsProcess = false;
  }

  describeOldest(): string | undefined {
    return this.first && describe(this.first);
  }

  holds(registration: Registration): boolean {
    for (let work = this.first; work !== undefined; work = work.next) {
      const slices = work.extras?.list ?? [work.local];
      if (slices.some((slice) => slice?.registration === registration)) return true;
    }
    return false;
  }

  /** Handles the completion at word `at` of the shared array. */
  complete(work: Work, at: number): void {
    const { words, completion } = this.shared;
    const status = words[at + completion.status];
    this.inDevice--;
    if (status === 0) return this.succeed(work, at);
    work.generation = -1;
    // A flushed operation waits for teardown, by when the failure behind it is known.
    if (status === Status.WR_FLUSH_ERR) return this.owner.onFlushed();
    const vendorError = words[at + completion.vendorError] >>> 0;
    const error = completionError(describe(work), work.opcode, status, vendorError);
    this.owner.destroy(error);
    this.fail(work, status, error);
  }

  /** Fails all that is left, once the device cannot touch it. */
  failAll(error: Error): void {
    this.inDevice = 0;
    while (this.first !== undefined) {
      // The failure is reported once, through `closed`. Its echoes need no handler.
      if (this.first.extras?.abortError === undefined) this.first.promise?.catch(ignore);
      this.fail(this.first, Status.WR_FLUSH_ERR, error);
    }
  }

  /** Nothing takes posted work back from a device, short of destroying its queue pair. */
  watch(work: Work, signal: AbortSignal): void {
    const extras = extrasOf(work);
    extras.unwatchSignal = onAbort(signal, (error) => {
      if (work.generation === 0) return this.fail(work, Status.WR_FLUSH_ERR, error);
      extras.abortError = error;
      this.owner.destroy(error);
    });
  }

  protected abstract succeed(work: Work, at: number): void;

  /** Called just before the work leaves the queue. */
  protected abstract onRemove(work: Work): void;

  protected append(work: Work): void {
    const { last } = this;
    work.queue = this;
    work.previous = last;
    work.next = undefined;
    if (last === undefined) this.first = work;
    else last.next = work;
    this.last = work;
    if (this.size++ === 0 && this.#holdsProcess) changeHolds(1);
    if (work.local !== undefined) work.local.registration.holds++;
    else work.extras?.list?.forEach((slice) => slice.registration.holds++);
  }

  #remove(work: Work): void {
    this.onRemove(work);
    const { previous, next, extras } = work;
    if (previous === undefined) this.first = next;
    else previous.next = next;
    if (next === undefined) this.last = previous;
    else next.previous = previous;
    if (--this.size === 0 && this.#holdsProcess) changeHolds(-1);
    work.local?.registration.dropHold();
    if (extras !== undefined) {
      extras.list?.forEach((slice) => slice.registration.dropHold());
      extras.unwatchSignal?.();
      work.extras = undefined;
    }
    recycleWork(work);
  }

  /** Settles work that has a promise. */
  protected fulfil(work: Work, value: unknown): void {
    const { resolve, extras } = work;
    if (extras?.abortError !== undefined) return this.fail(work, 0, extras.abortError);
    work.promise = work.resolve = work.reject = undefined;
    this.#remove(work);
    resolve!(value);
  }

  /** Settles work that has none. */
  protected report(work: Work, status: number, bytes: number, imm: number, opcode: number): void {
    const { id } = work;
    const handler = work.extras?.consumer ?? this.owner.onCompletion;
    this.#remove(work);
    try {
      handler?.(id >>> 0, status, bytes, imm, opcode);
    } catch (error) {
      rethrowLater(error);
    }
  }

  protected fail(work: Work, status: number, error: Error): void {
    const { reject, extras } = work;
    if (reject === undefined) return this.report(work, status, 0, -1, work.opcode);
    work.promise = work.resolve = work.reject = undefined;
    this.#remove(work);
    reject(extras?.abortError ?? error);
  }

  /** Writes the identity and the segments of the request at word `at`. */
  protected encode(work: Work, at: number): void {
    const { words, request } = this.shared;
    const { local, opcode } = work;
    words[at + request.slot] = work.slot;
    words[at + request.generation] = work.generation = nextGeneration();
    this.inDevice++;
    // Some NICs read a length of 0 as 2 GiB, yet siw refuses a receive with no segment.
    let count = 0;
    if (local !== undefined) {
      if (work.length > 0 || opcode === Opcode.RECV) {
        this.#encodeSegment(local, work.offset, work.length, opcode);
        count = 1;
      }
    } else if (work.extras?.list !== undefined) {
      for (const slice of work.extras.list) this.#encodeSegment(slice, 0, slice.length, opcode);
      count = work.extras.list.length;
    }
    words[at + request.segmentCount] = count;
  }

  #encodeSegment(slice: MemorySlice, offset: number, length: number, opcode: number): void {
    const { words, doubles, segment } = this.shared;
    const { registration } = slice;
    const at = this.segmentAt;
    words[at + segment.region] =
      opcode === Opcode.READ ? registration.sinkHandle : registration.handle;
    words[at + segment.length] = length;
    doubles[(at + segment.offset) >> 1] = slice.start + offset;
    this.segmentAt = at + segment.stride;
  }

  /** A refused chain may be partly in the device, so the queue pair cannot go on. */
  protected refused(syscall: string, code: number): void {
    this.owner.destroy(this.owner.explain(failedCall(syscall, code), 'post to the queue pair'));
  }
}

function describe({ opcode, length, remote, remoteOffset }: Work): string {
  const name = opcode === Opcode.RECV ? 'receive' : nameOf(Opcode, opcode)!.toLowerCase();
  const operation = `${name} of ${plural(length, 'byte')}`;
  if (remote === undefined) return operation;
  const address = (remote.address + BigInt(remoteOffset)).toString(16);
  return `${operation} at address 0x${address} with rkey 0x${remote.rkey.toString(16)}`;
}
