import { RdmaError } from '..';
import { AsyncQueue } from '../core/async-queue';

export interface Letter {
  readonly data: Buffer;
  readonly cost: number;
  readonly isLarge: boolean;
  /** Called when a reader has taken the message. */
  onTaken(): void;
}

/**
 * The messages that wait for a reader. The mailbox outlives each connection, and its unread
 * messages reduce the next connection's credit.
 */
export class Mailbox {
  unread = 0;
  /** The credit that the unread messages took. */
  cost = 0;
  largeBytes = 0;
  /** How many loops over the messages have begun, and not been left. */
  readers = 0;
  /** Called whenever a loop over the messages begins. */
  onReader: (() => void) | undefined;

  /**
   * In this queue, an error marks the place where a connection lost messages before the next
   * connection began.
   */
  readonly #letters = new AsyncQueue<Letter | RdmaError>();

  push(letter: Letter): void {
    this.#count(letter, 1);
    this.#letters.push(letter);
  }

  /**
   * Marks a gap. The reader gets `error` at this point, and so cannot mistake the message after the
   * gap for the missing one.
   */
  markGap(error: RdmaError): void {
    this.#letters.push(error);
  }

  end(error: Error | undefined): void {
    this.#letters.end(error);
  }

  iterator(signal: AbortSignal | undefined): AsyncIterableIterator<Buffer> {
    const letters = this.#letters.iterator(signal);
    let isReading = false;
    const setReading = (value: boolean): void => {
      this.readers += Number(value) - Number(isReading);
      isReading = value;
      if (value) this.onReader?.();
    };
    const onFailure = (error: Error): never => {
      setReading(false);
      throw error;
    };
    const onTaken = (result: IteratorResult<Letter | RdmaError>): IteratorResult<Buffer> => {
      if (result.done) return (setReading(false), result);
      const letter = result.value;
      if (letter instanceof RdmaError) return onFailure(letter);
      this.#count(letter, -1);
      letter.onTaken();
      return { done: false, value: letter.data };
    };
    const iterator: AsyncIterableIterator<Buffer> = {
      [Symbol.asyncIterator]: () => iterator,
      next() {
        if (!isReading) setReading(true);
        return letters.next().then(onTaken, onFailure);
      },
      return: () => letters.return!().then(onTaken),
      throw: (error: Error) => letters.throw!(error).then(onTaken, onFailure),
    };
    return iterator;
  }

  #count({ cost, isLarge, data }: Letter, sign: 1 | -1): void {
    this.unread += sign;
    this.cost += sign * cost;
    if (isLarge) this.largeBytes += sign * data.length;
  }
}
