const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];

/** Three significant digits, without rounding the whole part. */
export function formatNumber(value: number): string {
  return String(value >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

/** Such as "8 MiB". */
export function formatSize(bytes: number): string {
  if (bytes === Infinity) return 'unlimited';
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${formatNumber(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** With the exact count, such as "8388608 bytes (8 MiB)". */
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

/** Such as "a, b and c". */
export function listOf(
  words: readonly string[],
  type: Intl.ListFormatType = 'conjunction',
): string {
  return new Intl.ListFormat('en-GB', { type }).format(words);
}

/** For a peer's text, which could otherwise steer a terminal or forge a line of a log. */
export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu,
    (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
