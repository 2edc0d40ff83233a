/** Spreads calls over several servers, or over several NICs to one. */
import type { Duplex } from 'node:stream';
import { RdmaError } from '..';
import { duration, flag, options, outOfRange, wrongType } from '../core/arguments';
import { LinkedList } from '../core/linked-list';
import { now } from '../core/realm';
import { RefCounted } from '../core/ref-counted';
import { checkDelays, type Delays } from '../core/retry';
import type { Summary } from '../core/summary';
import { after, liveSignal } from '../core/waiting';
import type * as api from './api';
import { fieldsOf, REQUEST_KEYS } from './call-options';
import { checkTarget, mayPass, TARGET_KEYS } from './connect';
import { closedError, withSent } from './errors';
import { destinationOf, Memory, sourceOf } from './memory';
import { Operation, type OperationOwner } from './operation';
import { checkSettings, CLIENT_KEYS, type Settings } from './settings';
import { createStream } from './stream';
import { Target, type TargetOwner } from './target';

const MAX_TARGETS = 1024;
/**
 * Limits the attempts of an idempotent call, so that a call which crashes servers cannot crash them
 * all.
 */
const MAX_SENDS = 3;
/** In a target's work, a call counts once more for each 64 KiB that it sends or can receive. */
const BYTES_PER_CALL = 64 << 10;

/** What the balancer keeps of a call between its attempts. */
interface Job {
  readonly isIdempotent: boolean;
  sends: number;
  attempt: Operation | undefined;
  abortError?: Error;
  /** Cancels the timer that limits the call's wait for a target. */
  stopWaiting: (() => void) | undefined;
}

/** @internal */
export class Balancer extends RefCounted implements api.Balancer, OperationOwner, TargetOwner {
  readonly settings: Settings;
  readonly delays: Delays;

  #targets = new Map<string, Target>();
  /** Every target, including the removed ones that are still finishing their calls. */
  readonly #running = new Set<Target>();
  readonly #waiting = new LinkedList<Operation>();
  readonly #jobs = new Map<Operation, Job>();
  #next = 0;
  #repeats = 0;

  constructor(given: api.BalancerOptions) {
    const keys = [...CLIENT_KEYS, 'targets', 'reconnect'] as const;
    const { targets, reconnect, ...checked } = options('options', given, keys);
    const settings = checkSettings(checked);
    const delays = checkDelays(
      options('reconnect', reconnect === true ? {} : reconnect, ['minDelay', 'maxDelay']),
    );
    const list = checkTargets(targets);
    super('balancer', []);
    this.settings = settings;
    this.delays = delays;
    this.setTargets(list);
  }

  request(data: api.Data, given?: api.BalancedOptions & api.RequestOptions): Promise<Buffer>;
  request(data: api.Data, given: api.BalancedOptions & api.ListRequestOptions): Promise<Buffer[]>;
  request(data: api.Data, given?: object): Promise<unknown> {
    let into;
    try {
      const all = given as api.BalancedOptions & api.RequestOptions;
      const checked = options('options', all, [...REQUEST_KEYS, 'idempotent']);
      const timeout = duration('timeout', checked.timeout, Infinity);
      const signal = liveSignal(checked.signal);
      const isIdempotent = flag('idempotent', checked.idempotent);
      const fields = fieldsOf(checked);
      if (checked.into !== undefined) into = destinationOf(checked.into);
      const call = new Operation('request', sourceOf('data', data), into);
      call.fields = fields;
      call.copySource();
      call.limitBy(signal, timeout);
      this.#submit(call, isIdempotent);
      return call.promise;
    } catch (error) {
      into?.release();
      return Promise.reject(error instanceof Error ? withSent(error, false) : (error as Error));
    }
  }

  openStream(given?: api.StreamOptions): Duplex {
    const [stream, call] = createStream(given);
    if (!call.isOver) this.#submit(call, false);
    return stream;
  }

  setTargets(given: readonly api.Target[]): void {
    const list = checkTargets(given);
    if (!this.isOpen) throw this.closedError();
    const earlier = this.#targets;
    this.#targets = new Map();
    for (const where of list) {
      const key = JSON.stringify(where);
      if (!this.#targets.has(key)) this.#targets.set(key, earlier.get(key) ?? this.#add(where));
    }
    for (const [key, target] of earlier) if (!this.#targets.has(key)) target.retire();
    this.onTargetChanged();
  }

  stats(): api.BalancerStats {
    const targets = [...this.#targets.values()].map((target) => target.stats());
    return {
      pending: this.#jobs.size,
      waiting: this.#waiting.length,
      repeats: this.#repeats,
      targets,
    };
  }

  override toJSON(): Summary {
    const { pending, waiting, targets } = this.stats();
    const connected = targets.filter(({ state }) => state === 'connected').length;
    return { ...super.toJSON(), targets: targets.length, connected, pending, waiting };
  }

  abort(call: Operation, error: Error): void {
    const job = this.#jobs.get(call)!;
    job.abortError ??= error;
    if (job.attempt === undefined) call.fail(error);
    else job.attempt.onAbort(error);
  }

  onTargetChanged(): void {
    for (const call of this.#waiting.toArray()) this.#dispatch(call);
  }

  #add(where: api.Target): Target {
    const target = new Target(where, this);
    this.#running.add(target);
    void target.ended.then(() => this.#running.delete(target));
    return target;
  }

  #submit(call: Operation, isIdempotent: boolean): void {
    const job: Job = { isIdempotent, sends: 0, attempt: undefined, stopWaiting: undefined };
    call.owner = this;
    call.onSettled = () => {
      job.stopWaiting?.();
      this.#jobs.delete(call);
    };
    this.#jobs.set(call, job);
    this.#dispatch(call);
  }

  /**
   * Picks the connected target with the least work. A tie goes to the target that has waited
   * longest for a call.
   */
  #choose(): Target | undefined {
    let best;
    for (const target of this.#targets.values()) {
      if (!target.isConnected) continue;
      const lead = best && (target.work - best.work || target.lastChosen - best.lastChosen);
      if (lead === undefined || lead < 0) best = target;
    }
    if (best !== undefined) best.lastChosen = ++this.#next;
    return best;
  }

  #dispatch(call: Operation): void {
    const job = this.#jobs.get(call)!;
    if (!this.isOpen) return call.flush(this.closedError());
    const target = this.#choose();
    if (target === undefined) return this.#wait(call, job);
    call.stopWaiting();
    job.stopWaiting = void job.stopWaiting?.();
    const { source, into } = call;
    const attempt = new Operation(
      call.kind,
      source instanceof Memory ? source.retain() : source,
      into?.retain(),
    );
    attempt.fields = call.fields && { ...call.fields, headers: { ...call.fields.headers } };
    attempt.deadline = call.deadline;
    attempt.canAbort = call.canAbort;
    attempt.flow = call.flow;
    job.attempt = attempt;
    const weight = (call.size + (into?.size ?? 0)) / BYTES_PER_CALL;
    // The call settles only when no device can touch its memory.
    call.addHold();
    target.submit(attempt, weight).then(
      (reply) => (call.succeed(reply), call.dropHold()),
      (error: RdmaError) => (this.#onFailed(call, job, error), call.dropHold()),
    );
  }

  #onFailed(call: Operation, job: Job, error: RdmaError): void {
    const attempt = job.attempt!;
    job.attempt = undefined;
    if (error.sent) job.sends++;
    call.isSent = job.sends > 0;
    // The balancer does not keep a stream's bytes, so a stream can change targets only before it
    // has begun.
    const isSafe = call.flow
      ? attempt.id < 0
      : !error.sent || (job.isIdempotent && job.sends < MAX_SENDS);
    const isServers = attempt.hasLostPeer || error.remoteCode === 'CLOSING';
    const hasTime = now() < (call.deadline ?? Infinity);
    if (job.abortError !== undefined) return call.fail(job.abortError);
    if (!isServers || !isSafe || !hasTime || !this.isOpen) {
      return attempt.hasLostPeer ? call.flush(error) : call.fail(error);
    }
    this.#repeats++;
    this.#dispatch(call);
  }

  #wait(call: Operation, job: Job): void {
    const errors = [...this.#targets.values()].map(({ connectError }) => connectError);
    const isHopeless = errors.length > 0 && errors.every((error) => error && !mayPass(error));
    if (isHopeless) return call.fail(errors[0]!);
    if (job.stopWaiting !== undefined) return;
    const { timeout } = this.settings;
    job.stopWaiting = after(timeout, () => call.fail(this.#noTargetError(timeout)));
    call.joinQueue(this.#waiting);
  }

  #noTargetError(timeout: number): RdmaError {
    const cause = [...this.#targets.values()].find((each) => each.connectError)?.connectError;
    const hint = cause?.message ?? (this.#targets.size === 0 ? 'It has no targets.' : undefined);
    const message = `The balancer had no connection to any target for ${timeout} ms.`;
    return new RdmaError('ERR_RDMA_TIMEOUT', message, { cause, hint });
  }

  protected override async windDown(): Promise<void> {
    if (this.#waiting.length > 0) this.noteFailure(closedError());
    this.onTargetChanged();
    this.onEarlierDeadline();
    for (const failure of await Promise.all([...this.#running].map(({ ended }) => ended))) {
      this.noteFailure(failure);
    }
  }

  protected override onEarlierDeadline(): void {
    for (const target of this.#running) {
      if (this.isDestroyed) target.destroy(this.failure);
      else target.retire(this.deadline);
    }
  }
}

function checkTargets(targets: readonly api.Target[] | undefined): api.Target[] {
  if (!Array.isArray(targets)) throw wrongType('targets', 'an array', targets);
  if (targets.length > MAX_TARGETS) {
    throw outOfRange(`There are ${targets.length} targets, and the limit is ${MAX_TARGETS}.`);
  }
  return Array.from(targets, (each: api.Target) =>
    checkTarget(options('A target', each, TARGET_KEYS)),
  );
}

/**
 * Creates a client of several servers. The balancer connects to each server in the background, and
 * calls wait until one connection is ready.
 */
export function createBalancer(balancerOptions: api.BalancerOptions): api.Balancer {
  return new Balancer(balancerOptions);
}
