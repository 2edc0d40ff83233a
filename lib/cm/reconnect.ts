import { setTimeout as sleep } from 'node:timers/promises';
import {
  integer,
  optionalInteger,
  options,
  outOfRange,
  wrongType,
  wrongValue,
} from '../core/arguments';
import { ignore } from '../core/errors';
import { Resource } from '../core/resource';
import {
  abortable,
  AbortError,
  onAbort,
  signalOf,
  Waiters,
  type WaitOptions,
} from '../core/waiting';
import { sharedContext } from '../verbs/context';
import type { ProtectionDomain } from '../verbs/protection-domain';
import type { QueuePairSettings } from '../verbs/queue-pair-options';
import {
  checkTarget,
  CONNECT_KEYS,
  type ConnectOptions,
  resolveTarget,
  type Target,
} from './connect';
import type { Connection } from './connection';

/** Handshake options are the defaults of each `conn.connect()`. `signal` closes the client. */
export interface ReconnectOptions<T> extends ConnectOptions {
  /** The first delay in milliseconds. It doubles with each failure. Default 100. */
  minDelay?: number;
  /** Default 10,000. */
  maxDelay?: number;
  /**
   * How many failures in a row to retry after, or a function that decides. By default everything
   * is retried for ever, except a TypeError or RangeError.
   */
  retry?: number | boolean | ((error: Error, failures: number) => boolean);
  /**
   * Gets each resolved connection, posts its receives and calls `conn.connect()`. Its result is
   * what `get()` gives. `signal` fires when that connection ends.
   */
  setup(conn: Connection, signal: AbortSignal): Promise<T>;
}

export interface ReconnectEvents {
  /** An attempt has failed, and the next follows after `delay` milliseconds. */
  retry: [error: Error, delay: number];
}

interface Policy<T> {
  minDelay: number;
  maxDelay: number;
  retry: (error: Error, failures: number) => boolean;
  setup: ReconnectOptions<T>['setup'];
}

/** Keeps one connection up. Its protection domain outlives each connection. Nothing is replayed. */
export class ReconnectingClient<T> extends Resource<ReconnectEvents> {
  readonly #target: Target;
  readonly #policy: Policy<T>;
  readonly #waiters = new Waiters<T>();
  readonly #stop = new AbortController();
  readonly #running: Promise<void>;
  #pd: ProtectionDomain | undefined;
  #connection: Connection | undefined;
  #ready: { value: T } | undefined;

  /** @internal */
  constructor(target: Target, policy: Policy<T>) {
    super('reconnecting client', []);
    const { handshake, settingsFor } = target;
    this.#policy = policy;
    this.#target = {
      ...target,
      handshake: { ...handshake, signal: this.#stop.signal },
      settingsFor: async (request) => this.#withDomain(await settingsFor(request), request.device),
    };
    this.#running = this.#run().catch((error: Error) => {
      if (this.isOpen) this.destroy(error);
    });
    if (handshake.signal?.aborted) this.destroy(new AbortError(handshake.signal));
    else void this.closed.then(onAbort(handshake.signal, (error) => this.destroy(error)));
  }

  /** What `setup` returned for the live connection. While there is none, it waits for the next. */
  async get(waitOptions?: WaitOptions): Promise<T> {
    const signal = signalOf(waitOptions);
    if (!this.isOpen) throw this.failure ?? this.closedError();
    // A queue pair stops accepting at its first flushed completion, well before it has closed.
    if (this.#ready && this.#connection?.qp.sends.accepting) return this.#ready.value;
    return this.#waiters.wait(signal);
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
    const { minDelay, maxDelay, retry } = this.#policy;
    for (let failures = 0; this.isOpen;) {
      let failure: Error | undefined;
      try {
        await this.#serveOneConnection();
        failures = 0;
      } catch (error) {
        failure = error as Error;
        if (!this.isOpen || !retry(failure, ++failures)) throw failure;
      }
      // Jitter keeps the clients of a restarted server from all returning at once.
      const ceiling = Math.min(minDelay * 2 ** Math.min(Math.max(failures - 1, 0), 32), maxDelay);
      const delay = Math.ceil(ceiling * (0.5 + Math.random() / 2));
      if (failure !== undefined) this.announce('retry', failure, delay);
      await sleep(delay, undefined, { signal: this.#stop.signal });
    }
  }

  /** Throws unless `setup` succeeded. Returns when the connection has ended. */
  async #serveOneConnection(): Promise<void> {
    const connection = (this.#connection = await resolveTarget(this.#target));
    const ended = new AbortController();
    void connection.qp.shutdown.halted.then(() => ended.abort(connection.qp.closedError()));
    try {
      this.assertUsable();
      // Raced, so that a setup that ignores its signal cannot hold up the next attempt.
      const value = await abortable(
        Promise.resolve(this.#policy.setup(connection, ended.signal)),
        ended.signal,
      ).catch((error: Error) => {
        throw ended.signal.aborted ? (connection.qp.failure ?? connection.qp.closedError()) : error;
      });
      if (connection.state === 'resolved') throw wrongValue('setup must call conn.connect().');
      if (!connection.qp.isOpen) throw connection.qp.closedError();
      this.#ready = { value };
      this.#waiters.giveAll(value);
      await connection.closed;
    } finally {
      this.#ready = undefined;
      await connection.close();
    }
  }

  /** @internal */
  protected override async windDown(timeout: number): Promise<void> {
    this.#waiters.rejectAll(this.failure ?? this.closedError());
    this.#connection?.qp.startClosing(timeout);
    this.#pd?.startClosing(timeout);
    this.#stop.abort();
    await this.#running.catch(ignore);
    await this.#pd?.closed;
  }

  /** @internal */
  protected override hurry(): void {
    this.#connection?.destroy(this.failure);
  }
}

function checkRetry(retry: ReconnectOptions<unknown>['retry'] = true): Policy<unknown>['retry'] {
  if (typeof retry === 'function') return retry;
  const limit =
    retry === true || retry === Infinity
      ? Infinity
      : integer('retry', retry === false ? 0 : retry, 0, Number.MAX_SAFE_INTEGER);
  return (error, failures) =>
    failures <= limit && error?.name !== 'TypeError' && error?.name !== 'RangeError';
}

/** Starts connecting at once, and again whenever the connection ends, until it is closed. */
export function reconnect<T>(reconnectOptions: ReconnectOptions<T>): ReconnectingClient<T> {
  const given = options('options', reconnectOptions, [
    ...CONNECT_KEYS,
    ...(['minDelay', 'maxDelay', 'retry', 'setup'] as const),
  ]);
  const target = checkTarget(given);
  const { setup } = given;
  if (typeof setup !== 'function') throw wrongType('setup', 'a function', setup);
  const wantedMin = optionalInteger('minDelay', given.minDelay, 0, 2 ** 31 - 1);
  const wantedMax = optionalInteger('maxDelay', given.maxDelay, 0, 2 ** 31 - 1);
  const minDelay = wantedMin ?? Math.min(100, wantedMax ?? Infinity);
  const maxDelay = wantedMax ?? Math.max(10_000, minDelay);
  if (minDelay > maxDelay) {
    throw outOfRange(`minDelay is ${minDelay}, which is more than the maxDelay of ${maxDelay}.`);
  }
  return new ReconnectingClient(target, {
    minDelay: Math.max(minDelay, 1),
    maxDelay,
    retry: checkRetry(given.retry),
    setup,
  });
}
