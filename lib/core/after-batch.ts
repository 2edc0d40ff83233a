/**
 * Work that follows from a batch of completions. In a wake-up no code of the caller's is on the
 * stack, so there it runs straight after the batch, which is much cheaper than a tick.
 */
import { CallbackList } from './callback-list';

const followers = new CallbackList();
const batch = { isOpen: false };

/** Outside a wake-up's batch, it is `process.nextTick`. */
export function afterBatch(callback: () => void): void {
  if (batch.isOpen === true) followers.add(callback);
  else process.nextTick(callback);
}

export function openBatch(): void {
  batch.isOpen = true;
}

/** Returns whether anything followed from it. */
export function closeBatch(): boolean {
  batch.isOpen = false;
  if (followers.isEmpty) return false;
  followers.run();
  return true;
}
