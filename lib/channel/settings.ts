import { AsyncResource } from 'node:async_hooks';
import { constants } from 'node:buffer';
import {
  duration,
  integer,
  MAX_UINT32,
  oneOf,
  optionalFunction,
  optionalInteger,
} from '../core/arguments';
import { checkPath, type Protocol } from '../transport/protocol';
import type { ChannelOptions, RequestHandler } from './api';
import type { Link } from './link';
import { channelProtocol } from './protocol';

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
  'typeOfService',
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
  const largest = Math.min(constants.MAX_LENGTH, MAX_UINT32);
  const timeout = duration('timeout', given.timeout, DEFAULT_TIMEOUT_MS);
  return {
    maxMessageSize:
      optionalInteger('maxMessageSize', given.maxMessageSize, 0, largest) ??
      DEFAULT_MAX_MESSAGE_SIZE,
    onRequest: optionalFunction('onRequest', given.onRequest),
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
