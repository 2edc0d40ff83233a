/** A `net.Server` has no public way to take another transport, and tells nobody that it is closing. */
import type { EventEmitter } from 'node:events';
import type { AddressInfo, Server } from 'node:net';

/** What a server keeps of its port and its sockets. Its `close()` drains by these alone. */
interface NodeServer extends Server {
  _handle: object | null;
  _connections: number;
  _unref: boolean;
  _emitCloseIfDrained(): void;
}

/** What stands for the port. */
export interface Port {
  address(): AddressInfo | null;
  ref(): unknown;
  unref(): unknown;
}

/** Makes the server count as listening. The server's `close()` then calls `close`. */
export function setPort(server: Server, port: Port, close: () => void): void {
  (server as NodeServer)._handle = {
    getsockname: (result: object) => (Object.assign(result, port.address()), 0),
    ref: () => port.ref(),
    unref: () => port.unref(),
    close,
  };
}

/** For a port that has failed to open after all. */
export function removePort(server: Server): void {
  (server as NodeServer)._handle = null;
}

export function wasUnreferenced(server: Server): boolean {
  return (server as NodeServer)._unref;
}

/** Makes the server count a connection, and hold back its own 'close', until `part` has closed. */
export function countUntilClosed(server: Server, part: Pick<EventEmitter, 'once'>): void {
  const host = server as NodeServer;
  host._connections++;
  part.once('close', () => {
    host._connections--;
    host._emitCloseIfDrained();
  });
}

/** Calls back from within `close()`. Returns the function that stops watching. */
export function onCloseCall(server: Server, callback: () => unknown): () => void {
  // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on the server
  const { close } = server;
  const wasOwn = Object.hasOwn(server, 'close');
  let isWatching = true;
  const watched: Server['close'] = (...args) => {
    // First, so that the callback can make the server's 'close' wait.
    if (isWatching) callback();
    return close.apply(server, args);
  };
  server.close = watched;
  return () => {
    isWatching = false;
    // The program may have wrapped the method in its turn.
    if (server.close !== watched) return;
    if (wasOwn) server.close = close;
    else Reflect.deleteProperty(server, 'close');
  };
}
