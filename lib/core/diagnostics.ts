import { channel } from 'node:diagnostics_channel';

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
};
