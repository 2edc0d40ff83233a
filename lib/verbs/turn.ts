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
const turn = { listenerCount: 0, tickPending: false, dispatching: false };

function onTick(): void {
  turn.tickPending = false;
  if (beginDispatch()) endDispatch();
}

export function atTurnEnd(listener: TurnEndListener): void {
  if (listener.awaitsTurnEnd) return;
  listener.awaitsTurnEnd = true;
  listeners[turn.listenerCount++] = listener;
  if (turn.dispatching || turn.tickPending) return;
  turn.tickPending = true;
  process.nextTick(onTick);
}

export function endTurn(): void {
  for (let i = 0; i < turn.listenerCount; i++) {
    const listener = listeners[i]!;
    listeners[i] = undefined;
    listener.awaitsTurnEnd = false;
    listener.onTurnEnd();
  }
  turn.listenerCount = 0;
}

/** False inside another dispatch, whose completions are still in the shared array. */
export function beginDispatch(): boolean {
  if (turn.dispatching) return false;
  return (turn.dispatching = true);
}

export function endDispatch(): void {
  endTurn();
  turn.dispatching = false;
}
