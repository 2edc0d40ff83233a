const { getEventListeners } = require('node:events');
const fc = require('fast-check');
const { AsyncQueue } = require('../../dist/lib/core/async-queue');

test('values that are left come before the end, or before the error', async () => {
  const [ended, failed] = [new AsyncQueue(), new AsyncQueue()];
  const error = new Error('broken');
  for (const queue of [ended, failed]) queue.push(1);
  ended.end();
  failed.end(error);
  failed.end();
  expect([await ended.next(), await ended.next()].map(({ done }) => done)).toEqual([false, true]);
  expect((await failed.next()).value).toBe(1);
  await expect(failed.next()).rejects.toBe(error);
});

test('a source that pushes on demand is asked again at the end', async () => {
  const source = [];
  const queue = new AsyncQueue(() => source.splice(0).forEach((value) => queue.push(value)));
  const waiting = queue.next();
  source.push('a', 'b');
  queue.end();
  expect([await waiting, await queue.next()].map(({ value }) => value)).toEqual(['a', 'b']);
});

test('however takers come and give up, each value is taken once and in order', () => {
  const step = fc.tuple(fc.constantFrom('push', 'next', 'return', 'throw', 'abort'), fc.nat(2));
  const property = fc.asyncProperty(
    fc.array(step, { maxLength: 60, size: 'max' }),
    async (steps) => {
      const queue = new AsyncQueue();
      const newReader = () => {
        const stop = new AbortController();
        return { stop, iterator: queue.iterator(stop.signal) };
      };
      const readers = [newReader(), newReader(), newReader()];
      const signals = readers.map(({ stop }) => stop.signal);
      const results = [];
      let pushed = 0;
      for (const [action, index] of steps) {
        const { stop, iterator } = readers[index];
        if (action === 'push') queue.push(pushed++);
        else if (action === 'next') results.push(iterator.next().catch(() => ({ done: true })));
        else {
          if (action === 'abort') stop.abort();
          else await iterator[action](new Error('left')).catch(() => {});
          const before = queue.length;
          await iterator.next().catch(() => {});
          expect(queue.length).toBe(before);
          readers[index] = newReader();
          signals.push(readers[index].stop.signal);
        }
      }
      queue.end();
      const taken = (await Promise.all(results)).filter(({ done }) => !done);
      const values = taken.map(({ value }) => value);
      for await (const value of queue.iterator()) values.push(value);
      expect(values).toEqual(Array.from({ length: pushed }, (_, i) => i));
      expect(signals.flatMap((signal) => getEventListeners(signal, 'abort'))).toEqual([]);
    },
  );
  return fc.assert(property, { seed: 1, numRuns: 200 });
});
