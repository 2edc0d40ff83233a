import { AsyncResource } from 'node:async_hooks';
import { constants } from 'node:buffer';
import { MemoryPool } from '..';
import {
  duration,
  integer,
  MAX_UINT32,
  oneOf,
  optionalInteger,
  wrongType,
} from '../core/arguments';
import { checkPath, type Protocol } from '../transport/protocol';
import type {
  ConnectChannelOptions,
  Credentials,
  ListenChannelsOptions,
  RequestHandler,
  StreamHandler,
} from './api';
import { checkHandlers, type Handlers } from './handlers';
import { checkCredentials } from './handshake';
import { checkLimits, type LimitOptions } from './limits';
import type { Link } from './link';
import { channelProtocol } from './protocol';

const DEFAULT_MAX_MESSAGE_SIZE = 2 ** 30;
const DEFAULT_TIMEOUT_MS = 10_000;
const DEFAULT_KEEP_ALIVE_MS = 5000;

export const COMMON_KEYS = [
  'fallback',
  'maxMessageSize',
  'onRequest',
  'onStream',
  'timeout',
  'keepAlive',
  'ackTimeout',
  'typeOfService',
  'spin',
] as const;

export const CLIENT_KEYS = [...COMMON_KEYS, 'credentials'] as const;

export interface Settings extends Required<LimitOptions> {
  readonly maxMessageSize: number;
  readonly onRequest: Handlers<RequestHandler> | undefined;
  readonly onStream: Handlers<StreamHandler> | undefined;
  readonly credentials: Credentials | undefined;
  readonly pool: MemoryPool | undefined;
  readonly timeout: number;
  /** The async context of the call that gave these options. */
  readonly scope: AsyncResource;
  readonly protocol: Protocol<Link>;
}

export function checkSettings(
  given: Partial<ConnectChannelOptions & ListenChannelsOptions>,
): Settings {
  const { fallback, keepAlive = true, credentials, pool } = given;
  const interval =
    typeof keepAlive === 'boolean'
      ? Number(keepAlive) * DEFAULT_KEEP_ALIVE_MS
      : integer('keepAlive', keepAlive, 0, 2 ** 29);
  const largest = Math.min(constants.MAX_LENGTH, MAX_UINT32);
  const timeout = duration('timeout', given.timeout, DEFAULT_TIMEOUT_MS);
  if (pool !== undefined && !(pool instanceof MemoryPool))
    throw wrongType('pool', 'a MemoryPool', pool);
  const isFixed = credentials !== undefined && typeof credentials !== 'function';
  return {
    ...checkLimits(given),
    maxMessageSize:
      optionalInteger('maxMessageSize', given.maxMessageSize, 0, largest) ??
      DEFAULT_MAX_MESSAGE_SIZE,
    onRequest: checkHandlers('onRequest', given.onRequest),
    onStream: checkHandlers('onStream', given.onStream),
    credentials: isFixed ? checkCredentials(credentials) : credentials,
    pool,
    timeout,
    scope: new AsyncResource('RDMA_CHANNEL'),
    protocol: channelProtocol({
      fallback: fallback === undefined ? undefined : oneOf('fallback', fallback, ['tcp'] as const),
      timeout,
      path: checkPath(given),
      keepAlive: interval,
      spin: duration('spin', given.spin, 0),
    }),
  };
}
