import { chargedByThisThread } from '../core/budget';
import { counts, tcpBytes } from '../core/diagnostics';
import { threadTotals } from './device/stats';

export interface Metrics {
  /** Connected now, by RDMA. Those beneath streams and channels count too. */
  connections: number;
  /** Open now. */
  listeners: number;
  /** Open now. */
  queuePairs: number;
  /** What this thread has taken from that account of the budget. */
  pinnedBytes: number;
  /** What this thread has taken from that account of the budget. */
  queueBytes: number;
  /** Sends, writes, reads, atomics and binds that have not settled. */
  outstandingSends: number;
  /** Milliseconds for which the oldest of those has been on its device, or up to 100 less. */
  oldestSendAge: number;
  /** So far: handshakes that succeeded. */
  connectionsOpened: number;
  /** So far: the bytes of the sends, writes, reads and atomics that this side has completed, and those sent by the TCP fallback. */
  bytesSent: number;
  /** So far: the bytes of the receives, and those received by the TCP fallback. A peer's reads, and writes without immediate data, go unseen. */
  bytesReceived: number;
  /** So far: sends, writes, reads, atomics and binds that completed. */
  sendCompletions: number;
  /** So far: receives that completed. */
  receiveCompletions: number;
  /** So far: connections and other queue pairs that failed, in their handshake or later. */
  failures: number;
  /** So far: requests that a listener could not serve, and clients that a channel server refused. */
  requestErrors: number;
  /** So far: sockets and channels that connected by TCP. */
  fallbacks: number;
}

/** This thread's totals, as plain numbers. It takes time in proportion to the open queue pairs. */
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
