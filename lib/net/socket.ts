import { AsyncResource } from 'node:async_hooks';
import { channel } from 'node:diagnostics_channel';
import { isIP, type Server as NodeServer, type SocketConnectOpts } from 'node:net';
import { addAbortSignal, Duplex } from 'node:stream';
import type { AddressInfo, RdmaError } from '..';
import {
  codedError,
  integer,
  optionalFunction,
  optionalInteger,
  optionsObject,
  wrongValue,
} from '../core/arguments';
import { noteFallback } from '../core/diagnostics';
import { formatHostPort } from '../core/format';
import { clearTimeout, nextTick, setImmediate, setTimeout } from '../core/realm';
import { errorField, inspectAsJson, type Summary } from '../core/summary';
import { undestroy } from '../internals/stream';
import { completeWrapper } from '../internals/wrapper';
import { dial } from '../transport/dial';
import type { PathOptions, Protocol } from '../transport/protocol';
import { reusingThis } from './callable';
import { bytesIn, type Done, type StreamCarrier, type StreamTransport } from './carrier';
import { streamProtocol } from './protocol';
import { UserMemory } from './onread';
import {
  checkAttemptTimeout,
  checkHost,
  checkPort,
  checkRdmaOptions,
  checkTimeout,
  type ConnectOptions,
  type KeepAliveOptions,
  type RdmaSettings,
  readOverloads,
  refuseObjectMode,
  refuseUnsupported,
  type SocketConnectOptions,
  type SocketOptions,
} from './options';
import { type SocketStats, statsOf } from './stats';

/** A write of this size or more costs a 'drain', even if it went out at once. */
const WRITABLE_HIGH_WATER_MARK = 128 << 10;
const MAX_KEEP_ALIVE_MS = 2 ** 29;

/** A write or the shutdown, in progress. */
interface Step {
  chunks: Buffer[] | undefined;
  bytes: number;
  done: Done;
  scope: AsyncResource | undefined;
}

const clientSockets = channel('net.client.socket');

const Stream: typeof Duplex = reusingThis(Duplex);

/** A stream of bytes to one peer, with the methods and events of `net.Socket`. */
export class Socket extends Stream {
  /** True from `connect()` until the connection has succeeded or failed. */
  connecting = false;
  bytesRead = 0;
  /** The milliseconds that were last given to `setTimeout()`. */
  timeout: number | undefined;

  readonly #settings: RdmaSettings;
  readonly #blockList: SocketOptions['blockList'];
  readonly #signal: AbortSignal | undefined;
  readonly #memory: UserMemory | undefined;
  /** The carrier stays after the close, so that the addresses can still be read. */
  #carrier: StreamCarrier | undefined;
  /** The async context of the socket's events. */
  #scope: AsyncResource | undefined;
  #server: NodeServer | null = null;
  #attempted: string[] = [];
  /** The path options of this connection, or of the next one. */
  #path: PathOptions;
  #dialling: AbortController | undefined;
  #unfinished: Step | undefined;
  #written = 0;
  #timer: NodeJS.Timeout | undefined;
  #referenced = true;
  #noDelay = false;
  #keepAlive: [enable: boolean, delay: number] = [false, 0];
  #resets = false;
  #onDestroy: ((released: Promise<void>) => void) | undefined;
  #readersAtPause = Infinity;

  static {
    inspectAsJson(this);
  }

  constructor(options: SocketOptions = {}) {
    refuseUnsupported(optionsObject('options', options));
    refuseObjectMode(options);
    const settings = checkRdmaOptions(options);
    const memory = options.onread ? new UserMemory(options.onread) : undefined;
    const { highWaterMark, readableHighWaterMark } = options;
    const { writableHighWaterMark = WRITABLE_HIGH_WATER_MARK } = options;
    super({
      allowHalfOpen: Boolean(options.allowHalfOpen),
      highWaterMark,
      readableHighWaterMark,
      writableHighWaterMark,
      emitClose: false, // The socket emits 'close' itself, with hadError.
    });
    this.#settings = settings;
    this.#path = { typeOfService: settings.typeOfService };
    this.#blockList = options.blockList;
    this.#signal = options.signal;
    this.#memory = memory;
    this.#tune(options);
    // Not through super(), which could destroy the socket before its fields exist.
    if (options.signal !== undefined) addAbortSignal(options.signal, this);
  }

  /** Whether RDMA or TCP carries the bytes. Undefined until the socket is connected. */
  get transport(): StreamTransport | undefined {
    return this.#carrier?.transport;
  }

  /** Why the socket is on TCP. */
  get fallbackReason(): RdmaError | undefined {
    return this.#carrier?.fallbackReason;
  }

  /** The server that accepted the socket. */
  get server(): NodeServer | null {
    return this.#server;
  }

  set server(server: NodeServer | null) {
    this.#server = server;
  }

  /** The addresses that the socket has tried, as `address:port`. */
  get autoSelectFamilyAttemptedAddresses(): string[] {
    return this.#attempted;
  }

  get pending(): boolean {
    return this.#open === undefined;
  }

  get readyState(): 'opening' | 'open' | 'readOnly' | 'writeOnly' | 'closed' {
    if (this.connecting) return 'opening';
    if (this.readable) return this.writable ? 'open' : 'readOnly';
    return this.writable ? 'writeOnly' : 'closed';
  }

  /** The count includes bytes that are still buffered. */
  get bytesWritten(): number {
    // Some libraries read every property of the prototype.
    return #written in this ? this.#written + this.writableLength : undefined!;
  }

  get bufferSize(): number {
    return this.writableLength;
  }

  get localAddress(): string | undefined {
    return this.#carrier?.local.address;
  }

  get localPort(): number | undefined {
    return this.#carrier?.local.port;
  }

  get localFamily(): string | undefined {
    return this.#carrier?.local.family;
  }

  get remoteAddress(): string | undefined {
    return this.#carrier?.remote.address;
  }

  get remotePort(): number | undefined {
    return this.#carrier?.remote.port;
  }

  get remoteFamily(): string | undefined {
    return this.#carrier?.remote.family;
  }

  address(): AddressInfo | Record<string, never> {
    return { ...this.#open?.local } as AddressInfo;
  }

  /** Returns the socket's counts of bytes and operations. */
  stats(): SocketStats {
    return statsOf(this, this.#carrier);
  }

  toJSON(): Summary {
    const { readyState: state, transport, bytesRead, bytesWritten } = this;
    const remote = this.#carrier?.remote;
    const peer = remote && formatHostPort(remote.address, remote.port);
    const { unreadBytes, unsentBytes } = this.stats();
    return {
      state,
      ...errorField(this.errored),
      transport,
      peer,
      bytesRead,
      bytesWritten,
      unreadBytes,
      unsentBytes,
    };
  }

  get #open(): StreamCarrier | undefined {
    return this.destroyed ? undefined : this.#carrier;
  }

  connect(options: SocketConnectOptions, onConnect?: () => void): this;
  connect(port: number | string, host?: string, onConnect?: () => void): this;
  connect(port: number | string, onConnect?: () => void): this;
  /** A `path` is refused. */
  connect(options: SocketConnectOpts, onConnect?: () => void): this;
  connect(...args: unknown[]): this {
    const [options, onConnect] = readOverloads<SocketConnectOptions>(args);
    refuseUnsupported(options);
    if (options.port === undefined) {
      throw codedError('ERR_MISSING_ARGS', 'connect() needs a port.', TypeError);
    }
    const host = checkHost('host', options.host) ?? 'localhost';
    const localAddress = checkHost('localAddress', options.localAddress);
    if (localAddress !== undefined && isIP(localAddress) === 0) {
      const message = `localAddress must be an IP address, but is '${localAddress}'.`;
      throw codedError('ERR_INVALID_IP_ADDRESS', message, TypeError);
    }
    const port = checkPort(options.port);
    const attempted: string[] = [];
    const protocol = this.protocolFor(
      checkRdmaOptions(options, { ...this.#settings, ...this.#path }),
    );
    const dialling = new AbortController();
    const destination = {
      host,
      port,
      localAddress,
      localPort: optionalInteger('localPort', options.localPort || undefined, 0, 65535),
      family: options.family,
      hints: options.hints,
      lookup: optionalFunction('lookup', options.lookup ?? undefined),
      blockList: options.blockList ?? this.#blockList,
      attemptTimeout: checkAttemptTimeout(options),
      signal: dialling.signal,
      onAttempt: (address: string) => {
        attempted.push(`${address}:${port}`);
        nextTick(() => this.emit('connectionAttempt', address, port, isIP(address)));
      },
      onAttemptFailed: (address: string, error: Error) =>
        nextTick(() => this.emit('connectionAttemptFailed', address, port, isIP(address), error)),
      onLookup: (error: Error | null, address?: string, family?: number) =>
        nextTick(() => this.emit('lookup', error, address, family, host)),
    };
    if (this.connecting || this.#open) throw wrongValue('The socket is connected or connecting.');
    if (this.#signal?.aborted) return this;
    if (this.destroyed) this.#revive();

    this.announce();
    this.#tune(options);
    if (onConnect) this.once('connect', onConnect);
    this.connecting = true;
    this.#attempted = attempted;
    this.#path = protocol.path;
    const scope = (this.#scope = new AsyncResource('RDMA_SOCKET'));
    this.#dialling = dialling;
    this.#touch();
    // On a tick, so that what a listener throws is an uncaught exception, not a rejection.
    dial(destination, protocol).then(
      (carrier) =>
        nextTick(() => scope.runInAsyncScope(() => this.#onDialled(carrier, dialling.signal))),
      (error: Error) => dialling.signal.aborted || this.destroy(error),
    );
    return this;
  }

  /** @internal */
  protected protocolFor(settings: RdmaSettings): Protocol<StreamCarrier> {
    return streamProtocol(settings);
  }

  /** @internal Tracers learn of a socket this way. */
  protected announce(): void {
    if (clientSockets.hasSubscribers) clientSockets.publish({ socket: this });
  }

  /** `node:net` lets a closed socket connect again. */
  #revive(): void {
    undestroy(this);
    this.#carrier = undefined;
    this.bytesRead = this.#written = 0;
    this.#resets = false;
  }

  #onDialled(carrier: StreamCarrier, signal: AbortSignal): void {
    if (signal.aborted) return void carrier.close();
    this.connecting = false;
    this.#dialling = undefined;
    this.adopt(carrier);
    if (!this.isPaused()) carrier.resume();
    this.emit('connect');
    this.emit('ready');
  }

  /** @internal */
  adopt(carrier: StreamCarrier, onDestroy?: (released: Promise<void>) => void): void {
    this.#onDestroy = onDestroy;
    this.#carrier = carrier;
    const scope = (this.#scope ??= new AsyncResource('RDMA_SOCKET'));
    const onEnd = (): void => {
      this.push(null);
      this.read(0); // Emits 'end' also where nobody reads.
    };
    carrier.attach({
      memory: this.#memory,
      onData: (chunk, length) => scope.runInAsyncScope(this.#onData, this, chunk, length),
      onEnd: () => scope.runInAsyncScope(onEnd),
      onError: (error) => scope.runInAsyncScope(() => this.destroy(error)),
      onProgress: () => this.#touch(),
    });
    if (this.#noDelay) carrier.setNoDelay(true);
    if (this.#keepAlive[0]) carrier.setKeepAlive(...this.#keepAlive);
    carrier.setRef(this.#referenced);
    this.#touch();
    const reason = carrier.fallbackReason;
    if (reason !== undefined) noteFallback({ socket: this, reason });
  }

  /** @internal Whether data or an end has come and is unread. If so, the socket must be destroyed. */
  pollForInput(): boolean {
    return this.readableLength > 0 || (this.#open?.pollForInput() ?? false);
  }

  #onData(chunk: Uint8Array, length: number): boolean {
    this.#touch();
    this.bytesRead += length;
    if (this.#memory === undefined) return this.push(chunk);
    if (length > 0) return this.#memory.deliver(this, length);
    this.destroy(codedError('ENOBUFS', 'read ENOBUFS: onread.buffer is empty or detached.'));
    return false;
  }

  // With `onread` nothing is pushed, so the stream's own state neither stops nor starts the data.
  override pause(): this {
    if (this.#memory !== undefined) this.#open?.pause();
    this.#readersAtPause = this.listenerCount('data');
    return super.pause();
  }

  override resume(): this {
    if (this.#memory !== undefined) this.#open?.resume();
    // Node's wrapper pauses the socket, adds a listener and resumes. Looking for the wrapper slows
    // Node's callbacks, so only that sequence triggers the search.
    if (this.listenerCount('data') > this.#readersAtPause) completeWrapper(this);
    return super.resume();
  }

  #tune({ noDelay, keepAlive, keepAliveInitialDelay }: SocketOptions): void {
    if (noDelay) this.setNoDelay();
    if (keepAlive) this.setKeepAlive(true, keepAliveInitialDelay);
  }

  /** Emits 'timeout' after this many idle milliseconds, and leaves the socket open. 0 disables. */
  setTimeout(milliseconds: number, onTimeout?: () => void): this {
    if (this.destroyed) return this;
    const delay = checkTimeout('timeout', milliseconds);
    if (optionalFunction('callback', onTimeout)) {
      if (delay === 0) this.off('timeout', onTimeout!);
      else this.once('timeout', onTimeout!);
    }
    this.timeout = milliseconds;
    clearTimeout(this.#timer);
    this.#timer = delay === 0 ? undefined : setTimeout(() => this.emit('timeout'), delay).unref();
    return this;
  }

  #touch(): void {
    this.#timer?.refresh();
  }

  /** Sends small writes at once. Otherwise a small write waits until the peer's device has acknowledged earlier ones. */
  setNoDelay(noDelay = true): this {
    this.#noDelay = Boolean(noDelay);
    this.#open?.setNoDelay(this.#noDelay);
    return this;
  }

  /** Turns probing on or off. Over RDMA, the socket probes every `initialDelay` milliseconds: at least 1,000, by default 5,000. */
  setKeepAlive(enable?: boolean, initialDelay?: number, interval?: number, count?: number): this;
  /** `interval` and `count` are TCP's, and are ignored. */
  setKeepAlive(options: KeepAliveOptions): this;
  setKeepAlive(enable: boolean | KeepAliveOptions = false, initialDelay = 0): this {
    if (typeof enable === 'object' && enable !== null)
      return this.setKeepAlive(Boolean(enable.enable), enable.initialDelay);
    const delay = Math.min(Math.max(Math.trunc(initialDelay) || 0, 0), MAX_KEEP_ALIVE_MS);
    this.#keepAlive = [Boolean(enable), delay || this.#keepAlive[1]];
    this.#open?.setKeepAlive(...this.#keepAlive);
    return this;
  }

  /** Sets the traffic class. An RDMA path is fixed, so this has no effect after the first attempt. */
  setTypeOfService(typeOfService: number): this {
    const checked = integer('typeOfService', typeOfService, 0, 255);
    const isFixed = this.connecting ? this.#attempted.length > 0 : this.#open !== undefined;
    if (!isFixed) this.#path.typeOfService = checked;
    return this;
  }

  /** The type of service that this side has asked for. */
  getTypeOfService(): number {
    return this.#path.typeOfService ?? 0;
  }

  ref(): this {
    this.#open?.setRef(true);
    this.#referenced = true;
    return this;
  }

  unref(): this {
    this.#open?.setRef(false);
    this.#referenced = false;
    return this;
  }

  /** Ends the socket, and destroys it once everything is written. */
  destroySoon(): void {
    if (this.writable) this.end();
    if (this.writableFinished) this.destroy();
    else this.once('finish', () => this.destroy());
  }

  /** Destroys the socket so that the peer gets ECONNRESET. */
  resetAndDestroy(): this {
    if (this.connecting) return this.once('connect', () => this.resetAndDestroy());
    this.#resets = true;
    return this.destroy(this.#open === undefined ? closedError() : undefined);
  }

  override write(chunk: string | Uint8Array, done?: Done): boolean;
  override write(chunk: string | Uint8Array, encoding?: BufferEncoding, done?: Done): boolean;
  override write(chunk: unknown, encoding?: BufferEncoding | Done, done?: Done): boolean {
    if (!this.writableEnded || !this.readableEnded || this.allowHalfOpen) {
      return super.write(chunk, encoding as BufferEncoding, done);
    }
    const error = codedError('EPIPE', 'This socket has been ended by the other party');
    const callback = typeof encoding === 'function' ? encoding : done;
    if (callback) nextTick(callback, error);
    this.destroy(error);
    return false;
  }

  /** @internal */
  override _read(): void {
    // The stream asks only once, so a request made while connecting must not be lost.
    if (this.connecting && this.#memory === undefined) this.once('connect', () => this._read());
    else this.#open?.resume();
  }

  /** @internal */
  override _write(chunk: Buffer, _encoding: string, done: Done): void {
    this.#begin([chunk], chunk.length, done);
  }

  /** @internal */
  override _writev(writes: { chunk: Buffer }[], done: Done): void {
    const chunks = writes.map(({ chunk }) => chunk);
    this.#begin(chunks, bytesIn(chunks), done);
  }

  /** @internal */
  override _final(done: Done): void {
    this.#begin(undefined, 0, done);
  }

  /** Begins a write, or the shutdown if there are no chunks. */
  #begin(chunks: Buffer[] | undefined, bytes: number, done: Done): void {
    const step: Step = { chunks, bytes, done, scope: undefined };
    this.#unfinished = step;
    if (this.connecting) this.#startOnConnect(step);
    else this.#start(step);
    // A step that has to wait calls back in the context in which it began.
    if (this.#unfinished === step) step.scope = new AsyncResource('RDMA_WRITE');
  }

  #startOnConnect(step: Step): void {
    this.once('connect', () => this.#unfinished === step && this.#start(step));
  }

  #start(step: Step): void {
    const carrier = this.#open;
    const finish: Done = (error) => this.#finish(step, error);
    if (carrier === undefined) finish(step.chunks && closedError());
    else if (step.chunks === undefined) carrier.shutdown(finish);
    else carrier.write(step.chunks, finish);
  }

  #finish(step: Step, error: Error | null | undefined): void {
    if (this.#unfinished !== step) return;
    this.#unfinished = undefined;
    if (!error) this.#written += step.bytes;
    this.#touch();
    if (step.scope === undefined) this.#report(step.done, error);
    else step.scope.runInAsyncScope(this.#report, this, step.done, error);
  }

  /** node:http corks for a tick, and waits for a 'drain' if this write counted as pending then. */
  #report(done: Done, error: Error | null | undefined): void {
    if (this.writableCorked > 0) nextTick(done, error);
    else done(error);
  }

  /** @internal */
  override _destroy(error: Error | null, done: Done): void {
    const unfinished = this.#unfinished?.done;
    const carrier = this.#carrier;
    const wasConnecting = this.connecting;
    this.connecting = false;
    this.#dialling?.abort();
    clearTimeout(this.#timer);
    this.#dialling = this.#unfinished = this.#timer = undefined;
    const released = Promise.resolve(this.#resets ? carrier?.reset() : carrier?.close());
    this.#onDestroy?.(released);
    this.#onDestroy = undefined;
    done(error);
    if (unfinished)
      nextTick(unfinished, error ?? (wasConnecting ? neverConnectedError() : closedError()));
    const close = (): boolean => this.emit('close', Boolean(error));
    const scope = this.#scope;
    void released.then(() => setImmediate(() => (scope ? scope.runInAsyncScope(close) : close())));
  }
}

function neverConnectedError(): Error {
  const message = 'The socket was closed before it had connected.';
  return codedError('ERR_SOCKET_CLOSED_BEFORE_CONNECTION', message);
}

function closedError(): Error {
  return codedError('ERR_SOCKET_CLOSED', 'The socket is closed.');
}

/** @internal Node checks TLS options only once it has the socket, which is dialling by then. */
export function secureOrDestroy<T>(socket: Socket, secure: () => T): T {
  try {
    return secure();
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

export function connect(options: ConnectOptions, onConnect?: () => void): Socket;
export function connect(port: number | string, host?: string, onConnect?: () => void): Socket;
export function connect(port: number | string, onConnect?: () => void): Socket;
export function connect(...args: unknown[]): Socket {
  const [options, onConnect] = readOverloads<ConnectOptions>(args);
  const socket = new Socket(options);
  if (options.timeout) socket.setTimeout(options.timeout);
  return socket.connect(options, onConnect);
}
