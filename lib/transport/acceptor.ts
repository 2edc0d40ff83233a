/** Listens on a port, by RDMA and the fallback, and turns each client into a carrier. */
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
import { screenForIwarp } from './iwarp-guard';
import type { Carrier, Protocol } from './protocol';

export interface AcceptorOptions {
  host: string | undefined;
  port: number;
  backlog?: number;
  ipv6Only?: boolean;
  /** With the other threads that listen there. */
  shared?: boolean;
}

export interface AcceptorOwner<T> {
  /** Asked before the client has cost a queue pair. */
  admits(remote: AddressInfo): boolean;
  onCarrier(carrier: T): void;
  onRequestError(error: Error, remote: AddressInfo): void;
  /** The TCP server could not accept a client, and goes on listening. */
  onAcceptError(error: Error): void;
  /** The RDMA listener has ended. */
  onFailure(error: Error): void;
}

/** A free RDMA port may be taken in TCP's space. */
const FREE_PORT_ATTEMPTS = 16;
/** TCP makes a client beyond the backlog wait, and the connection manager can only refuse it. */
const MIN_PENDING = 4096;

/** Of this thread's acceptors that are closing. A new one waits, in case it wants the same port. */
const closing = new Set<Promise<unknown>>();

export class Acceptor<T extends Carrier> {
  address!: AddressInfo;

  readonly #options: AcceptorOptions;
  readonly #protocol: Protocol<T>;
  readonly #owner: AcceptorOwner<T>;
  #rdma: Listener | undefined;
  #tcp: TcpServer | undefined;
  #closed = false;

  static async open<T extends Carrier>(
    options: AcceptorOptions,
    protocol: Protocol<T>,
    owner: AcceptorOwner<T>,
  ): Promise<Acceptor<T>> {
    const named = options.host !== undefined && isIP(options.host) === 0;
    const host = named ? (await lookup(options.host!)).address : options.host;
    if (closing.size > 0) await Promise.all(closing);
    for (let attempt = 1; ; attempt++) {
      const acceptor = new Acceptor({ ...options, host }, protocol, owner);
      try {
        await acceptor.#listen();
        return acceptor;
      } catch (cause) {
        await acceptor.close();
        const taken = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE';
        if (taken && options.port === 0 && attempt < FREE_PORT_ATTEMPTS) continue;
        throw protocol.explain('listen', cause as Error, {
          address: host ?? '::',
          port: options.port,
        });
      }
    }
  }

  private constructor(options: AcceptorOptions, protocol: Protocol<T>, owner: AcceptorOwner<T>) {
    this.#options = options;
    this.#protocol = protocol;
    this.#owner = owner;
  }

  async #listen(): Promise<void> {
    const { host, port, backlog, shared } = this.#options;
    const { fallback, queuePair, timeout } = this.#protocol;
    try {
      const admit = (request: ConnectionRequest): boolean => this.#admit(request);
      this.#rdma = await listen({
        host,
        port,
        maxPending: Math.max(backlog ?? 0, MIN_PENDING),
        admit,
        queuePair,
        shared,
        timeout,
      });
      this.address = this.#rdma.address();
    } catch (error) {
      const { code } = error as RdmaError;
      const noRdmaHere = code === 'ERR_RDMA_NO_DEVICE' || code === 'ERR_RDMA_ADDRESS';
      if (!noRdmaHere || fallback === undefined) throw error;
    }
    if (fallback !== undefined) await this.#listenByTcp();
  }

  async #listenByTcp(): Promise<void> {
    const { host, backlog, ipv6Only, shared } = this.#options;
    const port = this.#rdma ? this.address.port : this.#options.port;
    const server = createServer({ allowHalfOpen: true }, (socket) =>
      screenForIwarp(socket, () => this.#offer(this.#protocol.overTcp(socket))),
    );
    try {
      await once(
        server.listen({ host, port, backlog, ipv6Only, exclusive: true, reusePort: shared }),
        'listening',
      );
    } catch (error) {
      // An iWARP listener holds the TCP port itself. Before Node 22.12, so does the first thread.
      const taken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
      const isOwn = shared || listDevices().some(({ transport }) => transport === 'iwarp');
      if (taken && this.#rdma && isOwn) return;
      throw error;
    }
    this.#tcp = server.on('error', (error) => this.#owner.onAcceptError(error));
    this.address ??= server.address() as AddressInfo;
  }

  /** Decides before the request has cost a queue pair. */
  #admit({ remoteAddress, remotePort, privateData }: ConnectionRequest): boolean {
    this.#protocol.checkRequest(privateData);
    const remote = addressInfo(remoteAddress, remotePort);
    const { ipv6Only, host = '::' } = this.#options;
    if (ipv6Only && isIP(host) === 6 && remote.family === 'IPv4') return false;
    return this.#owner.admits(remote);
  }

  /** RDMA requests wait until this is called. */
  start(): void {
    const listener = this.#rdma;
    if (listener === undefined) return;
    listener.on('requestError', (error, { remoteAddress, remotePort }) =>
      this.#owner.onRequestError(
        this.#protocol.explain('accept', error),
        addressInfo(remoteAddress, remotePort),
      ),
    );
    const serve = async (): Promise<void> => {
      for await (const conn of listener) void this.#accept(conn);
    };
    serve().catch((error: Error) => {
      process.nextTick(() => {
        if (!this.#closed)
          this.#owner.onFailure(this.#protocol.explain('listen', error, this.address));
      });
    });
  }

  /** Each outcome is handed over on a tick, so that a listener's exception is no rejection. */
  async #accept(conn: Connection): Promise<void> {
    const remote = addressInfo(conn.remoteAddress, conn.remotePort);
    const report = await this.#protocol.overRdma(conn).then(
      (carrier) => () => (this.#closed ? void carrier.reset() : this.#owner.onCarrier(carrier)),
      (error: Error) => () =>
        this.#owner.onRequestError(this.#protocol.explain('accept', error), remote),
    );
    process.nextTick(report);
  }

  #offer(carrier: T): void {
    if (!this.#closed && this.#owner.admits(carrier.remote)) {
      this.#owner.onCarrier(carrier);
    } else {
      void carrier.close();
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
    if (this.#rdma === undefined) return;
    const closed = this.#rdma.close();
    closing.add(closed);
    await closed.finally(() => closing.delete(closed));
  }
}
