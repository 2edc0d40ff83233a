import { wrongValue } from '../../core/arguments';
import { RdmaError } from '../../core/errors';
import { rejectingMisuse } from '../../core/thrown';
import { signalOf, type WaitOptions } from '../../core/waiting';
import { Opcode, type Received } from '../api';
import type { MemorySlice } from '../memory/memory-region';
import { ReceiveQueue } from './receive-queue';
import { promisedOutcome, WorkDetails } from './work';

const { RECV } = Opcode;

/** Turns the caller's receives into the Works of a receive queue. */
export class Receiver extends ReceiveQueue {
  /** `postRecv`, which allocates nothing. Misuse throws. */
  postReceive(id: number, local: MemorySlice, offset: number, length: number): boolean {
    if (this.owner.permits.receives === false) return false;
    const { operands } = this;
    const checkedId = operands.id(id);
    const memory = operands.slice(RECV, local);
    operands.range(local, offset, length);
    operands.receiveSize(length);
    if (this.room <= 0) {
      this.assertHasSlots();
      return false;
    }
    this.begin(checkedId, memory, local.start + offset, length, undefined);
    this.post();
    return true;
  }

  receive(local: MemorySlice | readonly MemorySlice[], given?: WaitOptions): Promise<Received> {
    return rejectingMisuse(() => {
      const { owner, operands } = this;
      const signal = given === undefined ? undefined : signalOf(given);
      if (!owner.permits.receives) throw owner.refusal();
      this.assertHasSlots();
      const isList = Array.isArray(local);
      if (!isList) operands.slice(RECV, local as MemorySlice);
      const list = isList ? operands.list(RECV, local as MemorySlice[]) : [local as MemorySlice];
      const length = list.reduce((sum, slice) => sum + slice.length, 0);
      operands.receiveSize(length);
      if (!owner.permits.receives) throw owner.refusal(); // A list's getters could have closed it.
      if (this.room <= 0) throw queueFull(this.depth);

      const only = list.length === 1 ? list[0] : undefined;
      let details;
      if (signal !== undefined || only === undefined) {
        details = new WorkDetails();
        details.signal = signal;
        if (only === undefined) details.list = list;
      }
      const outcome = promisedOutcome<Received>();
      this.begin(0, only?.registration, only?.start ?? 0, length, outcome, details);
      this.post();
      return outcome.promise;
    });
  }

  private assertHasSlots(): void {
    if (this.depth > 0) return;
    throw wrongValue('This queue pair draws on a shared receive queue. Post receives to that.');
  }
}

function queueFull(depth: number): RdmaError {
  return new RdmaError(
    'ERR_RDMA_QUEUE_FULL',
    `The receive queue is full: maxRecvWr is ${depth}, and receives cannot wait.`,
    { hint: 'Await an earlier receive, or raise maxRecvWr.' },
  );
}
