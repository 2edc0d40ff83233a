import { RdmaError, rethrowLater } from '../core/errors';
import { formatBytes } from '../core/format';
import { Opcode, Status } from './completion';
import { CopyRing } from './copy-ring';
import type { HeldResource } from './held-resource';
import { type Extras, findWork, type Operation, type Outcome, type Request, Work } from './ledger';
import type { MemorySlice } from './memory-region';
import { isUint32, type Operands } from './operands';
import type { ProtectionDomain } from './protection-domain';
import type { Registration } from './registration';
import type { RemoteRegion } from './remote-region';
import { cross, sharedArrays } from './shared-arrays';
import { Streak } from './streak';
import { atTurnEnd, currentTurn, type TurnEndListener } from './turn';
import { encodeSegment, extrasOf, identify, type QueueOwner, WorkQueue } from './work-queue';

const shared = sharedArrays();
const { SEND, READ } = Opcode;

/** Limits on what may wait in software for a slot on the device. */
const MAX_WAITING = 65536;
const MAX_WAITING_COPIED_BYTES = 256 << 20;

/** Lanes are handed out in rotation. Lane 0 belongs to the receive queues. */
const laneHolders: (SendQueue | undefined)[] = [undefined];
const rotation = { lastLane: 0 };

export interface SendQueueOwner extends QueueOwner {
  readonly pd: ProtectionDomain;
  readonly type: string;
  readonly operands: Operands;
  readonly onDrain: (() => void) | undefined;
}

/**
 * Sends, writes and reads, posted in order. The first of a turn is posted at once, and later ones
 * as a chain when the turn ends or a batch is full.
 *
 * A plain operation joins the streak, or else is staged straight into the shared array. One that
 * must wait for room, or that has options, a list or a copy, is a Request in the backlog until the
 * moment it is posted.
 */
export class SendQueue extends WorkQueue implements TurnEndListener {
  /** Whether new work is taken. */
  accepting = false;
  /** Set when a `post*` call was refused for lack of room. */
  owesDrain = false;
  /** How many of `size` are the library's own. */
  probes = 0;
  onEmpty: (() => void) | undefined;
  awaitsTurnEnd = false;
  /** While `size` is below this, work can be staged: 0 unless ready, open and without a backlog. */
  directLimit = 0;
  /** How many requests wait in its lane. They follow those that wait in the streak. */
  staged = 0;
  readonly ring: CopyRing;
  declare readonly streak: Streak;

  declare protected readonly owner: SendQueueOwner;
  declare private readonly pd: ProtectionDomain;
  declare private readonly maxBytes: number;
  /** Whether work may go to the device. */
  private ready = false;
  private readonly backlog = new Set<Request>();
  private waiting = 0;
  private waitingCopiedBytes = 0;
  /** 0 while it has none. */
  private lane = 0;
  private lastTurn = 0;

  constructor(owner: SendQueueOwner, depth: number) {
    super(owner, depth);
    this.pd = owner.pd;
    this.maxBytes = owner.operands.maxBytes;
    this.ring = new CopyRing(owner.pd);
    this.streak = new Streak(this, owner.pd, this.maxBytes);
  }

  get isReady(): boolean {
    return this.ready;
  }

  /** Whether a `post*` call would be refused. A probe takes no room from the caller. */
  get isFull(): boolean {
    return this.size - this.probes >= this.depth;
  }

  setState(accepting: boolean, ready: boolean): void {
    this.accepting = accepting;
    this.ready = ready;
    this.backlogChanged();
    if (ready) this.flush();
    else this.dropStaged();
  }

  override get deviceIsDone(): boolean {
    return this.streak.size === 0 && super.deviceIsDone;
  }

  override describeOldest(): string | undefined {
    this.dissolveStreak();
    return super.describeOldest();
  }

  override holds(resource: HeldResource): boolean {
    return this.streak.holds(resource) || super.holds(resource);
  }

  dissolveStreak(): void {
    if (this.streak.unposted > 0) this.postStreak();
    this.streak.dissolve();
  }

  mayReadInto({ sinkHandle }: Registration): boolean {
    return sinkHandle !== 0 && this.owner.operands.initiatorDepth > 0;
  }

  /**
   * Stages an operation that is plainly valid, where there is room and no backlog. `commit` must
   * follow. Anything else gives undefined, and is left to the checks that can explain themselves.
   *
   * This is the hot path. It repeats `stage` and the operand checks in one body, because V8 will
   * not inline that much, and the calls between the parts cost as much as the parts.
   */
  stagePlain(
    opcode: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
  ): Work | undefined {
    if (this.size >= this.directLimit || !isUint32(offset) || !isUint32(length)) return undefined;
    // Internal properties stand in for instanceof, which walks the prototype chain.
    const registration = local?.registration;
    if (registration?.usableIn !== this.pd || offset + length > local.length) return undefined;
    if (length === 0 || length > this.maxBytes) return undefined;
    if (registration.borrowed !== false && registration.buffer.length === 0) return undefined;
    const { words, doubles, request, segment, opcodes, shift } = shared;
    let region = registration.handle;
    let control = opcodes.send;
    if (opcode !== SEND) {
      if (remote?.addressLow === undefined || !isUint32(remoteOffset)) return undefined;
      if (remoteOffset + length > remote.length) return undefined;
      control = opcodes.write;
      if (opcode === READ) {
        region = registration.sinkHandle;
        control = opcodes.read;
        if (!this.mayReadInto(registration)) return undefined;
      }
    }

    const at = this.nextPlace();
    words[at + request.control] = control | (1 << shift.segments);
    words[at + request.segment + segment.region] = region;
    words[at + request.segment + segment.length] = length;
    doubles[(at + request.segment + segment.offset) >> 1] = local.start + offset;
    if (remote !== undefined) {
      words[at + request.rkey] = remote.rkey;
      words[at + request.addressLow] = remote.addressLow;
      words[at + request.addressHigh] = remote.addressHigh;
      doubles[(at + request.remoteOffset) >> 1] = remoteOffset;
    }
    this.admit(registration);
    const work = identify(at, this.takeWork(opcode, registration, length));
    if (work.remote !== remote) work.remote = remote;
    work.remoteOffset = remoteOffset;
    return work;
  }

  /** Stages a checked operation if there is room and no backlog. `commit` must follow. */
  stageChecked(
    opcode: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    immediate: number,
  ): Work | undefined {
    if (this.size >= this.directLimit) return undefined;
    this.admit(local.registration);
    return this.stage(opcode, local, offset, length, remote, remoteOffset, immediate);
  }

  /** Posts now if this is the turn's first operation or completes a batch, and otherwise later. */
  commit(): void {
    const turn = currentTurn();
    if (turn !== this.lastTurn) {
      this.lastTurn = turn;
      this.flush();
    } else if (this.streak.unposted + this.staged + this.waiting >= shared.batchSize) {
      this.flush();
    } else if (this.awaitsTurnEnd === false) {
      atTurnEnd(this);
    }
  }

  /** Throws unless there is room to wait, for an operation that copies `copiedBytes`. */
  assertRoom(copiedBytes: number): void {
    const bytes = this.waitingCopiedBytes;
    const tooManyBytes =
      copiedBytes > 0 && bytes > 0 && bytes + copiedBytes > MAX_WAITING_COPIED_BYTES;
    if (this.size < this.depth + MAX_WAITING && !tooManyBytes) return;
    const excess = tooManyBytes
      ? `copies of ${formatBytes(bytes)} wait, and the limit is ${formatBytes(MAX_WAITING_COPIED_BYTES)}`
      : `${MAX_WAITING} operations wait for its ${this.depth} slots, which is the limit`;
    throw new RdmaError('ERR_RDMA_QUEUE_FULL', `The send queue is full: ${excess}.`, {
      hint: 'Await earlier operations before starting more.',
    });
  }

  /** Takes a copy of `bytes` as the request's data: in the ring if it is its turn, else on the heap. */
  copyInto(request: Request, bytes: Uint8Array): void {
    if (bytes.length === 0) return;
    const inTurn = this.waitingCopiedBytes === 0 && this.size < this.depth;
    if (inTurn && this.place(request, bytes)) return;
    extrasOf(request).copy = new Uint8Array(bytes);
    this.waitingCopiedBytes += bytes.length;
  }

  add(request: Request): void {
    this.admitRequest(request);
    this.backlog.add(request);
    this.backlogChanged();
    const { extras } = request;
    if (extras?.isProbe) this.probes++;
    extras?.awaited?.then(
      () => {
        extras.awaited = undefined;
        this.flush();
      },
      (error: Error) => this.withdraw(request, error),
    );
    this.commit();
  }

  /** Posts what is staged, and as much of the backlog as the device has room for. */
  flush(): void {
    if (this.streak.unposted > 0) this.postStreak();
    if (this.waiting > 0) this.stageBacklog();
    if (this.staged > 0) this.post();
  }

  onTurnEnd(): void {
    this.flush();
    if (!this.owesDrain || !this.accepting || this.isFull) return;
    this.owesDrain = false;
    try {
      this.owner.onDrain?.();
    } catch (error) {
      rethrowLater(error);
    }
  }

  complete(work: Work, at: number): void {
    if (shared.words[at + shared.completion.status] !== 0) return this.completeInError(work, at);
    if (work.extras?.isProbe !== true) this.completions++;
    this.completedBytes += work.length;
    if (work.outcome === undefined) this.report(work, work.length, -1, work.opcode);
    else this.fulfil(work, work.extras?.result?.());
    this.onRoom();
  }

  /** Settles an operation of the streak. `onRoom` must follow. */
  succeed(id: number, length: number, opcode: number, outcome: Outcome | undefined): void {
    this.completions++;
    this.completedBytes += length;
    this.countOut();
    if (outcome !== undefined) {
      outcome.resolve(undefined);
    } else {
      try {
        this.owner.onCompletion?.(id >>> 0, 0, length, -1, opcode);
      } catch (error) {
        rethrowLater(error);
      }
    }
  }

  /** Follows the completion of one or more operations. */
  onRoom(): void {
    if (this.waiting > 0 || this.owesDrain === true) atTurnEnd(this);
    if (this.onEmpty !== undefined && this.size === 0) this.onEmpty();
  }

  override failAll(error: Error): void {
    super.failAll(error);
    this.streak.unbind();
    this.backlog.clear();
    this.backlogChanged();
  }

  private stage(
    opcode: number,
    local: MemorySlice | undefined,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    immediate: number,
  ): Work {
    const { words, doubles, request, opcodes, shift } = shared;
    const at = this.nextPlace();
    const work = identify(at, this.takeWork(opcode, local?.registration, length));
    let control;
    work.remote = remote;
    if (remote === undefined) {
      control = immediate < 0 ? opcodes.send : opcodes.sendWithImmediate;
    } else {
      control =
        opcode === READ ? opcodes.read : immediate < 0 ? opcodes.write : opcodes.writeWithImmediate;
      words[at + request.rkey] = remote.rkey;
      words[at + request.addressLow] = remote.addressLow;
      words[at + request.addressHigh] = remote.addressHigh;
      doubles[(at + request.remoteOffset) >> 1] = work.remoteOffset = remoteOffset;
    }
    // An empty operation gets no segment, since some NICs read a length of 0 as 2 GiB.
    if (local !== undefined && length > 0) {
      control |= 1 << shift.segments;
      encodeSegment(at + request.segment, opcode, local, offset, length);
    }
    words[at + request.control] = control;
    if (immediate >= 0) words[at + request.immediate] = immediate;
    return work;
  }

  private nextPlace(): number {
    if (this.lane === 0) this.takeLane();
    this.streak.limit = 0;
    return placeIn(this.lane, this.staged++);
  }

  private takeLane(): void {
    const lane = (rotation.lastLane = (rotation.lastLane % (shared.lanes - 1)) + 1);
    const holder = laneHolders[lane];
    if (holder !== undefined) {
      if (holder.streak.unposted > 0) holder.postStreak();
      if (holder.staged > 0) holder.post();
      holder.lane = 0;
    }
    laneHolders[lane] = this;
    this.lane = lane;
  }

  private postStreak(): void {
    const result = this.streak.post(this.owner.handle);
    if (result < 0) this.refused('ibv_post_send', -result);
  }

  private post(): void {
    const count = this.staged;
    this.staged = this.listedSegments = 0;
    shared.words[shared.call.lane] = this.lane;
    const result = cross(shared.postSend, this.owner.handle, count);
    if (result < 0) this.refused('ibv_post_send', -result);
  }

  /** The device never sees what is staged, which is failed along with the rest. */
  private dropStaged(): void {
    const { words, request } = shared;
    this.streak.dissolve();
    while (this.staged > 0) {
      const at = placeIn(this.lane, --this.staged);
      const work = findWork(words[at + request.slot], words[at + request.generation])!;
      work.generation = -work.generation;
    }
    if (this.lane !== 0) laneHolders[this.lane] = undefined;
    this.lane = this.listedSegments = 0;
  }

  private stageBacklog(): void {
    if (!this.ready || this.size - this.backlog.size === this.depth) return;
    for (const request of this.backlog) {
      if (this.staged === shared.batchSize) this.post();
      if (!this.ready || this.size - this.backlog.size === this.depth) break;
      const { opcode, length, remote, remoteOffset, immediate, extras } = request;
      if (extras?.awaited !== undefined) break;
      if (extras?.copy !== undefined && !this.moveToRing(request, extras.copy)) {
        if (this.backlog.has(request)) break;
        continue;
      }
      this.backlog.delete(request);
      const work = this.stage(
        opcode,
        request.local,
        request.offset,
        length,
        remote,
        remoteOffset,
        immediate,
      );
      work.id = request.id;
      this.adopt(work, request);
      if (extras !== undefined)
        this.encodeExtras(placeIn(this.lane, this.staged - 1), opcode, extras);
    }
    this.backlogChanged();
  }

  private encodeExtras(at: number, opcode: number, { list, flags, encode }: Extras): void {
    const { words, request, shift } = shared;
    const nativeOpcode = encode?.(at);
    let control = words[at + request.control] | (flags << shift.flags);
    if (nativeOpcode !== undefined)
      control = ((control >> shift.flags) << shift.flags) | nativeOpcode;
    words[at + request.control] =
      list === undefined ? control : control | this.appendList(opcode, list);
  }

  private backlogChanged(): void {
    this.waiting = this.backlog.size;
    // A datagram needs a destination, which only a Request can carry.
    const direct = this.accepting && this.ready && this.waiting === 0 && this.owner.type !== 'ud';
    this.directLimit = direct ? this.depth : 0;
    this.streak.limit = 0;
  }

  /** False if it must wait for room in the ring, or has failed for want of a ring. */
  private moveToRing(request: Request, copy: Uint8Array): boolean {
    try {
      if (!this.place(request, copy)) return false;
    } catch (error) {
      this.withdraw(request, error as Error);
      return false;
    }
    (request.registration = request.local!.registration).holds++;
    request.extras!.copy = undefined;
    this.waitingCopiedBytes -= copy.length;
    return true;
  }

  private place(request: Request, bytes: Uint8Array): boolean {
    const { ring } = this;
    if (!ring.claim(bytes.length)) return false;
    ring.memory!.buffer.set(bytes, ring.offset);
    request.local = ring.memory;
    request.offset = ring.offset;
    extrasOf(request).ringEnd = ring.end;
    return true;
  }

  protected withdraw(request: Request, error: Error): boolean {
    if (!this.backlog.delete(request)) return false;
    this.backlogChanged();
    this.fail(request, Status.GENERAL_ERR, error);
    atTurnEnd(this); // It may have held others back.
    if (this.size === 0) this.onEmpty?.();
    return true;
  }

  protected override unsettled(): Operation[] {
    return [...super.unsettled(), ...this.backlog];
  }

  protected override releaseExtras(operation: Operation): void {
    const { ringEnd, copy, isProbe } = operation.extras!;
    if (isProbe) this.probes--;
    if (ringEnd > 0) this.ring.release(ringEnd, operation instanceof Work);
    this.waitingCopiedBytes -= copy?.length ?? 0;
    super.releaseExtras(operation);
  }
}

/** The word at which a lane's request begins. */
function placeIn(lane: number, index: number): number {
  const { request, batchSize, indexMask } = shared;
  return (request.start + (lane * batchSize + index) * request.stride) & indexMask;
}
