/**
 * Work that follows from a batch of completions. In a wake-up no code of the caller's is on the
 * stack, so there it runs straight after the batch, which is much cheaper than a tick.
 */
import { rethrowLater } from './errors';

const callbacks: ((() => void) | undefined)[] = [];
const batch = { isOpen: false, count: 0 };

/** Outside a wake-up's batch, it is `process.nextTick`. */
export function afterBatch(callback: () => void): void {
  if (batch.isOpen === true) callbacks[batch.count++] = callback;
  else process.nextTick(callback);
}

export function openBatch(): void {
  batch.isOpen = true;
}

/** Returns whether anything followed from it. */
export function closeBatch(): boolean {
  const { count } = batch;
  batch.isOpen = false;
  batch.count = 0;
  for (let i = 0; i < count; i++) {
    const callback = callbacks[i]!;
    callbacks[i] = undefined;
    try {
      callback();
    } catch (error) {
      rethrowLater(error);
    }
  }
  return count > 0;
}
