/** Listens on a port, by RDMA and the fallback, and turns each client into a channel. */
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { createServer, isIP, type Server as TcpServer } from 'node:net';
import {
  type AddressInfo,
  type Connection,
  type ConnectionRequest,
  listDevices,
  listen,
  type Listener,
  type RdmaError,
} from '..';
import { addressInfo } from '../core/ip';
import type { Channel } from './channel';
import { streamError } from './errors';
import { screenForIwarp } from './iwarp-guard';
import type { RdmaSettings } from './options';
import { queuePairFor, RsocketChannel } from './rsocket/channel';
import { decodeRecord } from './rsocket/protocol';
import { TcpChannel } from './tcp-channel';

export interface AcceptorOptions {
  host: string | undefined;
  port: number;
  backlog: number | undefined;
  ipv6Only: boolean;
  settings: RdmaSettings;
}

export interface AcceptorOwner {
  /** `opening` is how many handshakes are under way. */
  admits(local: AddressInfo, remote: AddressInfo, opening: number): boolean;
  onChannel(channel: Channel): void;
  onRequestError(error: Error, remote: AddressInfo): void;
  /** The TCP server could not accept a client, and goes on listening. */
  onAcceptError(error: Error): void;
  /** The RDMA listener has ended. */
  onFailure(error: Error): void;
}

/** A free RDMA port may be taken in TCP's space. */
const FREE_PORT_ATTEMPTS = 16;

export class Acceptor {
  address!: AddressInfo;

  readonly #options: AcceptorOptions;
  readonly #owner: AcceptorOwner;
  #rdma: Listener | undefined;
  #tcp: TcpServer | undefined;
  #opening = 0;
  #closed = false;

  static async open(options: AcceptorOptions, owner: AcceptorOwner): Promise<Acceptor> {
    const named = options.host !== undefined && isIP(options.host) === 0;
    const host = named ? (await lookup(options.host!)).address : options.host;
    for (let attempt = 1; ; attempt++) {
      const acceptor = new Acceptor({ ...options, host }, owner);
      try {
        await acceptor.#listen();
        return acceptor;
      } catch (cause) {
        await acceptor.close();
        const taken = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE';
        if (taken && options.port === 0 && attempt < FREE_PORT_ATTEMPTS) continue;
        throw streamError('listen', cause as Error, { address: host ?? '::', port: options.port });
      }
    }
  }

  private constructor(options: AcceptorOptions, owner: AcceptorOwner) {
    this.#options = options;
    this.#owner = owner;
  }

  async #listen(): Promise<void> {
    const { host, port, backlog, settings } = this.#options;
    try {
      const admit = (request: ConnectionRequest): boolean => this.#admit(request);
      const queuePair = queuePairFor(settings);
      this.#rdma = await listen({ host, port, maxPending: backlog, admit, queuePair });
      this.address = this.#rdma.address();
    } catch (error) {
      const { code } = error as RdmaError;
      const noRdmaHere = code === 'ERR_RDMA_NO_DEVICE' || code === 'ERR_RDMA_ADDRESS';
      if (!noRdmaHere || settings.fallback === undefined) throw error;
    }
    if (settings.fallback !== undefined) await this.#listenByTcp();
  }

  async #listenByTcp(): Promise<void> {
    const { host, backlog, ipv6Only } = this.#options;
    const port = this.#rdma ? this.address.port : this.#options.port;
    const server = createServer({ allowHalfOpen: true }, (socket) =>
      screenForIwarp(socket, () => this.#offer(new TcpChannel(socket))),
    );
    try {
      await once(server.listen({ host, port, backlog, ipv6Only, exclusive: true }), 'listening');
    } catch (error) {
      // An iWARP listener holds the TCP port itself.
      const taken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
      if (taken && this.#rdma && listDevices().some(({ transport }) => transport === 'iwarp'))
        return;
      throw error;
    }
    this.#tcp = server.on('error', (error) => this.#owner.onAcceptError(error));
    this.address ??= server.address() as AddressInfo;
  }

  /** Decides before the request has cost a queue pair. */
  #admit({ localAddress, remoteAddress, remotePort, privateData }: ConnectionRequest): boolean {
    decodeRecord(privateData);
    const remote = addressInfo(remoteAddress, remotePort);
    const { ipv6Only, host = '::' } = this.#options;
    if (ipv6Only && isIP(host) === 6 && remote.family === 'IPv4') return false;
    const port = this.address?.port ?? this.#options.port;
    return this.#owner.admits(addressInfo(localAddress, port), remote, this.#opening);
  }

  /** RDMA requests wait until this is called. */
  start(): void {
    const listener = this.#rdma;
    if (listener === undefined) return;
    listener.on('requestError', (error, { remoteAddress, remotePort }) =>
      this.#owner.onRequestError(
        streamError('accept', error),
        addressInfo(remoteAddress, remotePort),
      ),
    );
    const serve = async (): Promise<void> => {
      for await (const conn of listener) void this.#accept(conn);
    };
    serve().catch((error: Error) => {
      process.nextTick(() => {
        if (!this.#closed) this.#owner.onFailure(streamError('listen', error, this.address));
      });
    });
  }

  /** Each outcome is handed over on a tick, so that a listener's exception is no rejection. */
  async #accept(conn: Connection): Promise<void> {
    const remote = addressInfo(conn.remoteAddress, conn.remotePort);
    // Asked again, since others that were admitted with it may have filled the server.
    if (
      !this.#owner.admits(addressInfo(conn.localAddress, conn.localPort), remote, this.#opening)
    ) {
      return conn.reject();
    }
    this.#opening++;
    const report = await RsocketChannel.open(conn, this.#options.settings).then(
      (channel) => () => (this.#closed ? void channel.reset() : this.#owner.onChannel(channel)),
      (error: Error) => () => this.#owner.onRequestError(streamError('accept', error), remote),
    );
    process.nextTick(() => {
      this.#opening--;
      report();
    });
  }

  #offer(channel: Channel): void {
    if (!this.#closed && this.#owner.admits(channel.local, channel.remote, this.#opening)) {
      this.#owner.onChannel(channel);
    } else {
      void channel.close();
    }
  }

  setRef(referenced: boolean): void {
    for (const listener of [this.#rdma, this.#tcp]) {
      if (referenced) listener?.ref();
      else listener?.unref();
    }
  }

  /** Settles when the port is free. */
  async close(): Promise<void> {
    this.#closed = true;
    this.#tcp?.close();
    await this.#rdma?.close();
  }
}
