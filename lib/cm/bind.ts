/** Binds an id to a local address and listens on it. */
import { isNativeError, type CmEvent } from '../binding';
import { describeErrno, errno, hasCode, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import { native } from '../core/native';
import { diagnoseConnectionManager } from '../core/no-device';
import { abortable, liveSignal } from '../core/waiting';
import { addressesOf, isLoopback, localAddressesHint, zoneError } from './address';
import type { CmId } from './cm-id';
import { EventChannel } from './event-channel';

/** siw needs the port in TCP's space too, which the connection manager ignores when it picks one. */
const FREE_PORT_ATTEMPTS = 16;

function explain(thrown: unknown, id: CmId, address: string, port: number): Error {
  const action = `listen on ${formatHostPort(address, port)}`;
  const general = id.explain(thrown, action);
  if (!isNativeError(thrown) || !hasCode(general, 'ERR_RDMA_SYSTEM')) return general;
  const { errno: code, syscall } = thrown;
  const refuse = (what: string, hint: string): RdmaError =>
    new RdmaError(
      code === errno.EADDRINUSE ? 'ERR_RDMA_ADDRESS_IN_USE' : 'ERR_RDMA_ADDRESS',
      `Cannot ${action}: ${what}, with ${describeErrno(code)}.`,
      { errno: code, syscall, hint },
    );
  switch (code) {
    case errno.EADDRINUSE:
      return refuse('the port is taken', 'Choose another, or port 0. On siw, TCP ports count too.');
    case errno.EACCES:
      return refuse('the port is privileged', 'Use 1024 or above, or grant CAP_NET_BIND_SERVICE.');
    case errno.ENODEV:
    case errno.EADDRNOTAVAIL:
    case errno.EAFNOSUPPORT:
      return diagnoseConnectionManager() ?? refuse('no RDMA device has it', localAddressesHint());
    default:
      return zoneError(thrown, address) ?? general;
  }
}

async function bindAddress<T>(
  address: string,
  port: number,
  signal: AbortSignal | undefined,
  adopt: (id: CmId) => T,
): Promise<T> {
  const id = EventChannel.newId();
  const early: [CmEvent, CmId | undefined][] = [];
  id.onEvent = (event, child) => early.push([event, child]);
  try {
    // The kernel would take it as the wildcard, and open the port to the whole network.
    if (isLoopback(address)) {
      const message = `Cannot listen on the loopback address ${address}: no RDMA device has it.`;
      throw new RdmaError('ERR_RDMA_ADDRESS', message, { hint: localAddressesHint() });
    }
    await id.run('listen', async (handle) => {
      try {
        await native().listen(handle, { address, port });
      } catch (thrown) {
        throw explain(thrown, id, address, port);
      }
    });
    liveSignal(signal);
    const owner = adopt(id);
    for (const [event, child] of early) id.onEvent(event, child);
    return owner;
  } catch (error) {
    for (const [, child] of early) child?.destroy();
    await id.close();
    throw error;
  }
}

/** `adopt` takes over the listening id before any request is delivered. */
export async function bind<T>(
  host: string | undefined,
  port: number,
  signal: AbortSignal | undefined,
  adopt: (id: CmId) => T,
): Promise<T> {
  const fault = diagnoseConnectionManager();
  if (fault !== undefined) throw fault;
  const addresses =
    host === undefined ? ['::', '0.0.0.0'] : await abortable(addressesOf(host), signal);
  for (let attempt = 1; ; attempt++) {
    try {
      return await bindAddress(addresses[0], port, signal, adopt);
    } catch (error) {
      const taken = hasCode(error, 'ERR_RDMA_ADDRESS_IN_USE');
      if (hasCode(error, 'ERR_RDMA_ADDRESS') && addresses.length > 1) addresses.shift();
      else if (!(taken && port === 0 && attempt < FREE_PORT_ATTEMPTS)) throw error;
    }
  }
}
