/**
 * Waits that are measured in timer ticks and not by the clock. A process that is kept from running
 * gets no ticks, so a busy machine makes a run slower and never makes it fail.
 */
const TICK_MS = 5;

/** At least 2.5 s: more than the library's own short waits, and less than close()'s default. */
const PATIENCE_TICKS = 500;

const waits = new Set();
let ticker;

const isEmpty = (iterable) => iterable[Symbol.iterator]().next().done;

function tick() {
  for (const wait of waits) {
    const progress = wait.countProgress();
    wait.ticks = progress === wait.progress ? wait.ticks + 1 : 0;
    wait.progress = progress;
    if (wait.ticks < PATIENCE_TICKS && !isEmpty(wait.listDebts())) continue;
    waits.delete(wait);
    wait.resolve([...wait.listDebts()]);
  }
  if (waits.size === 0) clearInterval(ticker);
}

/**
 * Resolves when `listDebts()` yields nothing, or with what it yields when patience runs out.
 * Patience starts afresh whenever `countProgress()` changes.
 */
function untilNone(listDebts, countProgress = () => 0) {
  if (isEmpty(listDebts())) return Promise.resolve([]);
  if (waits.size === 0) ticker = setInterval(tick, TICK_MS);
  return new Promise((resolve) => waits.add({ listDebts, countProgress, resolve, ticks: 0 }));
}

module.exports = { untilNone };
