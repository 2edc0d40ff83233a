import * as net from 'node:net';
import { codedError, options as knownOptions, optionsObject, wrongType } from '../core/arguments';
import { checkSignal, Deferred, onAbort } from '../core/waiting';
import {
  countUntilClosed,
  onCloseCall,
  removePort,
  setPort,
  wasUnreferenced,
} from '../internals/server';
import { emitWithFirstBytes, needsFirstBytes } from './first-bytes';
import {
  type ListenOptions,
  RDMA_KEYS,
  type RdmaOptions,
  refuseUnsupported,
  type ServerOptions,
  TUNING_KEYS,
} from './options';
import { Server } from './server';

export interface ServeOptions extends ListenOptions, RdmaOptions {}

const KEYS = [
  ...(['port', 'host', 'backlog', 'reusePort', 'exclusive', 'ipv6Only', 'signal'] as const),
  ...(['allowHalfOpen', 'highWaterMark', 'pauseOnConnect'] as const),
  ...RDMA_KEYS,
  ...TUNING_KEYS,
];

/** The servers whose ports are opening. */
const opening = new WeakSet<net.Server>();

/** @internal */
export interface Outcome {
  onListening(inner: Server): void;
  onFailure(error: Error): void;
  /** The server was closed before it listened. */
  onClosed(): void;
}

/**
 * Makes a server of `node:http`, `node:https`, `node:http2`, `node:tls` or `node:net` listen by
 * RDMA. The server then behaves as if its own `listen()` had been called.
 */
export function serve<T extends net.Server>(server: T, options: ServeOptions): Promise<T> {
  const served = new Deferred<T>();
  try {
    if (!(server instanceof net.Server)) {
      throw wrongType('server', 'a server of node:http, https, http2, tls or net', server);
    }
    refuseUnsupported(optionsObject('options', options));
    const { signal } = knownOptions<ServeOptions & ServerOptions>('options', options, KEYS);
    listenFor(server, options, {
      onListening: () => served.resolve(server),
      onFailure: served.reject,
      onClosed() {
        // The program asked for this, so it need not handle the rejection.
        served.promise.catch(() => {});
        const message = 'The server was closed before it had begun to listen.';
        served.reject(
          signal?.aborted
            ? (signal.reason as Error)
            : codedError('ERR_SERVER_NOT_RUNNING', message),
        );
      },
    });
  } catch (error) {
    served.reject(error as Error);
  }
  return served.promise;
}

function alreadyListening(): Error {
  return codedError('ERR_SERVER_ALREADY_LISTEN', 'The server is listening already.');
}

/** As `net.Server` does, it reads the program's settings anew for each client. */
class InnerServer extends Server {
  readonly #outer: net.Server & ServerOptions & { dropMaxConnection?: boolean };
  readonly #given: ServerOptions;

  constructor(outer: net.Server, given: ServerOptions) {
    super(given);
    this.#outer = outer;
    this.#given = { ...given };
  }

  override get maxConnections(): number {
    return this.#outer.maxConnections;
  }

  override get dropMaxConnection(): boolean | undefined {
    return this.#outer.dropMaxConnection;
  }

  protected override get socketOptions(): ServerOptions {
    const { allowHalfOpen, pauseOnConnect, highWaterMark, noDelay, keepAlive } = this.#outer;
    const { blockList, keepAliveInitialDelay: seconds = 0 } = this.#outer;
    return {
      ...{ allowHalfOpen, pauseOnConnect, highWaterMark, noDelay, keepAlive, blockList },
      keepAliveInitialDelay: 1000 * seconds,
      ...this.#given,
    };
  }

  override onDisconnect(): void {
    this.#outer.close();
  }
}

/** @internal Opens a port for `server`, and acts within the call as far as `listen()` does. */
export function listenFor(server: net.Server, options: ServeOptions, outcome: Outcome): void {
  if (server.listening || opening.has(server)) throw alreadyListening();
  const signal = checkSignal(options.signal);
  if (signal?.aborted) return outcome.onClosed();
  const inner = new InnerServer(server, options).listen({ ...options, signal: undefined });
  let isOpening = true;
  let isClosed = false;
  let isShared = false;
  opening.add(server);

  const unwatchSignal = onAbort(signal, () => server.close());
  const close = (): void => {
    unwatchSignal();
    isClosed = true;
    countUntilClosed(server, inner.close());
    if (!isOpening) return;
    endOpening();
    outcome.onClosed();
  };
  // Given a host, Node too has no address until the port is open.
  const hasAddress = inner.listening;
  const unwatchClose = hasAddress ? undefined : onCloseCall(server, close);
  const endOpening = (): void => {
    isOpening = false;
    opening.delete(server);
    unwatchClose?.();
  };
  if (hasAddress) setPort(server, inner, close);

  const fail = (error: Error): void => {
    unwatchSignal();
    inner.close();
    outcome.onFailure(error);
  };
  inner
    .on('listening', () => {
      endOpening();
      if (!hasAddress && server.listening) return fail(alreadyListening());
      setPort(server, inner, close);
      isShared = inner.acceptor!.isShared;
      if (wasUnreferenced(server)) inner.unref();
      outcome.onListening(inner);
      server.emit('listening');
    })
    .on('connection', (socket) => {
      socket.server = server;
      countUntilClosed(server, socket);
      if (isShared && needsFirstBytes(server, socket)) emitWithFirstBytes(server, socket);
      else server.emit('connection', socket);
    })
    .on('drop', (dropped) => server.emit('drop', dropped))
    .on('requestError', (error, remote) => server.emit('requestError', error, remote))
    .on('error', (error) => {
      if (isClosed) return;
      if (isOpening) {
        endOpening();
        if (hasAddress) removePort(server);
        return fail(error);
      }
      if (!inner.listening && server.listening) server.close();
      server.emit('error', error);
    });
}
