/**
 * Closing an HTTP server on Node 26 destroys the connections that have not begun a request. On TCP
 * a busy client's request is waiting in the kernel when a worker gets the socket. By RDMA the
 * request comes a round trip later, so a worker that left a shared port would fail that client.
 */
import { Server as HttpServer } from 'node:http';
import type * as net from 'node:net';
import { clearTimeout, setTimeout } from '../core/realm';
import { LEAVING_MS } from '../transport/acceptor';
import type { Socket } from './socket';

/** Only plain HTTP waits. In other protocols the server may speak first, or TLS holds the socket. */
export function needsFirstBytes(server: net.Server, socket: Socket): boolean {
  return server instanceof HttpServer && socket.transport !== 'tcp' && !socket.isPaused();
}

/** Gives the server its client once that has sent something, has ended, or has long been silent. */
export function emitWithFirstBytes(server: net.Server, socket: Socket): void {
  const ignore = (): void => {};
  const stopWaiting = (): void => {
    clearTimeout(timer);
    socket.off('readable', emit).off('close', stopWaiting).off('error', ignore);
  };
  const emit = (): void => {
    if (socket.destroyed) return;
    stopWaiting();
    server.emit('connection', socket);
  };
  // A silent client must not keep a closed server from draining.
  const timer = setTimeout(
    () => (server.listening ? emit() : socket.destroy()),
    LEAVING_MS,
  ).unref();
  socket.on('readable', emit).on('close', stopWaiting).on('error', ignore);
}
