/** All that the connection manager may use of verbs, beyond the public declarations in `api`. */
import { sharedContext } from './open-device';
import { createQueuePair, type Placement } from './queues/creation';
import type { LinkedQueuePair } from './queues/link';
import type { QueuePairSettings } from './queues/settings';

export { destroyContextsOn, sharedContext } from './open-device';
export { requireCapability } from './device/capabilities';
export { deviceRemovedError } from './context';
export { listDevices } from './device/device';
export { publicPath } from './queues/attributes';
export { DEFAULT_READ_DEPTH, DEFAULT_RETRY_COUNT, RNR_TIMER } from './queues/joining';
export type { Link, LinkedQueuePair } from './queues/link';
export { checkQueuePairOptions, type QueuePairSettings } from './queues/settings';

/**
 * Creates a connection's queue pair on the context that the thread's connections share, unless the
 * settings name another context.
 */
export function createLinkedQueuePair(
  settings: QueuePairSettings,
  placement: Omit<Placement, 'openContext'>,
): Promise<LinkedQueuePair> {
  return createQueuePair(settings, { ...placement, openContext: sharedContext });
}
