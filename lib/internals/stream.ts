import type { Duplex } from 'node:stream';

/** Makes a destroyed stream new again, which is how `node:net` lets a closed socket connect. */
export function undestroy(stream: Duplex): void {
  (stream as Duplex & { _undestroy(): void })._undestroy();
}
