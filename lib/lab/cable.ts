import type { Socket } from 'node:net';

const LENGTH_BYTES = 4;
/** Past this, frames for a guest that does not take them are dropped, as a switch would. */
const QUEUE_LIMIT = 16 << 20;

/** How much of `bytes` is whole frames. QEMU puts each one's length before it. */
function wholeFrames(bytes: Buffer): number {
  let end = 0;
  while (end + LENGTH_BYTES <= bytes.length) {
    const next = end + LENGTH_BYTES + bytes.readUInt32BE(end);
    if (next > bytes.length) break;
    end = next;
  }
  return end;
}

/**
 * Joins two guests' network cards, each by a socket pair. One pair between the guests themselves
 * would break for good when either lost power, perhaps in the middle of a frame.
 */
export class Cable {
  readonly #ends: (Socket | undefined)[] = [];

  /** Replaces what was at that end, which is 0 or 1. */
  plug(end: number, card: Socket): void {
    this.#ends[end] = card;
    let rest: Buffer = Buffer.alloc(0);
    card.on('data', (chunk: Buffer) => {
      const bytes = rest.length === 0 ? chunk : Buffer.concat([rest, chunk]);
      const length = wholeFrames(bytes);
      rest = bytes.subarray(length);
      const far = this.#ends[1 - end];
      if (far?.writable && far.writableLength < QUEUE_LIMIT) far.write(bytes.subarray(0, length));
    });
  }
}
