/** Listens on a port, by RDMA and the fallback, and turns each client into a carrier. */
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { createServer, isIP, type Server as TcpServer, type Socket as TcpSocket } from 'node:net';
import {
  type AddressInfo,
  type Connection,
  type ConnectionRequest,
  listDevices,
  listen,
  type Listener,
  RdmaError,
} from '..';
import { announceListening, hasPrimary, onDisconnect } from '../core/cluster';
import { retryFreePort } from '../core/free-port';
import { addressInfo } from '../core/ip';
import { plainTcp } from '../core/plain-tcp';
import { nextTick, now } from '../core/realm';
import { sleep } from '../core/waiting';
import { onCloseCall } from '../internals/server';
import { portsClosed, whileClosing } from './changing-ports';
import { abandon, clientsChoice, isOutOfRoom, USE_TCP } from './fallback';
import { screenForIwarp } from './iwarp-guard';
import type { Carrier, Protocol } from './protocol';

export interface AcceptorOptions {
  host: string | undefined;
  port: number;
  backlog?: number;
  ipv6Only?: boolean;
  /** Shares the port with the other threads that listen there. */
  shared?: boolean;
  /** Shares the port with the other workers of a cluster, whose primary listens for them. */
  cluster?: boolean;
}

export interface AcceptorOwner<T> {
  /** Decides whether to serve a client, before a queue pair is created for it. */
  admits(remote: AddressInfo): boolean;
  /** How many more clients the owner could serve. On a shared port, further ones go to the other servers. */
  vacancies(): number;
  /** Whether a cluster's clients wait while every worker is full. If not, one must refuse them. */
  readonly makesClientsWait: boolean;
  onCarrier(carrier: T): void;
  onRequestError(error: Error, remote: AddressInfo): void;
  /** The TCP server could not accept a client, and goes on listening. */
  onAcceptError(error: Error): void;
  /** The RDMA listener has ended. */
  onFailure(error: Error): void;
  /** The cluster's primary has told this worker to close its servers. */
  onDisconnect(): void;
}

/** TCP makes a client beyond the backlog wait, and the connection manager can only refuse it. */
const MIN_PENDING = 4096;
/** How long a server that leaves a shared port goes on with the handshakes that it has begun. */
export const LEAVING_MS = 5000;
/** How many clients that were sent to TCP are remembered until they come. */
const MAX_REDIRECTED = 1024;

export class Acceptor<T extends Carrier> {
  address!: AddressInfo;

  readonly #options: AcceptorOptions;
  readonly #protocol: Protocol<T>;
  readonly #owner: AcceptorOwner<T>;
  #rdma: Listener | undefined;
  #tcp: TcpServer | undefined;
  #closing: Promise<void> | undefined;
  /** False once it gives its owner no more clients. */
  #delivers = true;
  /** The clients between the listener and the owner. */
  #handshakes = 0;
  #hasStarted = false;
  #unwatchCluster: (() => void) | undefined;
  /** Why a client is on TCP, for every client that this server did not send there. */
  #usualReason: RdmaError | undefined;
  /** By address, the clients that were sent to TCP and have not come by RDMA since. */
  readonly #redirected = new Map<string, RdmaError>();

  static async open<T extends Carrier>(
    options: AcceptorOptions,
    protocol: Protocol<T>,
    owner: AcceptorOwner<T>,
  ): Promise<Acceptor<T>> {
    const { cluster = false } = options;
    const stop = new AbortController();
    const message = 'The cluster worker was disconnected before it had begun to listen.';
    const unwatch = cluster ? onDisconnect(() => stop.abort()) : undefined;
    try {
      await portsClosed();
      const named = options.host !== undefined && isIP(options.host) === 0;
      const host = named ? (await lookup(options.host!)).address : options.host;
      const where = { ...options, host, cluster, shared: options.shared === true && !cluster };
      const listen = async (): Promise<Acceptor<T>> => {
        const acceptor = new Acceptor(where, protocol, owner);
        try {
          await acceptor.#listen(stop.signal);
          return acceptor;
        } catch (error) {
          await acceptor.close();
          throw error;
        }
      };
      return await retryFreePort(options.port, 'EADDRINUSE', listen).catch((cause: Error) => {
        if (cluster && !hasPrimary()) throw new RdmaError('ERR_RDMA_CLOSED', message);
        throw protocol.explain('listen', cause, { address: host ?? '::', port: options.port });
      });
    } finally {
      unwatch?.();
    }
  }

  private constructor(options: AcceptorOptions, protocol: Protocol<T>, owner: AcceptorOwner<T>) {
    this.#options = options;
    this.#protocol = protocol;
    this.#owner = owner;
  }

  /** Why the server does not listen by RDMA, or undefined if it does. */
  get fallbackReason(): RdmaError | undefined {
    return this.#rdma === undefined ? this.#usualReason : undefined;
  }

  /** Whether other workers or threads may listen on the same port. */
  get isShared(): boolean {
    return Boolean(this.#options.cluster || this.#options.shared);
  }

  get listensByTcp(): boolean {
    return this.#tcp !== undefined;
  }

  async #listen(signal: AbortSignal): Promise<void> {
    const { host, port, backlog, shared, cluster } = this.#options;
    const { fallback, queuePair, timeout, path } = this.#protocol;
    try {
      const admit = (request: ConnectionRequest): boolean => this.#admit(request);
      this.#rdma = await listen({
        host,
        port,
        maxPending: Math.max(backlog ?? 0, MIN_PENDING),
        admit,
        queuePair,
        shared,
        cluster,
        rejectionData: (error, { remoteAddress }) => this.#redirect(error, remoteAddress),
        timeout,
        signal,
        ...path,
      });
      this.address = this.#rdma.address();
    } catch (error) {
      const { code } = error as RdmaError;
      const noRdmaHere = code === 'ERR_RDMA_NO_DEVICE' || code === 'ERR_RDMA_ADDRESS';
      if (!noRdmaHere || fallback === undefined) throw error;
      this.#usualReason = error as RdmaError;
    }
    // Node never answers a worker that listens after its disconnection.
    signal.throwIfAborted();
    if (fallback !== undefined) await this.#listenByTcp(signal);
    signal.throwIfAborted();
    if (cluster && this.#tcp === undefined && hasPrimary()) announceListening(this.address);
  }

  async #listenByTcp(signal: AbortSignal): Promise<void> {
    const { host, backlog, ipv6Only, shared, cluster } = this.#options;
    const port = this.#rdma ? this.address.port : this.#options.port;
    const server = createServer({ allowHalfOpen: true }, (socket) => {
      this.#handshakes++;
      screenForIwarp(socket, (isTcp) => {
        this.#handshakes--;
        if (isTcp) this.#offer(socket);
      });
    });
    // A worker's TCP server that is at this limit gives its client back to the primary.
    const limit = (): number => (this.#owner.makesClientsWait && !this.#hasRoom() ? -1 : Infinity);
    if (cluster) Object.defineProperty(server, 'maxConnections', { get: limit });
    try {
      const where = { host, port, backlog, ipv6Only, exclusive: !cluster, reusePort: shared };
      await once(server.listen({ ...plainTcp, ...where }), 'listening', { signal });
    } catch (error) {
      // An iWARP listener holds the TCP port itself. Before Node 22.12, so does the first thread.
      const taken = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
      const isOwn = shared || listDevices().some(({ transport }) => transport === 'iwarp');
      if (taken && this.#rdma && isOwn) return;
      throw error;
    }
    this.#tcp = server.on('error', (error) => this.#owner.onAcceptError(error));
    this.address ??= server.address() as AddressInfo;
    // A worker that is told to disconnect first closes its TCP servers, and waits for their clients.
    if (cluster)
      onCloseCall(server, () => nextTick(() => this.#closing ?? this.#owner.onDisconnect()));
  }

  #hasRoom(): boolean {
    return this.#owner.vacancies() > this.#handshakes + (this.#rdma?.pending ?? 0);
  }

  /** The owner calls this when a client has left. */
  onVacancy(): void {
    this.#rdma?.share?.recheck();
  }

  /** Gives the rejection that sends a client to TCP, if that would help it. */
  #redirect(error: Error, address: string): Buffer | undefined {
    if (this.#tcp === undefined || !isOutOfRoom(error)) return undefined;
    const [oldest] = this.#redirected.keys();
    if (this.#redirected.size >= MAX_REDIRECTED) this.#redirected.delete(oldest);
    this.#redirected.set(address, error);
    return USE_TCP;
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
    this.#hasStarted = true;
    if (this.#options.cluster)
      this.#unwatchCluster = onDisconnect(() => this.#owner.onDisconnect());
    if (listener === undefined) return;
    if (listener.share !== undefined) {
      listener.share.hasRoom = () => this.#hasRoom();
      listener.share.makesClientsWait = this.#owner.makesClientsWait;
    }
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
      nextTick(() => {
        if (this.#closing === undefined)
          this.#owner.onFailure(this.#protocol.explain('listen', error, this.address));
      });
    });
  }

  /** Each outcome is handed over on a tick, so that a listener's exception is no rejection. */
  async #accept(conn: Connection): Promise<void> {
    const remote = addressInfo(conn.remoteAddress, conn.remotePort);
    this.#handshakes++;
    const report = await this.#protocol.overRdma(conn).then(
      (carrier) => {
        this.#redirected.delete(remote.address);
        return () => (this.#delivers ? this.#owner.onCarrier(carrier) : void carrier.reset());
      },
      async (error: Error) => {
        await abandon(conn, this.#redirect(error, remote.address));
        return () => this.#owner.onRequestError(this.#protocol.explain('accept', error), remote);
      },
    );
    nextTick(() => {
      this.#handshakes--;
      report();
    });
  }

  #offer(socket: TcpSocket): void {
    const redirected = this.#redirected.get(socket.remoteAddress?.replace(/^::ffff:/, '') ?? '');
    const carrier = this.#protocol.overTcp(
      socket,
      redirected ?? (this.#usualReason ??= clientsChoice()),
    );
    if (this.#delivers && this.#owner.admits(carrier.remote)) {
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
  close(): Promise<void> {
    return (this.#closing ??= whileClosing(this.#close()));
  }

  async #close(): Promise<void> {
    const mustLeave = this.#hasStarted && this.isShared;
    this.#unwatchCluster?.();
    if (this.#tcp?.listening) this.#tcp.close();
    if (mustLeave) await this.#leave();
    this.#delivers = false;
    await this.#rdma?.close();
  }

  /** The port stays open for the other servers, so a client that this one has taken must not fail. */
  async #leave(): Promise<void> {
    const listener = this.#rdma;
    const deadline = now() + LEAVING_MS;
    listener?.share?.leave();
    while (this.#handshakes + (listener?.pending ?? 0) > 0 && now() < deadline) await sleep(5);
  }
}
