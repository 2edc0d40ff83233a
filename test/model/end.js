/** One end of a connection: it runs programs, and records what was asked and what came of it. */
const { setImmediate: nextTurn, setTimeout: sleep } = require('node:timers/promises');
const { ACTIONS, receive, send } = require('./actions');
const { LARGE_MESSAGE } = require('./generate');
const { Ledger, REFUSALS } = require('./ledger');
const { untilNone } = require('./patience');
const { serialOf } = require('./payloads');

const PAUSES = {
  tick: () => new Promise(process.nextTick),
  turn: () => nextTurn(),
  timer: () => sleep(2),
  peer: ({ peer }) => untilNone(() => (peer.handshake === 'pending' ? [peer] : [])),
};

class End {
  /** Undefined until the library has given it. */
  conn;
  peer;
  /** 'pending', 'done' or 'failed', once it has begun. */
  handshake;
  /** How many of its programs began while it was open. The others are not run. */
  programsRun = 0;
  isRunning = false;
  isClosed = false;
  /** What `closed` gave. */
  failure;

  /** It or a parent was told to close. */
  isClosing = false;
  /** Such a call had a near deadline, or was a destroy(). */
  hasDeadline = false;
  /** Its domain was told to close, which takes its regions away. */
  losesRegions = false;
  losesLocalRegion = false;
  /** The peer ran ahead of its receives, or past `maxUnread`. */
  mayOverrun = false;

  /** Send operations, each with its `bytes` and `serial`. */
  sent = [];
  /** How many of them were refused, and how many succeeded. */
  sentCounts = { refused: 0, done: 0 };
  /** `{ order, serial, bytes }` for each message that reached the program. */
  received = [];
  /** The iterator of messages that is being read, with the controller of its signal. */
  reader;
  /** Whether it posts a receive for each one that completes. */
  reposts = false;
  /** How each iterator that was not left came to its end: undefined, or an error. */
  endings = [];
  /** Regions, a window and what it lends, each made on first use. */
  memory = {};
  controller;
  /** Each notes what the next abort will do to a close() that has its signal. */
  beforeAbort = [];

  /** By event, the actions of each handler that has yet to run. */
  #handlers = {};
  #reads = 0;

  constructor(scenario, link, side) {
    this.scenario = scenario;
    this.link = link;
    this.name = `${side} ${link.index}`;
    this.plan = link.plan[side];
    this.usesSrq = this.plan.shares === 'srq';
    this.hasPool = this.usesSrq
      ? Boolean(scenario.plan.sharing.pool)
      : this.plan.receives === 'messages';
    this.echoes = this.plan.reader === 'echo' && this.hasPool;
    this.ledger = new Ledger((rule, text) => this.report(rule, text));
  }

  report(rule, text) {
    this.scenario.report(rule, `${this.name}: ${text}`);
  }

  get queuePairOptions() {
    const { shares, maxSendWr, count } = this.plan;
    const { pd, cq, srq } = this.scenario.shared;
    if (this.usesSrq) return { maxSendWr, srq };
    return {
      maxSendWr,
      maxRecvWr: 32,
      ...(this.hasPool && { messages: { size: LARGE_MESSAGE, count } }),
      ...(shares !== 'nothing' && { pd }),
      ...(shares === 'cq' && { sendCq: cq, recvCq: cq }),
    };
  }

  /** Messages that the peer has sent, and that have not reached a program. */
  get unread() {
    return this.peer.sent.length - this.peer.sentCounts.refused - this.received.length;
  }

  /** The signal that the action 'abort' fires. */
  get signal() {
    if (this.controller === undefined) {
      this.controller = this.scenario.newController();
      this.controller.signal.addEventListener('abort', () => this.fire('onAbort'), { once: true });
    }
    return this.controller.signal;
  }

  /** `shakeHands(options)` connects or accepts. */
  async run(conn, shakeHands) {
    const { keepAlive, reader, count, startsInHandshake, programs, programsAtOnce } = this.plan;
    this.#adopt(conn);
    this.isRunning = true;
    if (!this.hasPool && !this.usesSrq && reader !== 'none') {
      for (let i = 0; i < Math.min(count, 4); i++) this.attempt(() => receive(this, 'post'));
    }
    if (reader !== 'none') this.startReading();
    this.handshake = 'pending';
    const handshake = shakeHands({ keepAlive }).then(
      () => (this.handshake = 'done'),
      (error) => this.onHandshakeFailed(error),
    );
    if (!startsInHandshake) await handshake;
    const queue = programs.values();
    await Promise.all(Array.from({ length: programsAtOnce }, () => this.#runPrograms(queue)));
    this.isRunning = false;
  }

  async #runPrograms(queue) {
    for (const { steps, handlers } of queue) {
      if (this.conn.state === 'closing' || this.conn.state === 'closed') return;
      this.programsRun++;
      for (const event in handlers) (this.#handlers[event] ??= []).push(handlers[event]);
      for (const step of steps) {
        if (step.do === 'pause') await PAUSES[step.for](this);
        else this.perform([step]);
      }
    }
  }

  onHandshakeFailed(error) {
    this.handshake = 'failed';
    if (!this.link.isDisturbed) this.report('harmed', `the handshake failed: ${error?.stack}`);
    this.link.excuse();
  }

  #adopt(conn) {
    this.conn = conn;
    conn.qp.onDrain = () => this.fire('onDrain', true);
    conn.qp.onCompletion = (id, status, byteLength) =>
      this.ledger.onCompletion(id, status, { byteLength });
    void conn.closed.then((failure) => {
      this.isClosed = true;
      this.failure = failure;
      this.fire('onClosed');
    });
  }

  /** Runs the newest handler. Each runs once, so that every program ends. */
  fire(event, inCallback = false) {
    this.perform(this.#handlers[event]?.pop(), inCallback);
  }

  forgetHandlers() {
    this.#handlers = {};
  }

  /** Only a callback that the library has called throws. */
  perform(actions = [], inCallback = false) {
    for (const action of actions) {
      if (action.do !== 'throw') this.attempt(() => ACTIONS[action.do](this, action));
      else if (inCallback) throw this.scenario.newException();
    }
  }

  attempt(call) {
    try {
      call();
    } catch (error) {
      if (!REFUSALS.includes(error?.code)) this.report('error code', error?.stack);
      else if (!this.link.isDisturbed) this.report('harmed', error.stack);
    }
  }

  onMessage(order, bytes, inCallback = false) {
    this.received.push({ order, serial: serialOf(bytes), bytes });
    this.fire('onMessage', inCallback);
  }

  startReading() {
    if (this.hasPool) {
      if (this.reader === undefined) this.scenario.spawn(this.#read());
    } else if (!this.usesSrq && !this.reposts) {
      this.reposts = true;
      this.attempt(() => receive(this, 'slice'));
    }
  }

  async #read() {
    const controller = this.scenario.newController();
    const iterator = this.conn.messages({ signal: controller.signal });
    const reader = (this.reader = { iterator, controller, isWaiting: false });
    while (this.reader === reader) {
      const order = this.#reads++;
      reader.isWaiting = true;
      const { done, value, error } = await iterator.next().catch((error) => ({ error }));
      reader.isWaiting = false;
      if (done || error) {
        if (this.reader !== reader) return;
        this.reader = undefined;
        return void this.endings.push(error);
      }
      this.onMessage(order, value.data);
      if (!this.echoes) continue;
      await new Promise((resolve) => this.attempt(() => send(this, { size: 4 }, resolve)));
    }
  }
}

module.exports = { End };
