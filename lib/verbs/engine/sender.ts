import { types } from 'node:util';
import { flag, options, outOfRange, uint64, wrongType, wrongValue } from '../../core/arguments';
import { ignore } from '../../core/errors';
import { rejectingMisuse } from '../../core/thrown';
import { liveSignal } from '../../core/waiting';
import { type Destination, Opcode, type ReadOptions, RemoteRegion, type SendOptions } from '../api';
import { requireCapability } from '../device/capabilities';
import type { MemorySlice } from '../memory/memory-region';
import type { Bind } from '../memory/memory-window';
import type { Operands } from './operands';
import { SendQueue, type SendQueueOwner } from './send-queue';
import { type Outcome, promisedOutcome, type Variant, type Work, WorkDetails } from './work';

const { SEND, WRITE, READ, BIND } = Opcode;

const READ_KEYS = ['signal', 'fence'] as const;
const WRITE_KEYS = [...READ_KEYS, 'immediate', 'solicited'] as const;
const SEND_KEYS = [...WRITE_KEYS, 'invalidate', 'to'] as const;

/** Room in the copy ring for the earlier value that an atomic returns. */
const WORD = new Uint8Array(8);
/** An operation of no length touches no memory, so its address and key are not checked. */
const NOWHERE = new RemoteRegion({ address: 0n, length: 0, rkey: 0 });

export type Source = MemorySlice | readonly MemorySlice[] | Uint8Array;

/** Finds where a datagram goes. Without `to`, that is the default destination. */
export type Route = (to: Destination | undefined) => Variant;

interface CheckedOptions {
  details: WorkDetails;
  immediate: number;
}

/** Turns the calls of the data path into the Works of a send queue. */
export class Sender extends SendQueue {
  /** Only for UD. */
  declare private readonly route: Route | undefined;

  constructor(owner: SendQueueOwner, operands: Operands, depth: number, route: Route | undefined) {
    super(owner, operands, depth);
    this.route = route;
  }

  /** A `post*` call, which allocates nothing, and which the streak has not taken. Misuse throws. */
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
    if (this.owner.permits.sends === false) return this.refusePost();
    const { operands } = this;
    const checkedId = operands.id(id);
    const memory = operands.slice(opcode, local);
    operands.range(local, offset, length);
    this.checkTarget(opcode, length, remote, remoteOffset);
    const word = operands.immediate(immediate);
    if (!this.hasFreeSlot()) return false;
    if (this.route !== undefined) return this.postDatagram(checkedId, local, offset, length, word);
    if (word < 0 && this.startStreak(opcode, local, remote)) {
      if (this.streak.add(opcode, id, local, offset, length, remote, remoteOffset, undefined))
        return true;
    }
    const start = local.start + offset;
    this.begin(opcode, memory, start, length, remote, remoteOffset, word).id = checkedId;
    this.commit();
    return true;
  }

  /** A send, write or read that gives a promise, and reports misuse through it. */
  transfer(
    opcode: number,
    local: Source,
    remote: RemoteRegion | undefined,
    given: SendOptions | undefined,
  ): Promise<void> {
    const slice = local as MemorySlice;
    const outcome = promisedOutcome<void>();
    const repeats = given === undefined && slice === this.streak.local;
    if (repeats && this.streak.add(opcode, 0, slice, 0, slice?.length, remote, 0, outcome)) {
      return outcome.promise;
    }
    try {
      const plain = given === undefined && this.route === undefined;
      if (plain && slice?.registration !== undefined)
        this.transferPlain(opcode, slice, remote, outcome);
      else this.transferWithDetails(opcode, local, remote, given, outcome);
    } catch (error) {
      outcome.reject(error as Error);
    }
    return outcome.promise;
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
      const { details } = this.checkOptions(opcode, given);
      requireCapability(this.operands.pd.context, 'atomics');
      this.operands.remote(remote, 0, WORD.length);
      if (remote.address % 8n !== 0n) {
        const address = remote.address.toString(16);
        throw outOfRange(`An atomic needs an address that is a multiple of 8, not 0x${address}.`);
      }
      this.operands.assertCanRead();
      this.assertRoom(WORD.length);
      details.variant = variant;
      this.copy(details, WORD);
      const work = this.begin(opcode, undefined, 0, WORD.length, remote, 0, -1);
      const outcome = promisedOutcome<bigint>();
      this.submit(work, details, outcome);
      return outcome.promise;
    });
  }

  /** The caller has checked its slice. */
  bind(bind: Bind, signal: AbortSignal | undefined): Promise<RemoteRegion> {
    this.assertRoom(0);
    const details = new WorkDetails();
    details.signal = signal;
    details.variant = { kind: 'bind', access: bind.access, target: bind.window };
    const bound = promisedOutcome<RemoteRegion>();
    const resolve = (): void =>
      bound.resolve(rejectingMisuse(() => Promise.resolve(bind.onBound())));
    const { registration, start, length } = bind.slice;
    const work = this.begin(BIND, registration, start, length, undefined, 0, -1);
    this.submit(work, details, { ...bound, resolve });
    return bound.promise;
  }

  /**
   * A write of no length, which the peer's device answers without its program knowing. It resolves
   * with the answer or the failure alike, since the queue pair reports that.
   */
  probe(): Promise<void> {
    return rejectingMisuse(() => {
      this.assertRoom(0);
      const details = new WorkDetails();
      details.variant = { kind: 'probe' };
      const work = this.begin(WRITE, undefined, 0, 0, NOWHERE, 0, -1);
      const outcome = promisedOutcome<void>();
      this.submit(work, details, outcome);
      return outcome.promise;
    }).catch(ignore);
  }

  /** Receives are permitted from creation until a close begins. */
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

  /** A closed queue pair gives false. One that is not yet connected is misused. */
  private refusePost(): false {
    if (this.isOpen) throw this.owner.refusal();
    return false;
  }

  private postDatagram(
    id: number,
    { registration, start }: MemorySlice,
    offset: number,
    length: number,
    immediate: number,
  ): true {
    const details = new WorkDetails();
    details.variant = this.route!(undefined);
    const work = this.begin(SEND, registration, start + offset, length, undefined, 0, immediate);
    work.id = id;
    this.submit(work, details);
    return true;
  }

  private transferPlain(
    opcode: number,
    local: MemorySlice,
    remote: RemoteRegion | undefined,
    outcome: Outcome,
  ): void {
    if (this.isOpen === false) throw this.owner.refusal();
    const memory = this.operands.slice(opcode, local);
    const { start, length } = local;
    this.checkTarget(opcode, length, remote, 0);
    this.assertRoom(0);
    if (this.startStreak(opcode, local, remote)) {
      if (this.streak.add(opcode, 0, local, 0, length, remote, 0, outcome)) return;
    }
    this.begin(opcode, memory, start, length, remote, 0, -1).outcome = outcome;
    this.commit();
  }

  /** For operands that have passed every check. */
  private startStreak(
    opcode: number,
    local: MemorySlice,
    remote: RemoteRegion | undefined,
  ): boolean {
    return (
      this.size === 0 && this.owner.permits.posting && this.streak.start(opcode, local, remote)
    );
  }

  /** For options, a list, bytes to copy or a datagram. */
  private transferWithDetails(
    opcode: number,
    local: Source,
    remote: RemoteRegion | undefined,
    given: SendOptions | undefined,
    outcome: Outcome,
  ): void {
    const { details, immediate } = this.checkOptions(opcode, given);
    let slice: MemorySlice | undefined, bytes: Uint8Array | undefined, length;
    if (Array.isArray(local)) {
      const list = this.operands.list(opcode, local as MemorySlice[]);
      if (list.length > 1) details.list = list;
      else slice = list.at(0);
      length = list.reduce((sum, each) => sum + each.length, 0);
      // The list's getters could have closed it.
      if (details.variant?.target?.isOpen === false) throw details.variant.target.closedError();
    } else if (opcode !== READ && types.isUint8Array(local)) {
      ({ length } = bytes = local);
    } else {
      this.operands.slice(opcode, (slice = local as MemorySlice));
      ({ length } = slice);
    }
    this.checkTarget(opcode, length, remote, 0);
    this.assertRoom(bytes?.length ?? 0);
    if (bytes !== undefined) this.copy(details, bytes);
    const start = slice?.start ?? 0;
    const work = this.begin(opcode, slice?.registration, start, length, remote, 0, immediate);
    this.submit(work, details, outcome);
  }

  private submit(work: Work, details: WorkDetails, outcome?: Outcome): void {
    work.outcome = outcome;
    this.addDetails(work, details);
    this.commit();
  }

  /** Options come first: reading them can run the caller's getters, which may close anything. */
  private checkOptions(opcode: number, given: SendOptions | undefined): CheckedOptions {
    const keys = opcode === SEND ? SEND_KEYS : opcode === WRITE ? WRITE_KEYS : READ_KEYS;
    const { signal, immediate, fence, solicited, invalidate, to } = options('options', given, keys);
    const checked = { details: new WorkDetails(), immediate: this.operands.immediate(immediate) };
    const { details } = checked;
    details.fence = flag('fence', fence);
    details.solicited = flag('solicited', solicited);
    if (invalidate !== undefined) details.variant = this.checkInvalidate(invalidate, immediate);
    if (to !== undefined && this.route === undefined) {
      throw wrongValue('Only a UD queue pair takes the option to.');
    }
    details.signal = liveSignal(signal);
    if (!this.isOpen) throw this.owner.refusal();
    if (opcode === SEND && this.route !== undefined) details.variant = this.route(to);
    return checked;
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
