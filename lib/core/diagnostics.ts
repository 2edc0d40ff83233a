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
};

/** This thread's, for `metrics()`. */
export const counts = {
  connections: 0,
  connectionsOpened: 0,
  listeners: 0,
  requestErrors: 0,
  fallbacks: 0,
};

export function noteFallback(
  message: { reason: Error } & ({ socket: object } | { channel: object }),
): void {
  counts.fallbacks++;
  // Later, since a subscriber could call back into what is half done.
  if (channels.fallback.hasSubscribers) queueMicrotask(() => channels.fallback.publish(message));
}
