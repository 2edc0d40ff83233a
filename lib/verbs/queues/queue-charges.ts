/** What the rings of a queue cost, in the budget and against the memlock limit. */
import type { Charges } from '../../core/budget';
import type { RdmaError } from '../../core/errors';
import { diagnoseMemlock } from '../../core/memlock';
import type { Context } from '../context';

/** The rings of mlx5, mlx4 and irdma are up to this many times the estimate. */
const MOST_PER_ESTIMATE = 3;

export function chargeQueue(
  charges: Charges,
  { quirks }: Context,
  bytes: number,
  what: string,
  advise?: (left: number) => string,
): void {
  charges.add('queueBytes', bytes, what, advise);
  if (quirks.pinsQueues) charges.add('pinnedBytes', bytes, what, advise);
}

/** Undefined unless the memlock limit explains why a queue of about `bytes` was refused. */
export function diagnoseQueueMemlock(
  thrown: unknown,
  { quirks }: Context,
  bytes: number,
): RdmaError | undefined {
  if (quirks.keepsQueuesInKernel) return undefined;
  return diagnoseMemlock(thrown, bytes * MOST_PER_ESTIMATE, quirks.reportsRefusedQueueAsEio);
}
