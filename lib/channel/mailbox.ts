import { RdmaError } from '..';
import { AsyncQueue } from '../core/async-queue';

export interface Letter {
  readonly data: Buffer;
  readonly cost: number;
  readonly isLarge: boolean;
  /** Called when a reader has taken it. */
  onTaken(): void;
}

/** The messages that wait for a reader. It outlives a connection, and what is unread counts against the next. */
export class Mailbox {
  unread = 0;
  /** The credit that the unread messages took. */
  cost = 0;
  largeBytes = 0;
  /** How many loops over the messages have begun, and not been left. */
  readers = 0;
  /** Called when the first reader comes. */
  onReader: (() => void) | undefined;

  /** An error stands for messages that a connection lost before the next one began. */
  readonly #letters = new AsyncQueue<Letter | RdmaError>();

  push(letter: Letter): void {
    this.#count(letter, 1);
    this.#letters.push(letter);
  }

  /** The reader that comes to this point gets `error`, and so cannot take what follows for the next. */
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
