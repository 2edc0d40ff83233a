/**
 * A tick is one run of the caller's code. Queues put off batched work until it ends: on `nextTick`,
 * or, while completions are being handed out, straight after the last of them, which allocates nothing.
 */
import { closeBatch } from '../../core/after-batch';
import { rethrowLater } from '../../core/errors';
import { prepareForExit } from '../../core/exit';

export interface TickEndTask {
  /** Whether it is on the list already. */
  awaitsTickEnd: boolean;
  onTickEnd(): void;
}

const tasks: (TickEndTask | undefined)[] = [];
const tick = {
  number: 1,
  taskCount: 0,
  endScheduled: false,
  dispatching: false,
  followingUp: false,
  settledPromise: false,
};
const resolved = Promise.resolve();

// A handler that calls process.exit() never returns to its dispatch.
prepareForExit(() => {
  tick.dispatching = false;
  tick.taskCount = 0;
});

function onNextTick(): void {
  tick.endScheduled = false;
  if (beginDispatch()) endDispatch();
}

/** A number that changes when this tick ends. */
export function currentTick(): number {
  if (tick.endScheduled === false && tick.dispatching === false && tick.followingUp === false) {
    tick.endScheduled = true;
    process.nextTick(onNextTick);
  }
  return tick.number;
}

export function atTickEnd(task: TickEndTask): void {
  if (task.awaitsTickEnd === true) return;
  task.awaitsTickEnd = true;
  tasks[tick.taskCount++] = task;
  currentTick();
}

function runTasks(): void {
  for (let i = 0; i < tick.taskCount; i++) {
    const task = tasks[i]!;
    tasks[i] = undefined;
    task.awaitsTickEnd = false;
    try {
      task.onTickEnd();
    } catch (error) {
      rethrowLater(error);
    }
  }
  tick.taskCount = 0;
}

function endTick(): void {
  if (tick.taskCount > 0) runTasks();
  tick.number = (tick.number & 0x3fff_ffff) + 1;
}

/** Ends the caller's tick. False inside another dispatch, whose completions are still in use. */
export function beginDispatch(): boolean {
  if (tick.dispatching === true) return false;
  tick.dispatching = true;
  tick.settledPromise = false;
  endTick();
  return true;
}

export function endDispatch(): void {
  endTick();
  tick.dispatching = false;
}

/** Runs what follows from a wake-up's batch, as a tick of its own. Returns whether anything did. */
export function followUp(): boolean {
  tick.followingUp = true;
  const followed = closeBatch();
  tick.followingUp = false;
  if (!followed) return false;
  if (beginDispatch()) endDispatch();
  // It may have settled promises of the caller's.
  noteSettledPromise();
  return true;
}

export function noteSettledPromise(): void {
  tick.settledPromise = true;
}

/**
 * Calls back in this turn of the event loop, after the ticks and promise jobs that the last dispatch
 * has left. Those may start the next operations.
 */
export function afterReactions(callback: () => void): void {
  if (tick.settledPromise) void resolved.then(() => process.nextTick(callback));
  else process.nextTick(callback);
}
