const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

/** Formats a number with three significant digits, but keeps every digit of the whole part. */
export function formatNumber(value: number): string {
  return String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

/** Formats a size, as in "8 MiB". */
export function formatSize(bytes: number): string {
  if (bytes === Infinity) return 'unlimited';
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${formatNumber(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** Formats a size with its exact count, as in "8388608 bytes (8 MiB)". */
export function formatBytes(bytes: number): string {
  if (bytes === Infinity) return formatSize(bytes);
  return bytes < 1024 ? plural(bytes, 'byte') : `${bytes} bytes (${formatSize(bytes)})`;
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatHostPort(host: string, port: number): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Joins words, as in "a, b and c". */
export function listOf(
  words: readonly string[],
  type: Intl.ListFormatType = 'conjunction',
): string {
  return new Intl.ListFormat('en-GB', { type }).format(words);
}

/**
 * Escapes the control characters in a peer's text, which could otherwise steer a terminal or forge
 * a line of a log.
 */
export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
