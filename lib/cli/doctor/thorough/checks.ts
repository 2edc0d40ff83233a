import { hasCode } from '../../../core/errors';
import { failureOf } from '../../exit';
import { isCutOff } from '../../peer';
import { ok, skip, type Verdict } from '../finding';
import { causeAmong } from '../self-connection';
import { CONNECTION_CHECKS } from './connections';
import { DATAGRAM_CHECKS } from './datagrams';
import { MEMORY_CHECKS } from './memory';
import { QUEUE_CHECKS } from './queues';
import { TRANSFER_CHECKS } from './transfers';
import { NotTried, type SelfCheck, type Target, Trial } from './trial';

/** In the order in which they run. */
export const SELF_CHECKS: Record<string, SelfCheck> = {
  ...TRANSFER_CHECKS,
  ...CONNECTION_CHECKS,
  ...QUEUE_CHECKS,
  ...MEMORY_CHECKS,
  ...DATAGRAM_CHECKS,
};

async function attempt(check: SelfCheck, target: Target): Promise<string> {
  await using trial = new Trial(target);
  try {
    return await check(trial);
  } catch (error) {
    throw isCutOff(error) ? await causeAmong(trial.queuePairs, error) : error;
  }
}

/** It has no deadline. */
export async function runSelfCheck(name: string, target: Target): Promise<Verdict> {
  try {
    return ok(await attempt(SELF_CHECKS[name], target));
  } catch (error) {
    const { message } = failureOf(error);
    if (error instanceof NotTried) return skip(message);
    if (hasCode(error, 'ERR_RDMA_UNSUPPORTED')) return skip(`the device refuses it. ${message}`);
    return { status: 'fail', message };
  }
}
