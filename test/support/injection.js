/** Watches the library's calls into the addon, and provokes failures that no real fault does. */
const { native } = require('../../dist/lib/core/native');

const restorers = new Set();

afterEach(() => restorers.forEach((restore) => restore()));

/**
 * Has the library call `replacement(original, ...args)` in place of a control-path function of the
 * addon, until the test ends or the result is called.
 */
function intercept(name, replacement) {
  const addon = native();
  const original = addon[name];
  if (typeof original !== 'function') throw new Error(`The addon has no function ${name}.`);
  const restore = () => {
    if (restorers.delete(restore)) addon[name] = original;
  };
  restorers.add(restore);
  addon[name] = (...args) => replacement(original, ...args);
  return restore;
}

/** Each change of state names a port that the kernel refuses. */
function refuseTransitions() {
  const state = native().qpState.init;
  return intercept('transition', (transition, id, qp) => transition(id, qp, { state, port: 99 }));
}

/** As if the last message of each InfiniBand or RoCE handshake were lost. */
function loseEstablishedEvents() {
  return intercept('readCmEvent', (read, channel) => {
    const event = read(channel);
    return event?.type === native().cmEvent.established ? read(channel) : event;
  });
}

/** The device gets a smaller send queue than the library counts on. */
function shrinkSendQueues(maxSendWr) {
  return intercept('createQueuePair', (create, wanted) => create({ ...wanted, maxSendWr }));
}

function shrinkCompletionQueues(entries) {
  return intercept('createCompletionQueue', (create, context, _, ...rest) =>
    create(context, entries, ...rest),
  );
}

/** Gives a function that fails a queue pair made from now on, as a fault in the device would. */
function prepareDeviceFaults() {
  const handles = new Map();
  intercept('createQueuePair', async (create, wanted) => {
    const created = await create(wanted);
    handles.set(created.number, created.handle);
    return created;
  });
  const state = native().qpState.error;
  return (qp) => native().modifyQueuePair(handles.get(qp.number), { state });
}

module.exports = {
  intercept,
  loseEstablishedEvents,
  prepareDeviceFaults,
  refuseTransitions,
  shrinkCompletionQueues,
  shrinkSendQueues,
};
