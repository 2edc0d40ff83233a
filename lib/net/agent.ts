import * as http from 'node:http';
import * as https from 'node:https';
import type { Duplex } from 'node:stream';
import { optionsObject, wrongValue } from '../core/arguments';
import { checkRdmaOptions, type ConnectOptions, type RdmaOptions } from './options';
import { connect, type Socket } from './socket';

export interface AgentOptions extends http.AgentOptions, RdmaOptions {}
export interface HttpsAgentOptions extends https.AgentOptions, RdmaOptions {}

/** What every agent has, and Node's types leave out. */
interface Pool extends http.Agent {
  readonly options: http.ClientRequestArgs;
  readonly scheduling: 'fifo' | 'lifo';
  addRequest(
    request: http.ClientRequest,
    options: http.ClientRequestArgs,
    ...rest: unknown[]
  ): void;
}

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
  const base = Object.getPrototypeOf(Class.prototype) as Pool;
  const guards: ThisType<Pool> & Partial<Pool> = {
    keepSocketAlive(socket) {
      return base.keepSocketAlive.call(this, socket.on('data', discard));
    },
    reuseSocket(socket, request) {
      base.reuseSocket.call(this, socket.off('data', discard), request);
    },
    addRequest(request, options, ...rest) {
      const { host, port } = { ...options, ...this.options };
      const origin = `${host || 'localhost'}:${port ?? ''}:`;
      for (const [name, sockets = []] of Object.entries(this.freeSockets)) {
        if (!name.startsWith(origin)) continue;
        // Node takes the first in this order that is not destroyed.
        if (this.scheduling === 'fifo') sockets.find((each) => !discardIfUnread(each));
        else sockets.findLast((each) => !discardIfUnread(each));
      }
      base.addRequest.call(this, request, options, ...rest);
    },
  };
  Object.assign(Class.prototype, guards);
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
    const secure = super.createConnection({ ...options, socket } as typeof options) as Duplex;
    carriers.set(secure, socket);
    return secure;
  }
}
