import type { CmEvent } from '../binding';
import {
  duration,
  hostName,
  integer,
  optionalInteger,
  options,
  optionsObject,
  wrongValue,
} from '../core/arguments';
import { describeErrno, errno, ignore, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import { type AddressInfo, isMulticast, isWildcard, withoutZone } from '../core/ip';
import { native } from '../core/native';
import { now } from '../core/realm';
import type { Summary } from '../core/summary';
import { rejectingMisuse } from '../core/thrown';
import {
  abortable,
  checkSignal,
  deadlineIn,
  liveSignal,
  signalOf,
  type WaitOptions,
  within,
} from '../core/waiting';
import {
  checkQueuePairOptions,
  createLinkedQueuePair,
  type LinkedQueuePair,
  publicPath,
  requireCapability,
} from '../verbs';
import type {
  Destination,
  Message,
  QueuePairOptions,
  SendOptions,
  Source,
  Transport,
} from '../verbs/api';
import { bindIds } from './bind';
import type { CmId } from './cm-id';
import { DEFAULT_HANDSHAKE, rejectedError, timeoutError } from './handshake';
import { initializeFrom, QueuePairOwner } from './queue-pair-owner';
import { resolveAddress, resolveRoute, type Route, tryAddresses } from './route';

export interface DatagramEndpointOptions extends WaitOptions {
  /**
   * An IP address of the local RDMA interface. The address picks the device, the device's port and
   * the partition.
   */
  host: string;
  /**
   * The port number under which peers find this endpoint with `endpoint.resolve()`. Default: a free
   * port.
   */
  port?: number;
  /** The options of the endpoint's queue pair. */
  queuePair?: QueuePairOptions;
}

export interface LookupOptions extends WaitOptions {
  /** How many milliseconds the lookup may take. Default 10,000. */
  timeout?: number;
}

/** The key of every datagram queue pair that the connection manager knows of. */
const CM_QKEY = 0x0123_4567;
const RECEIVE_BUFFERS = 64;
const NO_DATA = new Uint8Array(0);

export interface Datagram extends Message {
  sender: Destination;
}

interface Membership {
  id: CmId;
  destination: Destination;
}

/** A UD queue pair with an IP address and port. Datagrams may be lost, and fit in one packet. */
export class DatagramEndpoint extends QueuePairOwner {
  /** The size in bytes of the largest datagram. */
  readonly mtu: number;

  readonly #address: AddressInfo;
  /** Every id that must go when the queue pair does. */
  readonly #ids = new Set<CmId>();
  readonly #groups = new Map<string, Promise<Membership>>();

  /** @internal */
  constructor(id: CmId, qp: LinkedQueuePair) {
    super(qp);
    this.mtu = qp.maxBytes;
    this.#address = id.describe().local;
    this.#own(id);
    id.onClosing = () => qp.destroy(id.failure);
    id.onRequest = (_, child) => this.#answer(child);
    qp.attach({
      onClosing: ignore,
      onFlushed: () => qp.destroy(),
      onEarlyPacket: ignore,
      disconnect: () => Promise.resolve(),
      awaitPeer: () => Promise.resolve(),
      release: async () => {
        id.onClosing = ignore;
        await Promise.all([...this.#ids].map((each) => each.close()));
      },
    });
  }

  /** Returns the address and port under which peers find this endpoint. */
  address(): AddressInfo {
    return { ...this.#address };
  }

  override toJSON(): Summary {
    const { address, port } = this.#address;
    return {
      ...this.qp.toJSON(),
      type: undefined,
      local: formatHostPort(address, port),
      groups: this.#groups.size,
    };
  }

  /**
   * Looks up the endpoint at an IP address and port, and resolves with the destination to pass to
   * `send()`.
   */
  async resolve(target: { host: string; port: number } & LookupOptions): Promise<Destination> {
    const { host, port, ...rest } = options('options', target, [
      'host',
      'port',
      'timeout',
      'signal',
    ]);
    const route = this.#route(host, integer('port', port, 1, 65535), rest);
    return tryAddresses(route, async (id, address) => {
      this.#own(id);
      await resolveRoute(id, address, route);
      const action = `resolve ${formatHostPort(address, route.port)}`;
      const request = { privateData: NO_DATA, qpNumber: this.qp.number };
      const answer = await id.exchange(() =>
        id.run(action, (handle) => native().connect(handle, request)),
      );
      if (answer.status === -errno.ETIMEDOUT) throw timeoutError(action, 'in the kernel');
      if (answer.status !== 0) throw rejectedError(action, 'no-listener', -errno.ECONNREFUSED);
      await id.close();
      return destinationIn(answer, this.#transport);
    });
  }

  /**
   * Joins a multicast group, so that the endpoint receives the group's datagrams. The call resolves
   * with the destination for sending to that group.
   */
  async join(group: string, lookup?: LookupOptions): Promise<Destination> {
    const route = this.#route(group, 0, options('options', lookup, ['timeout', 'signal']));
    requireCapability(this.pd.context, 'multicast');
    if (!isMulticast(route.host)) {
      throw wrongValue(`group must be a multicast IP address, but is '${route.host}'.`);
    }
    const { timeout, signal } = route.handshake;
    const deadline = deadlineIn(timeout);
    // An earlier call's attempt ends by that call's signal and timeout, and this one then tries itself.
    for (let earlier; (earlier = this.#groups.get(route.host)) !== undefined;) {
      liveSignal(signal);
      const left = Math.max(deadline.at - now(), 0);
      if (!(await within(left, abortable(earlier, signal)))) {
        throw timeoutError(`join ${route.host}`, `after ${timeout} ms`);
      }
      liveSignal(signal);
      const membership = await earlier.catch(ignore);
      if (membership !== undefined) return membership.destination;
    }
    const joining = tryAddresses(route, (id, address) => this.#join(id, address, route));
    this.#groups.set(route.host, joining);
    joining.catch(
      () => this.#groups.get(route.host) === joining && this.#groups.delete(route.host),
    );
    return (await joining).destination;
  }

  /**
   * Leaves a multicast group. The call does nothing if the endpoint has not joined that group. A
   * `signal` ends only the wait, and the endpoint still leaves.
   */
  async leave(group: string, waitOptions?: WaitOptions): Promise<void> {
    const host = hostName('group', group);
    const signal = signalOf(waitOptions);
    await abortable(this.#leave(host), signal);
  }

  async #leave(host: string): Promise<void> {
    const joining = this.#groups.get(host);
    this.#groups.delete(host);
    const membership = await joining?.catch(() => undefined);
    if (membership === undefined) return;
    if (this.qp.isOpen) this.qp.detachMulticast(membership.destination);
    await membership.id.close();
  }

  /**
   * Sends one datagram. The destination `to` comes from `resolve()` or `join()`, or is the `sender`
   * of a received datagram.
   */
  send(local: Source, to: Destination, sendOptions?: Omit<SendOptions, 'to'>): Promise<void> {
    return rejectingMisuse(() =>
      this.qp.send(local, { ...optionsObject('options', sendOptions ?? {}), to }),
    );
  }

  /**
   * Returns an iterator over the datagrams that arrive. A datagram that finds every receive buffer
   * full is dropped.
   */
  messages(waitOptions?: WaitOptions): AsyncIterableIterator<Datagram> {
    return this.qp.messages(waitOptions) as AsyncIterableIterator<Datagram>;
  }

  #route(host: unknown, port: number, { timeout, signal }: LookupOptions): Route {
    const route = {
      host: hostName('host', host),
      port,
      datagrams: true,
      sourceAddress: this.#address.address,
      handshake: {
        timeout: duration('timeout', timeout, DEFAULT_HANDSHAKE.timeout),
        signal: checkSignal(signal),
      },
    };
    this.qp.assertUsable();
    return route;
  }

  #own(id: CmId): void {
    if (!this.qp.isOpen) id.destroy(this.qp.closedError());
    this.#ids.add(id);
    void id.closed.then(() => this.#ids.delete(id));
  }

  #answer(child: CmId): void {
    this.#own(child);
    const reply = { privateData: NO_DATA, qpNumber: this.qp.number };
    const answered = child.run('answer a lookup', (handle) => {
      child.stage = 'ended';
      return native().accept(handle, reply);
    });
    void answered.catch(ignore).then(() => child.destroy());
  }

  async #join(id: CmId, address: string, route: Route): Promise<Membership> {
    this.#own(id);
    await resolveAddress(id, address, route);
    const action = `join ${address}`;
    const answer = await id.exchange(() =>
      id.run(action, (handle) => native().joinMulticast(handle, { address, port: 0 })),
    );
    if (answer.type !== native().cmEvent.multicastJoin) {
      const message = `Cannot ${action}: ${describeErrno(Math.abs(answer.status))}.`;
      const hint =
        this.#transport === 'roce'
          ? 'RoCE v2 takes only IPv4 groups.'
          : 'The subnet manager must run, and allow the group in this partition.';
      throw new RdmaError('ERR_RDMA_ADDRESS', message, { hint });
    }
    const destination = destinationIn(answer, this.#transport);
    this.qp.attachMulticast(destination);
    return { id, destination };
  }

  get #transport(): Transport {
    return this.linked.device.ports[this.qp.port - 1].transport;
  }
}

function destinationIn({ destination }: CmEvent, transport: Transport): Destination {
  const { qpNumber, qkey } = destination!;
  return Object.freeze({ ...publicPath(destination!, transport), qpNumber, qkey });
}

/**
 * Opens an endpoint that sends and receives datagrams. Peers find the endpoint by its IP address
 * and port.
 */
export async function createDatagramEndpoint(
  endpointOptions: DatagramEndpointOptions,
): Promise<DatagramEndpoint> {
  const given = options('options', endpointOptions, ['host', 'port', 'queuePair', 'signal']);
  const host = hostName('host', given.host);
  if (isWildcard(host))
    throw wrongValue(`host must be the address of one RDMA interface, not ${host}.`);
  const port = optionalInteger('port', given.port, 0, 65535) ?? 0;
  const settings = checkQueuePairOptions(given.queuePair, 'datagrams');
  const signal = liveSignal(given.signal);
  return bindIds({ host, port, signal, datagrams: true }, async ([id]) => {
    const { device, port: devicePort, local } = id.describe();
    const qp = await createLinkedQueuePair(
      { ...settings, qkey: CM_QKEY },
      {
        device: device!,
        port: devicePort,
        sourceAddress: withoutZone(local.address),
        initialize: (created) => initializeFrom(id, created),
      },
    );
    try {
      // Anyone can send a full packet, and one that did not fit would fail the queue pair.
      const { maxBytes } = qp;
      if (settings.messages === undefined)
        qp.messages({
          size: maxBytes,
          count: Math.min(RECEIVE_BUFFERS, settings.capacity.maxRecvWr),
        });
      liveSignal(signal);
      return new DatagramEndpoint(id, qp);
    } catch (error) {
      await qp.close();
      throw error;
    }
  });
}
