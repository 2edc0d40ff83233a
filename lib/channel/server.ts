import type { AddressInfo, CloseOptions, RdmaError } from '..';
import { flag, integer, optionalFunction, options, outOfRange, text } from '../core/arguments';
import { hasPrimary } from '../core/cluster';
import { counts } from '../core/diagnostics';
import { nextTick } from '../core/realm';
import { RefCounted } from '../core/ref-counted';
import type { Summary } from '../core/summary';
import { asError } from '../core/thrown';
import { liveSignal } from '../core/waiting';
import { Acceptor, type AcceptorOptions } from '../transport/acceptor';
import type * as api from './api';
import { Channel, type Host, noStats } from './channel';
import { warnOf } from './errors';
import { unlessInsideHandler } from './handlers';
import type { Applicant } from './handshake';
import { Limits } from './limits';
import type { Link } from './link';
import { checkSettings, COMMON_KEYS, type Settings } from './settings';

/** What calls reject with when their channel ends. */
const ENDINGS = ['ERR_RDMA_CLOSED', 'ERR_RDMA_DISCONNECTED'];

const DEFAULT_MAX_CHANNELS = 10_000;
/** So many clients past `maxChannels` are told why they are refused. Further ones get no queue pair. */
const MAX_REFUSING = 128;
const SERVER_KEYS = [
  ...COMMON_KEYS,
  ...(['host', 'port', 'signal', 'shared', 'admit', 'onChannel', 'pool'] as const),
  ...(['maxChannels', 'maxConcurrentRequests', 'maxBufferedBytes'] as const),
];

interface Hooks extends Pick<api.ListenChannelsOptions, 'admit' | 'onChannel'> {
  maxChannels: number;
  shared: boolean;
}

/** @internal */
export class ChannelServer
  extends RefCounted<api.ChannelServerEvents>
  implements api.ChannelServer
{
  readonly #settings: Settings;
  readonly #hooks: Hooks;
  readonly #channels = new Set<Channel>();
  /** One for each client, from its link's arrival until its channel has closed. */
  readonly #clients = new Set<Promise<void>>();
  readonly #stopped = new AbortController();
  readonly #acceptor: Acceptor<Link>;
  readonly #limits: Limits;
  /** The counts of the channels that have closed. */
  readonly #past = noStats();
  readonly #counts = { channelsOpened: 0, refused: 0, handlerErrors: 0 };
  /** The clients that count against `maxChannels`. */
  #places = 0;
  #isWatched = false;

  static async open(
    where: AcceptorOptions,
    settings: Settings,
    hooks: Hooks,
  ): Promise<ChannelServer> {
    const acceptor = await Acceptor.open(where, settings.protocol, {
      admits: () => server.#hasRoomToAnswer(),
      vacancies: () => hooks.maxChannels - server.#places,
      makesClientsWait: false,
      onCarrier: (link) => server.#onLink(link),
      onRequestError: (error, remote) => server.#report(error, remote),
      onAcceptError() {}, // The client sees its connection fail.
      onFailure: (error) => server.#onListenerFailed(error),
      onDisconnect: () => void server.close(),
    });
    const server: ChannelServer = new ChannelServer(acceptor, settings, hooks);
    acceptor.setRef(false); // The server keeps the process alive in its place.
    acceptor.start();
    return server;
  }

  private constructor(acceptor: Acceptor<Link>, settings: Settings, hooks: Hooks) {
    super('channel server', []);
    this.#acceptor = acceptor;
    this.#settings = settings;
    this.#hooks = hooks;
    this.#limits = new Limits(settings);
  }

  get channels(): ReadonlySet<api.Channel> {
    return this.#channels;
  }

  override get closed(): Promise<Error | undefined> {
    this.#isWatched = true;
    return super.closed;
  }

  address(): AddressInfo {
    return { ...this.#acceptor.address };
  }

  stats(): api.ChannelServerStats {
    const totals = { ...this.#past };
    for (const channel of this.#channels) addStats(totals, channel.stats());
    const { pending, unanswered, unread, requestsSent, requestsReceived } = totals;
    const { messagesSent, messagesReceived, bytesSent, bytesReceived } = totals;
    const { running, bufferedBytes } = this.#limits;
    return {
      ...{ channels: this.#channels.size, running, bufferedBytes, pending, unanswered, unread },
      ...{ ...this.#counts, requestsSent, requestsReceived, messagesSent, messagesReceived },
      ...{ bytesSent, bytesReceived },
    };
  }

  override close(given?: CloseOptions): Promise<void> {
    const hasHandlers = this.stats().unanswered > 0;
    return hasHandlers ? unlessInsideHandler(super.close(given)) : super.close(given);
  }

  override toJSON(): Summary {
    const { address, port } = this.#acceptor.address;
    return { ...super.toJSON(), address, port, channels: this.#channels.size };
  }

  protected override async windDown(): Promise<void> {
    this.#stopped.abort();
    await Promise.all([this.#acceptor.close(), super.windDown()]);
    await Promise.all(this.#clients);
  }

  /** Otherwise the process would run out of work, and exit as if all were well. */
  #onListenerFailed(error: Error): void {
    const isWatched = this.#isWatched;
    this.noteFailure(error);
    const tell = (): unknown =>
      isWatched && this.listenerCount('error') === 0
        ? process.emitWarning(error.message, { code: 'RDMA_LISTENER_FAILED' })
        : this.emit('error', error);
    void this.close().then(() => nextTick(tell));
  }

  #hasRoomToAnswer(): boolean {
    const hasRoom = this.#clients.size < this.#hooks.maxChannels + MAX_REFUSING;
    if (!hasRoom) this.#countRefusal();
    return hasRoom;
  }

  #countRefusal(): void {
    this.#counts.refused++;
    counts.requestErrors++;
  }

  #onLink(link: Link): void {
    const isFull = this.#places >= this.#hooks.maxChannels;
    if (!isFull) this.#places++;
    const client = this.#serve(link, isFull).finally(() => {
      this.#clients.delete(client);
      if (!isFull) this.#places--;
      this.#acceptor.onVacancy();
    });
    this.#clients.add(client);
  }

  async #serve(link: Link, isFull: boolean): Promise<void> {
    const { signal } = this.#stopped;
    const host: Host = {
      server: this,
      limits: this.#limits,
      isFull,
      isShared: this.#hooks.shared,
      admit: this.#hooks.admit && ((applicant) => this.#admit(link.remote, applicant)),
      onReady: (ready) => this.#onReady(ready, link.remote),
      onHandlerError: (error, failed, method) => this.#onHandlerError(error, failed, method),
    };
    if (isFull) this.#countRefusal();
    let channel;
    try {
      channel = await Channel.open(link, this.#settings, { host }, signal);
    } catch (error) {
      const isRefusal = (error as RdmaError).code === 'ERR_RDMA_REJECTED';
      if (!signal.aborted && !isRefusal) this.#report(error as Error, link.remote);
      return;
    }
    const failure = await channel.closed;
    this.#channels.delete(channel);
    addStats(this.#past, { ...channel.stats(), pending: 0, unread: 0 });
    if (signal.aborted) this.noteFailure(failure);
    if (failure !== undefined) this.#report(failure, link.remote);
  }

  async #admit(remote: AddressInfo, applicant: Applicant): Promise<unknown> {
    const identity = await this.#askAdmit(remote, applicant);
    if (!identity && !applicant.signal.aborted) this.#countRefusal();
    return identity;
  }

  async #askAdmit(remote: AddressInfo, applicant: Applicant): Promise<unknown> {
    const { signal } = applicant;
    const client = { remoteAddress: remote.address, remotePort: remote.port, ...applicant };
    try {
      return await this.#settings.scope.runInAsyncScope(this.#hooks.admit!, undefined, client);
    } catch (thrown) {
      if (signal.aborted) return false;
      const error = asError(thrown, 'admit');
      this.#report(error, remote);
      this.#warnIfUnseen('admit', error);
      return false;
    }
  }

  #onReady(channel: Channel, remote: AddressInfo): void {
    const { onChannel } = this.#hooks;
    this.#channels.add(channel);
    this.#counts.channelsOpened++;
    if (onChannel === undefined) return;
    const fail = (thrown: unknown): void =>
      void this.#onChannelFailed(channel, remote, asError(thrown, 'onChannel'));
    try {
      const result = this.#settings.scope.runInAsyncScope(onChannel, undefined, channel);
      (result as Partial<PromiseLike<unknown>> | undefined)?.then?.(() => {}, fail);
    } catch (thrown) {
      fail(thrown);
    }
  }

  async #onChannelFailed(channel: Channel, remote: AddressInfo, error: Error): Promise<void> {
    const isEnding = channel.state !== 'connected';
    if (isEnding && ENDINGS.includes((error as RdmaError).code)) return;
    if (!isEnding) this.#countRefusal();
    if (!isEnding) channel.refuse(error);
    else if ((await channel.closed) === error) return;
    else this.#report(error, remote);
    this.#warnIfUnseen('onChannel', error);
  }

  /** A fault of the program's own must not go unseen. */
  #warnIfUnseen(thrower: string, error: Error): void {
    if (this.listenerCount('channelError') === 0) warnOf(thrower, error);
  }

  #onHandlerError(error: Error, channel: Channel, method: string | undefined): boolean {
    this.#counts.handlerErrors++;
    nextTick(() => this.emit('handlerError', error, { channel, method }));
    return this.listenerCount('handlerError') > 0;
  }

  /** On a tick, so that a listener's exception is no rejection. */
  #report(error: Error, remote: AddressInfo): void {
    nextTick(() => this.emit('channelError', error, remote));
  }
}

function addStats(totals: api.ChannelStats, more: api.ChannelStats): void {
  for (const key of Object.keys(totals) as (keyof api.ChannelStats)[]) totals[key] += more[key];
}

/**
 * Starts a server for the clients of `connectChannel`, and resolves once the server is listening.
 */
export async function listenChannels(
  listenOptions: api.ListenChannelsOptions,
): Promise<api.ChannelServer> {
  const given = options('options', listenOptions, SERVER_KEYS);
  const host = given.host === undefined ? undefined : text('host', given.host);
  const port = integer('port', given.port, 0, 65535);
  const shared = flag('shared', given.shared);
  if (shared && port === 0) {
    throw outOfRange('A shared server needs a port other than 0, for its threads to meet at.');
  }
  const settings = checkSettings(given);
  const { maxChannels = DEFAULT_MAX_CHANNELS } = given;
  const hooks = {
    shared,
    maxChannels:
      maxChannels === Infinity ? Infinity : integer('maxChannels', maxChannels, 1, 2 ** 31),
    admit: optionalFunction('admit', given.admit),
    onChannel: optionalFunction('onChannel', given.onChannel),
  };
  const signal = liveSignal(given.signal);
  const where = { host, port, shared, cluster: shared && hasPrimary() };
  const server = await ChannelServer.open(where, settings, hooks);
  if (signal?.aborted) await server.close();
  liveSignal(signal);
  return server;
}
