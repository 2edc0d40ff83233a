/** Keeps the process alive while anything asks for it. */
import { loadAddon } from '../binding';

let holds = 0;
let held = false;
let syncPending = false;

// A queue that empties and refills within one turn thus costs no native call.
function sync(): void {
  syncPending = false;
  if (held === holds > 0) return;
  held = !held;
  const addon = loadAddon();
  if (!(addon instanceof Error)) addon.holdProcess(held ? 1 : -1);
}

export function changeHolds(change: 1 | -1): void {
  holds += change;
  if (syncPending || held === holds > 0) return;
  syncPending = true;
  process.nextTick(sync);
}

export function processIsHeld(): boolean {
  return holds > 0;
}

/** The hold of one listener or connection, with the behaviour of `ref()` and `unref()`. */
export class ProcessHold {
  #holding = false;
  #ended = false;

  constructor() {
    this.set(true);
  }

  set(wanted: boolean): void {
    if (this.#ended || this.#holding === wanted) return;
    this.#holding = wanted;
    changeHolds(wanted ? 1 : -1);
  }

  end(): void {
    this.set(false);
    this.#ended = true;
  }
}
