/**
 * `node channels.js FIRST COUNT`, on the simulated devices: for each seed, random calls, messages
 * and streams between one server and its clients, under small limits and with faults. It prints a
 * line for each rule that is broken, and ends with the counts of each kind of outcome.
 */
const { createHash } = require('node:crypto');
const rdma = require('../..');
const { connectChannel, createPool, listenChannels } = require('../../dist/lib/channel');
const { seededRandom, sleep } = require('../support/toolkit');
const { untilNone } = require('./patience');

const simulator = require(process.env.RDMA_SIMULATOR);

const KiB = 1024;
const SIZES = [8, 100, 4080, 16 * KiB, 16 * KiB + 1, 40_000, 256 * KiB, 300_001];
const LARGEST = SIZES.at(-1);
const NOISE = createHash('shake128', { outputLength: LARGEST + 4096 }).digest();
const SPOILED = 0xdd;
/** How many small calls of a flood may overtake the other traffic. */
const FLOOD_CALLS = 30_000;
const ENDINGS = ['ERR_RDMA_CLOSED', 'ERR_RDMA_DISCONNECTED'];

const outcomes = {};
const upTo = (count) => Array.from({ length: count }, (_, i) => i);

/** Its first word is its serial number, and its second the size of the reply that it asks for. */
function payload(serial, size, replySize = 0) {
  const bytes = Buffer.from(NOISE.subarray(serial % 4096, (serial % 4096) + size));
  bytes.writeUInt32LE(serial);
  bytes.writeUInt32LE(replySize, 4);
  return bytes;
}

const isIntact = (bytes) =>
  bytes.equals(payload(bytes.readUInt32LE(), bytes.length, bytes.readUInt32LE(4)));

class Scenario {
  faults = [];
  #debts = new Set();
  #progress = 0;
  #serial = 0;
  #seen = new Set();
  #unsent = [];
  #spoiled = [];
  #ends = [];
  #running = 0;
  #heldBytes = 0;
  #pool = createPool({ bytes: 64 << 20 });

  constructor(seed) {
    this.random = seededRandom(seed * 7919 + 1);
    upTo(3).forEach(this.random);
    this.host = this.pick('192.0.2.1', '198.51.100.1');
    this.limits = {
      maxConcurrentRequests: this.pick(4, 20, Infinity),
      maxBufferedBytes: this.pick(256 * KiB, 2048 * KiB, 256 << 20),
    };
    this.fault = this.pick(
      'none',
      'none',
      'flood',
      'discard',
      'discard',
      'budget',
      'destroy',
      'close',
    );
  }

  pick = (...choices) => choices[Math.floor(this.random() * choices.length)];
  check = (holds, rule) => holds || this.faults.push(rule);
  pause = () =>
    this.pick(
      () => {},
      () => new Promise(setImmediate),
      () => sleep(this.random() * 4),
    )();

  /** `promise` must settle. */
  owe(name, promise) {
    const debt = { name };
    this.#debts.add(debt);
    void promise
      .catch((error) => this.faults.push(error.stack))
      .then(() => {
        this.#debts.delete(debt);
        this.#progress++;
      });
  }

  async settle() {
    const debts = await untilNone(
      () => this.#debts,
      () => this.#progress,
    );
    this.check(debts.length === 0, `never settled: ${debts.map(({ name }) => name)}`);
  }

  /** `bytes` as one part or as a list, in plain or pooled memory. `spoil` is for when it has settled. */
  async place(bytes) {
    const cuts = this.pick(
      [],
      [],
      [10],
      [3000, 9000, 9001],
      upTo(70).map((i) => (i + 1) * 4096),
    );
    const starts = [0, ...cuts.filter((cut) => cut < bytes.length)];
    const poolShare = this.pick(0, 0.5, 1, 1);
    const parts = await Promise.all(
      starts.map(async (start, index) => {
        const part = bytes.subarray(start, starts[index + 1]);
        if (this.random() >= poolShare) return Buffer.from(part);
        const slice = await this.#pool.take(part.length, { zeroed: false });
        part.copy(slice.buffer);
        return slice;
      }),
    );
    const views = parts.map((part) => (part.release ? part.buffer : part));
    const spoil = () => this.#spoiled.push(...views.map((view) => view.fill(SPOILED)));
    return { data: cuts.length === 0 ? parts[0] : parts, spoil };
  }

  abortOptions() {
    const delay = this.random() * this.pick(1, 5, 30);
    return this.pick(
      {},
      {},
      {},
      { timeout: delay },
      { signal: AbortSignal.timeout(Math.floor(delay)) },
    );
  }

  noteFailure(kind, { code, remoteCode, stack }, options) {
    const isRefused =
      kind === 'stream' && remoteCode === 'OVERLOADED' && this.limits.maxBufferedBytes < 256 << 20;
    const isAsked =
      code === (options.signal ? 'ABORT_ERR' : options.timeout !== undefined && 'ERR_RDMA_TIMEOUT');
    const hasEnded = ['destroy', 'close'].includes(this.fault) && ENDINGS.includes(code);
    this.check(isAsked || hasEnded || isRefused, `a ${kind} failed for no reason: ${stack}`);
    this.count(`${kind} ${code}`);
  }

  count = (name) => (outcomes[name] = (outcomes[name] ?? 0) + 1);

  handler =
    (isServer) =>
    async (data, { finished }) => {
      if (data.length === 0) return undefined;
      const [serial, replySize] = [data.readUInt32LE(), data.readUInt32LE(4)];
      this.check(isIntact(data) && !this.#seen.has(serial), 'a request was changed or repeated');
      this.#seen.add(serial);
      const [count, bytes] = isServer ? [1, data.length > 16 * KiB ? data.length : 0] : [0, 0];
      this.check(
        (this.#running += count) <= this.limits.maxConcurrentRequests,
        'too many handlers ran',
      );
      this.check(
        (this.#heldBytes += bytes) <= this.limits.maxBufferedBytes + 2 * LARGEST,
        'handlers held too much',
      );
      await this.pause();
      const reply = await this.place(payload(serial, replySize));
      this.check(isIntact(data), 'a request changed under its handler');
      this.owe('finished', finished.then(reply.spoil));
      this.#running -= count;
      this.#heldBytes -= bytes;
      return reply.data;
    };

  async request({ channel }) {
    const [serial, replySize] = [this.#serial++, this.pick(...SIZES)];
    const source = await this.place(payload(serial, this.pick(...SIZES), replySize));
    const into =
      this.random() < 0.6 ? await this.place(Buffer.alloc(replySize + this.pick(0, 9))) : undefined;
    const options = this.abortOptions();
    try {
      const reply = await channel.request(source.data, { ...options, into: into?.data });
      this.check(
        Buffer.concat([reply].flat()).equals(payload(serial, replySize)),
        'a reply was wrong',
      );
      this.count('request answered');
    } catch (error) {
      this.noteFailure('request', error, options);
      if (!error.sent) this.#unsent.push(serial);
    }
    source.spoil();
    into?.spoil();
  }

  async send(end) {
    const serial = this.#serial++;
    const source = await this.place(payload(serial, this.pick(...SIZES)));
    const [message, options] = [{ serial, isAccepted: false }, this.abortOptions()];
    end.sent.push(message);
    await end.channel.send(source.data, options).then(
      () => this.count('message accepted') && (message.isAccepted = true),
      (error) => this.noteFailure('message', error, options),
    );
    source.spoil();
  }

  async stream({ channel }) {
    const [bytes, options] = [payload(this.#serial++, this.pick(...SIZES)), this.abortOptions()];
    const stream = channel.openStream(options).on('error', () => {});
    await stream
      .end(bytes)
      .toArray()
      .then(
        (chunks) =>
          this.count('stream echoed') &&
          this.check(Buffer.concat(chunks).equals(bytes), 'a stream was wrong'),
        (error) => this.noteFailure('stream', error, options),
      );
  }

  addEnd(channel) {
    const end = { channel, sent: [], got: [] };
    const read = async () => {
      for await (const data of channel) {
        this.check(isIntact(data), 'a message was changed');
        end.got.push(data.readUInt32LE());
        await this.pause();
      }
    };
    end.reading = read().catch(() => {});
    this.#ends.push(end);
    return end;
  }

  async drive(end) {
    for (let step = this.pick(3, 10, 25); step > 0; step--) {
      const kind = this.pick('request', 'request', 'request', 'send', 'send', 'stream');
      this.owe(kind, this[kind](end));
      if (this.random() < 0.3) await this.pause();
    }
  }

  /** Small calls that go on until all else has settled. */
  async flood({ channel }) {
    let calls = 0;
    const lane = async () => {
      while (this.#debts.size > 0 && calls++ < FLOOD_CALLS) {
        await channel.request('');
        if (calls % 16 === 0) await sleep(1);
      }
    };
    await Promise.all(upTo(16).map(lane));
    this.check(calls < FLOOD_CALLS, 'small calls starved the other traffic');
  }

  async injectFault(server) {
    const { channel } = this.pick(...this.#ends);
    if (this.fault === 'flood') return this.flood({ channel });
    await sleep(this.random() * 25);
    if (this.fault === 'destroy') channel.destroy();
    if (this.fault === 'close') void this.pick(channel, server).close({ timeout: 60_000 });
    if (this.fault === 'budget')
      rdma.budget.set({ pinnedBytes: rdma.budget.usage().pinnedBytes.used });
    for (let left = this.fault === 'discard' ? 4 : 0; left > 0; left--) {
      if (bulkConnections.size > 0) this.pick(...bulkConnections).discard();
      await sleep(this.random() * 8);
    }
    return undefined;
  }

  async run() {
    const common = { host: this.host, onStream: (stream) => stream.pipe(stream) };
    const pool = this.pick(undefined, 512 * KiB) && createPool({ bytes: 512 * KiB });
    const server = await listenChannels({
      ...common,
      ...this.limits,
      port: 0,
      pool,
      onRequest: this.handler(true),
    });
    const pairs = [];
    for (let left = this.pick(1, 1, 3); left > 0; left--) {
      const client = await connectChannel({
        ...common,
        port: server.address().port,
        onRequest: this.handler(false),
      });
      pairs.push([this.addEnd(client), this.addEnd([...server.channels].at(-1))]);
    }
    for (const end of this.#ends) this.owe('program', this.drive(end));
    await this.injectFault(server);
    await this.settle();
    this.owe('close', server.close({ timeout: 60_000 }));
    for (const { channel, reading } of this.#ends)
      this.owe('end', Promise.all([channel.closed, reading]));
    await this.settle();
    rdma.budget.set({ pinnedBytes: null });
    if (this.faults.length === 0) await this.checkEnd(server, pairs, pool);
    for (const each of [server, this.#pool, pool, ...this.#ends.map(({ channel }) => channel)])
      each?.destroy();
  }

  async checkEnd(server, pairs, pool) {
    for (const [from, to] of pairs.flatMap((pair) => [pair, pair.toReversed()])) {
      const accepted = from.sent.filter(({ isAccepted }) => isAccepted).map(({ serial }) => serial);
      const isReported = (await from.channel.closed) !== undefined;
      const expected = isReported ? accepted.slice(0, to.got.length) : accepted;
      this.check(String(to.got) === String(expected), `messages ${accepted} arrived as ${to.got}`);
      this.check(from.channel.stats().pending === 0, 'a call is still counted');
    }
    this.check(
      !this.#unsent.some((serial) => this.#seen.has(serial)),
      'a handler saw a call that was not sent',
    );
    this.check(
      this.#spoiled.every((view) => view.equals(Buffer.alloc(view.length, SPOILED))),
      'settled memory was written',
    );
    const isHeld = () =>
      server.stats().running + server.stats().bufferedBytes > 0 || pool?.available < 512 * KiB;
    this.faults.push(
      ...(await untilNone(() => (isHeld() ? ['the server still holds something'] : []))),
    );
  }
}

/** No public call can take a bulk connection away, as a timeout of another call does. */
const bulkConnections = new Set();
const { BulkConnection } = require('../../dist/lib/channel/bulk-connection');
const { post } = BulkConnection.prototype;
BulkConnection.prototype.post = function (...values) {
  bulkConnections.add(this);
  return post.apply(this, values);
};

const countHeld = () => JSON.stringify([simulator.objects(), rdma.budget.usage()]);

async function main(first, count) {
  const before = countHeld();
  process.on('warning', ({ stack }) => console.log(`warning: ${stack}`));
  for (let seed = first; seed < first + count; seed++) {
    const scenario = new Scenario(seed);
    simulator.reseed(seed);
    await scenario.run();
    bulkConnections.clear();
    const leaks = await untilNone(() => (countHeld() === before ? [] : [`left ${countHeld()}`]));
    const faults = [...scenario.faults, ...leaks, ...simulator.takeViolations()];
    for (const fault of new Set(faults)) console.log(`seed ${seed} (${scenario.fault}): ${fault}`);
    if (faults.length > 0) process.exitCode = 1;
  }
  console.log(JSON.stringify(outcomes));
}

void main(...process.argv.slice(2).map(Number));
