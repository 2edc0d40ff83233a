import { RdmaError, type WaitOptions } from '..';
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
import { closedError, lostMessagesError, missedMessagesError, warnOf } from './errors';
import { greet } from './greeting';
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
  /** The channel's parent, unless it is a client. */
  server?: AnyResource;
  /** Gives a client's identity, or something falsy to refuse it. It never rejects. */
  admit?(signal: AbortSignal): Promise<unknown>;
  /** False if nothing listens. */
  onHandlerError?(error: Error, channel: Channel): boolean;
  /** Called as each becomes ready, before its first request. */
  onReady?(channel: Channel): void;
  reconnect?: { retrier: Retrier; openLink(signal: AbortSignal): Promise<Link> };
}

/** What a channel's sessions share. It exists before the channel, which the first handshake creates. */
interface Owner extends SessionOwner {
  channel: Channel;
  identity?: unknown;
}

/** What outlives a connection: the unread messages, the counts, and the calls that wait for the next. */
export class Channel extends RefCounted implements api.Channel {
  readonly #settings: Settings;
  readonly #connector: Connector;
  readonly #owner: Owner;
  readonly #waiting = new LinkedList<Operation>();
  readonly #stopReconnecting = new AbortController();
  /** Settles when its last connection has ended. */
  readonly #running: Promise<void>;
  /** The latest that was ready. */
  #session: Session;
  #lastError: Error | undefined;
  /** Messages that were dropped, though the channel has not failed. */
  #loss: Error | undefined;
  /** The next `send()` rejects with this. */
  #untoldLoss: Error | undefined;

  /** Greets the peer over `link`, which is closed if that fails. */
  static async open(
    link: Link,
    settings: Settings,
    connector: Connector,
    signal: AbortSignal,
  ): Promise<Channel> {
    const { maxMessageSize, onRequest, scope, timeout } = settings;
    const sent = { requestsSent: 0, messagesSent: 0, bytesSent: 0 };
    const received = { requestsReceived: 0, messagesReceived: 0, bytesReceived: 0 };
    const owner: Owner = {
      channel: undefined!,
      maxMessageSize,
      onRequest,
      scope,
      inbox: new Inbox(),
      stats: { ...sent, ...received, pending: 0, unanswered: 0, unread: 0, reconnects: 0 },
      admit:
        connector.admit && (async (signal) => !!(owner.identity = await connector.admit!(signal))),
      onHandlerError(error) {
        if (!connector.onHandlerError?.(error, owner.channel)) warnOf('A request handler', error);
      },
      onReady(session) {
        owner.channel ??= new Channel(session, owner, settings, connector);
        owner.channel.#onReady(session);
      },
    };
    await greet(new Session(link, owner, connector.server === undefined), timeout, signal);
    return owner.channel;
  }

  private constructor(session: Session, owner: Owner, settings: Settings, connector: Connector) {
    super('channel', connector.server ? [connector.server] : []);
    this.#session = session;
    this.#owner = owner;
    this.#settings = settings;
    this.#connector = connector;
    this.#running = this.#run();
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
    return this.#owner.identity;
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

  override toJSON(): Summary {
    const { state, transport } = this;
    const { pending, unanswered, unread } = this.stats();
    const peer = formatHostPort(this.remoteAddress, this.remotePort);
    return { ...super.toJSON(), state, transport, peer, pending, unanswered, unread };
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
    else operation.fail(closedError(this.failure));
    return operation.promise;
  }

  #onReady(session: Session): void {
    if (session !== this.#session) this.#owner.stats.reconnects++;
    this.#session = session;
    session.link.unref();
    const reason = this.fallbackReason;
    if (reason !== undefined) noteFallback({ channel: this, reason });
    for (const operation of this.#waiting.toArray()) {
      operation.stopWaiting();
      session.submit(operation);
    }
    this.#connector.onReady?.(this);
  }

  async #run(): Promise<void> {
    const { reconnect } = this.#connector;
    for (let session; session !== this.#session;) {
      session = this.#session;
      const failure = await session.closed;
      this.#lastError = failure ?? this.#lastError;
      this.#loss ??= session.cutOff;
      if (!this.isOpen || reconnect === undefined) {
        this.noteFailure(failure);
        break;
      }
      if (failure !== undefined) this.publishError(failure);
      if (session.hasLostOutgoing) this.#onLoss(lostMessagesError(failure));
      if (session.hasLostIncoming) this.#onGap(missedMessagesError(failure));
      await this.#connectAgain(reconnect);
    }
    this.startClosing(NEVER);
  }

  /** Calls wait meanwhile, each until its own signal or timeout. Only a close ends the attempts. */
  async #connectAgain(how: NonNullable<Connector['reconnect']>): Promise<void> {
    const attempt = async (signal: AbortSignal): Promise<void> => {
      const session = new Session(await how.openLink(signal), this.#owner, true);
      await greet(session, this.#settings.timeout, signal);
    };
    const { signal } = this.#stopReconnecting;
    await how.retrier.run(attempt, signal, (error) => (this.#lastError = error)).catch(() => {});
  }

  protected override async windDown(): Promise<void> {
    const session = this.#session;
    if (this.#connector.reconnect !== undefined) this.#stopReconnecting.abort();
    if (this.isDestroyed) session.destroy(this.failure);
    else session.close();
    // Calls that wait for a connection have not begun, and no new one will come for them.
    if (this.#waiting.length > 0) this.noteFailure(closedError());
    for (const operation of this.#waiting.toArray()) operation.flush(this.failure!);
    await this.untilDeadline(this.#running);
    if (!session.isOver && session.isBusy) this.noteFailure(closeTimeout(this.deadline.timeout));
    session.destroy(this.failure);
    await this.#running;
    this.#owner.inbox.end(this.failure);
    this.noteFailure(this.#loss);
  }

  protected override onEarlierDeadline(): void {
    if (this.isDestroyed) this.#session.destroy(this.failure);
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

function closeTimeout(timeout: number): RdmaError {
  const message = `The channel was closed with calls or messages in flight after ${timeout} ms.`;
  return new RdmaError('ERR_RDMA_TIMEOUT', message, { hint: "Raise close()'s timeout." });
}
