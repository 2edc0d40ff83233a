/** Keeps the process alive while anything asks for it. */
import { loadAddon } from '../binding';
import { nextTick } from './realm';

const state = { holds: 0, held: false, syncPending: false };

// A queue that empties and refills within one tick thus costs no native call.
function sync(): void {
  state.syncPending = false;
  if (state.held === processIsHeld()) return;
  const addon = loadAddon();
  if (addon instanceof Error) return;
  state.held = !state.held;
  addon.holdProcess(state.held ? 1 : -1);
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
