const { afterBatch, closeBatch, openBatch } = require('../../dist/lib/core/after-batch');

afterEach(() => jest.restoreAllMocks());

test('what follows from a batch runs as it closes, and what follows from that on a tick', () => {
  const later = jest.spyOn(process, 'nextTick').mockImplementation(() => {});
  const [first, second] = [jest.fn(() => afterBatch(second)), jest.fn()];
  openBatch();
  afterBatch(first);
  expect(first).not.toHaveBeenCalled();
  expect([closeBatch(), closeBatch()]).toEqual([true, false]);
  expect([first.mock.calls, second.mock.calls, later.mock.calls]).toEqual([[[]], [], [[second]]]);
});

test('one that throws does not stop the others', () => {
  const later = jest.spyOn(process, 'nextTick').mockImplementation(() => {});
  const other = jest.fn();
  openBatch();
  afterBatch(() => {
    throw new Error('mine');
  });
  afterBatch(other);
  closeBatch();
  expect(other).toHaveBeenCalledTimes(1);
  expect(later.mock.calls[0][0]).toThrow('mine');
});
