const { eventually } = require('../support/toolkit');

test('it waits out false and a failed expectation', async () => {
  const steps = [() => false, () => expect(1).toBe(2), () => true];
  await eventually(() => steps.shift()());
  expect(steps).toEqual([]);
});

test('any other error ends the wait at once', async () => {
  const check = jest.fn(() => null.property);
  await expect(eventually(check)).rejects.toThrow(TypeError);
  expect(check).toHaveBeenCalledTimes(1);
});

test('at its deadline it says what still failed', async () => {
  await expect(eventually(() => 1 > 2, 10)).rejects.toThrow(/after 10 ms: \(\) => 1 > 2/);
  await expect(eventually(() => expect('left').toBe('gone'), 10)).rejects.toThrow(/gone/);
});
