import type { NativeQpAttributes } from '../../binding';
import { errno, ignore, type RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import { clearInterval, now, setInterval } from '../../core/realm';
import { Resource } from '../../core/resource';
import { deadlineIn, Deferred, within } from '../../core/waiting';
import type * as api from '../api';
import { Status } from '../api';
import { flushedError } from '../engine/completion-errors';
import type { Operands } from '../engine/operands';
import type { ReceiveQueueOwner } from '../engine/receive-queue';
import { Receiver } from '../engine/receiver';
import type { SendQueueOwner } from '../engine/send-queue';
import { type Route, Sender } from '../engine/sender';
import type { Permits } from '../engine/work-queue';
import type { ProtectionDomain, DomainQueue } from '../protection-domain';
import type { MemoryWindow } from '../memory/memory-window';
import type { Registration } from '../memory/registration';
import type { CompletionQueue } from './completion-queue';
import * as failures from './failures';
import type { Link } from './link';
import { Messages } from './messages';
import type { SharedReceiveQueue } from './shared-receive-queue';
import { withoutPolling } from './unpolled';

interface State extends Permits {
  /** What callers see. */
  readonly name: api.QueuePairState;
}

/** A queue pair only moves down this table. Whatever depends on its state reads the row. */
// prettier-ignore
const { INIT, CONNECTING, CONNECTED, DRAINING, STOPPING, STOPPED }: Record<string, State> = {
  INIT:       { name: 'init',       sends: false, posting: false, receives: true,  reposting: true  },
  CONNECTING: { name: 'connecting', sends: true,  posting: false, receives: true,  reposting: true  },
  CONNECTED:  { name: 'connected',  sends: true,  posting: true,  receives: true,  reposting: true  },
  DRAINING:   { name: 'closing',    sends: false, posting: true,  receives: false, reposting: true  },
  STOPPING:   { name: 'closing',    sends: false, posting: false, receives: false, reposting: false },
  STOPPED:    { name: 'closing',    sends: false, posting: false, receives: false, reposting: false },
};

/** What cut it short. Whether that is a failure is known only when the device has stopped. */
type Ending =
  { by: 'flush' } | { by: 'peer'; error: RdmaError } | { by: 'deadline'; timeout: number };

/** Some devices that should send 'lastReceiveReached' do not. */
const LAST_RECEIVE_WAIT_MS = 100;

export interface LifecycleParts {
  type: api.QueuePairType;
  port: number;
  capacity: Readonly<api.Capacity>;
  pd: ProtectionDomain;
  sendCq: CompletionQueue;
  recvCq: CompletionQueue;
  srq?: SharedReceiveQueue;
}

/**
 * The state machine of a queue pair: what is permitted, why it ends, and the order of its teardown.
 * It settles all work itself, since a device cannot be relied on to flush it.
 */
export abstract class Lifecycle
  extends Resource
  implements SendQueueOwner, ReceiveQueueOwner, DomainQueue
{
  readonly pd: ProtectionDomain;
  readonly sendCq: CompletionQueue;
  readonly recvCq: CompletionQueue;
  readonly srq: SharedReceiveQueue | undefined;
  readonly type: api.QueuePairType;
  readonly port: number;
  onCompletion: api.CompletionHandler | undefined;
  onDrain: (() => void) | undefined;

  readonly #sends: Sender;
  readonly #receives: Receiver;
  readonly #messages: Messages;
  readonly #windows = new Set<MemoryWindow>();
  readonly #createdAt = now();
  readonly #stopped = new Deferred();
  readonly #lastReceive = new Deferred();
  #state = INIT;
  #link: Link | undefined;
  #ending: Ending | undefined;
  #wasRefusedByTcp = false;

  constructor(parts: LifecycleParts, operands: Operands, route: Route | undefined) {
    const { pd, sendCq, recvCq, srq, capacity } = parts;
    super('queue pair', [pd, sendCq, recvCq, ...(srq ? [srq] : [])]);
    this.pd = pd;
    this.sendCq = sendCq;
    this.recvCq = recvCq;
    this.srq = srq;
    this.type = parts.type;
    this.port = parts.port;
    this.#sends = new Sender(this, operands, capacity.maxSendWr, route);
    this.#receives = new Receiver(this, operands, capacity.maxRecvWr);
    this.#messages = new Messages(this.#receives);
    pd.queues.add(this);
  }

  abstract get number(): number;

  /** The `count` of its pool, if the peer has sent past that. */
  protected abstract overrunCount(): number | undefined;

  /** The device will report nothing more, and its work is about to be settled. */
  protected abstract beforeStopped(): void;

  /** It has no work left. */
  protected abstract afterStopped(): void;

  get state(): api.QueuePairState {
    return this.isClosed ? 'closed' : this.#state.name;
  }

  get permits(): Permits {
    return this.#state;
  }

  get stopped(): Promise<void> {
    return this.#stopped.promise;
  }

  get isLinked(): boolean {
    return this.#link !== undefined;
  }

  get windows(): Set<MemoryWindow> {
    return this.#windows;
  }

  protected get sends(): Sender {
    return this.#sends;
  }

  protected get receives(): Receiver {
    return this.#receives;
  }

  protected get messageQueue(): Messages {
    return this.#messages;
  }

  poll(): number {
    return this.sendCq.poll() + (this.recvCq === this.sendCq ? 0 : this.recvCq.poll());
  }

  attach(link: Link): void {
    this.#link = link;
    this.#sends.stopHoldingProcess();
    this.#receives.stopHoldingProcess();
  }

  advanceTo(state: 'connecting' | 'connected'): void {
    if (this.#state !== INIT && this.#state !== CONNECTING) return;
    this.#enter(state === 'connected' ? CONNECTED : CONNECTING);
    this.#sends.flush();
  }

  setInitiatorDepth(depth: number): void {
    this.#sends.operands.initiatorDepth = depth;
  }

  async modifyNatively(attributes: NativeQpAttributes): Promise<void> {
    try {
      await native().modifyQueuePair(this.handle, attributes);
    } catch (thrown) {
      throw this.explain(thrown, 'modify the queue pair');
    }
  }

  keepsUsing(resource: object): boolean {
    return this.#state.reposting && (this.#sends.uses(resource) || this.#receives.uses(resource));
  }

  holdIfUsed(memory: Registration): void {
    this.#sends.holdIfUsed(memory);
  }

  refusal(): RdmaError {
    return this.#state === INIT ? failures.notConnectedError() : this.closedError();
  }

  override closedError(cause = this.failure ?? this.#peerLeft): RdmaError {
    return super.closedError(cause);
  }

  withLinkFault(error: RdmaError): RdmaError {
    const fault = this.pd.context.describePortFault(this.port, this.#createdAt);
    return fault === undefined ? error : failures.linkFaultError(error, fault);
  }

  onFlushed(): void {
    if (this.#isStopping) return;
    this.#ending ??= { by: 'flush' };
    if (this.#link !== undefined) this.#link.onFlushed();
    else this.destroy();
  }

  onRefusedByTcp(): void {
    this.#wasRefusedByTcp = true;
    this.onFlushed();
  }

  onFailed(error: RdmaError): Error {
    const failure = error.status === Status.RETRY_EXC_ERR ? this.withLinkFault(error) : error;
    this.destroy(failure);
    return failure;
  }

  onPostRefused(thrown: Error): void {
    const { refusesPostsWhenClosing } = this.pd.context.quirks;
    if (refusesPostsWhenClosing && (thrown as RdmaError).errno === errno.EINVAL) this.onFlushed();
    else this.destroy(this.explain(thrown, 'post to the queue pair'));
  }

  onPeerLeft(describe: (unfinished: string | undefined) => RdmaError, graceMs: number): void {
    if (this.#isStopping) return;
    this.#ending = { by: 'peer', error: this.#peerLeft ?? describe(this.#sends.describeOldest()) };
    if (graceMs === 0 || this.#sends.outstanding === 0) this.destroy();
    else this.startClosing(deadlineIn(graceMs));
  }

  onInvalidated(rkey: number): void {
    for (const window of this.#windows) if (window.remote?.rkey === rkey) window.onInvalidated();
  }

  protected onEvent(type: api.QueuePairEventType): void {
    const failure = failures.fatalEventError(type);
    if (failure !== undefined) {
      this.poll(); // A failed completion says more than the event does.
      if (type === 'qpFatal' && this.#wasRefusedByTcp) return;
      const overrun = this.overrunCount();
      // A close stops reposting, so a peer that keeps within the count can empty the queue then.
      if (overrun !== undefined && this.#isStopping && this.#ending === undefined) return;
      this.destroy(overrun === undefined ? failure : failures.overrunError(overrun));
    } else if (type === 'communicationEstablished') {
      this.#link?.onEarlyPacket();
    } else if (type === 'lastReceiveReached') {
      this.#lastReceive.resolve();
      // With no receives of its own to flush, this may be the only sign of its error state.
      this.onFlushed();
    }
  }

  protected override async windDown(): Promise<void> {
    const drains = this.#state === CONNECTED && this.#sends.outstanding > 0 && !this.isDestroyed;
    this.#enter(drains ? DRAINING : STOPPING);
    this.#link?.onClosing();
    if (drains) await this.#drainSends();
    this.#enter(STOPPING);
    await this.callsFinished;
    if (this.handle !== 0) await this.#stopDevice();
    // Destroying can wait 10 s for a silent iWARP peer. Work that was flushed need not.
    const flushed = this.#sends.deviceIsDone && this.#receives.deviceIsDone;
    if (flushed && this.srq === undefined) this.#settleWork();
    await this.#link?.release();
  }

  protected override onEarlierDeadline(): void {
    if (this.isDestroyed && this.#state === DRAINING) this.#enter(STOPPING);
  }

  protected override async release(): Promise<void> {
    try {
      const mustPause = this.pd.context.quirks.failsPollsDuringDestroy;
      const destroy = (): Promise<void> => super.release();
      await (mustPause ? withoutPolling([this.sendCq, this.recvCq], destroy) : destroy());
    } finally {
      // Some devices leave a destroyed queue pair's completions in the queue.
      if (this.#state !== STOPPED) await this.#drainCompletions();
      this.#settleWork();
      this.pd.queues.delete(this);
    }
  }

  #enter(state: State): void {
    this.#state = state;
    this.#sends.updateLimit();
  }

  get #isStopping(): boolean {
    return this.#state === STOPPING || this.#state === STOPPED;
  }

  get #peerLeft(): RdmaError | undefined {
    return this.#ending?.by === 'peer' ? this.#ending.error : undefined;
  }

  async #drainSends(): Promise<void> {
    const sends = this.#sends;
    const drained = new Deferred();
    sends.onEmpty = drained.resolve;
    this.#messages.receiveWithoutReader();
    const manual = this.sendCq.manual || this.recvCq.manual;
    const poller = manual ? setInterval(() => this.poll(), 1) : undefined;
    await this.untilDeadline(drained.promise);
    clearInterval(poller);
    if (sends.outstanding === 0 || this.isDestroyed) return;
    this.#ending ??= { by: 'deadline', timeout: this.deadline.timeout };
  }

  async #stopDevice(): Promise<void> {
    const orderly = !this.isDestroyed && this.#ending === undefined;
    await this.#link?.disconnect();
    if (orderly && this.#link !== undefined) await this.untilDeadline(this.#link.awaitPeer());
    // Also where that fails, destroying the queue pair stops the device.
    await this.modifyNatively({ state: native().qpState.error }).catch(ignore);
    // Until this event it can still complete shared receives, which destroying it may purge.
    if (this.srq !== undefined && !this.pd.context.quirks.omitsLastReceiveEvent) {
      await within(LAST_RECEIVE_WAIT_MS, this.#lastReceive.promise);
    }
    await this.#drainCompletions();
    this.pd.context.readEvents();
    const overrun = this.#peerLeft === undefined ? undefined : this.overrunCount();
    if (overrun !== undefined) this.noteFailure(failures.overrunError(overrun));
    await Promise.all([...this.#windows].map((window) => window.closeAheadOfQueuePair()));
  }

  async #drainCompletions(): Promise<void> {
    await this.sendCq.drain();
    if (this.recvCq !== this.sendCq) await this.recvCq.drain();
  }

  /** Decides the failure, and settles the work that is left. The device must be done with it. */
  #settleWork(): void {
    if (this.#state === STOPPED) return;
    this.#enter(STOPPED);
    this.beforeStopped();
    const lost = this.#sends.outstanding;
    if (this.failure === undefined) this.noteFailure(this.#failureOfEnding(lost));
    // Dropping its own sends on purpose is no failure of what this side received.
    const receiveFailure = this.failure;
    if (lost > 0) this.noteFailure(failures.droppedWorkError(lost));

    let error: Error | undefined;
    const flushed = (): Error => (error ??= this.#flushedError());
    this.#sends.flushAll(flushed);
    this.#receives.flushAll(flushed);
    this.#messages.end(receiveFailure);
    this.#stopped.resolve();
    this.afterStopped();
  }

  #failureOfEnding(lost: number): RdmaError | undefined {
    const ending = this.#ending;
    if (ending?.by === 'flush') return this.withLinkFault(failures.unexplainedFlushError());
    if (ending?.by === 'peer' && this.pd.context.transport === 'iwarp') {
      // There the loss of the local link looks the same as a close by the peer.
      const error = this.withLinkFault(ending.error);
      if (error !== ending.error) return error;
    }
    if (ending === undefined || lost === 0) return undefined;
    if (ending.by === 'peer') return ending.error;
    return this.withLinkFault(failures.closeTimeoutError(lost, ending.timeout));
  }

  #flushedError(): Error {
    const closed = this.closedError();
    if (closed.code === 'ERR_RDMA_STALE_CONTEXT') return closed;
    return flushedError(this.failure ?? this.#peerLeft ?? closed);
  }
}
