import { Control } from '../../binding/layouts';
import type { Linked } from '../../core/linked-list';
import type { Abortable, AbortWatch } from '../../core/waiting';
import type { RemoteRegion } from '../api';
import type { HeldResource } from '../memory/held-resource';
import type { Block } from '../memory/lease';
import { type Held, heldBy, type MemorySlice } from '../memory/memory-region';
import type { Registration } from '../memory/registration';
import type { Described } from './completion-errors';
import type { Outcome } from './outcome';
import type { RangeTable } from './ranges';

/** An address handle, which may not be on the device yet. */
export interface Address extends HeldResource {
  readonly ready: Promise<void>;
}

/**
 * What sets an operation apart from a plain send, write or read. `target` stays open until the
 * operation has settled.
 */
export type Variant =
  | { kind: 'atomic'; operand: bigint; swap: bigint; target?: undefined }
  | { kind: 'invalidate'; rkey: number; target?: undefined }
  | { kind: 'bind'; access: number; target: HeldResource }
  | { kind: 'datagram'; qpNumber: number; qkey: number; target: Address }
  /** One work request for each range. */
  | { kind: 'ranges'; table: RangeTable; target?: undefined };

export interface SendOwner {
  abort(work: SendWork, error: Error): void;
}

/**
 * An operation that needs more than a record in the ring, because it has a promise or must wait.
 */
export class SendWork implements Abortable, Linked<SendWork> {
  declare readonly queue: SendOwner;
  /** The `Opcode` that the operation completes with, and the flags of `Control`. */
  declare control: number;
  declare outcome: Outcome | undefined;
  /** The caller's uint32, as an int32. */
  declare id: number;
  /** The operation's memory. Undefined if the operation has no memory, or has a list. */
  declare registration: Registration | undefined;
  /** The pool's block, if that memory belongs to a pool. */
  declare block: Block | undefined;
  declare offset: number;
  /** The total number of bytes. */
  declare length: number;
  /** The slices, if there are two or more. */
  declare list: MemorySlice[] | undefined;
  declare remote: RemoteRegion | undefined;
  declare remoteOffset: number;
  declare immediate: number;
  declare variant: Variant | undefined;
  /** Bytes that wait for room in the copy ring. */
  declare copy: Uint8Array | undefined;
  /** Where the operation's bytes end in the copy ring, or 0 if they are not there. */
  declare copyEnd: number;
  /**
   * How many records in the ring name this operation. If there is only one, `sequence` is its
   * number.
   */
  declare records: number;
  declare sequence: number;
  declare watch: AbortWatch | undefined;
  /** The error to reject with, whatever the device reports. */
  declare failure: Error | undefined;
  /** The operation's neighbours in the backlog. */
  declare next: SendWork | undefined;
  declare previous: SendWork | undefined;

  /**
   * The fields are set here, because initializers beside the fields would cost each operation a
   * call.
   */
  constructor(queue: SendOwner, opcode: number, outcome: Outcome | undefined) {
    this.queue = queue;
    this.control = opcode;
    this.outcome = outcome;
    this.id = this.offset = this.length = this.remoteOffset = 0;
    this.immediate = this.copyEnd = this.records = this.sequence = 0;
    this.block = this.registration = this.list = this.remote = this.variant = undefined;
    this.copy = this.watch = this.failure = this.next = this.previous = undefined;
  }

  get described(): Described {
    const { length, remote, remoteOffset } = this;
    const opcode = this.control & Control.OpcodeMask;
    if (remote === undefined) return { opcode, length };
    const address = remote.address + BigInt(remoteOffset);
    return { opcode, length, remote: { address, rkey: remote.rkey }, name: this.outcome?.name };
  }

  onAbort(error: Error): void {
    this.failure = error;
    this.queue.abort(this, error);
  }

  uses(resource: object): boolean {
    return [this.registration, ...this.others()].some((each) => each === resource);
  }

  addHolds(): void {
    this.registration?.addHold();
    if (this.hasOthers) this.others().forEach(addHold);
  }

  dropHolds(): void {
    this.registration?.dropHold();
    if (this.hasOthers) this.others().forEach(dropHold);
  }

  private get hasOthers(): boolean {
    return this.list !== undefined || this.variant !== undefined || this.block !== undefined;
  }

  /** Returns what the operation holds besides its own memory. */
  private others(): Held[] {
    const others = [this.block, this.variant?.target].filter((each) => each !== undefined);
    return this.list === undefined ? others : [...others, ...this.list.flatMap(heldBy)];
  }
}

const addHold = (held: Held): void => held.addHold();
const dropHold = (held: Held): void => held.dropHold();
