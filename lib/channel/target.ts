import { type Delays, Retrier } from '../core/retry';
import { type Deadline, NEVER } from '../core/waiting';
import type * as api from './api';
import type { Channel } from './channel';
import { connectTo } from './connect';
import type { Operation } from './operation';
import type { Settings } from './settings';

export interface TargetOwner {
  readonly settings: Settings;
  readonly delays: Delays;
  /** Called when a target has connected, or has failed to connect. */
  onTargetChanged(): void;
}

/** One server of a balancer. The target keeps reconnecting, and waits longer after each failure. */
export class Target {
  /**
   * Settles when the target has been retired and its channels have closed, with an error about any
   * work that closing cut off.
   */
  readonly ended: Promise<Error | undefined>;
  /** Why the latest attempt to connect has failed. A successful attempt clears this. */
  connectError: Error | undefined;
  lastChosen = 0;

  readonly #where: api.Target;
  readonly #stop = new AbortController();
  /**
   * The latest channel, and earlier ones that are finishing their calls to a server which is
   * closing.
   */
  readonly #channels = new Set<Channel>();
  #channel: Channel | undefined;
  #lastError: Error | undefined;
  #cutOff: Error | undefined;
  #bytesAsCalls = 0;
  #calls = 0;

  constructor(where: api.Target, owner: TargetOwner) {
    this.#where = where;
    this.ended = this.#run(owner);
  }

  get isConnected(): boolean {
    return this.#channel?.state === 'connected';
  }

  /** Calls that timed out count until they are answered, so that a server which hangs gets fewer. */
  get work(): number {
    return this.#channel!.session.caller.unanswered + this.#bytesAsCalls;
  }

  submit(call: Operation, weight: number): Promise<unknown> {
    const bytesAsCalls = Math.floor(weight);
    this.#calls++;
    this.#bytesAsCalls += bytesAsCalls;
    this.#channel!.submit(call);
    return call.promise.finally(() => (this.#bytesAsCalls -= bytesAsCalls));
  }

  stats(): api.TargetStats {
    let pending = 0;
    for (const channel of this.#channels) pending += channel.stats().pending;
    const waits = this.#lastError === undefined ? 'connecting' : 'resting';
    const state = this.isConnected ? 'connected' : waits;
    return { ...this.#where, state, pending, calls: this.#calls, lastError: this.#lastError };
  }

  /** Stops reconnecting, and lets the target's calls finish until `deadline`. */
  retire(deadline: Deadline = NEVER): void {
    this.#stop.abort();
    for (const channel of this.#channels) channel.startClosing(deadline);
  }

  destroy(error: Error | undefined): void {
    this.#stop.abort();
    for (const channel of this.#channels) channel.destroy(error);
  }

  async #run(owner: TargetOwner): Promise<Error | undefined> {
    const { signal } = this.#stop;
    const retrier = new Retrier(owner.delays);
    const attempt = (): Promise<Channel> => connectTo(this.#where, owner.settings, signal);
    const onFailure = (error: Error): void => {
      this.#lastError = this.connectError = error;
      owner.onTargetChanged();
    };
    while (!signal.aborted) {
      const channel = await retrier.run(attempt, signal, onFailure).catch(() => undefined);
      if (channel === undefined) break;
      this.#adopt(channel);
      if (signal.aborted) channel.startClosing(NEVER);
      owner.onTargetChanged();
      const { session } = channel;
      await Promise.race([session.closed, session.peerClosing.promise]);
      if (!session.isOver) retrier.expectReplacement();
    }
    await Promise.all([...this.#channels].map(({ closed }) => closed));
    return this.#cutOff;
  }

  #adopt(channel: Channel): void {
    this.#channel = channel.unref(); // The balancer keeps the process alive instead.
    this.connectError = undefined;
    this.#channels.add(channel);
    void channel.closed.then((failure) => {
      this.#channels.delete(channel);
      this.#lastError = failure ?? this.#lastError;
      if (this.#stop.signal.aborted) this.#cutOff ??= failure;
    });
  }
}
