import { readSync } from 'node:fs';
import type { Socket } from 'node:net';

const scratch = Buffer.alloc(16 << 10);

/**
 * Takes bytes that the kernel has for a socket, past its stream and without the event loop. They
 * are valid until the next call. Null means that the connection has ended.
 */
export function readNow(socket: Socket): Buffer | null {
  // Node has no public way to the descriptor, and on Windows there is none.
  const fd = (socket as { _handle?: { fd?: number } | null })._handle?.fd ?? -1;
  if (fd < 0) return socket.destroyed ? null : Buffer.alloc(0);
  try {
    const length = readSync(fd, scratch);
    return length === 0 ? null : scratch.subarray(0, length);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EAGAIN' ? Buffer.alloc(0) : null;
  }
}
