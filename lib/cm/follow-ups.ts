import { clearTimeout, setTimeout } from '../core/realm';
import type { LinkedQueuePair } from '../verbs';

const DELAYS_MS = [250, 2000];

/**
 * Works around the quirk `missesDataAfterHandshake`. Probes follow a new connection's first data,
 * so that the peer's driver reads the data that it missed. Returns a function that cancels the
 * probes.
 */
export function sendFollowUps(qp: LinkedQueuePair): () => void {
  const followUp = (): void => {
    const { sendCompletions, outstandingSends } = qp.stats();
    if (sendCompletions + outstandingSends > 0) void qp.probe();
  };
  const timers = DELAYS_MS.map((delay) => setTimeout(followUp, delay).unref());
  return () => timers.forEach(clearTimeout);
}
