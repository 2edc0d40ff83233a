/**
 * The kernel goes on sending for a TCP socket whose process has ended, but an RDMA device stops at
 * once. So the 'exit' event delivers the data that a socket or channel has reported as sent.
 */
import { now } from './realm';

/** How long the exit waits, for all of a thread's connections together. */
const EXIT_WAIT_MS = 1000;
const PAUSE_MS = 0.2;

export interface Deliverer {
  /**
   * Sends what it can, and polls. The exit calls this method until it returns true, which means
   * that all data reported as sent has been delivered. The event loop has stopped, and no user code
   * may run.
   */
  deliverAtExit(): boolean;
}

const deliverers = new Set<Deliverer>();
const preparations: (() => void)[] = [];

function deliverAll(): void {
  for (const prepare of preparations) prepare();
  const pause = new Int32Array(new SharedArrayBuffer(4));
  const deadline = now() + EXIT_WAIT_MS;
  // Every deliverer is polled until all have finished, because one may be the peer that another
  // waits for.
  const pollAll = (): boolean[] => [...deliverers].map((each) => each.deliverAtExit());
  while (pollAll().includes(false) && now() < deadline) {
    Atomics.wait(pause, 0, 0, PAUSE_MS);
  }
}

/** Makes the exit wait for `deliverer`, unless `closed` has settled by then. */
export function deliverBeforeExit(deliverer: Deliverer, closed: Promise<unknown>): void {
  if (deliverers.size === 0) process.on('exit', deliverAll);
  deliverers.add(deliverer);
  void closed.then(() => {
    deliverers.delete(deliverer);
    if (deliverers.size === 0) process.off('exit', deliverAll);
  });
}

/**
 * Registers a function that runs before the exit polls, to reset state that `process.exit()` can
 * interrupt.
 */
export function prepareForExit(prepare: () => void): void {
  preparations.push(prepare);
}
