const { DeferredArming } = require('../../dist/lib/verbs/engine/deferred-arming');

const turn = () => new Promise(setImmediate);

/** One wake-up that found work. Gives the number of later turns in which the queue was polled. */
function queue() {
  let [finds, polls, onArmed] = [];
  const arming = new DeferredArming(() => arming.defer(finds[polls++] ?? false) || onArmed(polls));
  return (...laterFinds) =>
    new Promise((resolve) => {
      [finds, polls, onArmed] = [laterFinds, 0, resolve];
      if (!arming.defer(true)) resolve(0);
    });
}

/** How many wake-ups arm at once before the next that defers, and finds this. */
async function skippedBefore(wake, ...finds) {
  let skipped = 0;
  while ((await wake(...finds)) === 0) skipped++;
  return skipped;
}

test('a wake-up that found nothing arms at once', () => {
  expect(new DeferredArming(() => {}).defer(false)).toBe(false);
});

test('a queue is armed after two empty turns in a row', async () => {
  expect(await queue()()).toBe(2);
  expect(await queue()(false, true, true, false, true)).toBe(7);
});

test('it tries ever more seldom while nothing is found, and at once after something was', async () => {
  const wake = queue();
  const skipped = [];
  for (let i = 0; i < 8; i++) skipped.push(await skippedBefore(wake));
  expect(skipped).toEqual([0, 1, 3, 7, 15, 31, 63, 63]);
  await skippedBefore(wake, true);
  expect([await skippedBefore(wake), await skippedBefore(wake)]).toEqual([0, 1]);
});

test('a queue that is woken twice is polled once in the next turn', async () => {
  const poll = jest.fn();
  const arming = new DeferredArming(poll);
  expect([arming.defer(true), arming.defer(true)]).toEqual([true, true]);
  await turn();
  await turn();
  expect(poll).toHaveBeenCalledTimes(1);
});
