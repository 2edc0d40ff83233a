import type { MemorySlice } from '..';

/** Gathers a stream's outgoing bytes into messages, in a ring of registered memory. */
export abstract class Gatherer {
  /** The bytes of the message that is not yet posted. */
  gathered = 0;
  /** Where in the ring that message begins. */
  protected start = 0;
  private bytesInFlight = 0;

  constructor(protected ring: MemorySlice) {}

  /** Posts the gathered message. Returns false if there is none, or no room for it yet. */
  abstract post(): boolean;

  /** The largest message that the peer has room for, counting the bytes already gathered. */
  protected abstract peerRoom(): number;

  /** Whether the ring holds bytes that are not yet sent. */
  get busy(): boolean {
    return this.gathered + this.bytesInFlight > 0;
  }

  /** Copies from `offset` on, posts each message that fills, and returns the offset reached. */
  gather(chunk: Buffer, offset: number): number {
    while (offset < chunk.length) {
      if (!this.busy) this.start = 0;
      const ringRoom = this.ring.length - Math.max(this.start, this.bytesInFlight);
      const length = Math.min(
        Math.min(ringRoom, this.peerRoom()) - this.gathered,
        chunk.length - offset,
      );
      if (length === 0 && !this.post()) break;
      const at = this.start + this.gathered;
      // `copy` makes a view first, which for a small chunk takes longer than its bytes do.
      if (length === chunk.length) this.ring.buffer.set(chunk, at);
      else chunk.copy(this.ring.buffer, at, offset, offset + length);
      this.gathered += length;
      offset += length;
    }
    return offset;
  }

  onSent(bytes: number): void {
    this.bytesInFlight -= bytes;
  }

  protected onPosted(): void {
    this.start = (this.start + this.gathered) % this.ring.length;
    this.bytesInFlight += this.gathered;
    this.gathered = 0;
  }
}
