/** `node:tls` and `node:http2` wrap any socket that is not Node's own. This completes their wrapper. */
import { executionAsyncResource } from 'node:async_hooks';
import type { Duplex } from 'node:stream';
import { TLSSocket } from 'node:tls';
import {
  driveHandle,
  type InnerSocket,
  failWith,
  showTransport,
  type StreamHandle,
} from './stream-handle';

type Wrapper = Duplex & { stream?: unknown };

const DIALLING_EVENTS = [
  'lookup',
  'connectionAttempt',
  'connectionAttemptFailed',
  'connect',
  'ready',
];

/** For each wrapper, the function that takes the TLS socket which is built on it. */
const tlsWatchers = new WeakMap<object, (secure: TLSSocket) => void>();
let watchesTls = false;

/** A wrapper has no reference to its TLS socket, but the TLS socket's constructor passes it here. */
function watchTls(wrapper: Wrapper, onTls: (secure: TLSSocket) => void): void {
  tlsWatchers.set(wrapper, onTls);
  if (watchesTls) return;
  watchesTls = true;
  const prototype = TLSSocket.prototype as unknown as Record<string, (...args: object[]) => void>;
  const init = prototype._init;
  prototype._init = function (this: TLSSocket, ...args) {
    init.apply(this, args);
    tlsWatchers.get(args[1])?.(this);
  };
}

/** Node does this only for a socket of its own. */
function followDialling(outer: Duplex, socket: InnerSocket): void {
  if (!socket.connecting) return;
  Object.assign(outer, { connecting: true });
  socket.once('connect', () => Object.assign(outer, { connecting: false }));
  for (const name of DIALLING_EVENTS)
    socket.on(name, (...args: unknown[]) => outer.emit(name, ...args));
}

/**
 * Does nothing unless Node is wrapping `socket` right now. Node hands out no reference to the
 * wrapper's handle, but resumes the socket from within a call of that handle.
 */
export function completeWrapper(socket: InnerSocket): void {
  const handle = executionAsyncResource() as StreamHandle & Record<symbol, Wrapper | undefined>;
  if (!('isStreamBase' in handle)) return;
  const owners = Object.getOwnPropertySymbols(handle).map((key) => handle[key]);
  const wrapper = owners.find((owner) => owner?.stream === socket);
  if (wrapper === undefined || tlsWatchers.has(wrapper)) return;
  driveHandle(handle, socket);
  showTransport(wrapper, socket);

  followDialling(wrapper, socket);

  // The wrapper's own listeners are the latest. They only emit an error, and close on any.
  let outer: Duplex = wrapper;
  for (const name of ['error', 'close'])
    socket.off(name, socket.rawListeners(name).at(-1) as () => void);
  socket.on('error', (error) => failWith(outer, error));
  socket.on('close', () => socket.errored ?? wrapper.destroy());
  watchTls(wrapper, (secure) => {
    outer = secure;
    showTransport(secure, socket);
    followDialling(secure, socket);
  });
}
