import { protocolError } from './wire';

const SLOTS = 128;

/**
 * The transfers of one direction, by number. Only long-lived transfers go into the Map, because a
 * Map's old tables would keep the Buffers of ended transfers alive through V8's young collections.
 */
export class TransferTable<Transfer extends { readonly number: number }> {
  readonly #recent: (Transfer | undefined)[] = [];
  readonly #older = new Map<number, Transfer>();
  #count = 0;

  get nextNumber(): number {
    return this.#count >>> 0;
  }

  /** Adds a transfer, whose number must be `nextNumber`. */
  add(transfer: Transfer): void {
    const slot = this.#count++ % SLOTS;
    const earlier = this.#recent[slot];
    if (earlier !== undefined) this.#older.set(earlier.number, earlier);
    this.#recent[slot] = transfer;
  }

  /**
   * Returns undefined for a transfer that has ended. Throws for a transfer that was never
   * announced.
   */
  find(number: number): Transfer | undefined {
    if (number >= this.#count) throw protocolError(`there is no transfer ${number}`);
    const transfer = this.#recent[number % SLOTS];
    return transfer?.number === number ? transfer : this.#older.get(number);
  }

  remove(transfer: Transfer): void {
    const slot = transfer.number % SLOTS;
    if (this.#recent[slot] === transfer) this.#recent[slot] = undefined;
    else this.#older.delete(transfer.number);
  }

  toArray(): Transfer[] {
    const all = [...this.#older.values(), ...this.#recent.filter((each) => each !== undefined)];
    return all.sort((a, b) => a.number - b.number);
  }
}
