/** Quantities for people to read. */
import { formatNumber } from '../core/format';

export { formatNumber, formatSize } from '../core/format';

export function formatDuration(ms: number): string {
  if (ms === 0 || ms >= 1000) return `${formatNumber(ms / 1000)} s`;
  return ms >= 1 ? `${formatNumber(ms)} ms` : `${formatNumber(ms * 1000)} µs`;
}

export function formatCount(count: number): string {
  if (count >= 1e6) return `${formatNumber(count / 1e6)} M`;
  return count >= 1e3 ? `${formatNumber(count / 1e3)} k` : formatNumber(count);
}
