import { Opcode, type Received } from './completion';
import type { Request, Work } from './ledger';
import type { MemorySlice } from './memory-region';
import { cross, sharedArrays } from './shared-arrays';
import { encodeSegment, WorkQueue } from './work-queue';

const shared = sharedArrays();
const { RECV, RECV_WRITE } = Opcode;

/** All receive queues share this lane, since none leaves a batch there. */
const LANE = 0;

export function received(byteLength: number, immediate: number, opcode: number): Received {
  const kind = opcode === RECV_WRITE ? 'write' : 'send';
  return immediate < 0 ? { byteLength, kind } : { byteLength, immediate, kind };
}

/** Receives are posted at once: on iWARP, a message that finds none ends the connection. */
export class ReceiveQueue extends WorkQueue {
  accepting = true;
  /** Slots kept for buffers that are about to be reposted. */
  reserved = 0;
  private staged = 0;

  get room(): number {
    return this.depth - this.size - this.reserved;
  }

  /** Adds to a chain. `post` must follow before any other code runs. */
  stage(id: number, local: MemorySlice, offset: number, length: number): Work {
    const { words, request, shift } = shared;
    const at = this.nextPlace();
    this.admit(local.registration);
    const work = this.takeWork(at, RECV, local.registration, length);
    work.id = id | 0;
    // Even an empty one has a segment, or siw would refuse it.
    words[at + request.control] = 1 << shift.segments;
    encodeSegment(at + request.segment, RECV, local, offset, length);
    return work;
  }

  add(receive: Request): void {
    const { local, length } = receive;
    if (local !== undefined) {
      this.adopt(this.stage(0, local, 0, length), receive);
    } else {
      const at = this.nextPlace();
      this.admitRequest(receive);
      shared.words[at + shared.request.control] = this.adopt(
        this.takeWork(at, RECV, undefined, length),
        receive,
      );
    }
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

  complete(work: Work, at: number): void {
    const { words, completion, withImmediate } = shared;
    if (words[at + completion.status] !== 0) return this.completeInError(work, at);
    const bytes = words[at + completion.byteLength] >>> 0;
    const opcode = words[at + completion.opcode];
    const hasImmediate = (words[at + completion.flags] & withImmediate) !== 0;
    const immediate = hasImmediate ? words[at + completion.immediate] >>> 0 : -1;
    this.completions++;
    this.completedBytes += bytes;
    if (work.outcome === undefined) this.report(work, bytes, immediate, opcode);
    else this.fulfil(work, received(bytes, immediate, opcode));
  }

  protected withdraw(): boolean {
    return false;
  }
}
