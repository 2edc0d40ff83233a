import { Control } from '../../binding/layouts';
import type { Linked } from '../../core/linked-list';
import type { Abortable, AbortWatch } from '../../core/waiting';
import type { RemoteRegion } from '../api';
import type { HeldResource } from '../memory/held-resource';
import type { MemorySlice } from '../memory/memory-region';
import type { Registration } from '../memory/registration';
import type { Described } from './completion-errors';
import type { Outcome } from './outcome';
import type { RangeTable } from './ranges';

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
  /** One work request for each range. */
  | { kind: 'ranges'; table: RangeTable; target?: undefined }
  /** The library's own. It counts in no statistics, and its loss is no failure. */
  | { kind: 'probe'; target?: undefined };

export interface SendOwner {
  abort(work: SendWork, error: Error): void;
}

/** An operation that needs more than its record in the ring: it has a promise, or must wait. */
export class SendWork implements Abortable, Linked<SendWork> {
  declare readonly queue: SendOwner;
  /** The `Opcode` that it completes with, and the flags of `Control`. */
  declare control: number;
  declare outcome: Outcome | undefined;
  /** The caller's uint32, as an int32. */
  id = 0;
  /** The memory that it uses, unless it has none or a list. */
  registration: Registration | undefined;
  offset = 0;
  /** In all. */
  length = 0;
  /** Two or more slices. */
  list: MemorySlice[] | undefined;
  remote: RemoteRegion | undefined;
  remoteOffset = 0;
  immediate = 0;
  variant: Variant | undefined;
  /** Bytes that wait for room in the copy ring. */
  copy: Uint8Array | undefined;
  /** Its end in the copy ring, or 0. */
  copyEnd = 0;
  /** How many records it has in the ring, and the sequence number of the latest. */
  records = 0;
  sequence = 0;
  watch: AbortWatch | undefined;
  /** It rejects with this, whatever else the device reports. */
  failure: Error | undefined;
  /** Its neighbours in the backlog. */
  next: SendWork | undefined;
  previous: SendWork | undefined;

  constructor(queue: SendOwner, opcode: number, outcome: Outcome | undefined) {
    this.queue = queue;
    this.control = opcode;
    this.outcome = outcome;
  }

  get isProbe(): boolean {
    return this.variant?.kind === 'probe';
  }

  get described(): Described {
    const { length, remote, remoteOffset } = this;
    const opcode = this.control & Control.OpcodeMask;
    if (remote === undefined) return { opcode, length };
    const address = remote.address + BigInt(remoteOffset);
    return { opcode, length, remote: { address, rkey: remote.rkey } };
  }

  onAbort(error: Error): void {
    this.failure = error;
    this.queue.abort(this, error);
  }

  uses(resource: object): boolean {
    return (
      this.registration === resource ||
      this.variant?.target === resource ||
      (this.list?.some((slice) => slice.registration === resource) ?? false)
    );
  }

  addHolds(): void {
    this.registration?.addHold();
    this.list?.forEach((slice) => slice.registration.addHold());
    this.variant?.target?.addHold();
  }

  dropHolds(): void {
    this.registration?.dropHold();
    this.list?.forEach((slice) => slice.registration.dropHold());
    this.variant?.target?.dropHold();
  }
}
