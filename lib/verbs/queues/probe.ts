import { RemoteRegion } from '../api';
import type { Sender } from '../engine/sender';
import type { CompletionQueue } from './completion-queue';

/** A write of no length touches no memory, so its address and key are not checked. */
const NOWHERE = new RemoteRegion({ address: 0n, length: 0, rkey: 0 });

/**
 * Posts a write of no length, which the peer's device answers without its program knowing, and
 * takes it out of the caller's counts. It resolves on a failure too, since the queue pair reports that.
 */
export function probe(sends: Sender, cq: CompletionQueue): Promise<void> {
  return new Promise((resolve) => {
    const end = (count: 'completions' | 'failures'): void => {
      sends.hidden--;
      sends[count]--;
      cq.hideCompletion();
      resolve();
    };
    if (!sends.owner.permits.sends) return resolve();
    sends.hidden++;
    sends.writeNothing(NOWHERE, {
      name: 'keep-alive probe',
      resolve: () => end('completions'),
      reject: () => end('failures'),
    });
  });
}
