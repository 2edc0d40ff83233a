/** What the lifecycle tests share. */
const support = require('../support');

const { own, rdma } = support;

/** Long enough for a loaded emulator. What it guards would otherwise wait for ever. */
const PATIENCE_MS = 10_000;

/** The result of `promise`. It is a failure if that takes long. */
function soon(promise) {
  const late = new Error(`Still waiting after ${PATIENCE_MS} ms.`);
  let timer;
  const deadline = new Promise((_, reject) => (timer = setTimeout(reject, PATIENCE_MS, late)));
  return Promise.race([promise, deadline]).finally(() => clearTimeout(timer));
}

/** 'done', or the code or name of the error. It never rejects. */
function outcomeOf(promise) {
  return promise.then(
    () => 'done',
    (error) => error.code ?? error.name,
  );
}

/** The first byte of each message up to the end, and the error that ended them, if any. */
async function readToEnd(messages) {
  const bytes = [];
  try {
    for await (const { data } of messages) bytes.push(data[0]);
    return { bytes, error: undefined };
  } catch (error) {
    return { bytes, error };
  }
}

const upTo = (count) => [...Array(count).keys()];

/** Keeps the event loop from running, while the device carries on. */
function blockFor(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}

/** Destroys it after the test, whatever deadline it has by then. */
function ownUntilDestroyed(resource) {
  own({ close: () => (resource.destroy(), resource.closed) });
  return resource;
}

const domainOn = (device) => ownUntilDestroyed(rdma.openDevice(device)).createProtectionDomain();

/** Runs `scenario(uncaught)`, where `uncaught` fills with the process's uncaught exceptions. */
async function catchingUncaught(scenario) {
  const uncaught = [];
  process.setUncaughtExceptionCaptureCallback((thrown) => uncaught.push(thrown));
  try {
    await scenario(uncaught);
  } finally {
    await new Promise(setImmediate);
    process.setUncaughtExceptionCaptureCallback(null);
  }
}

module.exports = {
  ...support,
  blockFor,
  catchingUncaught,
  domainOn,
  outcomeOf,
  ownUntilDestroyed,
  readToEnd,
  soon,
  upTo,
};
