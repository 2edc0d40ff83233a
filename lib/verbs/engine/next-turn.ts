/** Polls the queues that were left unarmed, all from one immediate. */
import * as timers from 'node:timers';

// Taken now, or a test that fakes timers would stop every connection.
const { setImmediate } = timers;

export interface TurnTask {
  /** Whether it is on the list already. */
  awaitsTurn: boolean;
  onEvent(): void;
}

let tasks: TurnTask[] = [];

function runTasks(): void {
  const due = tasks;
  tasks = [];
  for (const task of due) {
    task.awaitsTurn = false;
    task.onEvent();
  }
}

export function inNextTurn(task: TurnTask): void {
  if (task.awaitsTurn === true) return;
  task.awaitsTurn = true;
  if (tasks.push(task) === 1) setImmediate(runTasks);
}
