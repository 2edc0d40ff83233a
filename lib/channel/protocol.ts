/** How a channel's links are made, by RDMA and by TCP. */
import { RdmaError } from '..';
import type { Protocol } from '../transport/protocol';
import type { Link } from './link';
import { checkPrivateData, QUEUE_SIZES, RdmaLink } from './rdma-link';
import { TcpLink } from './tcp-link';

export interface LinkSettings extends Pick<Protocol<Link>, 'fallback' | 'timeout' | 'path'> {
  /** Milliseconds between probes, or 0 for no probes. */
  keepAlive: number;
  spin: number;
}

export function channelProtocol({ keepAlive, spin, ...common }: LinkSettings): Protocol<Link> {
  // On a lossy network a long send can use up the default of 6 retries. rxe takes 7 to mean for
  // ever, so 7 is safe only with keep-alive.
  const retryCount = keepAlive > 0 ? 7 : undefined;
  const options = { ...common.path, timeout: common.timeout, keepAlive, retryCount };
  return {
    ...common,
    queuePair: { ...QUEUE_SIZES, spin },
    checkRequest: checkPrivateData,
    overRdma: (conn, signal) => RdmaLink.open({ conn, options, spin }, signal),
    overTcp: (socket, reason) => new TcpLink(socket, keepAlive, reason),
    explain: (_, error) => asRdmaError(error),
  };
}

/**
 * Gives TCP's failures the same codes as RDMA's, so that a program which was tested on one works on
 * both.
 */
function asRdmaError(cause: NodeJS.ErrnoException): Error {
  const { code, syscall, message } = cause;
  if (cause instanceof RdmaError || syscall === undefined) return cause;
  const details = { cause, syscall };
  if (code === 'ECONNREFUSED') {
    return new RdmaError('ERR_RDMA_REJECTED', message, { ...details, reason: 'no-listener' });
  }
  if (code === 'EADDRINUSE') return new RdmaError('ERR_RDMA_ADDRESS_IN_USE', message, details);
  if (code === 'ETIMEDOUT') return new RdmaError('ERR_RDMA_TIMEOUT', message, details);
  if (code === 'EADDRNOTAVAIL' || syscall === 'getaddrinfo') {
    return new RdmaError('ERR_RDMA_ADDRESS', message, details);
  }
  const isRoute = code === 'EHOSTUNREACH' || code === 'ENETUNREACH';
  return new RdmaError(isRoute ? 'ERR_RDMA_NO_ROUTE' : 'ERR_RDMA_SYSTEM', message, details);
}
