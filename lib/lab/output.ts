import type { Socket } from 'node:net';
import type { Writable } from 'node:stream';

/** Copies one of the command's output streams to the host, with back-pressure. */
export class OutputRelay {
  readonly #source: Socket;
  readonly #destination: Writable;
  readonly #onBroken: () => void;

  /** `onBroken` is called if the destination fails, as a pipe does when its reader leaves. */
  constructor(source: Socket, destination: Writable, onBroken: () => void) {
    this.#source = source;
    this.#destination = destination;
    this.#onBroken = () => {
      source.unpipe(destination).resume();
      onBroken();
    };
    destination.on('error', this.#onBroken);
    source.pipe(destination, { end: false });
  }

  /** Resolves when `bytes` have left the guest, after which stopping it loses nothing. */
  received(bytes: number): Promise<void> {
    return new Promise((resolve) => {
      const check = (): void => {
        if (this.#source.bytesRead >= bytes) resolve();
      };
      this.#source.on('data', check);
      check();
    });
  }

  /** Waits until the destination has taken everything, and lets go of it. */
  async close(): Promise<void> {
    this.#source.unpipe(this.#destination);
    if (this.#destination.writableLength > 0 && this.#destination.writable) {
      await new Promise((resolve) => this.#destination.write('', resolve));
      // A failed write emits its error after its callback.
      await new Promise(setImmediate);
    }
    this.#destination.off('error', this.#onBroken);
  }
}
