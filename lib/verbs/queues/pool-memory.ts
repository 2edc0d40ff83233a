/** Registers the region of a `ReceivePool`: with room for its guard if that fits, or else without. */
import { RdmaError } from '../../core/errors';
import type { ReceiveBuffers } from '../api';
import type { ReceiveQueue } from '../engine/receive-queue';
import {
  allocateLocal,
  allocateLocalInBackground,
  type Registration,
} from '../memory/registration';

/** The pool marks this much of each buffer that it posts. */
export const MARK_BYTES = 8;

export const strideOf = (size: number): number => Math.max(size, MARK_BYTES);

/** The region's size in bytes, and the size to try first where the pool wants a guard. */
function sizesFor(queue: ReceiveQueue, { size, count }: ReceiveBuffers): [number, number?] {
  if (count > queue.room) {
    throw new RdmaError(
      'ERR_RDMA_QUEUE_FULL',
      `Cannot post ${count} receive buffers: maxRecvWr is ${queue.depth}, with ${queue.room} free.`,
      { hint: 'Lower count, or raise maxRecvWr.' },
    );
  }
  const hasGuard = queue.operands.pd.context.transport === 'iwarp' && queue.room > count;
  return [strideOf(size) * count, hasGuard ? strideOf(size) * (count + 1) : undefined];
}

export function allocatePool(queue: ReceiveQueue, buffers: ReceiveBuffers): Registration {
  const [bytes, withGuard] = sizesFor(queue, buffers);
  try {
    return allocateLocal(queue.operands.pd, withGuard ?? bytes);
  } catch (error) {
    if (withGuard === undefined) throw error;
    return allocateLocal(queue.operands.pd, bytes);
  }
}

export function allocatePoolInBackground(
  queue: ReceiveQueue,
  buffers: ReceiveBuffers,
): Promise<Registration> {
  const [bytes, withGuard] = sizesFor(queue, buffers);
  const first = allocateLocalInBackground(queue.operands.pd, withGuard ?? bytes);
  return withGuard === undefined
    ? first
    : first.catch(() => allocateLocalInBackground(queue.operands.pd, bytes));
}
