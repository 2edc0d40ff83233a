import { RdmaError } from '../../core/errors';
import { formatBytes } from '../../core/format';
import { CopyRing } from '../memory/copy-ring';
import type { SendWork } from './send-work';

/** The limit on copies that wait in software for room in the ring. */
export const MAX_WAITING_COPIED_BYTES = 256 << 20;

export function sendQueueFull(excess: string): RdmaError {
  return new RdmaError('ERR_RDMA_QUEUE_FULL', `The send queue is full: ${excess}.`, {
    hint: 'Await earlier operations before starting more.',
  });
}

/** The bytes that a send queue copies. Those that do not fit its ring yet wait on the heap. */
export class SendCopies extends CopyRing {
  private waitingBytes = 0;

  /** Gives an operation a copy as its data. Nothing is left if it throws. */
  take(work: SendWork, bytes: Uint8Array, hasSlot: boolean): void {
    const { length } = bytes;
    if (length === 0) return;
    if (this.waitingBytes > 0) {
      // The ring is released in order, so nothing may enter it ahead of a copy that waits.
      if (this.waitingBytes + length > MAX_WAITING_COPIED_BYTES) throw this.tooManyBytes();
    } else if (hasSlot) {
      try {
        if (this.place(work, bytes)) return;
      } catch {
        // The refusal is met again when the operation is the oldest.
      }
    }
    work.copy = new Uint8Array(bytes);
    this.waitingBytes += length;
  }

  /** Moves a waiting copy into the ring. False if it must wait on. Throws if it never can. */
  placeWaiting(work: SendWork, copy: Uint8Array): boolean {
    if (!this.place(work, copy)) return false;
    work.registration!.addHold();
    work.copy = undefined;
    this.waitingBytes -= copy.length;
    return true;
  }

  /** For an operation that has ended. */
  drop(work: SendWork, completed: boolean): void {
    if (work.copyEnd > 0) this.release(work.copyEnd, completed);
    else if (work.copy !== undefined) this.waitingBytes -= work.copy.length;
  }

  private place(work: SendWork, bytes: Uint8Array): boolean {
    if (!this.claim(bytes.length)) return false;
    this.memory!.buffer.set(bytes, this.offset);
    work.registration = this.memory;
    work.offset = this.offset;
    work.copyEnd = this.end;
    return true;
  }

  private tooManyBytes(): RdmaError {
    const [waiting, limit] = [this.waitingBytes, MAX_WAITING_COPIED_BYTES].map((bytes) =>
      formatBytes(bytes),
    );
    return sendQueueFull(`copies of ${waiting} wait, and the limit is ${limit}`);
  }
}
