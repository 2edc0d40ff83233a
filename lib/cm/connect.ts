import { isNativeError } from '../binding';
import { integer, optionalInteger, options } from '../core/arguments';
import { CGROUP_HINT, describeErrno, errno, hasCode, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import { meansThisMachine } from '../core/ip';
import { native } from '../core/native';
import { diagnoseConnectionManager } from '../core/no-device';
import { ProcessHold } from '../core/process-hold';
import { after, Deferred, liveSignal, onAbort, within } from '../core/waiting';
import {
  checkQueuePairOptions,
  type QueuePairOptions,
  type QueuePairSettings,
} from '../verbs/queue-pair-options';
import { addressesOf, checkHost, checkIpAddress, localAddressesHint, zoneError } from './address';
import { type CmId, TEARDOWN_WAIT_MS } from './cm-id';
import { Connection } from './connection';
import { EventChannel } from './event-channel';
import {
  checkHandshake,
  DEFAULT_HANDSHAKE,
  type Handshake,
  HANDSHAKE_KEYS,
  type HandshakeOptions,
  timeoutError,
} from './handshake';

/** What is known about a connection before it has a queue pair. */
export interface ConnectionRequest {
  /** The name of the local device that carries it. */
  readonly device: string;
  readonly localAddress: string;
  readonly remoteAddress: string;
  readonly remotePort: number;
  /** Empty on the connecting side. */
  readonly privateData: Buffer;
}

export type QueuePairChoice =
  QueuePairOptions | ((request: ConnectionRequest) => QueuePairOptions | Promise<QueuePairOptions>);

export interface ConnectOptions extends HandshakeOptions {
  /** A name, or an IPv4 or IPv6 address. It must be reached through an RDMA device. */
  host: string;
  port: number;
  /** The local IP address to connect from, which also picks the device. */
  sourceAddress?: string;
  /** The IP type-of-service byte, or InfiniBand's class of service. */
  typeOfService?: number;
  queuePair?: QueuePairChoice;
}

export const CONNECT_KEYS = [
  'host',
  'port',
  'sourceAddress',
  'typeOfService',
  'queuePair',
  ...HANDSHAKE_KEYS,
] as const;

/** @internal */
export type SettingsFor = (request: ConnectionRequest) => Promise<QueuePairSettings>;

/** @internal */
export interface Route {
  host: string;
  port: number;
  sourceAddress?: string;
  typeOfService?: number;
  datagrams?: boolean;
  handshake: Pick<Handshake, 'timeout' | 'signal'>;
}

/** @internal */
export interface Target extends Route {
  settingsFor: SettingsFor;
  handshake: Handshake;
}

/** @internal Options given as an object are checked and copied now. */
export function checkQueuePairChoice(choice: QueuePairChoice | undefined): SettingsFor {
  if (typeof choice === 'function') {
    return async (request) => checkQueuePairOptions(await choice(request), 'connection');
  }
  const settings = checkQueuePairOptions(choice, 'connection');
  return () => Promise.resolve(settings);
}

/** @internal */
export function checkTarget(given: Partial<ConnectOptions>): Target {
  return {
    host: checkHost('host', given.host),
    port: integer('port', given.port, 1, 65535),
    sourceAddress:
      given.sourceAddress === undefined
        ? undefined
        : checkIpAddress('sourceAddress', given.sourceAddress),
    typeOfService: optionalInteger('typeOfService', given.typeOfService, 0, 255),
    settingsFor: checkQueuePairChoice(given.queuePair),
    handshake: checkHandshake(given, DEFAULT_HANDSHAKE),
  };
}

/** @internal */
export function requestOf(id: CmId, privateData: Buffer): ConnectionRequest {
  const { device, local, remote } = id.describe();
  return Object.freeze({
    device: device!,
    localAddress: local.address,
    remoteAddress: remote.address,
    remotePort: remote.port,
    privateData,
  });
}

/** The kernel's own limit on each step. The caller's deadline is kept separately. */
const KERNEL_TIMEOUT_MS = 5000;

function noRoute(address: string, code: number): RdmaError {
  if (code === errno.EAGAIN) {
    const message = `Cannot resolve ${address}: the device refused a protection domain, with ${describeErrno(code)}.`;
    const details = { errno: code, step: 'protection domain', hint: CGROUP_HINT } as const;
    return new RdmaError('ERR_RDMA_QP_CREATE', message, details);
  }
  const message = meansThisMachine(address)
    ? `No RDMA device carries the loopback address ${address}. To reach this machine, use the address of its RDMA interface.`
    : `No RDMA device has a route to ${address}, or nothing answers there: ${describeErrno(code)}.`;
  return (
    diagnoseConnectionManager() ??
    new RdmaError('ERR_RDMA_NO_ROUTE', message, { errno: code, hint: localAddressesHint() })
  );
}

async function resolveStep(
  id: CmId,
  address: string,
  begin: () => Promise<void> | void,
): Promise<void> {
  let status;
  try {
    id.assertUsable();
    ({ status } = await id.exchange(begin));
  } catch (thrown) {
    if (!isNativeError(thrown) && !hasCode(thrown, 'ERR_RDMA_SYSTEM')) throw thrown;
    throw zoneError(thrown, address) ?? noRoute(address, thrown.errno!);
  }
  if (status !== 0) throw noRoute(address, Math.abs(status));
}

/** @internal Finds the device for `address`. */
export async function resolveAddress(id: CmId, address: string, route: Route): Promise<void> {
  const { port, sourceAddress, typeOfService } = route;
  const source = sourceAddress === undefined ? undefined : { address: sourceAddress, port: 0 };
  try {
    await resolveStep(id, address, () => {
      if (typeOfService !== undefined) native().setTypeOfService(id.handle, typeOfService);
      native().resolveAddress(id.handle, source, { address, port }, KERNEL_TIMEOUT_MS);
    });
  } catch (error) {
    if (source === undefined || !hasCode(error, 'ERR_RDMA_NO_ROUTE')) throw error;
    const message = `No RDMA device has the source address ${sourceAddress} and a route from it to ${address}.`;
    throw new RdmaError(error.code, message, { errno: error.errno, hint: error.hint });
  }
}

/** @internal Finds the device and the path to `address`. */
export async function resolveRoute(id: CmId, address: string, route: Route): Promise<void> {
  await resolveAddress(id, address, route);
  await resolveStep(id, address, () =>
    id.run('resolve', (handle) => native().resolveRoute(handle, KERNEL_TIMEOUT_MS)),
  );
}

/**
 * @internal
 * Runs `attempt` on each of the host's addresses until one can be reached, under one deadline.
 * An attempt that is overtaken by the deadline or the signal has its id destroyed.
 */
export async function tryAddresses<T>(
  { host, port, datagrams, handshake: { timeout, signal } }: Route,
  attempt: (id: CmId, address: string) => Promise<T>,
): Promise<T> {
  liveSignal(signal);
  const overtaken = new Deferred<never>();
  let stopped: Error | undefined;
  let id: CmId | undefined;
  const stop = (error: Error): void => {
    stopped ??= error;
    id?.destroy(error);
    overtaken.reject(error);
  };
  const inTurn = async (): Promise<T> => {
    let firstError: unknown;
    for (const address of await addressesOf(host)) {
      if (stopped !== undefined) break;
      id = EventChannel.newId(datagrams);
      try {
        return await attempt(id, address);
      } catch (error) {
        await within(TEARDOWN_WAIT_MS, id.close());
        const elsewhere = hasCode(error, 'ERR_RDMA_NO_ROUTE') || isRefusal(error);
        if (!elsewhere) throw error;
        // A refusal tells more than an address of a family that no device carries.
        if (!isRefusal(firstError)) firstError = error;
      }
    }
    throw stopped ?? (firstError as Error);
  };

  const hold = new ProcessHold();
  const action = `connect to ${formatHostPort(host, port)}`;
  const cancelTimer = after(timeout, () => stop(timeoutError(action, `after ${timeout} ms`)));
  const unwatch = onAbort(signal, stop);
  const attempts = inTurn();
  try {
    return await Promise.race([attempts, overtaken.promise]);
  } catch (error) {
    if (id !== undefined) await within(TEARDOWN_WAIT_MS, attempts);
    throw error;
  } finally {
    cancelTimer();
    unwatch();
    hold.end();
  }
}

function isRefusal(error: unknown): boolean {
  return hasCode(error, 'ERR_RDMA_REJECTED') && error.reason === 'no-listener';
}

async function prepare(id: CmId, address: string, target: Target): Promise<Connection> {
  await resolveRoute(id, address, target);
  const settings = await target.settingsFor(requestOf(id, Buffer.alloc(0)));
  return Connection.create(id, settings, target.handshake);
}

/** @internal */
export function resolveTarget(target: Target): Promise<Connection> {
  return tryAddresses(target, (id, address) => prepare(id, address, target));
}

/**
 * Gives a connection that has its queue pair but is not yet connected: post receives, then call
 * `connect()` on it. Handshake options given here are the defaults of that call.
 */
export async function resolve(connectOptions: ConnectOptions): Promise<Connection> {
  return resolveTarget(checkTarget(options('options', connectOptions, CONNECT_KEYS)));
}

export async function connect(connectOptions: ConnectOptions): Promise<Connection> {
  const target = checkTarget(options('options', connectOptions, CONNECT_KEYS));
  return tryAddresses(target, async (id, address) => {
    const connection = await prepare(id, address, target);
    try {
      await connection.connect({ timeout: Infinity }); // The one deadline is running already.
      return connection;
    } catch (error) {
      if (connection.qp.isOpen) await connection.close();
      throw error;
    }
  });
}
