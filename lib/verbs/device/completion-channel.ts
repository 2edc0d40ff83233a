import type { Handle } from '../../binding';
import { Shared } from '../../binding/layouts';
import { callNative, sharedArrays } from '../../binding/shared-arrays';

const shared = sharedArrays();

/** After an event has come alone, this many wake-ups spare the read that would find no second one. */
const SINGLE_READS = 15;

/** A completion queue, as its channel sees it. */
export interface Wakeable {
  /** Handles a first batch, before it is known which queue has woken the channel. */
  pollBeforeEvent(readEvent: () => void): void;
  /** Handles a wake-up, and arranges for the next. */
  onEvent(): void;
}

/** The one descriptor on which all the completion queues of a context report. */
export class CompletionChannel {
  readonly #queues = new Map<Handle, Wakeable>();
  readonly #context: { readonly handle: Handle };
  readonly #onFailure: (errno: number) => void;
  #lastWoken: Wakeable | undefined;
  #singleReadsLeft = 0;

  /** `onFailure` is called if the descriptor cannot be read. */
  constructor(context: { readonly handle: Handle }, onFailure: (errno: number) => void) {
    this.#context = context;
    this.#onFailure = onFailure;
  }

  add(handle: Handle, queue: Wakeable): void {
    this.#queues.set(handle, queue);
  }

  remove(handle: Handle): void {
    if (this.#queues.get(handle) === this.#lastWoken) this.#lastWoken = undefined;
    this.#queues.delete(handle);
  }

  onReadable(): void {
    // It is likely the same queue again, whose reply then need not wait for a system call.
    if (this.#lastWoken === undefined) this.#readEvents();
    else this.#lastWoken.pollBeforeEvent(this.#readEvents);
  }

  readonly #readEvents = (): void => {
    const { handle } = this.#context;
    if (handle === 0) return;
    // One read takes one event. The descriptor stays readable if there are more.
    const readsOne = this.#singleReadsLeft > 0;
    const limit = readsOne ? 1 : Math.min(this.#queues.size, Shared.BatchSize) || 1;
    const count = callNative(shared.readCompletionEvents, handle, limit);
    if (readsOne) this.#singleReadsLeft--;
    else if (count === 1) this.#singleReadsLeft = SINGLE_READS;
    if (count < 0) this.#onFailure(-count);
    for (let i = 0; i < count; i++) {
      this.#lastWoken = this.#queues.get(shared.words[Shared.WokenQueues + i]);
      this.#lastWoken?.onEvent();
    }
  };
}
