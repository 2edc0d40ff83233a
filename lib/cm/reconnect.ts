import { integer, options, wrongType, wrongValue } from '../core/arguments';
import { AsyncQueue } from '../core/async-queue';
import { ignore } from '../core/errors';
import { formatHostPort } from '../core/format';
import { RefCounted } from '../core/ref-counted';
import { checkDelays, type Delays, Retrier } from '../core/retry';
import type { Summary } from '../core/summary';
import { asError } from '../core/thrown';
import { abortable, AbortError, checkSignal, onAbort, type WaitOptions } from '../core/waiting';
import { type LinkedQueuePair, type QueuePairSettings, sharedContext } from '../verbs';
import {
  checkTarget,
  CONNECT_KEYS,
  type ConnectOptions,
  resolveTarget,
  type Target,
} from './connect';
import type { Connection } from './connection';

/** Handshake options are the defaults of each `conn.connect()`. */
export interface ReconnectOptions<T> extends ConnectOptions {
  /** Closes the client when it fires. */
  signal?: AbortSignal;
  /**
   * The first delay between attempts, in milliseconds. The delay doubles after each failure, and
   * after each connection that lasts less than a second. Default 100.
   */
  minDelay?: number;
  /** The longest delay between attempts, in milliseconds. Default 10,000. */
  maxDelay?: number;
  /**
   * After how many failures in a row to try again, or a function that decides. By default the
   * client tries again after every failure, except a `TypeError` or `RangeError`.
   */
  retry?: number | boolean | ((error: Error, failures: number) => boolean);
  /**
   * Prepares each new connection. The function must post the connection's receives, and call
   * `conn.connect()`. `client.get()` resolves with the function's result. `signal` fires when that
   * connection ends.
   */
  setup(conn: Connection, signal: AbortSignal): Promise<T>;
}

export interface ReconnectEvents {
  /** An attempt has failed, and the next follows after `delay` milliseconds. */
  retry: [error: Error, delay: number];
}

/** The client is 'waiting' between attempts. */
export type ReconnectState = 'connecting' | 'connected' | 'waiting' | 'closing' | 'closed';

interface Policy<T> extends Delays {
  retry: (error: Error, failures: number) => boolean;
  setup: ReconnectOptions<T>['setup'];
}

/** Keeps one connection up. Its protection domain outlives each connection. Nothing is replayed. */
export class ReconnectingClient<T> extends RefCounted<ReconnectEvents> {
  readonly #target: Target;
  readonly #policy: Policy<T>;
  readonly #waiters = new AsyncQueue<T>();
  readonly #stop = new AbortController();
  readonly #running: Promise<void>;
  #pd: QueuePairSettings['pd'];
  #lastFailure: Error | undefined;
  #isWaiting = false;
  #connection: Connection | undefined;
  #ready: { value: T } | undefined;

  /** @internal */
  constructor(target: Target, policy: Policy<T>) {
    super('reconnecting client', []);
    const { handshake, settingsFor } = target;
    this.#policy = policy;
    this.#target = {
      ...target,
      rotation: 0,
      handshake: { ...handshake, signal: this.#stop.signal },
      settingsFor: async (request) => this.#withDomain(await settingsFor(request), request.device),
    };
    this.#running = this.#run().catch((thrown) => {
      if (this.isOpen) this.destroy(asError(thrown, 'retry'));
    });
    if (handshake.signal?.aborted) this.destroy(new AbortError(handshake.signal));
    else void this.closed.then(onAbort(handshake.signal, (error) => this.destroy(error)));
  }

  /** 'connecting', 'connected', 'waiting' between attempts, 'closing' or 'closed'. */
  get state(): ReconnectState {
    if (!this.isOpen) return this.isClosed ? 'closed' : 'closing';
    if (this.#ready) return this.#connection!.qp.isOpen ? 'connected' : 'waiting';
    return this.#isWaiting ? 'waiting' : 'connecting';
  }

  /**
   * Why the last attempt failed, or why the last connection ended. A later success does not clear
   * it.
   */
  get lastError(): Error | undefined {
    return this.failure ?? this.#lastFailure;
  }

  /**
   * Resolves with what `setup` returned for the current connection. While there is no connection,
   * the call waits for the next one. If that wait is aborted, the error's `cause` is the client's
   * last failure.
   */
  async get(waitOptions?: WaitOptions): Promise<T> {
    const signal = checkSignal(options('options', waitOptions, ['signal']).signal);
    if (signal?.aborted) throw new AbortError(signal, this.#ready ? undefined : this.#lastFailure);
    if (!this.isOpen) throw this.failure ?? this.closedError();
    if (this.#ready && this.#connection?.qp.isOpen) return this.#ready.value;
    try {
      return (await this.#waiters.next(signal)).value as T;
    } catch (error) {
      throw signal?.aborted ? new AbortError(signal, this.#lastFailure) : error;
    }
  }

  override toJSON(): Summary {
    const peer = formatHostPort(this.#target.host, this.#target.port);
    return {
      state: this.state,
      peer,
      lastError: this.lastError?.message,
      waiting: this.#waiters.takers,
    };
  }

  /** A new domain is needed only if the route moves to another device, or the device was lost. */
  async #withDomain(settings: QueuePairSettings, device: string): Promise<QueuePairSettings> {
    if (settings.pd !== undefined) return settings;
    if (this.#pd?.isOpen && (this.#pd.context.name !== device || this.#pd.isStale())) {
      await this.#pd.close();
    }
    this.assertUsable();
    if (!this.#pd?.isOpen) {
      const context = (settings.sendCq ?? settings.recvCq)?.context ?? sharedContext(device);
      try {
        this.#pd = context.createProtectionDomain();
      } finally {
        void context.closeIfUnused();
      }
    }
    return { ...settings, pd: this.#pd };
  }

  async #run(): Promise<void> {
    const retrier = new Retrier(this.#policy);
    const onFailure = (error: Error, failures: number, delay: number): void => {
      this.#isWaiting = true;
      this.#lastFailure = error;
      // Only `setup` learns that an address is silent or refuses, so the next attempt starts elsewhere.
      this.#target.rotation!++;
      if (!this.#policy.retry(error, failures)) throw error;
      this.emitSafely('retry', error, delay);
    };
    while (this.isOpen) {
      const qp = await retrier.run(() => this.#connect(), this.#stop.signal, onFailure);
      await qp.stopped;
      this.#isWaiting = true;
      if (this.isOpen) this.#lastFailure = qp.failure ?? qp.closedError();
      this.#ready = undefined;
      this.updateHold();
      await qp.closed;
    }
  }

  /** Throws unless `setup` has succeeded. */
  async #connect(): Promise<LinkedQueuePair> {
    this.#isWaiting = false;
    const connection = (this.#connection = await resolveTarget(this.#target));
    const qp = connection.linked;
    const ended = new AbortController();
    void qp.stopped.then(() => ended.abort(qp.closedError()));
    try {
      this.assertUsable();
      if (!this.isReferenced) connection.unref();
      const setup = new Promise<T>((resolve) =>
        resolve(this.#policy.setup(connection, ended.signal)),
      );
      // Raced, so that a setup that ignores its signal cannot hold up the next attempt.
      const value = await abortable(setup, ended.signal).catch((thrown) => {
        throw ended.signal.aborted ? (qp.failure ?? qp.closedError()) : asError(thrown, 'setup');
      });
      if (connection.state === 'resolved') throw wrongValue('setup must call conn.connect().');
      if (!qp.isOpen) throw qp.closedError();
      this.#ready = { value };
      super.updateHold(false); // The connection decides, which `setup` may have unreferenced.
      while (this.#waiters.takers > 0) this.#waiters.push(value);
      return qp;
    } catch (error) {
      // A close that is under way keeps its own deadline.
      await (qp.isOpen ? qp.close() : qp.closed);
      throw error;
    }
  }

  /** @internal */
  protected override updateHold(): void {
    super.updateHold(this.isReferenced && this.#ready === undefined);
    if (this.isReferenced) this.#connection?.ref();
    else this.#connection?.unref();
  }

  /** @internal */
  protected override async windDown(): Promise<void> {
    const live = this.#ready && this.#connection?.qp.isOpen ? this.#connection : undefined;
    this.#waiters.end(this.failure ?? this.closedError());
    this.onEarlierDeadline();
    this.#stop.abort();
    await this.#running.catch(ignore);
    await this.#pd?.closed;
    this.noteFailure(await live?.closed);
  }

  /** @internal */
  protected override onEarlierDeadline(): void {
    if (this.isDestroyed) this.#connection?.destroy(this.failure);
    this.#connection?.qp.startClosing(this.deadline);
    this.#pd?.startClosing(this.deadline);
  }
}

function checkRetry(retry: ReconnectOptions<unknown>['retry'] = true): Policy<unknown>['retry'] {
  if (typeof retry === 'function') return retry;
  const limit =
    retry === true || retry === Infinity
      ? Infinity
      : integer('retry', retry === false ? 0 : retry, 0, Number.MAX_SAFE_INTEGER);
  return (error, failures) =>
    failures <= limit && error.name !== 'TypeError' && error.name !== 'RangeError';
}

/**
 * Creates a client that keeps one connection to a server. The client starts connecting at once, and
 * connects again whenever its connection ends, until you close the client.
 */
export function reconnect<T>(reconnectOptions: ReconnectOptions<T>): ReconnectingClient<T> {
  const given = options('options', reconnectOptions, [
    ...CONNECT_KEYS,
    ...(['minDelay', 'maxDelay', 'retry', 'setup'] as const),
  ]);
  const target = checkTarget(given);
  const { setup } = given;
  if (typeof setup !== 'function') throw wrongType('setup', 'a function', setup);
  return new ReconnectingClient(target, {
    ...checkDelays(given),
    retry: checkRetry(given.retry),
    setup,
  });
}
