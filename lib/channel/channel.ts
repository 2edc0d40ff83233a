import { type CloseOptions, RdmaError, type WaitOptions } from '..';
import { duration, options, wrongType } from '../core/arguments';
import { noteFallback } from '../core/diagnostics';
import { formatHostPort } from '../core/format';
import { LinkedList } from '../core/linked-list';
import { errorField, inspectAsJson, type Summary } from '../core/summary';
import { isError } from '../core/thrown';
import { after, checkSignal, Deferred, liveSignal, onAbort } from '../core/waiting';
import type * as api from './api';
import { closeWithin } from './closing';
import { closedError, lostMessagesError, missedMessagesError, warnOf } from './errors';
import { Inbox } from './inbox';
import type { Link } from './link';
import { destinationOf, sourceOf } from './memory';
import { Operation } from './operation';
import { Session, type SessionOwner } from './session';
import type { Settings } from './settings';

const SEND_KEYS = ['signal', 'timeout'] as const;
const REQUEST_KEYS = [...SEND_KEYS, 'into'] as const;

/** How a channel gets its connections. */
export interface Connector {
  /** Gives a client's identity, or something falsy to refuse it. It never rejects. */
  admit?(signal: AbortSignal): Promise<unknown>;
  /** False if nothing listens. */
  onHandlerError?(error: Error, channel: Channel): boolean;
  /** Called as each becomes ready, before its first request. */
  onReady?(channel: Channel): void;
  /** Resolves once `adopt` has succeeded again. It tries until `signal` fires. */
  reconnect?(channel: Channel, signal: AbortSignal): Promise<void>;
}

/** What outlives a connection: the unread messages, the counts, and the calls that wait for the next. */
export class Channel implements api.Channel {
  readonly #settings: Settings;
  readonly #connector: Connector;
  readonly #owner: SessionOwner;
  readonly #waiting = new LinkedList<Operation>();
  readonly #closed = new Deferred<Error | undefined>();
  readonly #stopReconnecting = new AbortController();
  /** The latest that was ready. */
  #session!: Session;
  #phase: 'open' | 'closing' | 'closed' = 'open';
  #failure: Error | undefined;
  #isReferenced = true;
  #lastError: Error | undefined;
  /** Messages that were dropped, though the channel has not failed. */
  #loss: Error | undefined;
  /** The next `send()` rejects with this. */
  #untoldLoss: Error | undefined;
  #identity: unknown;

  static {
    inspectAsJson(this);
  }

  constructor(settings: Settings, connector: Connector) {
    const { maxMessageSize, onRequest, scope } = settings;
    const sent = { requestsSent: 0, messagesSent: 0, bytesSent: 0 };
    const received = { requestsReceived: 0, messagesReceived: 0, bytesReceived: 0 };
    this.#settings = settings;
    this.#connector = connector;
    this.#owner = {
      channel: this,
      maxMessageSize,
      onRequest,
      scope,
      inbox: new Inbox(),
      stats: { ...sent, ...received, pending: 0, unanswered: 0, unread: 0, reconnects: 0 },
      admit:
        connector.admit && (async (signal) => !!(this.#identity = await connector.admit!(signal))),
      onHandlerError: (error) => {
        if (!connector.onHandlerError?.(error, this)) warnOf('A request handler', error);
      },
      onReady: (session) => this.#onReady(session),
    };
  }

  /** Greets the peer over a new link. If that fails, the link is closed and the channel unchanged. */
  static async adopt(
    channel: Channel,
    link: Link,
    isClient: boolean,
    signal: AbortSignal,
  ): Promise<void> {
    const { timeout } = channel.#settings;
    const session = new Session(link, channel.#owner, isClient);
    const giveUp = (error: Error): unknown => session.isReady || session.destroy(error);
    const cancelTimer = after(timeout, () =>
      giveUp((session.isAwaitingAdmission ? noDecision : noGreeting)(timeout)),
    );
    const unwatch = onAbort(signal, giveUp);
    if (signal.aborted) giveUp(closedError());
    try {
      await session.start();
    } catch (error) {
      await session.closed;
      throw error;
    } finally {
      cancelTimer();
      unwatch();
    }
  }

  /** The deadline of a close has passed. */
  static expire(channel: Channel, timeout: number): void {
    channel.destroy(channel.#session.isBusy ? closeTimeout(timeout) : undefined);
  }

  static onReconnectFailed(channel: Channel, error: Error): void {
    channel.#lastError = error;
  }

  /** For a client's timers, which keep the process alive only if the channel does. */
  static isReferenced(channel: Channel): boolean {
    return channel.#isReferenced;
  }

  get transport(): 'rdma' | 'tcp' {
    return this.#session.link.transport;
  }

  get fallbackReason(): RdmaError | undefined {
    return this.#session.link.fallbackReason;
  }

  get lastError(): Error | undefined {
    return this.#lastError;
  }

  get identity(): unknown {
    return this.#identity;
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
    if (this.#phase !== 'open') return this.#phase;
    if (this.#session.isOpen) return 'connected';
    return this.#connector.reconnect === undefined ? 'closing' : 'reconnecting';
  }

  get closed(): Promise<Error | undefined> {
    return this.#closed.promise;
  }

  request(data: api.Data, given?: api.RequestOptions): Promise<Buffer> {
    return this.#start('request', data, given) as Promise<Buffer>;
  }

  send(data: api.Data, given?: api.SendOptions): Promise<void> {
    return this.#start('message', data, given) as Promise<void>;
  }

  messages(given?: WaitOptions): AsyncIterableIterator<Buffer> {
    return this.#owner.inbox.iterator(checkSignal(options('options', given, ['signal']).signal));
  }

  [Symbol.asyncIterator](): AsyncIterator<Buffer> {
    return this.messages();
  }

  stats(): api.ChannelStats {
    const { stats, inbox } = this.#owner;
    return { ...stats, unanswered: this.#session.unanswered, unread: inbox.unread };
  }

  close(given?: CloseOptions): Promise<void> {
    const begin = (): void => {
      this.#stopAccepting();
      this.#session.close();
    };
    return closeWithin(this, given, begin, (timeout) => Channel.expire(this, timeout));
  }

  destroy(error?: Error): void {
    if (error !== undefined && !isError(error)) throw wrongType('error', 'an Error', error);
    if (this.#phase === 'closed') return;
    if (!this.#session.isOver || this.#phase === 'open') this.#failure ??= error;
    this.#stopAccepting();
    this.#session.destroy(error);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  ref(): this {
    return this.#setRef(true);
  }

  unref(): this {
    return this.#setRef(false);
  }

  toJSON(): Summary {
    const { state, transport } = this;
    const { pending, unanswered, unread } = this.stats();
    const peer = formatHostPort(this.remoteAddress, this.remotePort);
    return { state, ...errorField(this.#failure), transport, peer, pending, unanswered, unread };
  }

  #setRef(referenced: boolean): this {
    this.#isReferenced = referenced;
    this.#session.link.setRef(referenced);
    return this;
  }

  /** Misuse rejects. The options come first, since their getters may close anything. */
  #start(kind: Operation['kind'], data: unknown, given?: api.RequestOptions): Promise<unknown> {
    let into, operation;
    try {
      const checked = options('options', given, kind === 'request' ? REQUEST_KEYS : SEND_KEYS);
      const timeout = duration('timeout', checked.timeout, Infinity);
      const signal = liveSignal(checked.signal);
      if (checked.into !== undefined) into = destinationOf(checked.into);
      operation = new Operation(kind, sourceOf('data', data), into, this.#owner.stats);
      if (given !== undefined) operation.limitBy(signal, timeout);
    } catch (error) {
      into?.slice?.release();
      if (operation === undefined) return Promise.reject(error as Error);
      operation.fail(error as Error);
      return operation.promise;
    }
    if (kind === 'message' && this.#untoldLoss !== undefined) this.#tellOfLoss(operation);
    else if (this.#session.isOpen) this.#session.submit(operation);
    else if (this.state === 'reconnecting') operation.waitIn(this.#waiting);
    else operation.fail(closedError(this.#failure));
    return operation.promise;
  }

  #onReady(session: Session): void {
    const isFirst = this.#session === undefined;
    this.#session = session;
    if (isFirst) void this.#run();
    else this.#owner.stats.reconnects++;
    session.link.setRef(this.#isReferenced);
    const reason = this.fallbackReason;
    if (reason !== undefined) noteFallback({ channel: this, reason });
    for (const operation of this.#waiting.toArray()) {
      operation.stopWaiting();
      session.submit(operation);
    }
    this.#connector.onReady?.(this);
  }

  /** Calls that wait for a connection have not begun, and no new one will come for them. */
  #stopAccepting(): void {
    if (this.#phase !== 'open') return;
    this.#phase = 'closing';
    this.#stopReconnecting.abort();
    const error = this.#failure ?? closedError();
    if (this.#waiting.length > 0) this.#failure = error;
    for (const operation of this.#waiting.toArray()) operation.flush(error);
  }

  async #run(): Promise<void> {
    for (let session; session !== this.#session;) {
      session = this.#session;
      const failure = await session.closed;
      this.#lastError = failure ?? this.#lastError;
      this.#loss ??= session.cutOff;
      if (this.#phase === 'open' && this.#connector.reconnect !== undefined) {
        if (session.hasLostOutgoing) this.#onLoss(lostMessagesError(failure));
        if (session.hasLostIncoming) this.#onGap(missedMessagesError(failure));
        await this.#connector.reconnect(this, this.#stopReconnecting.signal);
      } else {
        this.#failure ??= failure;
      }
    }
    this.#stopAccepting();
    this.#phase = 'closed';
    this.#owner.inbox.end(this.#failure);
    this.#closed.resolve(this.#failure ?? this.#loss);
  }

  /** A sender that awaits nothing more still gets the warning. */
  #onLoss(error: Error): void {
    this.#loss ??= error;
    this.#untoldLoss = error;
    process.emitWarning(error.message, { code: 'RDMA_MESSAGES_LOST' });
    for (const each of this.#waiting.toArray()) {
      if (each.kind === 'message') this.#tellOfLoss(each, error);
    }
  }

  #tellOfLoss(message: Operation, error = this.#untoldLoss!): void {
    this.#untoldLoss = undefined;
    message.flush(error);
  }

  #onGap(error: RdmaError): void {
    this.#loss ??= error;
    this.#owner.inbox.markGap(error);
  }
}

function noGreeting(timeout: number): RdmaError {
  return new RdmaError('ERR_RDMA_TIMEOUT', `The peer sent no greeting within ${timeout} ms.`, {
    hint: 'Check that it is a node-rdma channel, or raise timeout.',
  });
}

function noDecision(timeout: number): RdmaError {
  return new RdmaError('ERR_RDMA_TIMEOUT', `admit had not decided after ${timeout} ms.`, {
    hint: "Decide sooner, or raise the server's timeout.",
  });
}

function closeTimeout(timeout: number): RdmaError {
  const message = `The channel was closed with calls or messages in flight after ${timeout} ms.`;
  return new RdmaError('ERR_RDMA_TIMEOUT', message, { hint: "Raise close()'s timeout." });
}
