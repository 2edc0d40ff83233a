import type { Duplex } from 'node:stream';
import type { Stats } from '..';
import type { StreamCarrier } from './carrier';

/** The counts of `Stats` are those of the RDMA connection beneath, and 0 on TCP. */
export interface SocketStats extends Stats {
  /** The same as `socket.bytesRead`. */
  bytesRead: number;
  /** The same as `socket.bytesWritten`. */
  bytesWritten: number;
  /** Bytes that have arrived, and that the program has not read. */
  unreadBytes: number;
  /** Bytes that were written, and wait for room at the peer. */
  unsentBytes: number;
}

const ON_TCP: Stats = {
  sendCompletions: 0,
  sendBytes: 0,
  receiveCompletions: 0,
  receiveBytes: 0,
  failures: 0,
  outstandingSends: 0,
  outstandingReceives: 0,
  oldestSendAge: 0,
};

/** @internal */
export function statsOf(
  {
    bytesRead,
    bytesWritten,
    readableLength,
    writableLength,
  }: Duplex & Pick<SocketStats, 'bytesRead' | 'bytesWritten'>,
  carrier: StreamCarrier | undefined,
): SocketStats {
  const unreadBytes = readableLength + (carrier?.unread ?? 0);
  return {
    bytesRead,
    bytesWritten,
    unreadBytes,
    unsentBytes: writableLength,
    ...(carrier?.stats() ?? ON_TCP),
  };
}
