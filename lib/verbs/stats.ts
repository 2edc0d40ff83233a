import type { QueuePair } from './queue-pair';

export interface Stats {
  /** Sends, writes, reads, atomics and binds that have completed, and their bytes. */
  sendCompletions: number;
  sendBytes: number;
  receiveCompletions: number;
  receiveBytes: number;
  /** Operations that failed or were flushed. */
  failures: number;
  /** Not yet settled. */
  outstandingSends: number;
  outstandingReceives: number;
}

/** Totals over all the queue pairs that a context has had. */
export interface ContextStats extends Stats {
  /** Open now. */
  queuePairs: number;
}

export const NO_STATS: Readonly<Stats> = {
  sendCompletions: 0,
  sendBytes: 0,
  receiveCompletions: 0,
  receiveBytes: 0,
  failures: 0,
  outstandingSends: 0,
  outstandingReceives: 0,
};

/** @internal */
export function statsOf({ sends, receives }: QueuePair): Stats {
  return {
    sendCompletions: sends.completions,
    sendBytes: sends.completedBytes,
    receiveCompletions: receives.completions,
    receiveBytes: receives.completedBytes,
    failures: sends.failures + receives.failures,
    outstandingSends: sends.size - sends.probes,
    outstandingReceives: receives.size,
  };
}

export function addStats(a: Stats, b: Stats): Stats {
  const sum = { ...a };
  for (const key of Object.keys(NO_STATS) as (keyof Stats)[]) sum[key] += b[key];
  return sum;
}
