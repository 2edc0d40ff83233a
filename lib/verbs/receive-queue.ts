import { Opcode, type Received } from './completion';
import type { Work } from './ledger';
import { WorkQueue } from './work-queue';

export function received(byteLength: number, immediate: number, opcode: number): Received {
  const kind = opcode === Opcode.RECV_WRITE ? 'write' : 'send';
  return immediate < 0 ? { byteLength, kind } : { byteLength, immediate, kind };
}

/** Receives are posted at once: on iWARP, a message that finds none ends the connection. */
export class ReceiveQueue extends WorkQueue {
  accepting = true;
  /** Slots kept for buffers that are about to be reposted. */
  reserved = 0;
  #staged = 0;

  get room(): number {
    return this.depth - this.size - this.reserved;
  }

  add(work: Work): void {
    this.stage(work);
    this.post();
  }

  /** Adds to a chain. `post` must follow before any other code runs. */
  stage(work: Work): void {
    const { request, segment, batchSize } = this.shared;
    if (this.#staged === batchSize) this.post();
    if (this.#staged === 0) this.segmentAt = segment.start;
    this.append(work);
    this.encode(work, request.start + this.#staged++ * request.stride);
  }

  post(): void {
    const count = this.#staged;
    if (count === 0) return;
    this.#staged = 0;
    const result = this.shared.addon.postReceive(this.owner.handle, count);
    if (result !== undefined) this.refused('ibv_post_recv', -result);
  }

  protected succeed(work: Work, at: number): void {
    const { words, completion, withImmediate } = this.shared;
    const bytes = words[at + completion.byteLength] >>> 0;
    const opcode = words[at + completion.opcode];
    const hasImmediate = (words[at + completion.flags] & withImmediate) !== 0;
    const immediate = hasImmediate ? words[at + completion.immediate] >>> 0 : -1;
    if (work.resolve === undefined) this.report(work, 0, bytes, immediate, opcode);
    else this.fulfil(work, received(bytes, immediate, opcode));
  }

  protected onRemove(): void {}
}
