const fc = require('fast-check');
const { FreeList } = require('../../dist/lib/verbs/memory/free-list');

const BYTES = 500;

/** The offsets at which `length` bytes are free, and aligned if they must be. */
const placesIn = (used, length) =>
  [...used.keys()].filter(
    (at) =>
      at + length <= BYTES &&
      (length % 8 > 0 || at % 8 === 0) &&
      !used.subarray(at, at + length).includes(1),
  );

test('parts never overlap, one is refused only if none fits, and all join up again', () => {
  const step = fc.oneof(
    fc.integer({ min: 1, max: 96 }),
    fc.constantFrom(8, 64),
    fc.integer({ min: -20, max: -1 }),
  );
  const property = fc.property(fc.array(step, { minLength: 40, maxLength: 80 }), (steps) => {
    const [list, used, taken] = [new FreeList(BYTES), new Uint8Array(BYTES), []];
    for (const length of steps) {
      if (length < 0) {
        for (const [at, size] of taken.splice(-length % (taken.length + 1), 1)) {
          list.giveBack(at, size);
          used.fill(0, at, at + size);
        }
        continue;
      }
      const [places, at] = [placesIn(used, length), list.take(length)];
      expect(at < 0 ? places.length === 0 : places.includes(at)).toBe(true);
      if (at < 0) continue;
      used.fill(1, at, at + length);
      taken.push([at, length]);
    }
    expect(list.bytes).toBe(used.filter((byte) => byte === 0).length);
    for (const part of taken) list.giveBack(...part);
    expect(list.take(BYTES)).toBe(0);
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('a search that is repeated after each release looks at no part twice', () => {
  const count = 100_000;
  const list = new FreeList(count * 8);
  for (let i = 0; i < count; i++) list.take(8);
  // Each search works out one place for each part that it looks at.
  const { ceil } = Math;
  let [places, found] = [0, 0];
  Math.ceil = (value) => (places++, ceil(value));
  for (let i = 0; i < count && places < 4 * count; i += 2) {
    list.giveBack(i * 8, 8);
    found += Number(list.take(16) >= 0);
  }
  Math.ceil = ceil;
  list.giveBack(808, 8);
  expect([places < 2 * count, found, list.take(16)]).toEqual([true, 0, 800]);
});
