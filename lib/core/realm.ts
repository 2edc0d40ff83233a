/**
 * The clock, timers and ticks that the library runs on. Test runners replace the global ones with
 * fakes, and load modules into their own V8 context. So this module takes them once, from Node's
 * main context. Like `node:net`, the library then keeps real time in a test.
 */
import { performance } from 'node:perf_hooks';
import * as timers from 'node:timers';
import { runInThisContext } from 'node:vm';

const main = runInThisContext('globalThis') as typeof globalThis;

export const { setTimeout, setInterval, setImmediate } = timers;
export const { clearTimeout, clearInterval, clearImmediate } = timers;
export const { queueMicrotask } = main;
// eslint-disable-next-line @typescript-eslint/unbound-method -- it has no use for `this`
export const { nextTick } = main.process;
/** Reads a monotonic clock, in milliseconds. */
export const now = performance.now.bind(performance);

// Node 20 and 22 define these symbols in the main context alone.
for (const name of ['dispose', 'asyncDispose'] as const) {
  if (!(name in Symbol)) Object.defineProperty(Symbol, name, { value: main.Symbol[name] });
}
