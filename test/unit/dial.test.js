const { dialEach } = require('../../dist/lib/core/dial');
const { RdmaError } = require('../..');
const { eventually, failureOf } = require('../support/toolkit');

const failure = (code) => new RdmaError(code, code);

/** Each attempt waits for the test, or for its signal if `obeys`. */
function dialling(addresses, { obeys = true, ...how } = {}) {
  const [attempts, discarded] = [[], []];
  const result = dialEach(addresses, {
    attemptTimeout: 1,
    allowsNext: ({ code }) => code === 'ERR_RDMA_NO_ROUTE' || code === 'ECONNREFUSED',
    discard: (value) => discarded.push(value),
    attempt: (address, signal) =>
      new Promise((resolve, fail) => {
        attempts.push({ signal, fail, succeed: () => resolve(address) });
        if (obeys) signal.onabort = () => fail(new Error('aborted'));
      }),
    ...how,
  });
  const begun = (count) => eventually(() => attempts.length === count);
  return { result, attempts, discarded, begun };
}

test('the first to succeed wins, the others are told, and a late success is closed', async () => {
  const { result, attempts, discarded, begun } = dialling(['a', 'b'], { obeys: false });
  await begun(2);
  attempts[1].succeed();
  expect([await result, attempts.map(({ signal }) => signal.aborted)]).toEqual([
    'b',
    [true, false],
  ]);
  attempts[0].succeed();
  await eventually(() => expect(discarded).toEqual(['a']));
});

test('with no attempt timeout they take turns, and a refusal tells more than a missing route', async () => {
  const { result, attempts, begun } = dialling(['a', 'b', 'c'], { attemptTimeout: Infinity });
  for (const [index, code] of [
    'ERR_RDMA_NO_ROUTE',
    'ECONNREFUSED',
    'ERR_RDMA_NO_ROUTE',
  ].entries()) {
    await begun(index + 1);
    attempts[index].fail(failure(code));
  }
  expect((await failureOf(result)).code).toBe('ECONNREFUSED');
});

test('an attempt that finds the budget taken by an earlier one leaves that one alone', async () => {
  const { result, attempts, begun } = dialling(['a', 'b']);
  await begun(2);
  attempts[1].fail(failure('ERR_RDMA_BUDGET'));
  await new Promise(setImmediate);
  attempts[0].succeed();
  expect(await result).toBe('a');
});

test('a signal ends every attempt, and begins no other', async () => {
  const controller = new AbortController();
  const { result, attempts } = dialling(['a', 'b'], { signal: controller.signal });
  controller.abort();
  expect([(await failureOf(result)).name, attempts.length]).toEqual(['AbortError', 1]);
});
