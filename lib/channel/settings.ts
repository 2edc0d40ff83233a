import { AsyncResource } from 'node:async_hooks';
import { constants } from 'node:buffer';
import { RdmaError } from '..';
import {
  duration,
  integer,
  MAX_UINT32,
  oneOf,
  optionalFunction,
  optionalInteger,
} from '../core/arguments';
import type { Protocol } from '../transport/protocol';
import type { ChannelOptions, RequestHandler } from './api';
import type { Link } from './link';
import { checkMagic, QUEUE_SIZES, RdmaLink } from './rdma-link';
import { TcpLink } from './tcp-link';

const DEFAULT_MAX_MESSAGE_SIZE = 2 ** 30;
const DEFAULT_TIMEOUT_MS = 10_000;
const DEFAULT_KEEP_ALIVE_MS = 5000;

export const COMMON_KEYS = [
  'host',
  'port',
  'fallback',
  'maxMessageSize',
  'onRequest',
  'timeout',
  'keepAlive',
  'ackTimeout',
  'spin',
  'signal',
] as const;

export interface Settings {
  readonly maxMessageSize: number;
  readonly onRequest: RequestHandler | undefined;
  readonly timeout: number;
  /** The async context of the call that gave these options. */
  readonly scope: AsyncResource;
  readonly protocol: Protocol<Link>;
}

export function checkSettings(given: Partial<ChannelOptions>): Settings {
  const { fallback, keepAlive = true } = given;
  const interval =
    typeof keepAlive === 'boolean'
      ? Number(keepAlive) * DEFAULT_KEEP_ALIVE_MS
      : integer('keepAlive', keepAlive, 0, 2 ** 29);
  const ackTimeout = optionalInteger('ackTimeout', given.ackTimeout, 0, 31);
  const largest = Math.min(constants.MAX_LENGTH, MAX_UINT32);
  const timeout = duration('timeout', given.timeout, DEFAULT_TIMEOUT_MS);
  return {
    maxMessageSize:
      optionalInteger('maxMessageSize', given.maxMessageSize, 0, largest) ??
      DEFAULT_MAX_MESSAGE_SIZE,
    onRequest: optionalFunction('onRequest', given.onRequest),
    timeout,
    scope: new AsyncResource('RDMA_CHANNEL'),
    protocol: {
      fallback: fallback === undefined ? undefined : oneOf('fallback', fallback, ['tcp'] as const),
      timeout,
      queuePair: { ...QUEUE_SIZES, spin: duration('spin', given.spin, 0) },
      checkRequest: checkMagic,
      overRdma: (conn, signal) => RdmaLink.open(conn, { keepAlive: interval, ackTimeout }, signal),
      overTcp: (socket, reason) => new TcpLink(socket, interval, reason),
      explain: (_, error) => asRdmaError(error),
    },
  };
}

/** TCP's failures get the codes that RDMA's have, so that a program tested on one works on both. */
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
