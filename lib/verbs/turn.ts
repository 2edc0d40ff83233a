/**
 * A turn is one run of user code. Queues put off batched work until it ends: on `nextTick`, or,
 * while completions are being handed out, straight after the last of them, which allocates nothing.
 */

export interface TurnEndListener {
  /** Whether it is on the list already. */
  awaitsTurnEnd: boolean;
  onTurnEnd(): void;
}

const listeners: (TurnEndListener | undefined)[] = [];
const turn = { number: 1, listenerCount: 0, tickPending: false, dispatching: false };

function onTick(): void {
  turn.tickPending = false;
  if (beginDispatch()) endDispatch();
}

/** A number that changes when this turn ends. */
export function currentTurn(): number {
  if (turn.tickPending === false && turn.dispatching === false) {
    turn.tickPending = true;
    process.nextTick(onTick);
  }
  return turn.number;
}

export function atTurnEnd(listener: TurnEndListener): void {
  if (listener.awaitsTurnEnd === true) return;
  listener.awaitsTurnEnd = true;
  listeners[turn.listenerCount++] = listener;
  currentTurn();
}

function tellListeners(): void {
  for (let i = 0; i < turn.listenerCount; i++) {
    const listener = listeners[i]!;
    listeners[i] = undefined;
    listener.awaitsTurnEnd = false;
    listener.onTurnEnd();
  }
  turn.listenerCount = 0;
}

function endTurn(): void {
  if (turn.listenerCount > 0) tellListeners();
  turn.number = (turn.number & 0x3fff_ffff) + 1;
}

/** Ends the caller's turn. False inside another dispatch, whose completions are still in use. */
export function beginDispatch(): boolean {
  if (turn.dispatching === true) return false;
  turn.dispatching = true;
  endTurn();
  return true;
}

export function endDispatch(): void {
  endTurn();
  turn.dispatching = false;
}
