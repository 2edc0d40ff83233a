import { RdmaError } from '..';
import { integer, ipAddress, options, text } from '../core/arguments';
import { formatHostPort } from '../core/format';
import { ProcessHold } from '../core/process-hold';
import { checkDelays, Retrier } from '../core/retry';
import { AbortError, after, liveSignal, onAbort } from '../core/waiting';
import { dial } from '../transport/dial';
import type * as api from './api';
import { Channel, type Connector } from './channel';
import { LeavingError, RefusalError } from './errors';
import type { Link } from './link';
import { checkSettings, CLIENT_KEYS, type Settings } from './settings';

/** No wait would mend these. */
const LASTING_FAILURES = ['ERR_RDMA_NO_DEVICE', 'ERR_RDMA_PROTOCOL', 'ERR_RDMA_ADDRESS'];

/** How often a client dials again at once, when the server that took it is leaving a shared port. */
const MAX_REDIALS = 8;

/** A name that is unknown now may be known once its service is up. */
export function mayPass(error: Error): boolean {
  if (!(error instanceof RdmaError) || error instanceof RefusalError) return false;
  return error.syscall === 'getaddrinfo' || !LASTING_FAILURES.includes(error.code);
}

/** With a `retrier`, a server that is not up yet is tried again until the timeout. */
async function connectFirst(
  where: string,
  { timeout, protocol }: Settings,
  retrier: Retrier | undefined,
  signal: AbortSignal | undefined,
  attempt: (signal: AbortSignal) => Promise<Channel>,
): Promise<Channel> {
  const stop = new AbortController();
  // RDMA may take all of its time before TCP has its turn.
  const isTimed = retrier !== undefined || protocol.fallback === undefined;
  const cancelTimer = after(timeout * (isTimed ? 1 : 2), () => stop.abort());
  const unwatch = onAbort(signal, () => stop.abort());
  const hold = new ProcessHold();
  let cause: Error | undefined;
  const onFailure = (error: Error): void => {
    if (!mayPass((cause = error))) throw error;
  };
  try {
    return await (retrier?.run(attempt, stop.signal, onFailure) ?? attempt(stop.signal));
  } catch (error) {
    if (signal?.aborted) throw new AbortError(signal);
    if (!stop.signal.aborted) throw error;
    const message = `Cannot connect to ${where}: timed out after ${timeout} ms.`;
    const hint = cause?.message ?? 'Check that the peer is a node-rdma channel, or raise timeout.';
    throw new RdmaError('ERR_RDMA_TIMEOUT', message, { cause, hint });
  } finally {
    cancelTimer();
    unwatch();
    hold.end();
  }
}

function checkReconnect(reconnect: api.ConnectChannelOptions['reconnect']): Retrier | undefined {
  if (reconnect === undefined || reconnect === false) return undefined;
  const delays =
    reconnect === true ? {} : options('reconnect', reconnect, ['minDelay', 'maxDelay']);
  return new Retrier(checkDelays(delays));
}

export const TARGET_KEYS = ['host', 'port', 'sourceAddress'] as const;

export function checkTarget({ host, port, sourceAddress }: Partial<api.Target>): api.Target {
  return {
    host: text('host', host),
    port: integer('port', port, 1, 65535),
    sourceAddress:
      sourceAddress === undefined ? undefined : ipAddress('sourceAddress', sourceAddress),
  };
}

/** @internal With a `retrier`, the channel connects again whenever its connection ends. */
export function connectTo(
  { host, port, sourceAddress }: api.Target,
  settings: Settings,
  signal: AbortSignal | undefined,
  retrier?: Retrier,
): Promise<Channel> {
  const openLink = (signal: AbortSignal): Promise<Link> =>
    dial({ host, port, localAddress: sourceAddress, signal }, settings.protocol);
  const connector: Connector = { reconnect: retrier && { retrier, openLink } };
  const attempt = async (signal: AbortSignal): Promise<Channel> => {
    for (let redials = 0; ; redials++) {
      try {
        return await Channel.open(await openLink(signal), settings, connector, signal);
      } catch (error) {
        if (!(error instanceof LeavingError) || redials === MAX_REDIALS) throw error;
      }
    }
  };
  return connectFirst(formatHostPort(host, port), settings, retrier, signal, attempt);
}

/** Connects to a server of `listenChannels`. */
export async function connectChannel(
  connectOptions: api.ConnectChannelOptions,
): Promise<api.Channel> {
  const keys = [...TARGET_KEYS, ...CLIENT_KEYS, 'reconnect', 'signal'] as const;
  const given = options('options', connectOptions, keys);
  const [target, settings] = [checkTarget(given), checkSettings(given)];
  const retrier = checkReconnect(given.reconnect);
  return connectTo(target, settings, liveSignal(given.signal), retrier);
}
