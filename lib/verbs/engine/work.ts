/** The record of one operation, from the call that starts it until it is settled. */
import type { RemoteRegion } from '../api';
import type { HeldResource } from '../memory/held-resource';
import type { MemorySlice } from '../memory/memory-region';
import type { Registration } from '../memory/registration';

export const enum WorkState {
  /** Settled, and ready for the queue's next operation. */
  Free,
  /** In software, where it can still be withdrawn. */
  Waiting,
  Posted,
  /** The device has flushed it. It is settled at teardown, when the reason is known. */
  Flushed,
}

/** Takes the result in place of `onCompletion`: a promise, or a buffer of the library's own. */
export interface Outcome {
  readonly promise?: Promise<unknown>;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/** One young object, because each store of one into a long-lived Work costs a write barrier. */
export function promisedOutcome<T>(): Outcome & { readonly promise: Promise<T> } {
  let resolve!: (value: T) => void, reject!: Outcome['reject'];
  const promise = new Promise<T>((onSuccess, onFailure) => {
    resolve = onSuccess;
    reject = onFailure;
  });
  return { promise, resolve, reject };
}

/** An address handle, which may not be on the device yet. */
export interface Address extends HeldResource {
  readonly ready: Promise<void>;
}

/** What sets an operation apart from a plain send, write or read. `target` stays open for it. */
export type Variant =
  | { kind: 'atomic'; operand: bigint; swap: bigint; target?: undefined }
  | { kind: 'invalidate'; rkey: number; target?: undefined }
  | { kind: 'bind'; access: number; target: HeldResource }
  | { kind: 'datagram'; qpNumber: number; qkey: number; target: Address }
  /** The library's own. It counts in no statistics, and its loss is no failure. */
  | { kind: 'probe'; target?: undefined };

/** What only some operations have, kept apart so that the rest pay nothing for it. */
export class WorkDetails {
  variant: Variant | undefined;
  fence = false;
  solicited = false;
  /** Two or more slices, in place of the Work's own memory. */
  list: MemorySlice[] | undefined;
  /** Bytes that wait for room in the copy ring. */
  copy: Uint8Array | undefined;
  /** Its end in the copy ring, or 0. */
  ringEnd = 0;
  signal: AbortSignal | undefined;
  unwatchSignal: (() => void) | undefined;
  /** It rejects with this, whatever the device reports. */
  abortError: Error | undefined;
}

/** What the device reports of a receive or a failure. */
export interface Completion {
  status: number;
  opcode: number;
  byteLength: number;
  flags: number;
  /** Or the key that was invalidated. */
  immediate: number;
  vendorError: number;
  qpNumber: number;
  sourceQpNumber: number;
  sourceLid: number;
  /** Which of the port's LIDs a datagram was sent to. */
  pathBits: number;
  serviceLevel: number;
}

export interface WorkOwner {
  /** A send of any kind that has succeeded comes without `completion`: its Work says it all. */
  complete(work: Work, completion: Completion | undefined): void;
}

export class Work {
  declare readonly queue: WorkOwner;
  /** Its `wr_id`, with `generation`, which changes with each use. */
  declare readonly slot: number;
  generation = 0;
  state = WorkState.Free;
  /** The `Opcode` that it completes with. */
  opcode = 0;
  /** The caller's uint32, as an int32. */
  id = 0;
  /** The memory that it uses, unless it has none or a list. */
  registration: Registration | undefined;
  offset = 0;
  length = 0;
  remote: RemoteRegion | undefined;
  remoteOffset = 0;
  /** -1 for none. */
  immediate = -1;
  /** Of a receive: how many its queue had posted before it. */
  sequence = 0;
  /** Of a datagram receive: the offset of its header. */
  header = 0;
  outcome: Outcome | undefined;
  details: WorkDetails | undefined;

  constructor(queue: WorkOwner, slot: number, generation: number) {
    this.queue = queue;
    this.slot = slot;
    this.generation = generation;
  }
}

export function isProbe(work: Work): boolean {
  return work.details?.variant?.kind === 'probe';
}
