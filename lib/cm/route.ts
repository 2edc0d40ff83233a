/** Finds the device and the path to a host, trying each of its addresses. */
import { dialEach } from '../core/dial';
import {
  describeErrno,
  errno,
  hasCode,
  RdmaError,
  refusedObjectHint,
  shortageHint,
} from '../core/errors';
import { formatHostPort } from '../core/format';
import { isOwn, isTentative, isWildcard, meansThisMachine } from '../core/ip';
import { loadProviders, native } from '../core/native';
import { diagnoseConnectionManager } from '../drivers/no-device';
import { ProcessHold } from '../core/process-hold';
import { descriptorShortage, shortageError } from '../core/shortage';
import { abortable, after, liveSignal, onAbort, within } from '../core/waiting';
import { addressesOf, localAddressesHint, noDeviceHint, zoneError } from './address';
import { type CmId, TEARDOWN_WAIT_MS } from './cm-id';
import { EventChannel } from './event-channel';
import { type Handshake, timeoutError } from './handshake';

/** @internal */
export interface Route {
  host: string;
  port: number;
  sourceAddress?: string;
  sourcePort?: number;
  typeOfService?: number;
  datagrams?: boolean;
  /** How many of the host's addresses are moved from the front of the list to its end. */
  rotation?: number;
  handshake: Pick<Handshake, 'timeout' | 'signal'>;
}

/** The kernel's own limit on each step. The caller's deadline is kept separately. */
const KERNEL_TIMEOUT_MS = 5000;

/** The addon names `rdma_cm` when an address has resolved to no device. */
const ROUTING_CALLS = ['rdma_resolve_addr', 'rdma_resolve_route', 'rdma_cm'];

/** What the kernel means by each errno when it resolves an address or a route. */
const ROUTE_FAILURES = new Map([
  [errno.ENODEV, 'no usable RDMA device is on the route'],
  [errno.ENETUNREACH, 'this machine has no route there'],
  [errno.ETIMEDOUT, 'nothing answered'],
]);

function describeRouteFailure(address: string, source: string | undefined, code: number): string {
  if (meansThisMachine(address)) {
    return `No RDMA device carries the loopback address ${address}. To reach this machine, use the address of its RDMA interface.`;
  }
  let why = ROUTE_FAILURES.get(code) ?? 'the kernel found no path';
  if (source !== undefined && isTentative(source)) {
    why = 'the source address has not passed duplicate address detection';
  } else if (source !== undefined && !isWildcard(source) && !isOwn(source)) {
    why = 'no interface that is up has the source address';
  }
  const from = source === undefined ? '' : ` from ${source}`;
  return `Cannot reach ${address}${from} by RDMA: ${why}, with ${describeErrno(code)}.`;
}

/**
 * Makes the error for a failed route. A shortage must not become ERR_RDMA_NO_ROUTE, on which
 * sockets fall back to TCP.
 */
function routeError(address: string, source: string | undefined, code: number): RdmaError {
  const action = `resolve ${address}`;
  // librdmacm allocates a protection domain of its own when it first meets a device.
  if (code === errno.EAGAIN) {
    const message = `Cannot ${action}: the device refused a protection domain, with ${describeErrno(code)}.`;
    const details = { errno: code, step: 'protection domain', hint: refusedObjectHint() } as const;
    return new RdmaError('ERR_RDMA_QP_CREATE', message, details);
  }
  if (shortageHint(code) !== undefined) return shortageError(action, code);
  const noDevice = code === errno.ENODEV;
  return (
    (noDevice ? descriptorShortage(action) : undefined) ??
    diagnoseConnectionManager() ??
    new RdmaError('ERR_RDMA_NO_ROUTE', describeRouteFailure(address, source, code), {
      errno: code,
      hint: noDevice ? noDeviceHint() : localAddressesHint(),
    })
  );
}

/** The kernel gives EADDRNOTAVAIL too for a port that is taken, if either address is a wildcard. */
function sourcePortError(
  source: string | undefined,
  port: number | undefined,
  code: number,
): RdmaError | undefined {
  if (port === undefined) return undefined;
  const isHere = source === undefined || isWildcard(source) || isOwn(source);
  const isTaken = code === errno.EADDRINUSE || (code === errno.EADDRNOTAVAIL && isHere);
  if (!isTaken && code !== errno.EACCES) return undefined;
  return new RdmaError(
    isTaken ? 'ERR_RDMA_ADDRESS_IN_USE' : 'ERR_RDMA_ADDRESS',
    `Cannot connect from port ${port}: it is ${isTaken ? 'taken' : 'privileged'}.`,
    { errno: isTaken ? errno.EADDRINUSE : code, hint: 'Choose another, or leave it out.' },
  );
}

async function resolveStep(
  id: CmId,
  address: string,
  { sourceAddress, sourcePort }: Route,
  begin: () => Promise<void> | void,
): Promise<void> {
  let status;
  try {
    id.assertUsable();
    ({ status } = await id.exchange(begin));
  } catch (thrown) {
    const zoned = [sourceAddress, address].filter((each) => each?.includes('%')).join(' or ');
    const error = zoneError(thrown, zoned || address) ?? id.explain(thrown, `resolve ${address}`);
    // Other calls fail here too, such as the start of a thread, and say nothing about the route.
    if (!hasCode(error, 'ERR_RDMA_SYSTEM') || !ROUTING_CALLS.includes(error.syscall!)) throw error;
    throw (
      sourcePortError(sourceAddress, sourcePort, error.errno!) ??
      routeError(address, sourceAddress, error.errno!)
    );
  }
  if (status !== 0) throw routeError(address, sourceAddress, Math.abs(status));
}

/** @internal Finds the device for `address`. */
export async function resolveAddress(id: CmId, address: string, route: Route): Promise<void> {
  const { port, sourceAddress, sourcePort, typeOfService } = route;
  const from = sourceAddress ?? (sourcePort && (address.includes(':') ? '::' : '0.0.0.0'));
  const source = from ? { address: from, port: sourcePort ?? 0 } : undefined;
  await resolveStep(id, address, route, () => {
    if (typeOfService !== undefined) native().setTypeOfService(id.handle, typeOfService);
    native().resolveAddress(id.handle, source, { address, port }, KERNEL_TIMEOUT_MS);
  });
}

/** @internal Finds the device and the path to `address`. */
export async function resolveRoute(id: CmId, address: string, route: Route): Promise<void> {
  await resolveAddress(id, address, route);
  await resolveStep(id, address, route, () =>
    id.run('resolve', (handle) => native().resolveRoute(handle, KERNEL_TIMEOUT_MS)),
  );
}

/**
 * @internal
 * Runs `attempt` on the host's addresses until one can be reached, under one deadline. An attempt
 * that is interrupted, or that another has overtaken, has its id destroyed.
 */
export async function tryAddresses<T>(
  { host, port, sourcePort, datagrams, rotation = 0, handshake: { timeout, signal } }: Route,
  attempt: (id: CmId, address: string) => Promise<T>,
): Promise<T> {
  liveSignal(signal);
  loadProviders();
  const stop = new AbortController();
  const explain = (error: Error): Error => (stop.signal.reason as Error | undefined) ?? error;
  const tryOne = async (address: string, overtaken: AbortSignal): Promise<[T, CmId]> => {
    const id = EventChannel.newId(datagrams);
    const unwatch = onAbort(overtaken, (error) => id.destroy(explain(error)));
    const attempting = attempt(id, address);
    try {
      return [await abortable(attempting, overtaken), id];
    } catch (error) {
      await within(TEARDOWN_WAIT_MS, Promise.allSettled([id.close(), attempting]));
      throw error;
    } finally {
      unwatch();
    }
  };

  const hold = new ProcessHold();
  let addresses: string[] | undefined;
  const giveUp = (error: Error): void => stop.abort(error);
  const action = `connect to ${formatHostPort(host, port)}`;
  const cancelTimer = after(timeout, () =>
    giveUp(
      addresses ? timeoutError(action, `after ${timeout} ms`) : lookupTimeoutError(host, timeout),
    ),
  );
  const unwatch = onAbort(signal, giveUp);
  try {
    addresses = await abortable(addressesOf(host), stop.signal);
    addresses.push(...addresses.splice(0, rotation % addresses.length));
    const [result] = await dialEach(addresses, {
      signal: stop.signal,
      // Two attempts cannot hold the same source port, so they must not overlap.
      attemptTimeout: sourcePort === undefined ? undefined : Infinity,
      attempt: tryOne,
      allowsNext: (error) =>
        hasCode(error, 'ERR_RDMA_NO_ROUTE') ||
        hasCode(error, 'ERR_RDMA_TIMEOUT') ||
        (hasCode(error, 'ERR_RDMA_REJECTED') && error.reason === 'no-listener'),
      discard: ([, id]) => id.destroy(),
    });
    return result;
  } catch (error) {
    throw explain(error as Error);
  } finally {
    cancelTimer();
    unwatch();
    hold.end();
  }
}

function lookupTimeoutError(host: string, timeout: number): RdmaError {
  const message = `Cannot look up the host "${host}": timed out after ${timeout} ms.`;
  const hint = "Check this machine's resolver, or raise timeout.";
  return new RdmaError('ERR_RDMA_TIMEOUT', message, { hint });
}
