import type { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { labelLines } from './labels';

/** Copies one of the command's output streams to the host, with back-pressure. */
export class OutputRelay {
  readonly #source: Socket;
  readonly #output: Readable;
  readonly #destination: Writable;
  readonly #onBroken: () => void;

  /** `onBroken` is called if the destination fails, as a pipe does when its reader leaves. */
  constructor(source: Socket, destination: Writable, onBroken: () => void, label?: string) {
    this.#source = source;
    this.#output = source;
    if (label !== undefined) {
      const lines = (this.#output = source.pipe(labelLines(label), { end: false }));
      // A guest that is killed may break its channel rather than end it.
      source.on('close', () => lines.end());
    }
    this.#destination = destination;
    this.#onBroken = () => {
      this.#output.unpipe(destination).resume();
      onBroken();
    };
    destination.on('error', this.#onBroken);
    this.#output.pipe(destination, { end: false });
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

  /** Once the guest has gone: waits until the destination has taken everything, and lets go of it. */
  async close(): Promise<void> {
    if (this.#output !== this.#source) await finished(this.#output);
    this.#output.unpipe(this.#destination);
    if (this.#destination.writableLength > 0 && this.#destination.writable) {
      await new Promise((resolve) => this.#destination.write('', resolve));
      // A failed write emits its error after its callback.
      await new Promise(setImmediate);
    }
    this.#destination.off('error', this.#onBroken);
  }
}
