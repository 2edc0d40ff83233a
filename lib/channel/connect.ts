import { setTimeout as sleep } from 'node:timers/promises';
import { RdmaError } from '..';
import { integer, options, text } from '../core/arguments';
import { Backoff, checkDelays, type Delays } from '../core/backoff';
import { formatHostPort } from '../core/format';
import { now } from '../core/realm';
import { AbortError, after, liveSignal, onAbort } from '../core/waiting';
import { dial } from '../transport/dial';
import type * as api from './api';
import { Channel, type Connector } from './channel';
import { RefusalError } from './errors';
import { checkSettings, COMMON_KEYS, type Settings } from './settings';

/** No wait would mend these. */
const LASTING_FAILURES = ['ERR_RDMA_NO_DEVICE', 'ERR_RDMA_PROTOCOL', 'ERR_RDMA_ADDRESS'];

class Client implements Connector {
  reconnect: Connector['reconnect'];

  readonly #backoff: Backoff | undefined;
  #connectedAt = 0;

  constructor(
    private readonly host: string,
    private readonly port: number,
    private readonly settings: Settings,
    delays: Delays | undefined,
  ) {
    this.#backoff = delays && new Backoff(delays);
    if (delays !== undefined) this.reconnect = (channel, signal) => this.#retry(channel, signal);
  }

  onReady(): void {
    this.#connectedAt = now();
  }

  /** With `reconnect`, a server that is not up yet is tried again until the timeout. */
  async connect(channel: Channel, signal: AbortSignal | undefined): Promise<void> {
    const { timeout, protocol } = this.settings;
    const stop = new AbortController();
    // RDMA may take all of its time before TCP has its turn.
    const isTimed = this.#backoff !== undefined || protocol.fallback === undefined;
    const cancelTimer = after(timeout * (isTimed ? 1 : 2), () => stop.abort());
    const unwatch = onAbort(signal, () => stop.abort());
    let failure: Error | undefined;
    try {
      for (;;) {
        try {
          return await this.#attempt(channel, stop.signal);
        } catch (error) {
          const mayPass = error instanceof RdmaError && !LASTING_FAILURES.includes(error.code);
          if (error instanceof RefusalError) throw error;
          if (stop.signal.aborted || !mayPass || this.#backoff === undefined) throw error;
          failure = error;
        }
        await sleep(this.#backoff.afterFailure(), undefined, { signal: stop.signal });
      }
    } catch (error) {
      if (signal?.aborted) throw new AbortError(signal);
      throw stop.signal.aborted ? this.#timeoutError(failure) : error;
    } finally {
      cancelTimer();
      unwatch();
    }
  }

  async #attempt(channel: Channel, signal: AbortSignal): Promise<void> {
    const { host, port } = this;
    const link = await dial({ host, port, signal }, this.settings.protocol);
    await Channel.adopt(channel, link, true, signal);
  }

  async #retry(channel: Channel, signal: AbortSignal): Promise<void> {
    const backoff = this.#backoff!;
    let delay = backoff.afterConnection(now() - this.#connectedAt);
    for (; !signal.aborted; delay = backoff.afterFailure()) {
      try {
        await sleep(delay, undefined, { signal, ref: Channel.isReferenced(channel) });
        return await this.#attempt(channel, signal);
      } catch (error) {
        // Calls wait, each until its own signal or timeout.
        if (!signal.aborted) Channel.onReconnectFailed(channel, error as Error);
      }
    }
  }

  #timeoutError(cause: Error | undefined): RdmaError {
    const where = formatHostPort(this.host, this.port);
    const message = `Cannot connect to ${where}: timed out after ${this.settings.timeout} ms.`;
    const hint = cause?.message ?? 'Check that the peer is a node-rdma channel, or raise timeout.';
    return new RdmaError('ERR_RDMA_TIMEOUT', message, { cause, hint });
  }
}

function checkReconnect(reconnect: api.ConnectChannelOptions['reconnect']): Delays | undefined {
  if (reconnect === undefined || reconnect === false) return undefined;
  return checkDelays(
    reconnect === true ? {} : options('reconnect', reconnect, ['minDelay', 'maxDelay']),
  );
}

/** Connects to a server of `listenChannels`. */
export async function connectChannel(
  connectOptions: api.ConnectChannelOptions,
): Promise<api.Channel> {
  const given = options('options', connectOptions, [...COMMON_KEYS, 'reconnect']);
  const host = text('host', given.host);
  const port = integer('port', given.port, 1, 65535);
  const settings = checkSettings(given);
  const client = new Client(host, port, settings, checkReconnect(given.reconnect));
  const channel = new Channel(settings, client);
  await client.connect(channel, liveSignal(given.signal));
  return channel;
}
