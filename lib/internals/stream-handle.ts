/**
 * TLS and HTTP/2 run in C++, on a handle. For a stream that is written in JavaScript, Node has a
 * handle that calls back into JavaScript. This file makes that handle behave as a TCP handle does.
 */
import type { AddressInfo } from 'node:net';
import { constants } from 'node:os';
import type { Duplex } from 'node:stream';
import { nextTick } from '../core/realm';

/** The stream that carries a handle's bytes. */
export interface InnerSocket extends Duplex {
  readonly connecting: boolean;
  readonly transport: string | undefined;
  readonly fallbackReason: Error | undefined;
  readonly localAddress: string | undefined;
  readonly localFamily: string | undefined;
  readonly localPort: number | undefined;
  readonly remoteAddress: string | undefined;
  readonly remoteFamily: string | undefined;
  readonly remotePort: number | undefined;
  ref(): unknown;
  unref(): unknown;
  setNoDelay(noDelay: boolean): unknown;
  setKeepAlive(enable: boolean, delay: number): unknown;
  resetAndDestroy(): unknown;
}

/** Node calls it JSStream. A status is 0, or a negative errno. */
export interface StreamHandle {
  readBuffer(chunk: Buffer): void;
  emitEOF(): void;
  finishWrite(request: object, status: number): void;
  finishShutdown(request: object, status: number): void;
}

type Done = (error?: NodeJS.ErrnoException | null) => void;

type States = Record<'_readableState' | '_writableState', { autoDestroy: boolean; ended: boolean }>;

const { errno } = constants;

/** Calls back within the call if the socket takes all of the bytes at once, as the kernel would. */
export function writeAll(socket: Duplex, chunks: Buffer[], done: Done): void {
  let isPending = true;
  const finish: Done = (error) => {
    if (!isPending) return;
    isPending = false;
    done(error);
  };
  socket.cork();
  chunks.forEach((chunk, i) => socket.write(chunk, i === chunks.length - 1 ? finish : undefined));
  socket.uncork();
  if (socket.writableLength === 0 && socket.writable) finish();
}

/**
 * Node's own code reports each write a turn of the event loop late. Until then HTTP/2 sends nothing
 * more, and so loses a reset or a GOAWAY, or sends a stream's end in its place.
 */
function carryWrites(handle: StreamHandle, socket: InnerSocket): object {
  const finished: (() => void)[] = [];
  let unreported = 0;
  let shutdown: (() => void) | undefined;

  const report = (): void => {
    for (let next; (next = finished.shift()) !== undefined;) next();
    // TLS writes its close_notify when the write before has been reported.
    if (unreported > 0) return;
    shutdown?.();
    shutdown = undefined;
  };
  // Node cannot take a report within the call that began the write.
  const finish = (tell: () => void): void => void (finished.push(tell) === 1 && nextTick(report));
  const statusOf = (error: Parameters<Done>[0]): number => {
    if (!error) return 0;
    if (socket.destroyed && !socket.errored) return -errno.ECANCELED;
    return -(errno[error.code as keyof typeof errno] ?? errno.EPIPE);
  };

  // A chunk that was read may have caused a write. The ticks that it has queued may cause more.
  socket.on('data', report);
  return {
    onwrite(request: object, chunks: Buffer[]): number {
      if (socket.writableEnded) return -errno.EPIPE;
      unreported++;
      writeAll(socket, chunks, (error) =>
        finish(() => (unreported--, handle.finishWrite(request, statusOf(error)))),
      );
      return 0;
    },
    onshutdown(request: object): number {
      // A failure reaches the program as the socket's own error.
      shutdown = () => socket.end(() => finish(() => handle.finishShutdown(request, 0)));
      nextTick(report);
      return 0;
    },
  };
}

/** Node calls these on a handle that has them. */
function controlsOf(socket: InnerSocket): object {
  const describe = (end: 'local' | 'remote') => (result: Partial<AddressInfo>) => {
    if (socket[`${end}Address`] === undefined) return -errno.ENOTCONN;
    result.address = socket[`${end}Address`];
    result.family = socket[`${end}Family`];
    result.port = socket[`${end}Port`];
    return 0;
  };
  return {
    getsockname: describe('local'),
    getpeername: describe('remote'),
    ref: () => void socket.ref(),
    unref: () => void socket.unref(),
    setNoDelay: (noDelay: boolean) => (socket.setNoDelay(noDelay), 0),
    setKeepAlive(enable: boolean, seconds: number): number {
      socket.setKeepAlive(enable, seconds * 1000);
      return 0;
    },
  };
}

/** Call it after the listener that gives the socket's data to the handle has been added. */
export function driveHandle(handle: StreamHandle, socket: InnerSocket): void {
  Object.assign(handle, carryWrites(handle, socket), controlsOf(socket));
  // Only the handle's owner may end or close the socket. TLS has a close_notify to write after the
  // peer's end, and may hold data that the program has not read. The flag is set that late because
  // a TLS socket copies it.
  socket.prependOnceListener('end', () => (socket.allowHalfOpen = true));
  const states = socket as unknown as States;
  states._readableState.autoDestroy = states._writableState.autoDestroy = false;
}

/**
 * Passes the inner socket's failure on. After the peer's end only a write can fail, and the outer
 * socket gets that write's status. TLS ignores the status of its close_notify.
 */
export function failWith(outer: Duplex, error: Error): void {
  if (!(outer as unknown as States)._readableState.ended) outer.destroy(error);
}

/** Lets the program ask the outer socket which way its bytes travel. */
export function showTransport(outer: object, socket: InnerSocket): void {
  for (const name of ['transport', 'fallbackReason'] as const) {
    Object.defineProperty(outer, name, { get: () => socket[name], configurable: true });
  }
}
