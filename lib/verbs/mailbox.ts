import { AbortError, Waiters } from '../core/waiting';
import type { Received } from './completion';
import { atTurnEnd, type TurnEndListener } from './turn';

export interface Message extends Received {
  /** A copy that the caller owns. Empty where `kind` is 'write'. */
  data: Buffer;
}

const END = { done: true, value: undefined } as const;

/** The messages of one queue pair, and those who wait to read them. */
export class Mailbox implements TurnEndListener {
  awaitsTurnEnd = false;
  /** Asked to `put` what it has, when a reader finds the box empty. */
  refill: (() => void) | undefined;

  readonly #readers = new Waiters<IteratorResult<Message>>();
  readonly #messages: Message[] = [];
  #ending: { error: Error | undefined } | undefined;

  get unread(): number {
    return this.#messages.length;
  }

  put(message: Message): void {
    this.#messages.push(message);
    this.wake();
  }

  /** Serves waiting readers once this turn's completions have all been seen. */
  wake(): void {
    if (this.#readers.size > 0) atTurnEnd(this);
  }

  /** Leaving the loop loses nothing: a later reader carries on where this one stopped. */
  reader(signal: AbortSignal | undefined): AsyncIterableIterator<Message> {
    let left = false;
    const reader: AsyncIterableIterator<Message> = {
      [Symbol.asyncIterator]: () => reader,
      next: () => {
        if (left) return Promise.resolve(END);
        if (signal?.aborted) return Promise.reject(new AbortError(signal));
        const next = this.#readers.wait(signal);
        this.onTurnEnd();
        return next;
      },
      return: () => {
        left = true;
        return Promise.resolve(END);
      },
    };
    return reader;
  }

  onTurnEnd(): void {
    while (this.#readers.size > 0) {
      if (this.#messages.length === 0) this.refill?.();
      const value = this.#messages.shift();
      if (value === undefined) break;
      this.#readers.give({ done: false, value });
    }
    if (this.#ending?.error !== undefined) this.#readers.rejectAll(this.#ending.error);
    else if (this.#ending !== undefined) this.#readers.giveAll(END);
  }

  /** Readers get what has arrived, and then `error` or the end. */
  end(error: Error | undefined): void {
    this.#ending = { error };
    this.onTurnEnd();
  }
}
