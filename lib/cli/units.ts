/** Quantities for people to read. */

const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

/** Three significant digits, without rounding the whole part. */
export function formatNumber(value: number): string {
  return String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

export function formatSize(bytes: number): string {
  if (bytes === Infinity) return 'unlimited';
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${formatNumber(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

export function formatDuration(ms: number): string {
  if (ms === 0 || ms >= 1000) return `${formatNumber(ms / 1000)} s`;
  return ms >= 1 ? `${formatNumber(ms)} ms` : `${formatNumber(ms * 1000)} µs`;
}

export function formatCount(count: number): string {
  if (count >= 1e6) return `${formatNumber(count / 1e6)} M`;
  return count >= 1e3 ? `${formatNumber(count / 1e3)} k` : formatNumber(count);
}
