import type { AbortWatch } from '../../core/waiting';
import type { Held } from '../memory/memory-region';
import type { Registration } from '../memory/registration';
import type { Completion } from './completion';
import type { Outcome } from './outcome';

export const enum ReceiveState {
  /** Settled, and ready for the queue's next receive. */
  Free,
  Posted,
  /** The device has flushed it. It is settled at teardown, when the reason is known. */
  Flushed,
}

export interface ReceiveOwner {
  complete(work: ReceiveWork, completion: Completion): void;
}

/** One receive. It is used again and again, so steady traffic allocates none. */
export class ReceiveWork {
  declare readonly queue: ReceiveOwner;
  /** Its `wr_id`, with `generation`, which changes with each use. */
  declare readonly slot: number;
  generation = 0;
  state = ReceiveState.Free;
  /** The caller's uint32, as an int32. */
  id = 0;
  /** The memory that it fills, unless that is a list. */
  registration: Registration | undefined;
  /** What else it holds: the memory of a list, and the blocks of pools. */
  others: Held[] | undefined;
  length = 0;
  /** How many its queue had posted before it. */
  sequence = 0;
  /** Of a datagram: the offset of its header. */
  header = 0;
  outcome: Outcome | undefined;
  watch: AbortWatch | undefined;
  /** It rejects with this, whatever the device reports. */
  abortError: Error | undefined;
  nextFree: ReceiveWork | undefined;

  constructor(queue: ReceiveOwner, slot: number, generation: number) {
    this.queue = queue;
    this.slot = slot;
    this.generation = generation;
  }
}
