import type { CmEvent } from '../binding';
import {
  flag,
  hostName,
  integer,
  optionalFunction,
  optionalInteger,
  options,
  outOfRange,
} from '../core/arguments';
import { AsyncQueue } from '../core/async-queue';
import { hasPrimary, serveWorkers } from '../core/cluster';
import { counts } from '../core/diagnostics';
import { RdmaError, rethrowLater } from '../core/errors';
import type { AddressInfo } from '../core/ip';
import { clearImmediate, clearTimeout, setImmediate, setTimeout } from '../core/realm';
import { RefCounted } from '../core/ref-counted';
import { destroyStaleResources } from '../core/resource';
import type { Summary } from '../core/summary';
import { asError } from '../core/thrown';
import { liveSignal, signalOf, type WaitOptions } from '../core/waiting';
import type { QueuePairSettings } from '../verbs';
import { bindIds, joinSharedPort } from './bind';
import { ServedWorker } from './cluster/primary';
import { joinClusterPort } from './cluster/worker';
import type { CmId, RequestSource } from './cm-id';
import {
  checkQueuePairChoice,
  type ConnectionRequest,
  type QueuePairChoice,
  requestOf,
  type SettingsFor,
} from './connect';
import { Connection } from './connection';
import {
  checkHandshake,
  checkPrivateData,
  MAX_PRIVATE_DATA,
  DEFAULT_HANDSHAKE,
  type Handshake,
  HANDSHAKE_KEYS,
  type HandshakeOptions,
} from './handshake';
import type { PortShare } from './port-share';

/**
 * Handshake options given here are the defaults of each `accept()`, except `signal`, which is for
 * `listen` itself. `timeout` also limits each call of `admit`, and of a `queuePair` function.
 */
export interface ListenOptions extends HandshakeOptions {
  /** The local address to listen on. Default: every device, for both IPv4 and IPv6. */
  host?: string;
  /** The port to listen on. 0 picks a free port. */
  port: number;
  /** The options of each connection's queue pair, or a function of the request that gives them. */
  queuePair?: QueuePairChoice;
  /**
   * Decides whether a client may connect, before any queue pair exists for it. A falsy result
   * rejects the client.
   */
  admit?: (request: ConnectionRequest) => boolean | Promise<boolean>;
  /**
   * The IP type-of-service byte of the packets that an iWARP server sends. On RoCE the client's
   * value applies in both directions.
   */
  typeOfService?: number;
  /**
   * How many connection requests may wait to be taken. Further clients are rejected. Default 1024.
   */
  maxPending?: number;
  /** Threads that listen on the same host and port with this option take its requests in rotation. */
  shared?: boolean;
  /**
   * Workers of a `node:cluster` that listen with this option take the port's requests in rotation.
   * The primary must import node-rdma before it forks. Anywhere else the option does nothing.
   */
  cluster?: boolean;
  /** Gives the private data, up to 148 bytes, with which to reject a request that could not be served. */
  rejectionData?: (error: Error, request: ConnectionRequest) => Uint8Array | undefined;
}

export interface ListenerEvents {
  /** One request could not be served, and was rejected. The listener carries on. */
  requestError: [error: Error, request: ConnectionRequest];
}

interface Policy {
  settingsFor: SettingsFor;
  admit: ListenOptions['admit'];
  rejectionData: ListenOptions['rejectionData'];
  maxPending: number;
  handshake: Handshake;
}

interface Pending {
  id: CmId;
  event: CmEvent;
  request: ConnectionRequest;
}

const DEFAULT_MAX_PENDING = 1024;

/** Closing it rejects the requests that wait, and leaves the connections it has yielded alone. */
export class Listener extends RefCounted<ListenerEvents> implements AsyncIterable<Connection> {
  readonly #share: PortShare | undefined;
  readonly #address: AddressInfo;
  readonly #policy: Policy;
  readonly #connections = new AsyncQueue<Connection>(() => this.#onDemand());
  /** Every request that has not been yielded or rejected. It passes through the lists below. */
  readonly #pending = new Set<CmId>();
  readonly #admitted: Pending[] = [];
  /** How many `queuePair` functions were called in this round of the event loop, and have not returned. */
  #configuring = 0;
  readonly #configured: [Pending, QueuePairSettings][] = [];
  readonly #creating = new Set<Promise<unknown>>();
  /** With their queue pairs. They stay here if their taker has given up meanwhile. */
  readonly #created: [CmId, Connection][] = [];

  /** @internal */
  constructor(sources: RequestSource[], policy: Policy) {
    for (const source of sources) source.assertUsable();
    const { localAddress, share } = sources.at(-1)!;
    super('listener', sources);
    this.#share = share;
    this.#address = localAddress;
    this.#policy = policy;
    counts.listeners++;
    for (const source of sources) {
      source.closeWhenUnused();
      source.onRequest = (event, child) => void this.#onRequest(child, event);
    }
  }

  /** @internal The listener's part in a port that threads or workers share. */
  get share(): PortShare | undefined {
    return this.#share;
  }

  /** Gives the address and port on which the listener listens. */
  address(): AddressInfo {
    return { ...this.#address };
  }

  /** How many requests wait to be taken. */
  get pending(): number {
    return this.#pending.size;
  }

  /**
   * Waits for the next client, and resolves with its connection. Post the connection's receives,
   * and then call `accept()` or `reject()`.
   */
  async getRequest(waitOptions?: WaitOptions): Promise<Connection> {
    const signal = signalOf(waitOptions);
    this.assertUsable();
    const taken = await this.#connections.next(signal).catch((error: Error) => {
      throw signal?.aborted ? error : this.closedError();
    });
    if (taken.done) throw this.closedError();
    return taken.value;
  }

  override toJSON(): Summary {
    return {
      ...super.toJSON(),
      address: this.#address.address,
      port: this.#address.port,
      pending: this.pending,
    };
  }

  /** Ends when the listener is closed, and throws if it has failed. */
  [Symbol.asyncIterator](): AsyncIterator<Connection> {
    return this.#connections.iterator();
  }

  async #onRequest(id: CmId, event: CmEvent): Promise<void> {
    const { admit, maxPending } = this.#policy;
    let request;
    try {
      if (!this.isOpen) throw this.closedError();
      request = requestOf(id, event.privateData);
      // The kernel's backlog counts only unread requests, and all are read at once.
      if (this.#pending.size >= maxPending) throw tooManyPending(request, maxPending);
      this.#pending.add(id);
      const pending = { id, event, request };
      const admitted = admit === undefined || (await this.#ask(pending, 'admit', admit));
      if (!admitted) return this.#refuse(id);
      this.#admitted.push(pending);
      this.#serve();
    } catch (error) {
      this.#refuse(id, request && { error, request });
    }
  }

  /** Calls the caller's function, which cannot hold up a request past `timeout`, nor `close()`. */
  #ask<T>(
    { id, request }: Pending,
    name: string,
    decide: (request: ConnectionRequest) => T | Promise<T>,
  ): Promise<T> {
    const { timeout } = this.#policy.handshake;
    let timer: NodeJS.Timeout | undefined;
    return new Promise<T>((resolve, reject) => {
      if (timeout !== Infinity) {
        timer = setTimeout(() => reject(tooSlow(request, name, timeout)), timeout).unref();
      }
      void id.closed.then(() => reject(id.closedError()));
      Promise.resolve(decide(request)).then(resolve, reject);
    })
      .catch((thrown) => Promise.reject(asError(thrown, name)))
      .finally(() => clearTimeout(timer));
  }

  #refuse(id: CmId, failure?: { error: unknown; request: ConnectionRequest }): void {
    this.#pending.delete(id);
    if (failure !== undefined && this.isOpen)
      this.#explainTo(id, failure.error as Error, failure.request);
    id.destroy();
    if (failure === undefined || !this.isOpen) return;
    counts.requestErrors++;
    this.publishError(failure.error as Error);
    this.emitSafely('requestError', failure.error as Error, failure.request);
  }

  #explainTo(id: CmId, error: Error, request: ConnectionRequest): void {
    try {
      const data = this.#policy.rejectionData?.(error, request);
      if (data === undefined) return;
      const checked = checkPrivateData(data);
      integer('The length of rejectionData', checked.length, 0, MAX_PRIVATE_DATA.reject);
      id.rejectionData = checked;
    } catch (thrown) {
      rethrowLater(thrown);
    }
  }

  #onDemand(): void {
    if (this.isOpen && this.isStale()) destroyStaleResources();
    this.#serve();
  }

  /** Only a request that somebody is waiting for gets a queue pair. */
  #serve(): void {
    const connections = this.#connections;
    const unserved = (): number => (this.isOpen ? connections.takers - this.#creating.size : 0);
    while (this.isOpen && connections.takers > 0 && this.#created.length > 0) {
      const [id, connection] = this.#created.shift()!;
      this.#pending.delete(id);
      if (connection.qp.isOpen) connections.push(connection.ref());
    }
    while (unserved() > 0 && this.#configured.length > 0) {
      const creation = this.#create(...this.#configured.shift()!).then(() => {
        this.#creating.delete(creation);
        this.#serve();
      });
      this.#creating.add(creation);
    }
    while (unserved() > this.#configuring && this.#admitted.length > 0) {
      void this.#configure(this.#admitted.shift()!);
    }
  }

  /** If the function takes longer than a round of the event loop, the next request goes ahead. */
  async #configure(pending: Pending): Promise<void> {
    this.#configuring++;
    let overtaken = false;
    const nextRound = setImmediate(() => {
      overtaken = true;
      this.#configuring--;
      this.#serve();
    });
    try {
      const settings = await this.#ask(pending, 'queuePair', this.#policy.settingsFor);
      this.#configured.push([pending, settings]);
    } catch (error) {
      this.#refuse(pending.id, { error, request: pending.request });
    }
    clearImmediate(nextRound);
    if (!overtaken) this.#configuring--;
    this.#serve();
  }

  async #create({ id, event, request }: Pending, settings: QueuePairSettings): Promise<void> {
    try {
      const connection = await Connection.create(id, settings, this.#policy.handshake, event);
      this.#created.push([id, connection.unref()]);
    } catch (error) {
      this.#refuse(id, { error, request });
    }
  }

  /** @internal */
  protected override async windDown(): Promise<void> {
    counts.listeners--;
    this.#connections.end(this.failure);
    const ids = [...this.#pending];
    for (const id of ids) id.destroy();
    await Promise.all([...this.#creating, ...ids.map((id) => id.closed)]);
    await Promise.all(this.#created.splice(0).map(([, connection]) => connection.close()));
    this.#admitted.length = this.#configured.length = 0;
    this.#pending.clear();
  }
}

function tooSlow({ remoteAddress }: ConnectionRequest, name: string, timeout: number): RdmaError {
  return new RdmaError(
    'ERR_RDMA_TIMEOUT',
    `Rejected a request from ${remoteAddress}: ${name} had not returned after ${timeout} ms.`,
    { hint: "Decide sooner, or raise the listener's timeout." },
  );
}

function tooManyPending({ remoteAddress }: ConnectionRequest, maxPending: number): RdmaError {
  return new RdmaError(
    'ERR_RDMA_QUEUE_FULL',
    `Rejected a request from ${remoteAddress}: maxPending is ${maxPending}, and that many wait.`,
    { hint: 'Take requests sooner, or raise maxPending.' },
  );
}

serveWorkers((socket) => new ServedWorker(socket));

/** Listens for RDMA connections, and resolves with a listener from which you take them. */
export async function listen(listenOptions: ListenOptions): Promise<Listener> {
  const given = options('options', listenOptions, [
    ...([
      'host',
      'port',
      'queuePair',
      'admit',
      'maxPending',
      'shared',
      'cluster',
      'rejectionData',
      'typeOfService',
    ] as const),
    ...HANDSHAKE_KEYS,
  ]);
  const host = given.host === undefined ? undefined : hostName('host', given.host);
  const port = integer('port', given.port, 0, 65535);
  const policy = {
    settingsFor: checkQueuePairChoice(given.queuePair),
    admit: optionalFunction('admit', given.admit),
    rejectionData: optionalFunction('rejectionData', given.rejectionData),
    maxPending: optionalInteger('maxPending', given.maxPending, 1, 2 ** 20) ?? DEFAULT_MAX_PENDING,
    handshake: checkHandshake(given, DEFAULT_HANDSHAKE),
  };
  const shared = flag('shared', given.shared);
  const isClustered = flag('cluster', given.cluster) && hasPrimary();
  if (shared && !isClustered && port === 0)
    throw outOfRange('A shared listener needs a port other than 0, for its threads to meet at.');
  const typeOfService = optionalInteger('typeOfService', given.typeOfService, 0, 255);
  const binding = { host, port, typeOfService, signal: liveSignal(given.signal) };
  const adopt = (sources: RequestSource[]): Listener => new Listener(sources, policy);
  if (isClustered) return joinClusterPort(binding, adopt);
  return shared ? joinSharedPort(binding, adopt) : bindIds(binding, adopt);
}
