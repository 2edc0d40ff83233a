const { alternate, ratioOf } = require('../../dist/scripts/bench/report');

test('a ratio holds when the machine halves its speed between two contenders', async () => {
  const slowdowns = [1, 1, 1, 1, 1, 2, 2, 2, 2, 2];
  const { base, other } = await alternate(5, {
    base: () => 10 * slowdowns.shift(),
    other: () => 30 * slowdowns.shift(),
  });
  expect([base.median, other.median]).toEqual([10, 60]);
  expect(ratioOf(other, base)).toBe(3);
});
