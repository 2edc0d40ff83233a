import { chargedByThisThread } from '../core/budget';
import { counts, tcpBytes } from '../core/diagnostics';
import { threadTotals } from './device/stats';

export interface Metrics {
  /** The RDMA connections that are open now, including those that carry sockets and channels. */
  connections: number;
  /** The listeners that are open now. */
  listeners: number;
  /** The queue pairs that are open now. */
  queuePairs: number;
  /** The bytes of pinned memory that this thread has taken from the budget. */
  pinnedBytes: number;
  /** The bytes of queue memory that this thread has taken from the budget. */
  queueBytes: number;
  /** The sends, writes, reads, atomics and binds that have not yet settled. */
  outstandingSends: number;
  /**
   * How many milliseconds the oldest outstanding send has been on its device. The figure can be up
   * to 100 ms too low.
   */
  oldestSendAge: number;
  /** The RDMA connections that have been established so far. */
  connectionsOpened: number;
  /**
   * The bytes of the sends, writes, reads and atomics that this side has completed so far, plus the
   * bytes sent by the TCP fallback.
   */
  bytesSent: number;
  /**
   * The bytes that receives have taken so far, plus the bytes received by the TCP fallback. A
   * peer's reads are not counted, nor are its writes without immediate data.
   */
  bytesReceived: number;
  /** The sends, writes, reads, atomics and binds that have completed so far. */
  sendCompletions: number;
  /** The receives that have completed so far. */
  receiveCompletions: number;
  /** The connections and other queue pairs that have failed so far, in their handshake or later. */
  failures: number;
  /**
   * The connection requests that a listener could not serve so far, plus the clients that a channel
   * server has refused.
   */
  requestErrors: number;
  /** The sockets and channels that have connected by TCP so far. */
  fallbacks: number;
}

/**
 * Returns the totals of the calling thread, as plain numbers. The call takes time in proportion to
 * the number of open queue pairs.
 */
export function metrics(): Metrics {
  const { stats, failed } = threadTotals;
  const { queuePairs, outstandingSends, oldestSendAge, sendCompletions, receiveCompletions } =
    stats;
  return {
    ...counts,
    queuePairs,
    pinnedBytes: chargedByThisThread('pinnedBytes'),
    queueBytes: chargedByThisThread('queueBytes'),
    outstandingSends,
    oldestSendAge,
    bytesSent: stats.sendBytes + tcpBytes.sent,
    bytesReceived: stats.receiveBytes + tcpBytes.received,
    sendCompletions,
    receiveCompletions,
    failures: failed,
  };
}
