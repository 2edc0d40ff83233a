/** What clients and servers share in dealing with the other end. */
import type { Connection, QueuePair } from '..';
import { hasCode } from '../core/errors';
import { formatHostPort } from '../core/format';

const GRACE_MS = 1000;

export function peerOf(conn: Pick<Connection, 'remoteAddress' | 'remotePort'>): string {
  return formatHostPort(conn.remoteAddress, conn.remotePort);
}

export function isOpen({ state }: Connection | QueuePair): boolean {
  return state !== 'closing' && state !== 'closed';
}

/** Whether work failed only because its connection had ended. */
export function isCutOff(error: unknown): boolean {
  const codes = ['ERR_RDMA_FLUSHED', 'ERR_RDMA_CLOSED', 'ERR_RDMA_DISCONNECTED'] as const;
  return codes.some((code) => hasCode(error, code));
}

/** Work that was cut off fails with a mere consequence. The connection knows the cause. */
export async function rootCause(conn: Connection, error: unknown): Promise<unknown> {
  if (!isCutOff(error)) return error;
  const failure = await conn.closed;
  const left = failure === undefined || hasCode(failure, 'ERR_RDMA_DISCONNECTED');
  return left ? new PeerLeft() : failure;
}

export class PeerLeft extends Error {
  constructor() {
    super('The peer closed the connection.');
  }
}

/**
 * Fires a moment after `signal`. That lets a handshake or a round end in order, which spares the
 * peer an error, and spares a Soft-iWARP listener a client that vanishes, which can kill it.
 */
export function afterGrace(signal: AbortSignal): AbortSignal {
  const controller = new AbortController();
  const start = (): void => void setTimeout(() => controller.abort(), GRACE_MS).unref();
  if (signal.aborted) controller.abort();
  else signal.addEventListener('abort', start, { once: true });
  return controller.signal;
}
