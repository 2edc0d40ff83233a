import { RdmaError } from '../../core/errors';
import type { Registration } from './registration';

/**
 * A part of a pool. The block returns to the pool when its leases are released and no work uses it.
 * A peer's key for the block always comes from a registration of this block alone, which ends
 * before the block returns.
 */
export class Block {
  readonly #onFree: () => void;
  #holds = 0;
  #leases = 0;
  #exposed: Registration | undefined;
  #sink: Registration | undefined;

  constructor(
    readonly memory: Registration,
    readonly start: number,
    readonly length: number,
    onFree: () => void,
  ) {
    this.#onFree = onFree;
  }

  get remoteKey(): number {
    const { memory } = this;
    return (this.#exposed ??= memory.expose(this.start, this.length))?.rkey ?? memory.rkey;
  }

  get readSink(): Registration {
    return (this.#sink ??= this.memory.createReadSink(this.start, this.length));
  }

  addLease(): void {
    this.#leases++;
    this.addHold();
  }

  dropLease(): void {
    if (--this.#leases === 0) this.#revoke(this.#exposed);
    this.dropHold();
  }

  addHold(): void {
    this.#holds++;
  }

  dropHold(): void {
    if (--this.#holds > 0) return;
    this.#revoke(this.#sink);
    this.#onFree();
  }

  #revoke(registration: Registration | undefined): void {
    try {
      registration?.revoke();
    } catch (error) {
      // A peer may still reach this part, so nobody else may take it.
      this.memory.destroy(error as Error);
    }
  }
}

/**
 * One owner's claim on a block. All the slices that are cut from that owner's slice share the
 * lease.
 */
export class Lease {
  readonly block: Block;

  #isReleased = false;

  constructor(block: Block) {
    this.block = block;
    block.addLease();
  }

  assertHeld(): void {
    if (!this.#isReleased) return;
    throw new RdmaError('ERR_RDMA_CLOSED', 'The slice has been released to its pool.', {
      hint: 'Release it after starting its last operation, or keep it with retain().',
    });
  }

  release(): void {
    if (this.#isReleased) return;
    this.#isReleased = true;
    this.block.dropLease();
  }
}
