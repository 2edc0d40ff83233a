/** Helpers that work both under jest and in the processes that tests start. */
const { execFileSync } = require('node:child_process');
const { setTimeout: sleep } = require('node:timers/promises');
const rdma = require('../..');
const { kernelObjects, simulator } = require('./objects');

/** Stock tools run without the sanitizer that may be preloaded for the addon. */
const toolEnvironment = { ...process.env, LD_PRELOAD: '' };

function shell(script) {
  return execFileSync('sh', ['-ec', script], { encoding: 'utf8', env: toolEnvironment });
}

/** Leaves root, whom no memlock limit binds. */
function becomeOrdinaryUser() {
  rdma.listDevices(); // Loads the addon, which the next user may be unable to read.
  if (process.getuid() === 0) process.setuid(65534);
}

/** Set by `npm run test:full`. */
const isFullRun = process.env.RDMA_TEST_FULL === '1';

/** The size of a case: `soak` in a full run, and otherwise `usual`. */
const sized = (usual, soak) => (isFullRun ? soak : usual);

/** Waits until `check` neither returns false nor fails an expect(). Any other error ends the wait. */
async function eventually(check, timeout = 30_000) {
  const deadline = Date.now() + timeout;
  for (let pause = 1; ; pause = Math.min(2 * pause, 20)) {
    const isLast = Date.now() > deadline;
    try {
      if ((await check()) !== false) return;
    } catch (error) {
      if (isLast || error?.matcherResult === undefined) throw error;
    }
    if (isLast) throw new Error(`Still false after ${timeout} ms: ${check}`);
    await sleep(pause);
  }
}

/** The error that an operation fails with. It is a failure if there is none. */
async function failureOf(operation) {
  try {
    await (typeof operation === 'function' ? operation() : operation);
  } catch (error) {
    return error;
  }
  throw new Error('Expected a failure, but the operation succeeded.');
}

/** Waits for a device that has just been added to take up `host`. */
function untilResolvable(host) {
  const notYet = (error) => (error instanceof rdma.RdmaError ? false : Promise.reject(error));
  return eventually(() => rdma.resolve({ host, port: 1 }).then((conn) => conn.close(), notYet));
}

/** Both ends of a new connection. */
async function connectedPair(host, options = {}) {
  const { queuePair, serverQueuePair = queuePair, connect, accept, beforeAccept } = options;
  const listener = await rdma.listen({ host, port: 0, queuePair: serverQueuePair });
  try {
    const [server, client] = await Promise.all([
      listener.getRequest().then(async (conn) => {
        await beforeAccept?.(conn);
        await conn.accept(accept);
        return conn;
      }),
      rdma.connect({ host, port: listener.address().port, queuePair, ...connect }),
    ]);
    return { server, client };
  } finally {
    await listener.close();
  }
}

const MESSAGES = { messages: { size: 256, count: 8 } };

async function echoServer(host, options) {
  const listener = await rdma.listen({ host, port: 0, queuePair: MESSAGES, ...options });
  const connections = new Set();
  const serve = async (conn) => {
    connections.add(conn);
    void conn.closed.then(() => connections.delete(conn));
    await conn.accept();
    for await (const { data } of conn.messages()) await conn.send(data);
  };
  const accepting = async () => {
    for await (const conn of listener) serve(conn).catch(() => {});
  };
  accepting().catch(() => {});
  const close = () => Promise.all([listener, ...connections].map((each) => each.close()));
  return { listener, connections, port: listener.address().port, close };
}

async function roundTrip(conn, text) {
  const replies = conn.messages(MESSAGES.messages);
  await conn.send(Buffer.from(text));
  return (await replies.next()).value.data.toString();
}

/** A seeded generator of numbers in [0, 1). */
function seededRandom(seed) {
  let state = seed;
  return () => (state = (state * 48271) % 0x7fffffff) / 0x7fffffff;
}

/** Bytes in which a piece that is missing or out of place shows. It is quick under emulation. */
function patternOf(size, seed = 0) {
  const period = Buffer.from(Array.from({ length: 251 }, (_, i) => i + seed));
  return Buffer.alloc(size, period);
}

/** Has the exit status and the last line of output of a child say what `scenario` came to. */
function report(result) {
  result.then(
    (value) => console.log(JSON.stringify(value ?? null)),
    (error) => {
      console.error(error);
      process.exit(1);
    },
  );
}

module.exports = {
  becomeOrdinaryUser,
  connectedPair,
  echoServer,
  eventually,
  failureOf,
  isFullRun,
  kernelObjects,
  MESSAGES,
  patternOf,
  rdma,
  get rdmaChannel() {
    return require('../../dist/lib/channel');
  },
  // Loaded on demand, since node:http and node:tls take seconds under emulation.
  get rdmaNet() {
    return require('../../dist/lib/net');
  },
  report,
  roundTrip,
  seededRandom,
  shell,
  simulator,
  sized,
  sleep,
  toolEnvironment,
  untilResolvable,
};
