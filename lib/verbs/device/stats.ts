import type { Stats } from '../api';

export const NO_STATS: Readonly<Stats> = {
  sendCompletions: 0,
  sendBytes: 0,
  receiveCompletions: 0,
  receiveBytes: 0,
  failures: 0,
  outstandingSends: 0,
  outstandingReceives: 0,
};

export function addStats(a: Stats, b: Stats): Stats {
  const sum = { ...a };
  for (const key of Object.keys(NO_STATS) as (keyof Stats)[]) sum[key] += b[key];
  return sum;
}
