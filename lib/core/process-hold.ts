/** Keeps the process alive while anything asks for it. */
import { ignore } from './errors';
import { clearInterval, nextTick, setInterval } from './realm';

const state = { holds: 0, held: false, syncPending: false };
let timer: NodeJS.Timeout | undefined;

// The timer follows the holds one tick later, so a queue that empties and refills within a tick
// costs no timer.
function sync(): void {
  state.syncPending = false;
  if (state.held === processIsHeld()) return;
  state.held = !state.held;
  if (state.held) timer = setInterval(ignore, 2 ** 31 - 1);
  else clearInterval(timer);
}

export function changeHolds(change: 1 | -1): void {
  state.holds += change;
  if (state.syncPending === true || state.held === processIsHeld()) return;
  state.syncPending = true;
  nextTick(sync);
}

export function processIsHeld(): boolean {
  return state.holds > 0;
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
