import { once } from 'node:events';
import * as net from 'node:net';
import { codedError, options as knownOptions, optionsObject, wrongType } from '../core/arguments';
import {
  type ListenOptions,
  RDMA_KEYS,
  type RdmaOptions,
  refuseUnsupported,
  type ServerOptions,
  TUNING_KEYS,
} from './options';
import { Server } from './server';
import type { Socket } from './socket';

export interface ServeOptions extends ListenOptions, RdmaOptions {}

const KEYS = [
  ...(['port', 'host', 'backlog', 'reusePort', 'exclusive', 'ipv6Only', 'signal'] as const),
  ...(['allowHalfOpen', 'highWaterMark', 'pauseOnConnect'] as const),
  ...RDMA_KEYS,
  ...TUNING_KEYS,
];

/**
 * What `net.Server` keeps of its port and its sockets. It has no public way to take another
 * transport, and its `close()` drains by these alone.
 */
interface Host extends net.Server, ServerOptions {
  _handle: object | null;
  _connections: number;
  _emitCloseIfDrained(): void;
}

/**
 * Has a server of `node:http`, `node:https`, `node:http2`, `node:tls` or `node:net` listen by RDMA.
 * It then behaves as if its own `listen()` had been called.
 */
export async function serve<T extends net.Server>(server: T, options: ServeOptions): Promise<T> {
  if (!(server instanceof net.Server)) {
    throw wrongType('server', 'a server of node:http, https, http2, tls or net', server);
  }
  refuseUnsupported(optionsObject('options', options));
  knownOptions<ServeOptions & ServerOptions>('options', options, KEYS);
  assertNotListening(server);
  const host = server as net.Server as Host;
  const { allowHalfOpen, pauseOnConnect, highWaterMark, noDelay, keepAlive, blockList } = host;
  const inner = new Server({
    ...{ allowHalfOpen, pauseOnConnect, highWaterMark, noDelay, keepAlive, blockList },
    // net.Server holds it in seconds.
    keepAliveInitialDelay: 1000 * (host.keepAliveInitialDelay ?? 0),
    ...options,
  });
  Object.defineProperty(inner, 'maxConnections', { get: () => server.maxConnections });
  await once(inner.listen({ ...options, signal: undefined }), 'listening');
  try {
    assertNotListening(server);
    options.signal?.throwIfAborted();
  } catch (error) {
    inner.close();
    throw error;
  }
  adopt(host, inner, options.signal);
  server.emit('listening');
  return server;
}

function assertNotListening(server: net.Server): void {
  if (!server.listening) return;
  throw codedError('ERR_SERVER_ALREADY_LISTEN', 'The server is listening already.');
}

function adopt(host: Host, inner: Server, signal: AbortSignal | undefined): void {
  const address = inner.address();
  const countUntilClosed = (resource: Server | Socket): void => {
    host._connections++;
    (resource as Socket).once('close', () => {
      host._connections--;
      host._emitCloseIfDrained();
    });
  };
  const onAbort = (): void => void host.close();
  signal?.addEventListener('abort', onAbort);
  inner.onDisconnect = onAbort;
  host._handle = {
    getsockname: (result: object) => (Object.assign(result, address), 0),
    ref: () => inner.ref(),
    unref: () => inner.unref(),
    close() {
      signal?.removeEventListener('abort', onAbort);
      countUntilClosed(inner.close());
    },
  };
  inner
    .on('connection', (socket) => {
      socket.server = host;
      countUntilClosed(socket);
      host.emit('connection', socket);
    })
    .on('drop', (dropped) => host.emit('drop', dropped))
    .on('requestError', (error, remote) => host.emit('requestError', error, remote))
    .on('error', (error) => {
      if (!inner.listening && host.listening) host.close();
      host.emit('error', error);
    });
}
