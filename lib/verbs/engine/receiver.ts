import { wrongValue } from '../../core/arguments';
import { RdmaError } from '../../core/errors';
import { rejectingMisuse } from '../../core/thrown';
import { signalOf, type WaitOptions } from '../../core/waiting';
import { Opcode, type Received } from '../api';
import type { MemorySlice } from '../memory/memory-region';
import { type Outcome, promisedOutcome } from './outcome';
import { ReceiveQueue } from './receive-queue';
import type { ReceiveWork } from './receive-work';

const { RECV } = Opcode;

/** For the quirk `copiesSmallReceives`: the longest message that the CPU copies. */
const MAX_COPIED_BYTES = 64;

/** Checks the caller's receives, and posts them to a receive queue. */
export class Receiver extends ReceiveQueue {
  /** Implements `postRecv`, without allocating. Misuse throws. */
  postReceive(id: number, local: MemorySlice, offset: number, length: number): boolean {
    if (this.owner.permits.receives === false) return false;
    if (
      this.operands.fitsFastPath(RECV, id, local, offset, length, undefined, 0, undefined) === false
    ) {
      this.checkPost(id, local, offset, length);
    }
    if (this.room <= 0) {
      this.assertHasSlots();
      return false;
    }
    this.beginSlice(id | 0, local, offset, length, undefined);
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
      let length = 0;
      for (const slice of list) {
        if (slice.registration.isDmaBuf && slice.length > 0) this.assertDeviceFills(length);
        length += slice.length;
      }
      operands.receiveSize(length);
      if (!owner.permits.receives) throw owner.refusal(); // A getter may have closed the queue.
      if (this.room <= 0) throw queueFull(this.depth);

      const outcome = promisedOutcome<Received>();
      const work =
        list.length === 1
          ? this.beginSlice(0, list[0], 0, length, outcome)
          : this.beginList(list, length, outcome);
      if (signal !== undefined) this.watch(work, signal);
      this.post();
      return outcome.promise;
    });
  }

  private beginSlice(
    id: number,
    slice: MemorySlice,
    offset: number,
    length: number,
    outcome: Outcome | undefined,
  ): ReceiveWork {
    const work = this.begin(id, slice.registration, slice.start + offset, length, outcome);
    if (slice.lease !== undefined) this.hold(work, [slice.lease.block]);
    return work;
  }

  private checkPost(id: number, local: MemorySlice, offset: number, length: number): void {
    const { operands } = this;
    operands.id(id);
    const memory = operands.slice(RECV, local);
    operands.range(local, offset, length);
    operands.receiveSize(length);
    if (memory.isDmaBuf && length > 0) this.assertDeviceFills(0);
  }

  /**
   * Throws if the CPU, and not the device, could write to a dma-buf that takes a message from byte
   * `offset` on.
   */
  private assertDeviceFills(offset: number): void {
    const { type, pd } = this.operands;
    if (!pd.context.quirks.copiesSmallReceives || type === 'ud') return;
    if (offset < MAX_COPIED_BYTES) throw copiedByCpu(pd.context.name);
  }

  private assertHasSlots(): void {
    if (this.depth > 0) return;
    throw wrongValue('This queue pair draws on a shared receive queue. Post receives to that.');
  }
}

function copiedByCpu(device: string): RdmaError {
  return new RdmaError(
    'ERR_RDMA_UNSUPPORTED',
    `Cannot receive into a dma-buf on ${device}: its driver copies short messages with the CPU.`,
    {
      hint:
        'Start the process with MLX5_SCATTER_TO_CQE=0, or receive into a list that begins with ' +
        `${MAX_COPIED_BYTES} bytes of host memory.`,
    },
  );
}

function queueFull(depth: number): RdmaError {
  return new RdmaError(
    'ERR_RDMA_QUEUE_FULL',
    `The receive queue is full: maxRecvWr is ${depth}, and receives cannot wait.`,
    { hint: 'Await an earlier receive, or raise maxRecvWr.' },
  );
}
