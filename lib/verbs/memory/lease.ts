import { RdmaError } from '../../core/errors';

/** A part of a pool. It goes back when its leases are released and no work uses it. */
export class Block {
  readonly #onFree: () => void;
  #holds = 0;

  constructor(onFree: () => void) {
    this.#onFree = onFree;
  }

  addHold(): void {
    this.#holds++;
  }

  dropHold(): void {
    if (--this.#holds === 0) this.#onFree();
  }
}

/** One owner's claim on a block, which all the slices made from that owner's share. */
export class Lease {
  readonly block: Block;

  #isReleased = false;

  constructor(block: Block) {
    this.block = block;
    block.addHold();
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
    this.block.dropHold();
  }
}
