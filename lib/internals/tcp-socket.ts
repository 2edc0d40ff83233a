/** Puts another stream under one of Node's own sockets, in the place of its TCP handle. */
import { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { TLSSocket } from 'node:tls';
import { setImmediate } from '../core/realm';
import {
  driveHandle,
  type InnerSocket,
  failWith,
  showTransport,
  type StreamHandle,
  writeAll,
} from './stream-handle';

interface Handle {
  hasRef?(): boolean;
  /** The handle under a TLS handle. */
  _parent?: Handle;
}

interface Write {
  chunk: Buffer | string;
  encoding: BufferEncoding;
}

type Done = (error?: Error | null) => void;

interface NodeSocket extends Socket {
  _handle: Handle | null;
  _pendingData: unknown;
  _unrefTimer(): void;
  _writeGeneric(isList: boolean, data: unknown, encoding: BufferEncoding, done: Done): void;
}

interface ConnectRequest {
  oncomplete(status: 0, handle: unknown, request: object, readable: true, writable: true): void;
}

const nodes = Socket.prototype as NodeSocket & Record<symbol, (handle: object) => void>;

/** The method with which Node gives a socket a new handle for a host's next address. */
const REINITIALIZE = Object.getOwnPropertySymbols(nodes).find(
  ({ description }) => description === 'kReinitializeHandle',
)!;

let HandleClass: (new () => StreamHandle) | undefined;

/** Node does not export the class, but a TLS socket over any stream has an instance. */
function newStreamHandle(): StreamHandle {
  if (HandleClass === undefined) {
    const sample = new TLSSocket(new Duplex({ read() {} }));
    HandleClass = (sample as Socket as NodeSocket)._handle!._parent!.constructor as never;
    sample.destroy();
  }
  return new HandleClass();
}

/** Whether a TLS socket has been built on this socket's handle, which must then stay. */
export function isUnderTls(socket: Socket): boolean {
  const handle = (socket as NodeSocket)._handle;
  return Object.getOwnPropertyDescriptor(handle ?? {}, 'reading')?.get !== undefined;
}

/**
 * A write through the handle finishes a tick later at best, and the next write waits for that. So a
 * `destroy()` or an exit straight after two writes would lose the second, which TCP delivers.
 */
function writePastHandle(outer: NodeSocket, handle: object, inner: InnerSocket): void {
  const bytesOf = ({ chunk, encoding }: Write): Buffer =>
    typeof chunk === 'string' ? Buffer.from(chunk, encoding) : chunk;
  outer._writeGeneric = (isList, data, encoding, done) => {
    if (outer._handle !== handle || outer.connecting)
      return nodes._writeGeneric.call(outer, isList, data, encoding, done);
    outer._pendingData = null;
    outer._unrefTimer();
    writeAll(inner, ((isList ? data : [{ chunk: data, encoding }]) as Write[]).map(bytesOf), done);
  };
  Object.defineProperty(handle, 'bytesWritten', {
    get: () => (inner as Duplex as Socket).bytesWritten - inner.writableLength,
  });
  outer.resetAndDestroy = () => {
    if (outer._handle !== handle) return nodes.resetAndDestroy.call(outer);
    if (outer.connecting) return outer.once('connect', () => outer.resetAndDestroy());
    inner.resetAndDestroy();
    return outer.destroy();
  };
}

/**
 * `socket` is connecting, and has not dialled yet. When Node would dial, `dial` is called, which
 * must connect `inner`.
 */
export function replaceHandle(socket: Socket, inner: InnerSocket, dial: () => void): void {
  const outer = socket as typeof nodes;
  const handle = newStreamHandle();
  const connect = (request: ConnectRequest): number => {
    inner.once('connect', () => request.oncomplete(0, outer._handle, request, true, true));
    dial();
    return 0;
  };
  Object.assign(handle, {
    connect,
    connect6: connect,
    bind: () => 0,
    bind6: () => 0,
    isClosing: () => inner.destroyed,
    onreadstart: () => (inner.resume(), 0),
    onreadstop: () => (inner.pause(), 0),
    close(onClosed?: () => void): void {
      inner.destroy();
      if (onClosed) setImmediate(onClosed);
    },
  });
  inner
    .pause()
    .on('data', (chunk: Buffer) => handle.readBuffer(chunk))
    .on('end', () => handle.emitEOF());
  inner.on('error', (error) => failWith(outer, error));
  driveHandle(handle, inner);
  showTransport(outer, inner);
  if ((outer._handle?._parent ?? outer._handle)?.hasRef?.() === false) inner.unref();
  outer[REINITIALIZE](handle);
  if (outer._handle === (handle as object)) writePastHandle(outer, handle, inner);
}
