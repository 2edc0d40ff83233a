import type { Handle } from '../../binding';
import { callNative, sharedArrays } from '../../binding/shared-arrays';

const shared = sharedArrays();

/** A completion queue, as its channel sees it. */
export interface Wakeable {
  /** Handles a first batch, before it is known which queue has woken the channel. */
  pollBeforeEvent(): void;
  /** Handles a wake-up, and arranges for the next. */
  onEvent(): void;
}

/** The one descriptor on which all the completion queues of a context report. */
export class CompletionChannel {
  readonly #queues = new Map<Handle, Wakeable>();
  #lastWoken: Wakeable | undefined;

  add(handle: Handle, queue: Wakeable): void {
    this.#queues.set(handle, queue);
  }

  remove(handle: Handle): void {
    if (this.#queues.get(handle) === this.#lastWoken) this.#lastWoken = undefined;
    this.#queues.delete(handle);
  }

  /** Returns a negated errno if the descriptor could not be read. */
  onReadable(context: Handle): number {
    const { readCompletionEvents, words, woken, batchSize } = shared;
    // It is likely the same queue again, whose reply then need not wait for a system call.
    this.#lastWoken?.pollBeforeEvent();
    // One read takes one event. The descriptor stays readable if there are more.
    const limit = Math.min(this.#queues.size, batchSize) || 1;
    const count = callNative(readCompletionEvents, context, limit);
    for (let i = 0; i < count; i++) {
      this.#lastWoken = this.#queues.get(words[woken + i]);
      this.#lastWoken?.onEvent();
    }
    return count;
  }
}
