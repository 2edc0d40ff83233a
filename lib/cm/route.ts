/** Finds the device and the path to a host, trying each of its addresses. */
import { isNativeError } from '../binding';
import { CGROUP_HINT, describeErrno, errno, hasCode, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import { meansThisMachine } from '../core/ip';
import { native } from '../core/native';
import { diagnoseConnectionManager } from '../core/no-device';
import { ProcessHold } from '../core/process-hold';
import { after, Deferred, liveSignal, onAbort, within } from '../core/waiting';
import { addressesOf, localAddressesHint, zoneError } from './address';
import { type CmId, TEARDOWN_WAIT_MS } from './cm-id';
import { EventChannel } from './event-channel';
import { type Handshake, timeoutError } from './handshake';

/** @internal */
export interface Route {
  host: string;
  port: number;
  sourceAddress?: string;
  typeOfService?: number;
  datagrams?: boolean;
  handshake: Pick<Handshake, 'timeout' | 'signal'>;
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
