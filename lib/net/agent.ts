import * as http from 'node:http';
import * as https from 'node:https';
import type { Duplex } from 'node:stream';
import { optionsObject, wrongValue } from '../core/arguments';
import { checkBeforeReuse } from '../internals/agent';
import { checkRdmaOptions, type ConnectOptions, type RdmaOptions } from './options';
import { connect, secureOrDestroy, type Socket } from './socket';

export interface AgentOptions extends http.AgentOptions, RdmaOptions {}
export interface HttpsAgentOptions extends https.AgentOptions, RdmaOptions {}

/** For each socket of an agent, the one that carries its bytes. Under TLS the two differ. */
const carriers = new WeakMap<Duplex, Socket>();

function checkAgentOptions<T extends RdmaOptions>(options: T): T {
  checkRdmaOptions(optionsObject('options', options));
  if (!(options as { proxyEnv?: unknown }).proxyEnv) return options;
  // Node would add the proxy's password to each request, which would then go to the origin.
  throw wrongValue(
    'An agent of node-rdma/net cannot use a proxy, so it refuses proxyEnv. Use an agent of node:http.',
  );
}

function discard(this: Duplex): void {
  this.destroy();
  carriers.get(this)?.destroy();
}

/** Returns whether the socket is gone. */
function discardIfUnread(socket: Duplex): boolean {
  if (socket.destroyed) return true;
  if (socket.readableLength > 0 || carriers.get(socket)?.pollForInput()) discard.call(socket);
  return socket.destroyed;
}

/**
 * Bytes that come between two requests would be taken for the next one's response, so the socket
 * is discarded. Node 24 has such a guard, but only for its own sockets.
 */
function guardIdleSockets(Class: typeof http.Agent): void {
  const base = Object.getPrototypeOf(Class.prototype) as http.Agent;
  const guards: ThisType<http.Agent> & Partial<http.Agent> = {
    keepSocketAlive(socket) {
      return base.keepSocketAlive.call(this, socket.on('data', discard));
    },
    reuseSocket(socket, request) {
      base.reuseSocket.call(this, socket.off('data', discard), request);
    },
  };
  Object.assign(Class.prototype, guards);
  checkBeforeReuse(Class, discardIfUnread);
}

/** An `http.Agent` whose connections are this module's. */
export class Agent extends http.Agent {
  static {
    guardIdleSockets(this);
  }

  constructor(options: AgentOptions = {}) {
    super(checkAgentOptions(options));
    this.prependListener('free', discardIfUnread);
  }

  /** @internal Its options are the agent's and the request's together. */
  override createConnection(options: http.ClientRequestArgs): Duplex {
    const socket = connect(options as ConnectOptions);
    carriers.set(socket, socket);
    return socket;
  }
}

/** The same for `node:https`. */
export class HttpsAgent extends https.Agent {
  static {
    guardIdleSockets(this);
  }

  constructor(options: HttpsAgentOptions = {}) {
    super(checkAgentOptions(options));
    this.prependListener('free', discardIfUnread);
  }

  /** @internal */
  override createConnection(options: https.RequestOptions): Duplex {
    const socket = connect({ ...options, timeout: undefined } as ConnectOptions);
    const secure = secureOrDestroy(
      socket,
      () => super.createConnection({ ...options, socket } as typeof options) as Duplex,
    );
    carriers.set(secure, socket);
    return secure;
  }
}
