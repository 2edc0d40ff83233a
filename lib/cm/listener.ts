import type { CmEvent } from '../binding';
import {
  flag,
  integer,
  optionalFunction,
  optionalInteger,
  options,
  outOfRange,
} from '../core/arguments';
import { RdmaError } from '../core/errors';
import type { AddressInfo } from '../core/ip';
import { ProcessHold } from '../core/process-hold';
import { Resource } from '../core/resource';
import { liveSignal, signalOf, Waiters, type WaitOptions } from '../core/waiting';
import { checkHost } from './address';
import { bindIds, joinSharedPort } from './bind';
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
  DEFAULT_HANDSHAKE,
  type Handshake,
  HANDSHAKE_KEYS,
  type HandshakeOptions,
} from './handshake';

/** Handshake options given here are the defaults of each `accept()`. */
export interface ListenOptions extends HandshakeOptions {
  /** Default: every device, for both IPv4 and IPv6. */
  host?: string;
  /** 0 picks a free port. */
  port: number;
  queuePair?: QueuePairChoice;
  /** Decides before any queue pair exists. Anything falsy rejects the request. */
  admit?: (request: ConnectionRequest) => boolean | Promise<boolean>;
  /** Requests that may wait to be taken. Further ones are rejected. Default 1024. */
  maxPending?: number;
  /** Threads that listen on the same host and port with this option get its requests in turn. */
  shared?: boolean;
}

export interface ListenerEvents {
  /** One request could not be served, and was rejected. The listener carries on. */
  requestError: [error: Error, request: ConnectionRequest];
}

interface Policy {
  settingsFor: SettingsFor;
  admit: ListenOptions['admit'];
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
export class Listener extends Resource<ListenerEvents> implements AsyncIterable<Connection> {
  readonly #address: AddressInfo;
  readonly #policy: Policy;
  readonly #hold = new ProcessHold();
  readonly #takers = new Waiters<Connection>();
  /** Every request that has not been yielded or rejected. */
  readonly #pending = new Set<CmId>();
  readonly #admitted: Pending[] = [];
  readonly #preparing = new Set<Promise<unknown>>();
  /** Prepared for a taker who has since given up. */
  readonly #prepared: [CmId, Connection][] = [];

  /** @internal */
  constructor(sources: RequestSource[], policy: Policy) {
    for (const source of sources) source.assertUsable();
    const { localAddress } = sources.at(-1)!;
    super('listener', sources);
    this.#address = localAddress;
    this.#policy = policy;
    for (const source of sources) {
      source.closesWhenUnused = true;
      source.onRequest = (event, child) => void this.#onRequest(child, event);
    }
  }

  address(): AddressInfo {
    return { ...this.#address };
  }

  /** How many requests wait to be taken. */
  get pending(): number {
    return this.#pending.size;
  }

  /** The next request, with its queue pair. Post receives, then `accept()` or `reject()` it. */
  async getRequest(waitOptions?: WaitOptions): Promise<Connection> {
    const signal = signalOf(waitOptions);
    this.assertUsable();
    const connection = this.#takers.wait(signal);
    this.#serve();
    return connection;
  }

  /** Ends when the listener is closed, and throws if it has failed. */
  async *[Symbol.asyncIterator](): AsyncIterator<Connection> {
    while (this.isOpen) {
      const connection = await this.getRequest().catch(() => undefined);
      if (connection !== undefined) yield connection;
    }
    if (this.failure !== undefined) throw this.failure;
  }

  ref(): this {
    this.#hold.set(true);
    return this;
  }

  /** Lets the process exit while this listener is open. */
  unref(): this {
    this.#hold.set(false);
    return this;
  }

  async #onRequest(id: CmId, event: CmEvent): Promise<void> {
    if (!this.isOpen) return id.destroy();
    const { admit, maxPending } = this.#policy;
    const request = requestOf(id, event.privateData);
    try {
      // The kernel's backlog counts only unread requests, and all are read at once.
      if (this.#pending.size >= maxPending) throw tooManyPending(request, maxPending);
      this.#pending.add(id);
      if (admit !== undefined && !(await admit(request))) return this.#refuse(id);
      this.#admitted.push({ id, event, request });
      this.#serve();
    } catch (error) {
      this.#refuse(id, { error, request });
    }
  }

  #refuse(id: CmId, failure?: { error: unknown; request: ConnectionRequest }): void {
    this.#pending.delete(id);
    id.destroy();
    if (failure === undefined || !this.isOpen) return;
    this.publishError(failure.error as Error);
    this.announce('requestError', failure.error as Error, failure.request);
  }

  /** Only a request that somebody is waiting for gets a queue pair. */
  #serve(): void {
    while (this.#takers.size > 0 && this.#prepared.length > 0) {
      const [id, connection] = this.#prepared.shift()!;
      this.#pending.delete(id);
      if (connection.qp.isOpen) this.#takers.give(connection.ref());
    }
    while (this.#takers.size > this.#preparing.size && this.#admitted.length > 0) {
      const preparation = this.#prepare(this.#admitted.shift()!).then(() => {
        this.#preparing.delete(preparation);
        this.#serve();
      });
      this.#preparing.add(preparation);
    }
  }

  async #prepare({ id, event, request }: Pending): Promise<void> {
    const { settingsFor, handshake } = this.#policy;
    try {
      // Raced, so that a function that never returns cannot hold up close().
      const settings = await Promise.race([settingsFor(request), id.closed.then(() => undefined)]);
      if (settings === undefined) throw id.closedError();
      const connection = await Connection.create(id, settings, handshake, event);
      this.#prepared.push([id, connection.unref()]);
    } catch (error) {
      this.#refuse(id, { error, request });
    }
  }

  /** @internal */
  protected override async windDown(): Promise<void> {
    this.#takers.rejectAll(this.closedError());
    const ids = [...this.#pending];
    for (const id of ids) id.destroy();
    await Promise.all([...this.#preparing, ...ids.map((id) => id.closed)]);
    await Promise.all(this.#prepared.splice(0).map(([, connection]) => connection.close()));
    this.#admitted.length = 0;
    this.#pending.clear();
    this.#hold.end();
  }
}

function tooManyPending({ remoteAddress }: ConnectionRequest, maxPending: number): RdmaError {
  return new RdmaError(
    'ERR_RDMA_QUEUE_FULL',
    `Rejected a request from ${remoteAddress}: maxPending is ${maxPending}, and that many wait.`,
    { hint: 'Take requests sooner, or raise maxPending.' },
  );
}

export async function listen(listenOptions: ListenOptions): Promise<Listener> {
  const given = options('options', listenOptions, [
    ...(['host', 'port', 'queuePair', 'admit', 'maxPending', 'shared'] as const),
    ...HANDSHAKE_KEYS,
  ]);
  const host = given.host === undefined ? undefined : checkHost('host', given.host);
  const port = integer('port', given.port, 0, 65535);
  const policy = {
    settingsFor: checkQueuePairChoice(given.queuePair),
    admit: optionalFunction('admit', given.admit),
    maxPending: optionalInteger('maxPending', given.maxPending, 1, 2 ** 20) ?? DEFAULT_MAX_PENDING,
    handshake: checkHandshake(given, DEFAULT_HANDSHAKE),
  };
  const shared = flag('shared', given.shared);
  if (shared && port === 0)
    throw outOfRange('A shared listener needs a port other than 0, for its threads to meet at.');
  const place = { host, port, signal: liveSignal(given.signal) };
  const adopt = (sources: RequestSource[]): Listener => new Listener(sources, policy);
  return shared ? joinSharedPort(place, adopt) : bindIds(place, adopt);
}
