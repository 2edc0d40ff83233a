import { channel } from 'node:diagnostics_channel';
import { queueMicrotask } from './realm';

/** Publish only if `hasSubscribers`, so that an unwatched channel costs nothing. */
export const channels = {
  /** `{ kind, resource }` when a resource begins to be made. */
  open: channel('node-rdma:resource:open'),
  /** `{ kind, resource, error }` after its teardown. */
  close: channel('node-rdma:resource:close'),
  /** `{ connection }` when a handshake has succeeded. */
  connected: channel('node-rdma:connection:connected'),
  /** `{ kind, resource, error }` at a resource's first failure, and for a listener's failed request. */
  error: channel('node-rdma:error'),
  /** `{ socket, reason }` or `{ channel, reason }` when either has connected by TCP. */
  fallback: channel('node-rdma:fallback'),
  /** `{ channel, side, method, headers }` when a request or stream begins, on either side. */
  callStart: channel('node-rdma:call:start'),
  /** The same object when that call has ended, with its `error` if it failed. */
  callEnd: channel('node-rdma:call:end'),
};

/** This thread's counts, for `metrics()`. */
export const counts = {
  connections: 0,
  connectionsOpened: 0,
  listeners: 0,
  requestErrors: 0,
  fallbacks: 0,
};

/** The bytes that this thread's channels and sockets have moved by the TCP fallback. */
export const tcpBytes = { sent: 0, received: 0 };

export function noteFallback(
  message: { reason: Error } & ({ socket: object } | { channel: object }),
): void {
  counts.fallbacks++;
  // Publishing waits for a microtask, because a subscriber could call back into half-updated state.
  if (channels.fallback.hasSubscribers) queueMicrotask(() => channels.fallback.publish(message));
}
