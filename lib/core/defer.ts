/**
 * Batches work. A deferred task runs once, however often it was deferred. The task runs straight
 * after the completions that are being handled, or else on the next tick.
 */
import { AsyncResource } from 'node:async_hooks';
import { rethrowLater } from './errors';
import { prepareForExit } from './exit';
import { nextTick } from './realm';

class TaskList {
  /** Changes whenever the list has run. */
  round = 1;
  private readonly tasks: (Task | undefined)[] = [];
  private next = 0;
  private end = 0;

  get isEmpty(): boolean {
    return this.next === this.end;
  }

  add(task: Task): void {
    task.isDeferred = true;
    this.tasks[this.end++] = task;
  }

  take(): Task {
    const task = this.tasks[this.next]!;
    this.tasks[this.next++] = undefined;
    if (this.isEmpty) this.next = this.end = 0;
    task.isDeferred = false;
    return task;
  }

  /** Runs every task, including the tasks that are added meanwhile. */
  run(): void {
    while (this.next !== this.end) this.runNext();
    this.round = (this.round & 0x3fff_ffff) + 1;
  }

  private runNext(): void {
    try {
      this.take().run();
    } catch (error) {
      rethrowLater(error);
    }
  }
}

/**
 * The tasks of work queues. A loop of `poll()` calls may never reach the next tick, so each
 * `poll()` runs these tasks.
 */
export const postingTasks = new TaskList();
/**
 * The tasks of streams and channels. These tasks call their users' handlers, so they never run
 * inside `poll()`.
 */
const deliveryTasks = new TaskList();

export class Task {
  isDeferred = false;
  lastRound = 0;

  constructor(
    readonly run: () => void,
    readonly list = deliveryTasks,
  ) {}
}

const state = { willRun: false };
/** One tick serves many connections, so their handlers must not get the async context of the first. */
const scope = new AsyncResource('RDMA');

function onTick(): void {
  postingTasks.run();
  if (deliveryTasks.isEmpty) state.willRun = false;
  else scope.runInAsyncScope(runDeferred);
}

function requestTick(): void {
  state.willRun = true;
  nextTick(onTick);
}

export function defer(task: Task): void {
  if (task.isDeferred === true) return;
  task.list.add(task);
  if (state.willRun === false) requestTick();
}

/**
 * Returns true the first time in a tick, and the caller then does its work at once. Later calls
 * defer `task`, and return false.
 */
export function isFirstElseDefer(task: Task): boolean {
  const { round } = task.list;
  if (task.lastRound === round) return (defer(task), false);
  task.lastRound = round;
  if (state.willRun === false) requestTick();
  return true;
}

/** Avoids scheduling a tick, for a caller that is about to call `runDeferred`. */
export function expectDeferred(): void {
  state.willRun = true;
}

export function runDeferred(): void {
  state.willRun = true;
  postingTasks.run();
  while (!deliveryTasks.isEmpty) {
    deliveryTasks.run();
    postingTasks.run();
  }
  state.willRun = false;
}

// The exit polls the queues, and must not call a user's `onDrain`, so the waiting tasks are
// dropped.
prepareForExit(() => {
  while (!postingTasks.isEmpty) postingTasks.take();
});
