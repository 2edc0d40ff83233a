import { Opcode, type Received } from './completion';
import type { Request, Work } from './ledger';
import type { MemorySlice } from './memory-region';
import type { ProtectionDomain } from './protection-domain';
import { cross, sharedArrays } from './shared-arrays';
import { encodeSegment, identify, type QueueOwner, WorkQueue } from './work-queue';

const shared = sharedArrays();
const { RECV, RECV_WRITE } = Opcode;

/** All receive queues share this lane, since none leaves a batch there. */
const LANE = 0;

export interface ReceiveQueueOwner extends QueueOwner {
  readonly pd: ProtectionDomain;
  onInvalidated?(rkey: number): void;
}

/** Receives are posted at once: on iWARP, a message that finds none ends the connection. */
export class ReceiveQueue extends WorkQueue {
  accepting = true;
  /** Slots kept for buffers that are about to be reposted. */
  reserved = 0;

  declare protected readonly owner: ReceiveQueueOwner;
  /** What the device writes ahead of each message. */
  protected readonly headerBytes: number = 0;
  /** The completion being handled. */
  protected readonly current = { work: undefined as Work | undefined, at: 0 };
  private readonly invalidated: number;
  private staged = 0;

  constructor(owner: ReceiveQueueOwner, depth: number) {
    super(owner, depth);
    // rxe reports an invalidation with the flag that stands for a good checksum.
    const rxe = owner.pd.context.memoryModel === 'rxe';
    this.invalidated = shared.withInvalidate | (rxe ? shared.checksumOk : 0);
  }

  get room(): number {
    return this.depth - this.size - this.reserved;
  }

  /** Adds to a chain. `post` must follow before any other code runs. */
  stage(id: number, local: MemorySlice, offset: number, length: number): Work {
    const at = this.nextPlace();
    this.admit(local.registration);
    const work = identify(at, this.takeWork(RECV, local.registration, length));
    work.id = id | 0;
    this.encode(at, work, local, offset);
    return work;
  }

  add(request: Request): void {
    const at = this.nextPlace();
    this.admitRequest(request);
    const work = identify(at, this.takeWork(RECV, request.registration, request.length));
    this.adopt(work, request);
    this.encode(at, work, request.local, 0);
    this.post();
  }

  post(): void {
    const count = this.staged;
    if (count === 0) return;
    this.staged = this.listedSegments = 0;
    shared.words[shared.call.lane] = LANE;
    const result = cross(shared.postReceive, this.owner.handle, count);
    if (result < 0) this.refused('ibv_post_recv', -result);
  }

  private nextPlace(): number {
    if (this.staged === shared.batchSize) this.post();
    return shared.request.start + this.staged++ * shared.request.stride;
  }

  /** Even an empty receive has a segment, or siw would refuse it. */
  protected encode(at: number, work: Work, local: MemorySlice | undefined, offset: number): void {
    const { words, request, shift } = shared;
    if (local === undefined) {
      words[at + request.control] = this.appendList(RECV, work.extras!.list!);
    } else {
      words[at + request.control] = 1 << shift.segments;
      encodeSegment(at + request.segment, RECV, local, offset, work.length);
    }
  }

  count(bytes: number): void {
    this.completions++;
    this.completedBytes += bytes;
  }

  complete(work: Work, at: number): void {
    const { words, completion, withImmediate } = shared;
    if (words[at + completion.status] !== 0) return this.completeInError(work, at);
    const bytes = (words[at + completion.byteLength] >>> 0) - this.headerBytes;
    const opcode = words[at + completion.opcode];
    const flags = words[at + completion.flags];
    const immediate = (flags & withImmediate) !== 0 ? words[at + completion.immediate] >>> 0 : -1;
    this.current.work = work;
    this.current.at = at;
    this.count(bytes);
    if ((flags & this.invalidated) !== 0)
      this.onInvalidated(words[at + completion.immediate] >>> 0);
    if (work.outcome === undefined) this.report(work, bytes, immediate, opcode);
    else this.fulfil(work, this.result(bytes, immediate, opcode));
  }

  /** Describes the completion being handled. */
  result(byteLength: number, immediate: number, opcode: number): Received {
    const { words, completion } = shared;
    const { at } = this.current;
    const result: Received = { byteLength, kind: opcode === RECV_WRITE ? 'write' : 'send' };
    if (immediate >= 0) result.immediate = immediate;
    if ((words[at + completion.flags] & this.invalidated) !== 0) {
      result.invalidatedRkey = words[at + completion.immediate] >>> 0;
    }
    return result;
  }

  protected onInvalidated(rkey: number): void {
    this.owner.onInvalidated?.(rkey);
  }

  protected withdraw(): boolean {
    return false;
  }
}
