/** For the quirk `failsPollsDuringDestroy`. */
import { ignore } from '../../core/errors';
import { setImmediate } from '../../core/realm';
import type { CompletionQueue } from './completion-queue';

let previous: Promise<unknown> = Promise.resolve();

/**
 * Runs `destroy` while nothing polls the queues. Such calls take turns, with a turn of the event
 * loop between them, so that a shared queue is still served while many queue pairs close.
 */
export function withoutPolling(
  queues: CompletionQueue[],
  destroy: () => Promise<void>,
): Promise<void> {
  const destroyed = previous.then(async () => {
    for (const queue of queues) queue.pausePolling(true);
    try {
      await destroy();
    } finally {
      for (const queue of queues) queue.pausePolling(false);
    }
  });
  previous = destroyed.catch(ignore).then(() => new Promise((resolve) => setImmediate(resolve)));
  return destroyed;
}
