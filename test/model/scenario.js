/** Runs one scenario against the library, and gives the faults that it showed. */
const { setImmediate: nextTurn, setTimeout: sleep } = require('node:timers/promises');
const rdma = require('../..');
const { End } = require('./end');
const { LARGE_MESSAGE } = require('./generate');
const { Ledger } = require('./ledger');
const { untilNone } = require('./patience');
const { payload } = require('./payloads');
const { checkOutcome, checkUnharmed, debts } = require('./rules');

const DEVICES = {
  roce: { device: 'sim_roce0', host: '192.0.2.1' },
  iwarp: { device: 'sim_iwarp0', host: '198.51.100.1' },
};

/** More than a scenario has ends, each of which may take one with it as it dies. */
const SHARED_RECEIVES = 12;

let scenariosMade = 0;

function shareCompletionQueueInstead({ connections }) {
  for (const end of connections.flatMap(({ client, server }) => [client, server])) {
    if (end.shares === 'srq') end.shares = 'cq';
  }
}

/** What a program's callback throws. It is no Error, and must surface exactly once. */
class Thrown {
  constructor(scenario) {
    this.scenario = scenario;
  }

  onUncaught() {
    const { scenario } = this;
    if (!scenario.exceptions.delete(this)) scenario.report('callback', 'it was rethrown twice');
  }
}

/** The two ends of a connection, and what has been done to it. */
class Link {
  /** Something was done after which it need not stay connected. */
  isDisturbed = false;
  /** Something was done that may end it with a failure. */
  mayFail = false;
  hasVanished = false;
  usesRemoteMemory = false;

  constructor(scenario, plan, index) {
    this.plan = plan;
    this.index = index;
    this.client = new End(scenario, this, 'client');
    this.server = new End(scenario, this, 'server');
    this.client.peer = this.server;
    this.server.peer = this.client;
  }

  excuse() {
    this.isDisturbed = this.mayFail = true;
  }
}

class Scenario {
  /** `[rule, text]` */
  faults = [];
  shared = {};
  listener;
  isListening = true;
  isSrqClosing = false;
  /** Calls of close() and destroy() that have not ended. */
  closes = new Set();
  exceptions = new Set();
  controllers = [];

  #sharedReceives = new Ledger((rule, text) => this.report(rule, `shared receives: ${text}`));
  #tasks = 0;
  #serial = 0;
  #acceptor;
  #tag = ++scenariosMade;

  /** `contextOf(device)` gives a context that outlives the scenario. */
  constructor(plan, { simulator, contextOf }) {
    if (!contextOf(DEVICES[plan.transport].device).capabilities.sharedReceiveQueues) {
      shareCompletionQueueInstead(plan);
    }
    this.plan = plan;
    this.simulator = simulator;
    this.contextOf = contextOf;
    this.isIwarp = plan.transport === 'iwarp';
    this.links = plan.connections.map((each, index) => new Link(this, each, index));
    this.ends = this.links.flatMap(({ client, server }) => [client, server]);
  }

  get counts() {
    const ledgers = [this.#sharedReceives, ...this.ends.map(({ ledger }) => ledger)];
    const isUp = ({ handshake }) => handshake === 'done';
    const operations = ledgers.flatMap((ledger) => ledger.operations);
    return {
      scenarios: 1,
      programs: this.ends.reduce((sum, { programsRun }) => sum + programsRun, 0),
      connections: this.links.filter(({ client, server }) => isUp(client) && isUp(server)).length,
      operations: operations.filter(({ outcome }) => outcome !== 'refused').length,
      messages: this.ends.reduce((sum, { received }) => sum + received.length, 0),
    };
  }

  report(rule, text) {
    this.faults.push([rule, text]);
  }

  newPayload(size) {
    return payload(this.plan.seed, this.#serial++, size);
  }

  newController() {
    const controller = new AbortController();
    this.controllers.push(controller);
    return controller;
  }

  newException() {
    const thrown = new Thrown(this);
    this.exceptions.add(thrown);
    return thrown;
  }

  /** The scenario is not over until `promise` has resolved. */
  spawn(promise) {
    this.#tasks++;
    promise.catch((error) => this.report('error code', error?.stack)).then(() => this.#tasks--);
  }

  watchClose(closing, promise, signal) {
    this.closes.add(closing);
    const unlessAborted = (error) => {
      if (!signal?.aborted || error.name !== 'AbortError') throw error;
    };
    this.spawn(promise.catch(unlessAborted).finally(() => this.closes.delete(closing)));
  }

  /** An iterator that is left settles its pending next() within the turn. */
  expectLeft(reader, name) {
    const check = () => reader.isWaiting && this.report('left iterator', `${name} still waits`);
    // After an uncaught exception, Node may run the next immediate before the pending microtasks.
    this.spawn(
      nextTurn()
        .then(() => nextTurn())
        .then(check),
    );
  }

  /** The ends that one more message to `end` may overrun. */
  overrunBy(end) {
    const { pool } = this.plan.sharing;
    if (end.usesSrq && this.isIwarp) {
      const users = this.ends.filter(
        (each) => each === end || (each.usesSrq && !each.isClosed && each.unread > 0),
      );
      const room = pool ? pool.count : SHARED_RECEIVES - this.ends.length;
      const unread = users.reduce((sum, each) => sum + each.unread, 0);
      if (unread >= room || (!pool && this.isSrqClosing)) return users;
    }
    if (end.usesSrq) return pool && end.unread >= pool.maxUnread ? [end] : [];
    if (!this.isIwarp) return [];
    if (end.hasPool) return end.unread >= end.plan.count ? [end] : [];
    const posted = [...end.ledger.pending].filter(({ kind }) => kind === 'receive').length;
    return end.unread >= posted || end.isClosing || end.losesLocalRegion ? [end] : [];
  }

  /** Leaves the listener's iterator, and goes on with a new one. */
  replaceAcceptor() {
    const left = this.#acceptor;
    if (left !== undefined) {
      this.expectLeft(left, "the listener's iterator, which was left,");
      this.spawn(left.iterator.return());
    }
    this.#acceptor = { iterator: this.listener[Symbol.asyncIterator](), isWaiting: false };
    this.spawn(this.#accept(this.#acceptor));
  }

  async run() {
    const { host, device } = DEVICES[this.plan.transport];
    this.#openShared(device);
    this.listener = await rdma.listen({
      host,
      port: 0,
      timeout: Infinity,
      admit: (request) => this.#decide('admit', request, () => true),
      queuePair: (request) => this.#decide('queuePair', request, (end) => end.queuePairOptions),
    });
    this.replaceAcceptor();
    for (const link of this.links) this.spawn(this.#dial(link, this.listener.address()));

    // Each stage helps the library a little more, so what it owes is collected before the next.
    const stages = [() => {}, this.#readAll, this.#sendLastMessages, this.#closeInOrder];
    for (const stage of stages) {
      stage.call(this);
      await this.#collect(() => debts(this));
      if (this.faults.length > 0) break;
    }
    await this.#destroyAll();
    if (this.faults.length === 0) checkOutcome(this);
    return this.faults;
  }

  async #collect(listDebts) {
    const countSettled = () =>
      this.ends.reduce(
        (sum, { ledger }) => sum + ledger.operations.length - ledger.pending.size,
        0,
      );
    this.faults.push(...(await untilNone(listDebts, countSettled)));
  }

  #openShared(device) {
    const { sharing } = this.plan;
    if (!sharing) return;
    const uses = (kind) => this.ends.some(({ plan }) => plan.shares === kind);
    const context = sharing.ownContext ? rdma.openDevice(device) : this.contextOf(device);
    const pd = context.createProtectionDomain();
    const cq = uses('cq') ? context.createCompletionQueue({ entries: 1023 }) : undefined;
    this.shared = { context, pd, cq };
    if (!uses('srq')) return;
    const { pool } = sharing;
    const srq = (this.shared.srq = pd.createSharedReceiveQueue({
      cq: sharing.srqOnSharedCq ? cq : undefined,
      ...(pool
        ? { messages: { size: pool.size, count: pool.count }, maxUnread: pool.maxUnread }
        : { maxRecvWr: SHARED_RECEIVES }),
    }));
    if (pool) return;
    srq.onCompletion = (id, status, byteLength) =>
      this.#sharedReceives.onCompletion(id, status, { byteLength, qp: srq.currentQueuePair });
    const region = pd.allocate(SHARED_RECEIVES * LARGE_MESSAGE);
    for (let i = 0; i < SHARED_RECEIVES; i++) {
      this.#receiveShared(region.slice(i * LARGE_MESSAGE, LARGE_MESSAGE), i % 2 === 0);
    }
  }

  #receiveShared(local, byPromise) {
    const { srq } = this.shared;
    const operation = {
      kind: 'receive',
      onSettled: (result, inCallback) => {
        const { outcome, id } = operation;
        const bytes =
          outcome === 'done' && Buffer.from(local.buffer.subarray(0, result.byteLength));
        if (outcome !== 'refused') this.#receiveShared(local, byPromise);
        if (!bytes) return;
        const end = this.ends.find(({ conn }) => conn !== undefined && conn.qp === result.qp);
        if (end === undefined) this.report('message', 'a shared receive names no queue pair');
        else end.onMessage(id, bytes, inCallback);
      },
    };
    if (byPromise) this.#sharedReceives.promised(operation, () => srq.recv(local));
    else this.#sharedReceives.posted(operation, (id) => srq.postRecv(id, local, 0, local.length));
  }

  /** A port that another scenario has just given up may bring a request of that one. */
  #linkOf({ privateData }) {
    return privateData.readUInt32LE() === this.#tag ? this.links[privateData[4]] : undefined;
  }

  #decide(option, request, answer) {
    const link = this.#linkOf(request);
    if (link === undefined) return false;
    const { decidedBy, decision } = link.plan;
    if (option !== decidedBy || decision === 'prompt') return answer(link.server);
    if (decision === 'slow') return sleep(3).then(() => answer(link.server));
    if (decision === 'throws') throw 'refused by the program';
    return decision === 'rejects' ? Promise.reject() : new Promise(() => {});
  }

  async #accept(acceptor) {
    while (this.#acceptor === acceptor) {
      acceptor.isWaiting = true;
      const { done, value: conn } = await acceptor.iterator.next().catch((error) => {
        if (this.isListening) throw error;
        return { done: true };
      });
      acceptor.isWaiting = false;
      if (done) return;
      this.spawn(this.#linkOf(conn).server.run(conn, (options) => conn.accept(options)));
    }
  }

  async #dial(link, { address: host, port }) {
    const { client, plan, index } = link;
    if (!['prompt', 'slow'].includes(plan.decision)) link.excuse();
    const privateData = Buffer.alloc(5);
    privateData.writeUInt32LE(this.#tag);
    privateData[4] = index;
    client.handshake = 'pending';
    const queuePair = client.queuePairOptions;
    const conn = await rdma
      .resolve({ host, port, privateData, queuePair, timeout: Infinity })
      .catch((error) => client.onHandshakeFailed(error));
    if (conn === undefined) return;
    const timeout = plan.decision === 'never' ? 10 : Infinity;
    await client.run(conn, (options) => conn.connect({ ...options, timeout }));
  }

  get #started() {
    return this.ends.filter(({ conn }) => conn !== undefined);
  }

  #readAll() {
    for (const end of this.#started) end.startReading();
  }

  #sendLastMessages() {
    for (const link of this.links) {
      checkUnharmed(link);
      if (link.isDisturbed) continue;
      for (const end of [link.client, link.server]) end.perform([{ do: 'send', size: 4 }]);
    }
  }

  #closeInOrder() {
    for (const link of this.links) {
      checkUnharmed(link);
      const end = link[link.plan.closedLastBy];
      if (end.conn === undefined) continue;
      end.perform([{ do: 'close', target: 'connection', timeout: Infinity }]);
    }
  }

  async #destroyAll() {
    const { context, pd, cq } = this.shared;
    const destroy = (name, resource) => {
      resource.destroy();
      this.watchClose({ name: `destroy() of ${name}`, hasDeadline: true }, resource.closed);
    };

    this.isListening = false;
    for (const link of this.links) if (link.server.conn === undefined) link.excuse();
    destroy('the listener', this.listener);
    // A request that was being handed over arrives within the turn.
    await nextTurn();
    for (const end of this.#started) {
      if (!end.isClosed) end.perform([{ do: 'destroy', target: 'connection' }]);
    }
    if (pd !== undefined) destroy('the shared domain', pd);
    if (cq !== undefined) destroy('the shared completion queue', cq);
    if (this.plan.sharing.ownContext) destroy('the context', context);
    await this.#collect(() => this.#unfinishedCloses());
    if (this.faults.length > 0) return;
    for (const end of this.#started) end.forgetHandlers();
    this.#readAll();
    await this.#collect(() => [...debts(this), ...this.#unfinishedCalls()]);
  }

  *#unfinishedCloses() {
    for (const { name } of this.closes) yield ['closing', `${name} outlasts destroy()`];
  }

  *#unfinishedCalls() {
    if (this.#tasks > 0) yield ['settles once', 'a call never settles'];
    if (this.#sharedReceives.pending.size > 0) yield ['settles once', 'a shared receive is left'];
  }
}

module.exports = { Scenario, Thrown };
