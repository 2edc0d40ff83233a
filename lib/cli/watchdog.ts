import type { Connection } from '..';
import { RdmaError } from '../core/errors';
import { formatDuration } from './units';

const CHECKS = 10;

/**
 * Runs `work`, and ends the connection if it goes `timeout` ms without completing anything. It
 * looks at the connection's counters, so it costs the work nothing.
 */
export async function watched<T>(
  conn: Pick<Connection, 'destroy'>,
  timeout: number,
  work: () => Promise<T>,
  completions = (): number => {
    const { sendCompletions, receiveCompletions } = (conn as Connection).stats();
    return sendCompletions + receiveCompletions;
  },
): Promise<T> {
  let seen = completions();
  let quietChecks = 0;
  const timer = setInterval(() => {
    quietChecks = completions() === seen ? quietChecks + 1 : 0;
    seen = completions();
    if (quietChecks < CHECKS) return;
    const message = `The peer has not answered for ${formatDuration(timeout)}.`;
    const hint = 'Check it and the network, or raise --timeout.';
    conn.destroy(new RdmaError('ERR_RDMA_TIMEOUT', message, { hint }));
  }, timeout / CHECKS);
  try {
    return await work();
  } finally {
    clearInterval(timer);
  }
}
