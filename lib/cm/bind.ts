/** Binds an id to a local address and listens on it. */
import { isNativeError, type CmEvent } from '../binding';
import { lacksPrimary } from '../core/cluster';
import { describeErrno, errno, hasCode, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import { retryFreePort } from '../core/free-port';
import { isLoopback, isOwn, isTentative, isWildcard } from '../core/ip';
import { diagnoseConnectionManager } from '../drivers/no-device';
import { descriptorShortage } from '../core/shortage';
import { abortable, liveSignal } from '../core/waiting';
import { addressesOf, localAddressesHint, noDeviceHint, zoneError } from './address';
import type { CmId, RequestSource } from './cm-id';
import { EventChannel } from './event-channel';
import { followAddress } from './failover';
import { SharedPortMember } from './shared-listener';

const FIRST_UNPRIVILEGED_PORT = 1024;

function explain(thrown: unknown, source: RequestSource, address: string, port: number): Error {
  const action = `listen on ${formatHostPort(address, port)}`;
  const general = source.explain(thrown, action);
  if (!isNativeError(thrown) || !hasCode(general, 'ERR_RDMA_SYSTEM')) return general;
  const { syscall } = thrown;
  const refuse = (what: string, hint: string, code = thrown.errno): RdmaError =>
    new RdmaError(
      code === errno.EADDRINUSE ? 'ERR_RDMA_ADDRESS_IN_USE' : 'ERR_RDMA_ADDRESS',
      `Cannot ${action}: ${what}, with ${describeErrno(code)}.`,
      { errno: code, syscall, hint },
    );
  const taken = (): RdmaError => {
    const sharing =
      " For a cluster's workers to share it, import node-rdma in the primary before it forks.";
    const hint = `Choose another, or port 0. On siw, TCP ports count too.${lacksPrimary() ? sharing : ''}`;
    return refuse('the port is taken', hint, errno.EADDRINUSE);
  };
  const noDevice = (): RdmaError =>
    descriptorShortage(action) ??
    diagnoseConnectionManager() ??
    refuse('no usable RDMA device has it', noDeviceHint());
  switch (thrown.errno) {
    case errno.EADDRINUSE:
      return taken();
    case errno.EACCES:
      if (port === 0 || port >= FIRST_UNPRIVILEGED_PORT) return general;
      return refuse('the port is privileged', 'Use 1024 or above, or grant CAP_NET_BIND_SERVICE.');
    case errno.EADDRNOTAVAIL:
      if (isTentative(address)) {
        const hint = 'Try again once "ip address" no longer shows it as tentative.';
        return refuse('the address has not passed duplicate address detection', hint);
      }
      // The kernel also gives this errno for a port that is taken, if either listener's address is
      // a wildcard.
      return isWildcard(address) || isOwn(address) ? taken() : noDevice();
    case errno.ENODEV:
    case errno.EAFNOSUPPORT:
      return noDevice();
    default:
      return zoneError(thrown, address) ?? general;
  }
}

export interface BindOptions {
  host: string | undefined;
  port: number;
  signal: AbortSignal | undefined;
  typeOfService?: number;
  datagrams?: boolean;
}

/** Listens on all of `addresses`. A failed attempt leaves nothing open. */
type Attempt<T> = (addresses: string[]) => Promise<T>;

/** Keeps the requests that come before a source has its owner. */
class PendingSources<Source extends RequestSource> {
  readonly sources: Source[] = [];
  readonly #early: [Source, CmEvent, CmId][] = [];

  add(source: Source): Source {
    source.onRequest = (event, child) => this.#early.push([source, event, child]);
    this.sources.push(source);
    return source;
  }

  async openFor<T>(
    open: () => Promise<void>,
    adopt: (sources: Source[]) => T | Promise<T>,
  ): Promise<T> {
    try {
      await open();
      const owner = await adopt(this.sources);
      for (const [source, event, child] of this.#early) source.onRequest(event, child);
      return owner;
    } catch (error) {
      await Promise.all(
        [...this.sources, ...this.#early.map(([, , child]) => child)].map((each) => each.close()),
      );
      throw error;
    }
  }
}

async function tryHost<T>({ host, port, signal }: BindOptions, attempt: Attempt<T>): Promise<T> {
  const fault = diagnoseConnectionManager();
  if (fault !== undefined) throw fault;
  const candidates = await abortable(addressesOf(host ?? '::'), signal);
  for (;;) {
    const address = candidates.shift()!;
    try {
      // The kernel would take a loopback address as the wildcard, and open the port to the whole
      // network.
      if (isLoopback(address)) {
        const message = `Cannot listen on the loopback address ${address}: no RDMA device has it.`;
        throw new RdmaError('ERR_RDMA_ADDRESS', message, { hint: localAddressesHint() });
      }
      // Each family gets an id, because siw resets an IPv4 client that reaches an IPv6 listener.
      const addresses =
        isWildcard(address) && address.includes(':') ? ['0.0.0.0', '::'] : [address];
      return await retryFreePort(port, 'ERR_RDMA_ADDRESS_IN_USE', () => attempt(addresses));
    } catch (error) {
      if (!hasCode(error, 'ERR_RDMA_ADDRESS') || candidates.length === 0) throw error;
    }
  }
}

/** `adopt` takes over the listening ids before any request is delivered. */
export function bindIds<T>(
  options: BindOptions,
  adopt: (ids: CmId[]) => T | Promise<T>,
): Promise<T> {
  return tryHost(options, (addresses) => {
    const pending = new PendingSources<CmId>();
    // The addresses after the first use the first one's port, and are left out if the machine lacks
    // them.
    const open = async (): Promise<void> => {
      for (const address of addresses) {
        const first = pending.sources.at(0);
        const port = first?.localAddress.port ?? options.port;
        const id = pending.add(EventChannel.newId(options.datagrams));
        id.typeOfService = options.typeOfService;
        followAddress(id, options.datagrams === true);
        try {
          await id.listen({ address, port });
        } catch (thrown) {
          const error = explain(thrown, id, address, port);
          if (first === undefined || !hasCode(error, 'ERR_RDMA_ADDRESS')) throw error;
          await pending.sources.pop()!.close();
        }
      }
      liveSignal(options.signal);
    };
    return pending.openFor(open, adopt);
  });
}

/** Does what `bindIds` does, for a port that other threads of this process may serve too. */
export function joinSharedPort<T>(
  options: BindOptions,
  adopt: (members: RequestSource[]) => T,
): Promise<T> {
  const { port } = options;
  return tryHost(options, (addresses) => {
    const pending = new PendingSources<SharedPortMember>();
    const member = pending.add(new SharedPortMember(options.typeOfService));
    followAddress(member, false);
    const open = async (): Promise<void> => {
      await member.listen(...addresses.map((address) => ({ address, port }))).catch((thrown) => {
        throw explain(thrown, member, addresses[0], port);
      });
      liveSignal(options.signal);
    };
    return pending.openFor(open, adopt);
  });
}
