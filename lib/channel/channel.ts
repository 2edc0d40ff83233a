import type { Duplex } from 'node:stream';
import { type CloseOptions, RdmaError, type WaitOptions } from '..';
import { duration, options } from '../core/arguments';
import { noteFallback } from '../core/diagnostics';
import { formatHostPort } from '../core/format';
import { LinkedList } from '../core/linked-list';
import { RefCounted } from '../core/ref-counted';
import type { AnyResource } from '../core/resource';
import type { Retrier } from '../core/retry';
import type { Summary } from '../core/summary';
import { checkSignal, liveSignal, NEVER } from '../core/waiting';
import type * as api from './api';
import { fieldsOf, REQUEST_KEYS, SEND_KEYS } from './call-options';
import { closedError, lostMessagesError, missedMessagesError, warnOf, withSent } from './errors';
import { unlessInsideHandler } from './handlers';
import type { Applicant } from './handshake';
import { Limits } from './limits';
import type { Link } from './link';
import { Mailbox } from './mailbox';
import { destinationOf, sourceOf } from './memory';
import { NO_BYTES, Operation } from './operation';
import { Session, type SessionOwner } from './session';
import type { Settings } from './settings';
import { createStream } from './stream';
import { isTraced, traceCaller } from './tracing';
import { Refusal } from './wire';

/** What a server gives each of its channels. */
export interface Host {
  readonly server: AnyResource;
  readonly limits: Limits;
  readonly isFull: boolean;
  readonly isShared: boolean;
  /**
   * Resolves with a client's identity, or with a falsy value to refuse the client. The promise
   * never rejects.
   */
  readonly admit: ((applicant: Applicant) => Promise<unknown>) | undefined;
  /** Reports a handler's error. Returns false if the server has no listener for such errors. */
  onHandlerError(error: Error, channel: Channel, method: string | undefined): boolean;
  /** Called before the channel's first request. */
  onReady(channel: Channel): void;
}

/** How a channel gets its connections. A client has no `host`. */
export interface Connector {
  host?: Host;
  reconnect?: { retrier: Retrier; openLink(signal: AbortSignal): Promise<Link> };
}

/**
 * The state that a channel's sessions share. This state exists before the channel, which the first
 * handshake creates.
 */
interface Owner extends SessionOwner {
  channel: Channel;
  identity?: unknown;
}

export function noStats(): api.ChannelStats {
  const sent = { requestsSent: 0, messagesSent: 0, bytesSent: 0 };
  const received = { requestsReceived: 0, messagesReceived: 0, bytesReceived: 0 };
  return { ...sent, ...received, pending: 0, unanswered: 0, unread: 0, reconnects: 0 };
}

/**
 * The part of a channel that outlives each connection: the unread messages, the counts, and the
 * calls that wait for the next connection.
 */
export class Channel extends RefCounted implements api.Channel {
  readonly #settings: Settings;
  readonly #connector: Connector;
  readonly #owner: Owner;
  readonly #waiting = new LinkedList<Operation>();
  readonly #stopReconnecting = new AbortController();
  /**
   * Each live session, with a promise of its end. Besides the latest session, earlier ones may
   * still be finishing their calls to a server that is closing.
   */
  readonly #sessions = new Map<Session, Promise<void>>();
  /** Settles when the channel's last connection has ended. */
  #running!: Promise<void>;
  /** The latest session that has finished its handshake. */
  #session: Session;
  /** Settles when none of the connections so far can deliver another message. */
  #messagesEnded: Promise<unknown> | undefined;
  #lastError: Error | undefined;
  /** Reports messages that were dropped although the channel has not failed. */
  #loss: Error | undefined;
  /** The next `send()` or `flush()` rejects with this error. */
  #untoldLoss: Error | undefined;

  /** Runs the handshake over `link`, and closes the link if the handshake fails. */
  static async open(
    link: Link,
    settings: Settings,
    connector: Connector,
    signal: AbortSignal,
  ): Promise<Channel> {
    const { host } = connector;
    const admit = host?.admit;
    const owner: Owner = {
      ...settings,
      channel: undefined!,
      mailbox: new Mailbox(),
      limits: host?.limits ?? new Limits(settings),
      stats: noStats(),
      gate: host && {
        isFull: host.isFull,
        isShared: host.isShared,
        admit: admit && (async (applicant) => !!(owner.identity = await admit(applicant))),
      },
      onHandlerError(error, method) {
        if (!host?.onHandlerError(error, owner.channel, method)) warnOf('A request handler', error);
      },
      onReady(session) {
        owner.channel ??= new Channel(session, owner, settings, connector);
        owner.channel.#onReady(session);
      },
    };
    await new Session(link, owner).start(settings.timeout, signal);
    return owner.channel;
  }

  private constructor(session: Session, owner: Owner, settings: Settings, connector: Connector) {
    super('channel', connector.host ? [connector.host.server] : []);
    this.#session = session;
    this.#owner = owner;
    this.#settings = settings;
    this.#connector = connector;
  }

  get transport(): 'rdma' | 'tcp' {
    return this.#session.link.transport;
  }

  get device(): string | undefined {
    return this.#session.link.path?.conn.device;
  }

  get fallbackReason(): RdmaError | undefined {
    return this.#session.link.fallbackReason;
  }

  get lastError(): Error | undefined {
    return this.#lastError;
  }

  get identity(): unknown {
    return this.#owner.identity;
  }

  get localAddress(): string {
    return this.#session.link.local.address;
  }

  get localPort(): number {
    return this.#session.link.local.port;
  }

  get remoteAddress(): string {
    return this.#session.link.remote.address;
  }

  get remotePort(): number {
    return this.#session.link.remote.port;
  }

  get maxMessageSize(): number {
    return this.#session.maxMessageSize;
  }

  get state(): api.ChannelState {
    if (!this.isOpen) return this.isClosed ? 'closed' : 'closing';
    if (this.#session.isOpen) return 'connected';
    return this.#connector.reconnect === undefined ? 'closing' : 'reconnecting';
  }

  /** @internal The latest connection. */
  get session(): Session {
    return this.#session;
  }

  request(data: api.Data, given?: api.RequestOptions): Promise<Buffer>;
  request(data: api.Data, given: api.ListRequestOptions): Promise<Buffer[]>;
  request(data: api.Data, given?: api.RequestOptions | api.ListRequestOptions): Promise<unknown> {
    return this.#start('request', data, given as api.RequestOptions);
  }

  send(data: api.Data, given?: api.SendOptions): Promise<void> {
    return this.#start('message', data, given) as Promise<void>;
  }

  flush(given?: api.SendOptions): Promise<void> {
    return this.#start('flush', NO_BYTES, given) as Promise<void>;
  }

  openStream(given?: api.StreamOptions): Duplex {
    const [stream, call] = createStream(given);
    this.submit(call);
    return stream;
  }

  messages(given?: WaitOptions): AsyncIterableIterator<Buffer> {
    return this.#owner.mailbox.iterator(checkSignal(options('options', given, ['signal']).signal));
  }

  [Symbol.asyncIterator](): AsyncIterator<Buffer> {
    return this.messages();
  }

  stats(): api.ChannelStats {
    const { stats, mailbox } = this.#owner;
    let unanswered = 0;
    for (const { responder } of this.#sessions.keys()) unanswered += responder.unanswered;
    return { ...stats, unanswered, unread: mailbox.unread };
  }

  override close(given?: CloseOptions): Promise<void> {
    const hasHandlers = this.stats().unanswered > 0;
    return hasHandlers ? unlessInsideHandler(super.close(given)) : super.close(given);
  }

  override toJSON(): Summary {
    const { state, transport, device } = this;
    const { pending, unanswered, unread } = this.stats();
    const peer = formatHostPort(this.remoteAddress, this.remotePort);
    return { ...super.toJSON(), state, transport, device, peer, pending, unanswered, unread };
  }

  /** @internal Tells the client that it is refused, and ends the channel with `error`. */
  refuse(error: Error): void {
    this.#session.refuse(Refusal.NotAdmitted, error);
  }

  /** @internal */
  submit(operation: Operation): void {
    if (operation.isOver) return;
    const isCall = operation.kind === 'request' || operation.kind === 'stream';
    (operation.stats = this.#owner.stats).pending++;
    if (isCall && isTraced()) traceCaller(this, operation);
    if (operation.isOver) return;
    if (!isCall && this.#untoldLoss !== undefined) this.#tellOfLoss(operation);
    else if (this.#session.isOpen) this.#session.submit(operation);
    else if (this.state === 'reconnecting') operation.waitIn(this.#waiting);
    else operation.fail(closedError(this.failure));
  }

  /**
   * Starts a request, a message or a flush, and reports misuse by rejecting. The options are read
   * first, because their getters may close anything.
   */
  #start(kind: Operation['kind'], data: unknown, given?: api.RequestOptions): Promise<unknown> {
    let into, operation;
    try {
      const checked = options('options', given, kind === 'request' ? REQUEST_KEYS : SEND_KEYS);
      const timeout = duration('timeout', checked.timeout, Infinity);
      const signal = liveSignal(checked.signal);
      const fields = fieldsOf(checked);
      if (checked.into !== undefined) into = destinationOf(checked.into);
      operation = new Operation(kind, sourceOf('data', data), into);
      operation.fields = fields;
      if (given !== undefined) operation.limitBy(signal, timeout);
    } catch (error) {
      if (operation !== undefined) return (operation.fail(error as Error), operation.promise);
      into?.release();
      const isCall = kind === 'request' && error instanceof Error;
      return Promise.reject(isCall ? withSent(error, false) : (error as Error));
    }
    this.submit(operation);
    return operation.promise;
  }

  #onReady(session: Session): void {
    if (session !== this.#session) this.#owner.stats.reconnects++;
    this.#session = session;
    const ended = this.#watch(session).finally(() => this.#sessions.delete(session));
    this.#sessions.set(session, ended);
    this.#running ??= this.#run();
    const earlier = this.#messagesEnded;
    if (earlier === undefined) session.inbox.open();
    else void earlier.then(() => session.isOver || session.inbox.open());
    const last = Promise.race([ended, session.peerDone.promise]);
    this.#messagesEnded = Promise.all([earlier, last]).then(() => {});
    session.link.unref();
    const reason = this.fallbackReason;
    if (reason !== undefined) noteFallback({ channel: this, reason });
    for (const operation of this.#waiting.toArray()) {
      operation.stopWaiting();
      session.submit(operation);
    }
    this.#connector.host?.onReady(this);
  }

  /** Reports how a connection has ended. */
  async #watch(session: Session): Promise<void> {
    const failure = await session.closed;
    this.#lastError = failure ?? this.#lastError;
    this.#loss ??= session.cutOff;
    if (!this.isOpen || this.#connector.reconnect === undefined) return this.noteFailure(failure);
    if (failure !== undefined) this.publishError(failure);
    if (session.lostOutgoing > 0) this.#onLoss(lostMessagesError(session.lostOutgoing, failure));
    if (session.hasLostIncoming) this.#onGap(missedMessagesError(failure));
  }

  async #run(): Promise<void> {
    const { reconnect } = this.#connector;
    for (let session; reconnect !== undefined && session !== this.#session;) {
      session = this.#session;
      await Promise.race([this.#sessions.get(session), session.peerClosing.promise]);
      if (!this.isOpen) break;
      if (!session.isOver) reconnect.retrier.expectReplacement();
      await this.#connectAgain(reconnect);
    }
    await Promise.all(this.#sessions.values());
    this.startClosing(NEVER);
  }

  /**
   * Reconnects until an attempt succeeds or the channel closes. Meanwhile each call waits, until
   * its own signal or timeout.
   */
  async #connectAgain(how: NonNullable<Connector['reconnect']>): Promise<void> {
    const attempt = async (signal: AbortSignal): Promise<void> =>
      new Session(await how.openLink(signal), this.#owner).start(this.#settings.timeout, signal);
    const { signal } = this.#stopReconnecting;
    await how.retrier.run(attempt, signal, (error) => (this.#lastError = error)).catch(() => {});
  }

  protected override async windDown(): Promise<void> {
    const sessions = [...this.#sessions.keys()];
    if (this.#connector.reconnect !== undefined) this.#stopReconnecting.abort();
    if (this.isDestroyed) this.onEarlierDeadline();
    for (const session of sessions) session.close();
    // The calls that wait for a connection have not begun, and no new connection will come for
    // them.
    if (this.#waiting.length > 0) this.noteFailure(closedError());
    for (const operation of this.#waiting.toArray()) operation.flush(this.failure!);
    await this.untilDeadline(this.#running);
    if (sessions.some((session) => !session.isOver && session.isBusy)) {
      this.noteFailure(closeTimeout(this.deadline.timeout));
    }
    for (const session of sessions) session.destroy(this.failure);
    await this.#running;
    this.#owner.mailbox.end(this.failure);
    this.noteFailure(this.#loss);
  }

  protected override onEarlierDeadline(): void {
    if (this.isDestroyed)
      for (const session of this.#sessions.keys()) session.destroy(this.failure);
  }

  /**
   * Reports lost messages. The process warning reaches even a sender that never calls `send()`
   * again.
   */
  #onLoss(error: Error): void {
    this.#loss ??= error;
    this.#untoldLoss = error;
    process.emitWarning(error.message, { code: 'RDMA_MESSAGES_LOST' });
    for (const each of this.#waiting.toArray()) {
      if (each.kind === 'message' || each.kind === 'flush') this.#tellOfLoss(each, error);
    }
  }

  #tellOfLoss(message: Operation, error = this.#untoldLoss!): void {
    this.#untoldLoss = undefined;
    message.flush(error);
  }

  #onGap(error: RdmaError): void {
    this.#loss ??= error;
    this.#owner.mailbox.markGap(error);
  }
}

function closeTimeout(timeout: number): RdmaError {
  const message = `The channel was closed with calls or messages in flight after ${timeout} ms.`;
  return new RdmaError('ERR_RDMA_TIMEOUT', message, { hint: "Raise close()'s timeout." });
}
