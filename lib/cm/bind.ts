/** Binds an id to a local address and listens on it. */
import { isNativeError, type CmEvent } from '../binding';
import { describeErrno, errno, hasCode, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import { native } from '../core/native';
import { diagnoseConnectionManager } from '../core/no-device';
import { abortable, liveSignal } from '../core/waiting';
import { addressesOf, isLoopback, isWildcard, localAddressesHint, zoneError } from './address';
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

/** Listens, and keeps the requests that come before the id has an owner. */
class Binding {
  readonly id = EventChannel.newId();
  readonly #early: [CmEvent, CmId | undefined][] = [];

  async listen(address: string, port: number): Promise<void> {
    // The kernel would take it as the wildcard, and open the port to the whole network.
    if (isLoopback(address)) {
      const message = `Cannot listen on the loopback address ${address}: no RDMA device has it.`;
      throw new RdmaError('ERR_RDMA_ADDRESS', message, { hint: localAddressesHint() });
    }
    this.id.onEvent = (event, child) => this.#early.push([event, child]);
    await this.id.run('listen', async (handle) => {
      try {
        await native().listen(handle, { address, port });
      } catch (thrown) {
        throw explain(thrown, this.id, address, port);
      }
    });
  }

  handOver(): void {
    for (const [event, child] of this.#early) this.id.onEvent(event, child);
  }

  async close(): Promise<void> {
    this.id.destroy();
    await Promise.all([
      this.id.closed,
      ...this.#early.flatMap(([, child]) => child?.close() ?? []),
    ]);
  }
}

/** Binds the first address, and those after it to the same port where the machine has them. */
async function bindAll<T>(
  addresses: string[],
  port: number,
  signal: AbortSignal | undefined,
  adopt: (ids: CmId[]) => T,
): Promise<T> {
  const bindings: Binding[] = [];
  try {
    for (const address of addresses) {
      const first = bindings.at(0);
      const binding = new Binding();
      bindings.push(binding);
      try {
        await binding.listen(address, first?.id.describe().local.port ?? port);
      } catch (error) {
        if (first === undefined || !hasCode(error, 'ERR_RDMA_ADDRESS')) throw error;
        await bindings.pop()!.close();
      }
    }
    liveSignal(signal);
    const owner = adopt(bindings.map(({ id }) => id));
    for (const binding of bindings) binding.handOver();
    return owner;
  } catch (error) {
    await Promise.all(bindings.map((binding) => binding.close()));
    throw error;
  }
}

/** `adopt` takes over the listening ids before any request is delivered. */
export async function bind<T>(
  host: string | undefined,
  port: number,
  signal: AbortSignal | undefined,
  adopt: (ids: CmId[]) => T,
): Promise<T> {
  const fault = diagnoseConnectionManager();
  if (fault !== undefined) throw fault;
  const candidates = await abortable(addressesOf(host ?? '::'), signal);
  for (let attempt = 1; ; attempt++) {
    const [address] = candidates;
    // Each family gets an id, because siw resets an IPv4 client that reaches an IPv6 listener.
    const addresses = isWildcard(address) && address.includes(':') ? ['0.0.0.0', '::'] : [address];
    try {
      return await bindAll(addresses, port, signal, adopt);
    } catch (error) {
      const taken = hasCode(error, 'ERR_RDMA_ADDRESS_IN_USE');
      if (hasCode(error, 'ERR_RDMA_ADDRESS') && candidates.length > 1) candidates.shift();
      else if (!(taken && port === 0 && attempt < FREE_PORT_ATTEMPTS)) throw error;
    }
  }
}
