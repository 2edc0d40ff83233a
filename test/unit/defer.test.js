const { AsyncLocalStorage } = require('node:async_hooks');
const {
  defer,
  expectDeferred,
  postingTasks,
  runDeferred,
  Task,
} = require('../../dist/lib/core/defer');
const realm = require('../../dist/lib/core/realm');

const tick = () => new Promise(realm.nextTick);

afterEach(() => jest.restoreAllMocks());

test('a task runs once on the next tick, however often it was deferred', async () => {
  const task = new Task(jest.fn());
  for (let i = 0; i < 3; i++) defer(task);
  expect([task.isDeferred, task.run.mock.calls.length]).toEqual([true, 0]);
  await tick();
  expect([task.isDeferred, task.run.mock.calls.length]).toEqual([false, 1]);
});

test('posting comes first, and again after a delivery that has asked for it, with no tick', () => {
  const ticks = jest.spyOn(realm, 'nextTick');
  const ran = [];
  const post = new Task(() => ran.push('post'), postingTasks);
  expectDeferred();
  defer(new Task(() => (ran.push('deliver'), defer(post))));
  defer(post);
  runDeferred();
  expect([ran, ticks.mock.calls]).toEqual([['post', 'deliver', 'post'], []]);
});

test('a task that throws stops no other, and its error surfaces on a tick', () => {
  const ticks = jest.spyOn(realm, 'nextTick').mockImplementation(() => {});
  const other = new Task(jest.fn());
  expectDeferred();
  defer(
    new Task(() => {
      throw new Error('mine');
    }),
  );
  defer(other);
  runDeferred();
  expect(other.run).toHaveBeenCalledTimes(1);
  expect(ticks.mock.calls[0][0]).toThrow('mine');
});

test("no task gets the async context of another's caller", async () => {
  const storage = new AsyncLocalStorage();
  const seen = [];
  storage.run('first', () => defer(new Task(() => {})));
  defer(new Task(() => seen.push(storage.getStore())));
  await tick();
  expect(seen).toEqual([undefined]);
});
