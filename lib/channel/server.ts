import type { AddressInfo, RdmaError } from '..';
import { flag, integer, optionalFunction, options, outOfRange, text } from '../core/arguments';
import { nextTick } from '../core/realm';
import { RefCounted } from '../core/ref-counted';
import type { Summary } from '../core/summary';
import { asError } from '../core/thrown';
import { liveSignal } from '../core/waiting';
import { Acceptor, type AcceptorOptions } from '../transport/acceptor';
import type * as api from './api';
import { Channel, type Connector } from './channel';
import { RefusalError, warnOf } from './errors';
import type { Link } from './link';
import { checkSettings, COMMON_KEYS, type Settings } from './settings';

/** What calls reject with when their channel ends. */
const ENDINGS = ['ERR_RDMA_CLOSED', 'ERR_RDMA_DISCONNECTED'];

type Hooks = Pick<api.ListenChannelsOptions, 'admit' | 'onChannel'>;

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
  #isWatched = false;

  static async open(
    where: AcceptorOptions,
    settings: Settings,
    hooks: Hooks,
  ): Promise<ChannelServer> {
    const acceptor = await Acceptor.open(where, settings.protocol, {
      admits: () => true,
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

  override toJSON(): Summary {
    const { address, port } = this.#acceptor.address;
    return { ...super.toJSON(), address, port, channels: this.#channels.size };
  }

  protected override async windDown(): Promise<void> {
    this.#stopped.abort();
    await Promise.all([this.#acceptor.close(), super.windDown(), ...this.#clients]);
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

  #onLink(link: Link): void {
    const client = this.#serve(link).finally(() => this.#clients.delete(client));
    this.#clients.add(client);
  }

  async #serve(link: Link): Promise<void> {
    const { signal } = this.#stopped;
    const connector: Connector = {
      server: this,
      admit: this.#hooks.admit && ((signal) => this.#admit(link.remote, signal)),
      onReady: (ready) => this.#onReady(ready, link.remote),
      onHandlerError: (error, failed) => this.#onHandlerError(error, failed),
    };
    let channel;
    try {
      channel = await Channel.open(link, this.#settings, connector, signal);
    } catch (error) {
      const isExpected = signal.aborted || error instanceof RefusalError;
      if (!isExpected) this.#report(error as Error, link.remote);
      return;
    }
    const failure = await channel.closed;
    this.#channels.delete(channel);
    if (signal.aborted) this.noteFailure(failure);
    if (failure !== undefined) this.#report(failure, link.remote);
  }

  async #admit(remote: AddressInfo, signal: AbortSignal): Promise<unknown> {
    const client = { remoteAddress: remote.address, remotePort: remote.port, signal };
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
    if (!isEnding) channel.destroy(error);
    else if ((await channel.closed) === error) return;
    else this.#report(error, remote);
    this.#warnIfUnseen('onChannel', error);
  }

  /** A fault of the program's own must not go unseen. */
  #warnIfUnseen(thrower: string, error: Error): void {
    if (this.listenerCount('channelError') === 0) warnOf(thrower, error);
  }

  #onHandlerError(error: Error, channel: Channel): boolean {
    nextTick(() => this.emit('handlerError', error, { channel }));
    return this.listenerCount('handlerError') > 0;
  }

  /** On a tick, so that a listener's exception is no rejection. */
  #report(error: Error, remote: AddressInfo): void {
    nextTick(() => this.emit('channelError', error, remote));
  }
}

/** Serves the clients of `connectChannel`. */
export async function listenChannels(
  listenOptions: api.ListenChannelsOptions,
): Promise<api.ChannelServer> {
  const given = options('options', listenOptions, [...COMMON_KEYS, 'admit', 'onChannel', 'shared']);
  const host = given.host === undefined ? undefined : text('host', given.host);
  const port = integer('port', given.port, 0, 65535);
  const shared = flag('shared', given.shared);
  if (shared && port === 0) {
    throw outOfRange('A shared server needs a port other than 0, for its threads to meet at.');
  }
  const settings = checkSettings(given);
  const hooks = {
    admit: optionalFunction('admit', given.admit),
    onChannel: optionalFunction('onChannel', given.onChannel),
  };
  const signal = liveSignal(given.signal);
  const server = await ChannelServer.open({ host, port, shared, cluster: shared }, settings, hooks);
  if (signal?.aborted) await server.close();
  liveSignal(signal);
  return server;
}
