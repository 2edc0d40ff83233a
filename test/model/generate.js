/**
 * Turns a seed into a scenario: one listener, what its connections share, and the programs of each
 * end of each connection. A program is a list of steps, with handlers for what follows from them.
 */

/** Several packets at any MTU, so that a connection can die in mid-message. */
const LARGE_MESSAGE = 9000;

/** So long on its way that a cut seldom misses it. */
const HUGE_MESSAGE = 4 << 20;

/** Longer than any scenario, so that it counts as no deadline. */
const DISTANT_MS = 600_000;

class Random {
  #state;

  constructor(seed) {
    this.#state = seed;
  }

  /** A counter through a hash, so that neighbouring seeds have nothing in common. */
  fraction() {
    let bits = (this.#state = (this.#state + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  }

  chance(probability) {
    return this.fraction() < probability;
  }

  between(low, high) {
    return low + Math.floor(this.fraction() * (high - low + 1));
  }

  oneOf(...choices) {
    return choices[this.between(0, choices.length - 1)];
  }

  /** A key, as likely as its value says. */
  weighted(weights) {
    let left = this.fraction() * Object.values(weights).reduce((sum, weight) => sum + weight);
    return Object.keys(weights).find((key) => (left -= weights[key]) < 0);
  }

  list(low, high, make) {
    return Array.from({ length: this.between(low, high) }, make);
  }
}

const WORK = { send: 12, burst: 3, write: 3, read: 3, fetchAdd: 1, bind: 1, readWindow: 1 };
/** None of these may harm the connection. */
const HARMLESS = { ...WORK, receive: 2, iterate: 1, leave: 2, leaveListener: 0.3, poll: 1 };
const HARMFUL = { close: 7, destroy: 2, abort: 3, revoke: 0.5, vanish: 0.7, cutMessage: 0.7 };

const OWN_TARGETS = { connection: 10, qp: 1, localRegion: 3, exposedRegion: 1, window: 1 };
const PARENTS = { pd: 2, cq: 1, srq: 1, context: 1, listener: 0.3 };

function action(random, weights) {
  const name = random.weighted(weights);
  const size = () => (random.chance(0.1) ? LARGE_MESSAGE : random.oneOf(4, 48, 49, 200));
  const target = () => random.weighted({ ...OWN_TARGETS, ...PARENTS });
  const details = {
    send: () => ({ form: random.oneOf('buffer', 'slice', 'post', 'signal'), size: size() }),
    burst: () => ({
      of: random.oneOf('send', 'send', 'write'),
      form: random.oneOf('slice', 'post'),
      count: random.chance(0.05) ? 40 : random.between(2, 6),
    }),
    write: () => ({
      form: random.oneOf('buffer', 'slice', 'post', 'signal'),
      inRanges: random.chance(0.3),
    }),
    read: () => ({ form: random.oneOf('slice', 'post', 'signal'), inRanges: random.chance(0.3) }),
    receive: () => ({ form: random.oneOf('slice', 'post', 'signal') }),
    bind: () => ({ type: random.oneOf(1, 2) }),
    leave: () => ({ by: random.oneOf('return', 'throw', 'signal'), again: random.chance(0.7) }),
    close: () => ({
      target: target(),
      timeout: random.oneOf(0, 1, 10, DISTANT_MS, Infinity, Infinity),
      ...(random.chance(0.15) && { signal: true }),
    }),
    destroy: () => ({ target: target(), ...(random.chance(0.3) && { error: true }) }),
  };
  const chosen = { do: name, ...details[name]?.() };
  if (name in WORK && random.chance(0.25)) chosen.onSettled = handler(random, weights);
  return chosen;
}

function handler(random, weights) {
  const actions = random.list(1, 2, () => action(random, weights));
  return random.chance(0.15) ? [...actions, { do: 'throw' }] : actions;
}

/** 'calm' programs only work, 'orderly' ones then close and wait, and 'wild' ones do anything. */
function program(random, temper) {
  const weights = temper === 'wild' ? { ...HARMLESS, ...HARMFUL } : HARMLESS;
  const steps = random
    .list(1, temper === 'calm' ? 3 : 6, () => [
      action(random, weights),
      ...(random.chance(0.4) ? [{ do: 'pause', for: random.oneOf('tick', 'turn', 'timer') }] : []),
    ])
    .flat();
  if (temper === 'orderly') {
    steps.push({ do: 'close', target: random.oneOf('connection', 'qp'), timeout: Infinity });
  }
  const handlers = {};
  for (const event of ['onDrain', 'onFlush', 'onMessage', 'onAbort', 'onClosed']) {
    if (random.chance(temper === 'calm' ? 0.05 : 0.3)) handlers[event] = handler(random, weights);
  }
  // An abort in the middle of a teardown settles work that the teardown has yet to reach.
  if (temper === 'wild' && random.chance(0.3)) handlers.onFlush = [{ do: 'abort' }];
  return { steps, handlers };
}

/** Only its last program has the temper, since a connection seldom outlives that one. */
function end(random, { temper, sharing, isServer, busyness }) {
  return {
    shares: sharing ? random.oneOf('nothing', 'pd', 'cq', 'srq', 'srq', 'srq') : 'nothing',
    receives: random.oneOf('messages', 'messages', 'posted'),
    count: random.oneOf(1, 2, 4, 16),
    maxSendWr: random.oneOf(1, 2, 4, 48),
    keepAlive: random.chance(0.15) && random.oneOf(1, 5),
    reader: random.oneOf('none', 'prompt', isServer ? 'echo' : 'prompt'),
    startsInHandshake: random.chance(0.15),
    programsAtOnce: random.between(1, 4),
    programs: [...random.list(0, busyness, () => program(random, 'calm')), program(random, temper)],
  };
}

function connection(random, sharing) {
  const [client, server] = random.oneOf(
    ['calm', 'calm'],
    ['orderly', 'calm'],
    random.oneOf(['calm', 'orderly'], ['orderly', 'orderly']),
    ['wild', 'calm'],
    ['calm', 'wild'],
    ['wild', 'wild'],
    ['wild', 'wild'],
  );
  const busyness = random.oneOf(0, 2, 16, 32);
  return {
    decidedBy: random.oneOf('admit', 'queuePair'),
    decision: random.weighted({ prompt: 44, slow: 3, never: 1, throws: 1, rejects: 1 }),
    avoidsOverruns: random.chance(0.7),
    closedLastBy: random.oneOf('client', 'server'),
    client: end(random, { temper: client, sharing, busyness, isServer: false }),
    server: end(random, { temper: server, sharing, busyness, isServer: true }),
  };
}

/** Has all clients but one die in their first message to a small pool, which is rare by chance. */
function aimAtPool(random, pool, connections) {
  Object.assign(pool, { size: HUGE_MESSAGE, count: 1 });
  for (const [index, { client, server }] of connections.entries()) {
    const steps = [{ do: 'pause', for: 'peer' }, { do: 'cutMessage' }];
    const cutting = { steps, handlers: {} };
    Object.assign(server, { shares: 'srq', programs: [program(random, 'calm')] });
    client.programs = [index === 0 ? program(random, 'calm') : cutting];
    client.startsInHandshake = false;
  }
}

function generate(seed) {
  const random = new Random(seed);
  const sharing = random.chance(0.6) && {
    ownContext: random.chance(0.3),
    srqOnSharedCq: random.chance(0.5),
    pool: random.chance(0.7) && {
      size: LARGE_MESSAGE,
      count: random.oneOf(1, 2, 16),
      maxUnread: random.oneOf(3, 1024, 1024, 1024),
    },
  };
  const connections = random.list(2, 4, () => connection(random, sharing));
  if (sharing.pool && random.chance(0.06)) aimAtPool(random, sharing.pool, connections);
  return { seed, transport: random.oneOf('roce', 'roce', 'iwarp'), sharing, connections };
}

const describeFields = (fields) =>
  Object.entries(fields)
    .map(([key, value]) => `${key}=${value instanceof Object ? JSON.stringify(value) : value}`)
    .join(' ');

function describeAction({ do: name, onSettled, ...details }) {
  const call = `${name}(${describeFields(details)})`;
  return onSettled ? `${call} then { ${onSettled.map(describeAction).join('; ')} }` : call;
}

function describeProgram({ steps, handlers }, index) {
  const onEvent = ([event, actions]) => `${event} { ${actions.map(describeAction).join('; ')} }`;
  const parts = [...steps.map(describeAction), ...Object.entries(handlers).map(onEvent)];
  return `    ${index}: ${parts.join('; ')}`;
}

function describeEnd(name, { programs, ...settings }) {
  return [`  ${name}: ${describeFields(settings)}`, ...programs.map(describeProgram)];
}

/** The scenario as text, with a line for each program. */
function describe({ connections, ...settings }) {
  const lines = connections.flatMap(({ client, server, ...fields }, index) => [
    `connection ${index}: ${describeFields(fields)}`,
    ...describeEnd(`client ${index}`, client),
    ...describeEnd(`server ${index}`, server),
  ]);
  return [describeFields(settings), ...lines].join('\n');
}

module.exports = { describe, DISTANT_MS, generate, HUGE_MESSAGE, LARGE_MESSAGE };
