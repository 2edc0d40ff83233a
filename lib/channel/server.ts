import { EventEmitter } from 'node:events';
import type { AddressInfo, CloseOptions, RdmaError } from '..';
import {
  flag,
  integer,
  optionalFunction,
  options,
  outOfRange,
  text,
  wrongType,
} from '../core/arguments';
import { errorField, inspectAsJson, type Summary } from '../core/summary';
import { asError, isError } from '../core/thrown';
import { Deferred, liveSignal } from '../core/waiting';
import { Acceptor, type AcceptorOptions } from '../transport/acceptor';
import type * as api from './api';
import { Channel } from './channel';
import { closeWithin } from './closing';
import type { Link } from './link';
import { checkSettings, COMMON_KEYS, type Settings } from './settings';

/** What calls reject with when their channel ends. */
const ENDINGS = ['ERR_RDMA_CLOSED', 'ERR_RDMA_DISCONNECTED'];

type OnChannel = api.ListenChannelsOptions['onChannel'];

/** @internal */
export class ChannelServer
  extends EventEmitter<api.ChannelServerEvents>
  implements api.ChannelServer
{
  readonly #settings: Settings;
  readonly #onChannel: OnChannel;
  readonly #channels = new Set<Channel>();
  /** One for each client, from its link's arrival until its channel has closed. */
  readonly #clients = new Set<Promise<void>>();
  readonly #stopped = new AbortController();
  readonly #closed = new Deferred<Error | undefined>();
  #acceptor!: Acceptor<Link>;
  #failure: Error | undefined;
  #hasClosed = false;

  static {
    inspectAsJson(this);
  }

  static async open(
    where: AcceptorOptions,
    settings: Settings,
    onChannel: OnChannel,
  ): Promise<ChannelServer> {
    const server = new ChannelServer(settings, onChannel);
    server.#acceptor = await Acceptor.open(where, settings.protocol, {
      admits: () => true,
      onCarrier: (link) => server.#onLink(link),
      onRequestError: (error, remote) => server.#report(error, remote),
      onAcceptError() {}, // The client sees its connection fail.
      onFailure(error) {
        server.#failure ??= error;
        void server.close();
      },
      onDisconnect: () => void server.close(),
    });
    server.#acceptor.start();
    return server;
  }

  private constructor(settings: Settings, onChannel: OnChannel) {
    super();
    this.#settings = settings;
    this.#onChannel = onChannel;
  }

  get channels(): ReadonlySet<api.Channel> {
    return this.#channels;
  }

  get closed(): Promise<Error | undefined> {
    return this.#closed.promise;
  }

  address(): AddressInfo {
    return { ...this.#acceptor.address };
  }

  toJSON(): Summary {
    const state = this.#hasClosed ? 'closed' : this.#stopped.signal.aborted ? 'closing' : 'open';
    const { address, port } = this.#acceptor.address;
    return { state, ...errorField(this.#failure), address, port, channels: this.#channels.size };
  }

  close(given?: CloseOptions): Promise<void> {
    const begin = (): void => {
      void this.#stop();
      for (const channel of this.#channels) void channel.close({ timeout: Infinity });
    };
    return closeWithin(this, given, begin, (timeout) => {
      for (const channel of this.#channels) Channel.expire(channel, timeout);
    });
  }

  destroy(error?: Error): void {
    if (error !== undefined && !isError(error)) throw wrongType('error', 'an Error', error);
    this.#failure ??= error;
    void this.#stop();
    for (const channel of this.#channels) channel.destroy(error);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  ref(): this {
    this.#acceptor.setRef(true);
    return this;
  }

  unref(): this {
    this.#acceptor.setRef(false);
    return this;
  }

  async #stop(): Promise<void> {
    if (this.#stopped.signal.aborted) return;
    this.#stopped.abort();
    await Promise.all([this.#acceptor.close(), ...this.#clients]);
    this.#hasClosed = true;
    this.#closed.resolve(this.#failure);
  }

  #onLink(link: Link): void {
    const client = this.#serve(link).finally(() => this.#clients.delete(client));
    this.#clients.add(client);
  }

  async #serve(link: Link): Promise<void> {
    const { signal } = this.#stopped;
    const channel = new Channel(this.#settings, { onReady: () => this.#onReady(channel, link) });
    try {
      await Channel.adopt(channel, link, false, signal);
    } catch (error) {
      if (!signal.aborted) this.#report(error as Error, link.remote);
      return;
    }
    const failure = await channel.closed;
    this.#channels.delete(channel);
    if (failure !== undefined) this.#report(failure, link.remote);
  }

  #onReady(channel: Channel, { remote }: Link): void {
    this.#channels.add(channel);
    const call = (): unknown =>
      this.#settings.scope.runInAsyncScope(() => this.#onChannel?.(channel));
    new Promise((resolve) => resolve(call())).catch(async (thrown) => {
      const error = asError(thrown, 'onChannel');
      const isEnding = channel.state !== 'connected';
      if (isEnding && ENDINGS.includes((error as RdmaError).code)) return;
      if (!isEnding) channel.destroy(error);
      else if ((await channel.closed) === error) return;
      else this.#report(error, remote);
      // It is a fault of the program's own, which must not go unseen.
      if (this.listenerCount('channelError') === 0) process.emitWarning(error);
    });
  }

  /** On a tick, so that a listener's exception is no rejection. */
  #report(error: Error, remote: AddressInfo): void {
    process.nextTick(() => this.emit('channelError', error, remote));
  }
}

/** Serves the clients of `connectChannel`. */
export async function listenChannels(
  listenOptions: api.ListenChannelsOptions,
): Promise<api.ChannelServer> {
  const given = options('options', listenOptions, [...COMMON_KEYS, 'onChannel', 'shared']);
  const host = given.host === undefined ? undefined : text('host', given.host);
  const port = integer('port', given.port, 0, 65535);
  const shared = flag('shared', given.shared);
  if (shared && port === 0) {
    throw outOfRange('A shared server needs a port other than 0, for its threads to meet at.');
  }
  const settings = checkSettings(given);
  const onChannel = optionalFunction('onChannel', given.onChannel);
  const signal = liveSignal(given.signal);
  const server = await ChannelServer.open(
    { host, port, shared, cluster: shared },
    settings,
    onChannel,
  );
  if (signal?.aborted) await server.close();
  liveSignal(signal);
  return server;
}
