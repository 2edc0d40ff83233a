const UNITS = ['KiB', 'MiB', 'GiB', 'TiB'];

/** Such as "8388608 bytes (8 MiB)". */
export function formatBytes(bytes: number): string {
  if (bytes === Infinity) return 'unlimited';
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), UNITS.length);
  if (power < 1) return plural(bytes, 'byte');
  return `${bytes} bytes (${Number((bytes / 1024 ** power).toFixed(1))} ${UNITS[power - 1]})`;
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatHostPort(host: string, port: number): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}
