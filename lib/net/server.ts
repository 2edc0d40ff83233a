import { AsyncResource } from 'node:async_hooks';
import { channel } from 'node:diagnostics_channel';
import { EventEmitter } from 'node:events';
import type * as tcp from 'node:net';
import type { AddressInfo } from '..';
import { codedError, optionalFunction, optionalInteger, optionsObject } from '../core/arguments';
import { hasPrimary } from '../core/cluster';
import { findFreePort, promisePort } from '../core/free-port';
import { familyOf } from '../core/ip';
import { nextTick } from '../core/realm';
import { inspectAsJson, type Summary } from '../core/summary';
import { checkSignal, onAbort } from '../core/waiting';
import { Acceptor, type AcceptorOwner } from '../transport/acceptor';
import { whileClosing, whileOpening } from '../transport/changing-ports';
import { reusingThis } from './callable';
import type { StreamCarrier } from './carrier';
import {
  checkHost,
  checkPort,
  checkRdmaOptions,
  type ListenOptions,
  type RdmaSettings,
  readOverloads,
  refuseUnsupported,
  type ServerOptions,
} from './options';
import { streamProtocol } from './protocol';
import { Socket } from './socket';

export interface DroppedConnection {
  localAddress: string;
  localPort: number;
  localFamily: string;
  remoteAddress: string;
  remotePort: number;
  remoteFamily: string;
}

export interface ServerEvents {
  listening: [];
  connection: [socket: Socket];
  /** A client was closed because of `maxConnections`. */
  drop: [connection: DroppedConnection];
  /** One client could not be served. The server carries on. */
  requestError: [error: Error, remote: AddressInfo];
  error: [error: NodeJS.ErrnoException];
  close: [];
}

export type ConnectionListener = (socket: Socket) => void;

interface Attempt {
  /** If no host was given, the address is known before the port is open. */
  address: AddressInfo | undefined;
  acceptor?: Acceptor<StreamCarrier>;
  unwatch(): void;
}

const serverSockets = channel('net.server.socket');

const Emitter: typeof EventEmitter = reusingThis(EventEmitter);

/** A server of sockets, with the methods and events of `net.Server`. */
export class Server extends Emitter<ServerEvents> implements AsyncDisposable {
  readonly #options: ServerOptions;
  readonly #settings: RdmaSettings;
  /** From `listen()` until `close()`, or until listening fails. */
  #attempt: Attempt | undefined;
  /** Opening the port waits for this promise, so that opening never overlaps with closing. */
  #portSettled: Promise<void> = Promise.resolve();
  #connections = 0;
  #maxConnections: number | undefined;
  #dropMaxConnection: boolean | undefined;
  /** Counts the open sockets, and those that are destroyed but still pin memory. */
  #unreleased = 0;
  #owesClose = false;
  #referenced = true;

  static {
    inspectAsJson(this);
  }

  constructor(onConnection?: ConnectionListener);
  constructor(options?: ServerOptions, onConnection?: ConnectionListener);
  constructor(first?: ServerOptions | ConnectionListener, second?: ConnectionListener) {
    super();
    const [options, onConnection] = typeof first === 'function' ? [{}, first] : [first, second];
    this.#options = { ...optionsObject('options', options ?? {}) };
    this.#settings = checkRdmaOptions(this.#options);
    optionalInteger('highWaterMark', this.#options.highWaterMark, 0, Number.MAX_SAFE_INTEGER);
    if (optionalFunction('connectionListener', onConnection)) this.on('connection', onConnection!);
  }

  /** The most clients at a time. Undefined until the program sets it, though Node's type says otherwise. */
  get maxConnections(): number {
    return this.#maxConnections!;
  }

  set maxConnections(limit: number | undefined) {
    this.#maxConnections = limit;
  }

  /** Makes a cluster's worker that is at `maxConnections` drop clients, and not leave them to others. */
  get dropMaxConnection(): boolean | undefined {
    return this.#dropMaxConnection;
  }

  set dropMaxConnection(drops: boolean | undefined) {
    this.#dropMaxConnection = drops;
  }

  /** @internal */
  protected get socketOptions(): ServerOptions {
    return this.#options;
  }

  /** @internal */
  get acceptor(): Acceptor<StreamCarrier> | undefined {
    return this.#attempt?.acceptor;
  }

  get connections(): number {
    return this.#connections;
  }

  get listening(): boolean {
    return this.#attempt?.address !== undefined;
  }

  /** Null until 'listening', unless `listen()` was given no host. */
  address(): AddressInfo | null {
    const address = this.#attempt?.address;
    return address ? { ...address } : null;
  }

  toJSON(): Summary {
    const { address, port } = this.address() ?? {};
    const state = this.listening ? 'listening' : this.#attempt ? 'opening' : 'closed';
    return { state, address, port, connections: this.#connections };
  }

  listen(options: ListenOptions, onListening?: () => void): this;
  /** A `path` or a handle is refused. */
  listen(options: tcp.ListenOptions, onListening?: () => void): this;
  listen(port?: number | string, host?: string, backlog?: number, onListening?: () => void): this;
  listen(port?: number | string, hostOrBacklog?: string | number, onListening?: () => void): this;
  listen(port?: number | string, onListening?: () => void): this;
  listen(onListening?: () => void): this;
  listen(...args: unknown[]): this {
    const [options, onListening] = readOverloads<ListenOptions>(args);
    if (this.#attempt !== undefined) {
      throw codedError('ERR_SERVER_ALREADY_LISTEN', 'listen() was called again without close().');
    }
    refuseUnsupported(options);
    const where = {
      host: checkHost('host', options.host),
      port: checkPort(options.port ?? 0),
      backlog: optionalInteger('backlog', options.backlog, 0, 2 ** 20) || undefined,
      ipv6Only: Boolean(options.ipv6Only),
      shared: Boolean(options.reusePort) && Number(options.port ?? 0) !== 0,
      cluster: !options.exclusive && hasPrimary(),
    };
    const protocol = streamProtocol(
      checkRdmaOptions({ fallback: options.fallback }, this.#settings),
    );
    const signal = checkSignal(options.signal);
    const scope = new AsyncResource('RDMA_SERVER');
    if (onListening) this.once('listening', onListening);
    // Probing a shared port would take it from under the thread that opens it.
    const bindsAtOnce = where.host === undefined && !where.cluster && !where.shared;
    const address = bindsAtOnce
      ? findFreePort(where.port, protocol.fallback !== undefined)
      : undefined;
    const port = address?.port ?? where.port;
    const attempt = (this.#attempt = { address, unwatch: onAbort(signal, () => this.close()) });
    const opening = this.#portSettled.then(() =>
      this.#attempt === attempt
        ? Acceptor.open({ ...where, port }, protocol, this.#asOwner(scope, where.cluster))
        : undefined,
    );
    if (address !== undefined) promisePort(port, opening);
    this.#portSettled = (bindsAtOnce ? whileOpening(opening) : opening).then(
      (acceptor) => (this.#attempt === attempt ? this.#onOpen(acceptor!) : acceptor?.close()),
      (error: Error) => {
        if (this.#attempt !== attempt) return;
        if (where.cluster && !hasPrimary()) return this.onDisconnect();
        this.#stopListening();
        nextTick(() => this.emit('error', error));
      },
    );
    return this;
  }

  #onOpen(acceptor: Acceptor<StreamCarrier>): void {
    Object.assign(this.#attempt!, { acceptor, address: acceptor.address });
    acceptor.setRef(this.#referenced);
    acceptor.start();
    nextTick(() => this.listening && this.emit('listening'));
  }

  #asOwner(scope: AsyncResource, isInCluster: boolean): AcceptorOwner<StreamCarrier> {
    return {
      admits: ({ address }) => !this.socketOptions.blockList?.check(address, familyOf(address)),
      vacancies: () => (this.dropMaxConnection ? Infinity : this.#vacancies),
      makesClientsWait: isInCluster,
      onCarrier: (carrier) => scope.runInAsyncScope(() => this.#onCarrier(carrier)),
      onRequestError: (error, remote) =>
        scope.runInAsyncScope(() => this.emit('requestError', error, remote)),
      onAcceptError: (error) => this.emit('error', error),
      onFailure: (error) => {
        // The fallback stops too, or every later client would use TCP.
        this.#stopListening();
        this.emit('error', error);
      },
      onDisconnect: () => this.onDisconnect(),
    };
  }

  /** @internal A cluster's worker closes its servers when it is disconnected. */
  onDisconnect(): void {
    this.close();
  }

  /** As on TCP, the client has connected by now, and sees an end. */
  #drop(carrier: StreamCarrier): void {
    const { local, remote } = carrier;
    void carrier.close();
    this.emit('drop', {
      localAddress: local.address,
      localPort: local.port,
      localFamily: local.family,
      remoteAddress: remote.address,
      remotePort: remote.port,
      remoteFamily: remote.family,
    });
  }

  get #vacancies(): number {
    return (this.maxConnections ?? Infinity) - this.#connections;
  }

  #onCarrier(carrier: StreamCarrier): void {
    if (this.#vacancies <= 0) return this.#drop(carrier);
    const {
      allowHalfOpen,
      highWaterMark,
      noDelay,
      keepAlive,
      keepAliveInitialDelay,
      pauseOnConnect,
    } = this.socketOptions;
    const options = { allowHalfOpen, highWaterMark, noDelay, keepAlive, keepAliveInitialDelay };
    const socket = new Socket(options);
    socket.server = this;
    this.#connections++;
    this.#unreleased++;
    socket.adopt(carrier, (released) => {
      this.#connections--;
      this.acceptor?.onVacancy();
      void released.then(() => {
        this.#unreleased--;
        this.#emitCloseIfDrained();
      });
    });
    if (pauseOnConnect) socket.pause();
    else carrier.resume();
    this.emit('connection', socket);
    if (serverSockets.hasSubscribers) serverSockets.publish({ socket });
  }

  /** Stops accepting. 'close' follows when the last connection has closed. */
  close(onClose?: (error?: Error) => void): this {
    if (typeof onClose === 'function') {
      const wasRunning = this.#attempt !== undefined;
      const notRunning = (): Error =>
        codedError('ERR_SERVER_NOT_RUNNING', 'Server is not running.');
      this.once('close', () => (wasRunning ? onClose() : onClose(notRunning())));
    }
    this.#stopListening();
    this.#owesClose = true;
    this.#emitCloseIfDrained();
    return this;
  }

  #stopListening(): void {
    const attempt = this.#attempt;
    this.#attempt = undefined;
    attempt?.unwatch();
    if (attempt?.acceptor !== undefined) this.#portSettled = attempt.acceptor.close();
    else if (attempt !== undefined) void whileClosing(this.#portSettled);
  }

  #emitCloseIfDrained(): void {
    if (!this.#owesClose || this.#unreleased > 0) return;
    this.#owesClose = false;
    void this.#portSettled.then(() => {
      // On a shared port, handshakes that were under way may have brought more clients.
      if (this.#unreleased > 0 && this.#attempt === undefined) this.#owesClose = true;
      else nextTick(() => this.emit('close'));
    });
  }

  /** @internal With `captureRejections`, a 'connection' listener that rejects ends only its socket. */
  override [EventEmitter.captureRejectionSymbol](
    error: Error,
    event: unknown,
    ...[socket]: unknown[]
  ): void {
    if (event === 'connection') (socket as Socket).destroy(error);
    else this.emit('error', error);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#attempt !== undefined) await new Promise((resolve) => this.close(resolve));
  }

  getConnections(callback: (error: Error | null, count: number) => void): this {
    nextTick(callback, null, this.#connections);
    return this;
  }

  ref(): this {
    this.#attempt?.acceptor?.setRef(true);
    this.#referenced = true;
    return this;
  }

  unref(): this {
    this.#attempt?.acceptor?.setRef(false);
    this.#referenced = false;
    return this;
  }
}

export function createServer(onConnection?: ConnectionListener): Server;
export function createServer(options?: ServerOptions, onConnection?: ConnectionListener): Server;
export function createServer(
  first?: ServerOptions | ConnectionListener,
  second?: ConnectionListener,
): Server {
  return new Server(first as ServerOptions, second);
}
