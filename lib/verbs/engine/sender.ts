import { Control, Shared } from '../../binding/layouts';
import { flag, options, outOfRange, uint64, wrongType, wrongValue } from '../../core/arguments';
import { rejectingMisuse } from '../../core/thrown';
import { liveSignal, signalOf, type WaitOptions } from '../../core/waiting';
import {
  type Destination,
  Opcode,
  type Ranges,
  type ReadOptions,
  RemoteRegion,
  type SendOptions,
} from '../api';
import { requireCapability } from '../device/capabilities';
import type { MemorySlice } from '../memory/memory-region';
import type { Bind } from '../memory/memory-window';
import { encodeImmediate, encodeSend, regionFor } from './encoder';
import { bytesOf, type Operands } from './operands';
import { type Outcome, promisedOutcome } from './outcome';
import { RangeTable } from './ranges';
import { SendQueue, type SendQueueOwner } from './send-queue';
import { Mark } from './send-ring';
import { SendWork, type Variant } from './send-work';

const { SEND, WRITE, READ, BIND } = Opcode;

const READ_KEYS = ['signal', 'fence'] as const;
const WRITE_KEYS = [...READ_KEYS, 'immediate', 'solicited'] as const;
const SEND_KEYS = [...WRITE_KEYS, 'invalidate', 'to'] as const;

/** Room in the copy ring for the earlier value that an atomic returns. */
const WORD = new Uint8Array(8);

export type Source = MemorySlice | ArrayBufferView | readonly (MemorySlice | ArrayBufferView)[];

/** Finds where a datagram goes. Without `to`, the datagram goes to the default destination. */
export type Route = (to: Destination | undefined) => Variant;

/** Checks the calls of the data path, and turns them into the work of a send queue. */
export class Sender extends SendQueue {
  /** Only a UD queue pair has a route. */
  declare private readonly route: Route | undefined;

  constructor(owner: SendQueueOwner, operands: Operands, depth: number, route: Route | undefined) {
    super(owner, operands, depth);
    this.route = route;
  }

  /** Implements a `post*` call, which allocates nothing unless it must wait. Misuse throws. */
  post(
    opcode: number,
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    immediate: number | undefined,
  ): boolean {
    const { ring } = this;
    if (
      ring.span >= this.limit ||
      this.operands.fitsFastPath(
        opcode,
        id,
        local,
        offset,
        length,
        remote,
        remoteOffset,
        immediate,
      ) === false
    ) {
      return this.postAsWork(opcode, id, local, offset, length, remote, remoteOffset, immediate);
    }
    const { words } = ring;
    const at = ring.wordOf(ring.head);
    const region = regionFor(opcode, local.registration);
    let control = opcode | Mark.Live;
    if (immediate !== undefined) {
      control |= Control.WithImmediate;
      encodeImmediate(words, at, immediate);
    }
    encodeSend(words, at, control, id, region, local.start + offset, length, remote, remoteOffset);
    ring.add();
    // Most records are neither first nor last in their batch, and skip this call.
    if (((ring.head - ring.posted) & (Shared.BatchSize - 1)) < 2) this.arrangePosting();
    return true;
  }

  /** Starts a send, write or read that returns a promise. Misuse rejects that promise. */
  transfer(
    opcode: number,
    local: Source,
    remote: RemoteRegion | undefined,
    given: SendOptions | undefined,
  ): Promise<void> {
    const outcome = promisedOutcome<void>();
    const work = new SendWork(this, opcode, outcome);
    try {
      const isPlain = given === undefined && this.limit > 0 && this.route === undefined;
      const signal = isPlain ? undefined : this.readOptions(work, given);
      let bytes;
      if (opcode !== READ && ArrayBuffer.isView(local))
        work.length = (bytes = bytesOf(local)).length;
      else if (Array.isArray(local)) bytes = this.useList(work, local as MemorySlice[]);
      else this.useSlice(work, local as MemorySlice);
      this.checkTarget(opcode, work.length, remote, 0);
      work.remote = remote;
      this.assertRoom();
      if (bytes !== undefined) this.copies.take(work, bytes, this.size < this.depth);
      this.submit(work, signal);
    } catch (error) {
      outcome.reject(error as Error);
    }
    return outcome.promise;
  }

  /** Writes or reads any number of ranges, under one promise. */
  transferRanges(
    opcode: number,
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: Ranges,
    given: WaitOptions | undefined,
  ): Promise<void> {
    return rejectingMisuse(() => {
      const signal = signalOf(given);
      if (!this.isOpen) throw this.owner.refusal();
      this.operands.slice(opcode, this.operands.placed(opcode, local));
      this.checkTarget(opcode, 0, remote, 0);
      const table = new RangeTable(ranges, local.length, remote.length, this.operands.maxBytes);
      const outcome = promisedOutcome<void>();
      const work = new SendWork(this, opcode, outcome);
      this.useSlice(work, local); // A getter may have closed the region, so check again.
      work.length = table.bytes;
      work.remote = remote;
      work.variant = { kind: 'ranges', table };
      this.assertRoom();
      if (work.length === 0) outcome.resolve(undefined);
      else this.submit(work, signal);
      return outcome.promise;
    });
  }

  /** `operand` is what FETCH_ADD adds, or what COMPARE_SWAP expects. */
  atomic(
    opcode: number,
    remote: RemoteRegion,
    operand: bigint,
    swap: bigint,
    given: ReadOptions | undefined,
  ): Promise<bigint> {
    return rejectingMisuse(() => {
      const adds = opcode === Opcode.FETCH_ADD;
      const variant: Variant = {
        kind: 'atomic',
        operand: atomicOperand(adds ? 'amount' : 'expected', operand),
        swap: atomicOperand('desired', swap),
      };
      const outcome = promisedOutcome<bigint>();
      const work = new SendWork(this, opcode, outcome);
      const signal = this.readOptions(work, given);
      requireCapability(this.operands.pd.context, 'atomics');
      this.operands.remote(remote, 0, WORD.length);
      if (remote.address % 8n !== 0n) {
        const address = remote.address.toString(16);
        throw outOfRange(`An atomic needs an address that is a multiple of 8, not 0x${address}.`);
      }
      this.operands.assertCanRead();
      this.assertRoom();
      work.variant = variant;
      work.remote = remote;
      work.length = WORD.length;
      this.copies.take(work, WORD, this.size < this.depth);
      this.submit(work, signal);
      return outcome.promise;
    });
  }

  /** Binds a memory window. The caller has already checked the slice. */
  bind(bind: Bind, signal: AbortSignal | undefined): Promise<RemoteRegion> {
    this.assertRoom();
    const bound = promisedOutcome<RemoteRegion>();
    const resolve = (): void =>
      bound.resolve(rejectingMisuse(() => Promise.resolve(bind.onBound())));
    const work = new SendWork(this, BIND, { ...bound, resolve });
    work.variant = { kind: 'bind', access: bind.access, target: bind.window };
    ({ registration: work.registration, start: work.offset, length: work.length } = bind.slice);
    this.submit(work, signal);
    return bound.promise;
  }

  /** Starts a write of no bytes. The caller must know that the owner permits sends. */
  writeNothing(remote: RemoteRegion, outcome: Outcome): void {
    const work = new SendWork(this, WRITE, outcome);
    work.remote = remote;
    this.submit(work, undefined);
  }

  /**
   * The permit for receives lasts from creation until a close begins, so it shows whether the owner
   * is open.
   */
  private get isOpen(): boolean {
    return this.owner.permits.receives;
  }

  private checkTarget(
    opcode: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
  ): void {
    this.operands.size(length);
    if (opcode !== SEND) this.operands.remote(remote, remoteOffset, length);
    if (opcode === READ) this.operands.assertCanRead();
  }

  /** Returns false for a closed queue pair, and throws for one that is not yet connected. */
  private refusePost(): false {
    if (this.isOpen) throw this.owner.refusal();
    return false;
  }

  private withImmediate(control: number, immediate: number): number {
    this.operands.immediate(immediate);
    return control | Control.WithImmediate;
  }

  /**
   * Implements the `post*` calls that miss the fast path, such as a datagram, or a call that cannot
   * enter the ring yet.
   */
  private postAsWork(
    opcode: number,
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    immediate: number | undefined,
  ): boolean {
    if (this.owner.permits.sends === false) return this.refusePost();
    const { operands } = this;
    const checkedId = operands.id(id);
    local = operands.placed(opcode, local);
    const memory = operands.slice(opcode, local);
    operands.range(local, offset, length);
    this.checkTarget(opcode, length, remote, remoteOffset);
    const control = immediate === undefined ? opcode : this.withImmediate(opcode, immediate);
    if (!this.hasFreeSlot()) return false;
    const work = new SendWork(this, control, undefined);
    work.variant = this.route?.(undefined);
    work.id = checkedId;
    work.registration = memory;
    work.block = local.lease?.block;
    work.offset = local.start + offset;
    work.length = length;
    work.remote = remote;
    work.remoteOffset = remoteOffset;
    work.immediate = (immediate ?? 0) | 0;
    this.submit(work, undefined);
    return true;
  }

  private useSlice(work: SendWork, local: MemorySlice): void {
    const opcode = work.control & Control.OpcodeMask;
    const slice = this.operands.placed(opcode, local);
    work.registration = this.operands.slice(opcode, slice);
    work.block = slice.lease?.block;
    work.offset = slice.start;
    work.length = slice.length;
  }

  /** Gives the work a list. Returns the bytes to copy, if the device cannot gather the list. */
  private useList(work: SendWork, given: MemorySlice[]): Uint8Array | undefined {
    const opcode = work.control & Control.OpcodeMask;
    const joined =
      opcode === READ
        ? undefined
        : this.operands.join(opcode, given, (work.control & Control.Fence) !== 0);
    const list = joined === undefined ? this.operands.list(opcode, given) : [];
    // The list's getters could have closed the target.
    if (work.variant?.target?.isOpen === false) throw work.variant.target.closedError();
    if (list.length === 1) this.useSlice(work, list[0]);
    if (list.length > 1) work.list = list;
    work.length = joined?.length ?? list.reduce((sum, slice) => sum + slice.length, 0);
    return joined;
  }

  /**
   * Applies the options to `work`, and returns the signal. Options are read before anything else,
   * because their getters may close anything.
   */
  private readOptions(work: SendWork, given: SendOptions | undefined): AbortSignal | undefined {
    const opcode = work.control;
    const keys = opcode === SEND ? SEND_KEYS : opcode === WRITE ? WRITE_KEYS : READ_KEYS;
    const { signal, immediate, fence, solicited, invalidate, to } = options('options', given, keys);
    if (immediate !== undefined) {
      work.control = this.withImmediate(opcode, immediate);
      work.immediate = immediate | 0;
    }
    if (flag('fence', fence)) work.control |= Control.Fence;
    if (flag('solicited', solicited)) work.control |= Control.Solicited;
    if (invalidate !== undefined) work.variant = this.checkInvalidate(invalidate, immediate);
    if (to !== undefined && this.route === undefined) {
      throw wrongValue('Only a UD queue pair takes the option to.');
    }
    const checkedSignal = liveSignal(signal);
    if (!this.isOpen) throw this.owner.refusal();
    if (opcode === SEND && this.route !== undefined) work.variant = this.route(to);
    return checkedSignal;
  }

  private checkInvalidate(window: RemoteRegion, immediate: number | undefined): Variant {
    if (!(window instanceof RemoteRegion)) throw wrongType('invalidate', 'a RemoteRegion', window);
    if (immediate !== undefined || this.operands.type !== 'rc') {
      throw wrongValue('invalidate needs an RC queue pair, and cannot go with immediate data.');
    }
    requireCapability(this.operands.pd.context, 'memoryWindowsType2');
    return { kind: 'invalidate', rkey: window.rkey };
  }
}

/** A negative value stands for its two's complement, so that adding -1n counts down. */
function atomicOperand(name: string, value: unknown): bigint {
  if (typeof value !== 'bigint') throw wrongType(name, 'a bigint', value);
  return uint64(name, value < 0n && value >= -(2n ** 63n) ? BigInt.asUintN(64, value) : value);
}
