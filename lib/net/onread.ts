/** The option `onread`: bytes go into the user's own memory, in place of 'data' events. */
import { types } from 'node:util';
import { optionsObject, wrongType } from '../core/arguments';
import type { OnReadOptions } from './options';

export class UserMemory {
  /** Where the next bytes go. */
  buffer: Uint8Array;

  readonly #next: (() => unknown) | undefined;
  readonly #callback: OnReadOptions['callback'];

  constructor(given: OnReadOptions) {
    // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on the socket
    const { buffer, callback } = optionsObject('onread', given);
    if (typeof callback !== 'function') throw wrongType('onread.callback', 'a function', callback);
    const first = typeof buffer === 'function' ? buffer() : buffer;
    if (!types.isUint8Array(first)) {
      throw wrongType('onread.buffer', 'a Uint8Array, or a function that returns one', first);
    }
    this.buffer = first;
    this.#next = typeof buffer === 'function' ? buffer : undefined;
    this.#callback = callback;
  }

  /** False if the callback asks for a pause. As in `node:net`, a bad new buffer leaves the old. */
  deliver(socket: object, length: number): boolean {
    const more = this.#callback.call(socket, length, this.buffer) !== false;
    const next = this.#next?.();
    if (types.isUint8Array(next)) this.buffer = next;
    return more;
  }
}
