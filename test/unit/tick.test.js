const { atTickEnd, beginDispatch, endDispatch } = require('../../dist/lib/verbs/engine/tick');

test('a task that throws at the end of a tick stops neither the others nor later dispatches', () => {
  const later = jest.spyOn(process, 'nextTick').mockImplementation(() => {});
  const error = new Error('no memory');
  const ran = [];
  expect(beginDispatch()).toBe(true);
  atTickEnd({
    onTickEnd() {
      throw error;
    },
  });
  atTickEnd({ onTickEnd: () => ran.push('second') });
  endDispatch();
  const [[rethrow]] = later.mock.calls;
  later.mockRestore();
  expect([ran, beginDispatch()]).toEqual([['second'], true]);
  endDispatch();
  expect(rethrow).toThrow(error);
});
