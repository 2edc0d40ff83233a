/**
 * The kernel goes on sending for a TCP socket whose process has ended, and a device stops at once.
 * So the data that a stream or channel has confirmed to its writer is delivered in the 'exit' event.
 */
import { now } from './realm';

/** For all of a thread's connections together. */
const EXIT_WAIT_MS = 1000;
const PAUSE_MS = 0.2;

export interface Deliverer {
  /**
   * Sends what it can, and polls. It is called until it returns true, which means that nothing
   * confirmed is left. The event loop has stopped, and none of the caller's code may run.
   */
  deliverAtExit(): boolean;
}

const deliverers = new Set<Deliverer>();
const preparations: (() => void)[] = [];

function deliverAll(): void {
  for (const prepare of preparations) prepare();
  const pause = new Int32Array(new SharedArrayBuffer(4));
  const deadline = now() + EXIT_WAIT_MS;
  // All are polled to the end, since one may be the peer that another waits for.
  const pollAll = (): boolean[] => [...deliverers].map((each) => each.deliverAtExit());
  while (pollAll().includes(false) && now() < deadline) {
    Atomics.wait(pause, 0, 0, PAUSE_MS);
  }
}

/** Has the exit wait for `deliverer`, unless `closed` has settled by then. */
export function deliverBeforeExit(deliverer: Deliverer, closed: Promise<unknown>): void {
  if (deliverers.size === 0) process.on('exit', deliverAll);
  deliverers.add(deliverer);
  void closed.then(() => {
    deliverers.delete(deliverer);
    if (deliverers.size === 0) process.off('exit', deliverAll);
  });
}

/** For state that `process.exit()` can interrupt, and that must be reset before anything polls. */
export function prepareForExit(prepare: () => void): void {
  preparations.push(prepare);
}
