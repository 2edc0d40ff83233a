import type { NativeQpAttributes } from '../binding';
import { integer, MAX_UINT32, options, outOfRange } from '../core/arguments';
import type { Charges } from '../core/budget';
import { errno, ignore, RdmaError } from '../core/errors';
import { plural } from '../core/format';
import { native } from '../core/native';
import { Resource } from '../core/resource';
import { checkSignal, Deferred, type WaitOptions, within } from '../core/waiting';
import { type CompletionHandler, flushedError, Opcode, type Received } from './completion';
import type { CompletionQueue } from './completion-queue';
import type { DeviceEvent, QueuePairEventType } from './device-events';
import { type Endpoint, endpointOf, join, type JoinOptions } from './endpoint';
import { checkReceiveBuffers, Inbox, type Message, type ReceiveBuffers } from './inbox';
import type { MemorySlice } from './memory-region';
import { isUint32, type Local, Operands } from './operands';
import { postInTurn, type ReadOptions, receive, type SendOptions, transmit } from './operations';
import type { ProtectionDomain } from './protection-domain';
import { modifyQueuePair, queryQueuePair, type QueuePairAttributes } from './qp-attributes';
import type { Capacity, QueuePairSettings, QueuePairType } from './queue-pair-options';
import { ReceiveQueue } from './receive-queue';
import type { Registration } from './registration';
import type { RemoteRegion } from './remote-region';
import { SendQueue } from './send-queue';

export type QueuePairState = 'init' | 'connecting' | 'connected' | 'closing' | 'closed';

export type MessagesOptions = Partial<ReceiveBuffers> & WaitOptions;

/** @internal The connection that a queue pair serves, and takes down with it. */
export interface Link {
  /** The queue pair has begun to close. */
  onClosing(): void;
  onFlushed(): void;
  /** A packet arrived before the handshake had ended. */
  onEarlyPacket(): void;
  disconnect(): Promise<void>;
  /** Runs before the queue pair is destroyed, which on iWARP would otherwise wait for it. */
  release(): Promise<void>;
}

const { SEND, WRITE, READ, RECV } = Opcode;

type Parts = QueuePairSettings & Required<Pick<QueuePairSettings, 'pd' | 'sendCq' | 'recvCq'>>;

const FATAL_EVENTS: Partial<Record<QueuePairEventType, string>> = {
  qpFatal: 'The device reported a fatal error on the queue pair.',
  qpRequestError: 'The peer made an invalid request, such as a send that no receive could hold.',
  qpAccessError: 'An access to a memory region was refused: its rkey, range or rights were wrong.',
};

export class QueuePair extends Resource {
  readonly pd: ProtectionDomain;
  readonly sendCq: CompletionQueue;
  readonly recvCq: CompletionQueue;
  /** What was asked for, and what the library enforces. */
  readonly capacity: Readonly<Capacity>;
  readonly type: QueuePairType;
  readonly port: number;
  /** Called once for each `post*` call that returned true, and never from within one. */
  onCompletion: CompletionHandler | undefined;
  /** Called when the send queue has room again after a `post*` call returned false. */
  onDrain: (() => void) | undefined;

  /** @internal */
  readonly sends: SendQueue;
  /** @internal */
  readonly receives: ReceiveQueue;
  /** @internal */
  readonly operands: Operands;
  /** @internal */
  link: Link | undefined;
  /** @internal Whether `pd` is private to it, and closes with it. */
  ownsDomain = false;
  /** @internal Why the peer is gone, where that is no failure unless sends are lost. */
  peerGone: Error | undefined;

  readonly #charges: Charges;
  readonly #halted = new Deferred();
  readonly #parts: Parts;
  #endpoint: Endpoint | undefined;
  #number = 0;
  #granted: Readonly<Capacity>;
  #state: 'init' | 'connecting' | 'connected' = 'init';
  /** Whether the device flushed before this side had asked it to. */
  #flushedFirst = false;
  #stopping = false;
  #hasHalted = false;
  #inbox: Inbox | undefined;
  #inboxClosed: Promise<void> | undefined;

  /** @internal */
  constructor(parts: Parts, port: number, charges: Charges) {
    const { pd, sendCq, recvCq, capacity } = parts;
    super('queue pair', [pd, sendCq, recvCq]);
    this.type = parts.type;
    this.#parts = parts;
    this.pd = pd;
    this.sendCq = sendCq;
    this.recvCq = recvCq;
    this.capacity = this.#granted = capacity;
    this.port = port;
    this.#charges = charges;
    this.operands = new Operands(pd, port, capacity.maxSendSge, capacity.maxRecvSge);
    this.sends = new SendQueue(this, capacity.maxSendWr);
    this.receives = new ReceiveQueue(this, capacity.maxRecvWr);
    sendCq.reserve(capacity.maxSendWr);
    recvCq.reserve(capacity.maxRecvWr);
  }

  get number(): number {
    return this.#number;
  }

  /** What the device granted, which can be more than `capacity`, or less inline data. */
  get granted(): Readonly<Capacity> {
    return this.#granted;
  }

  get state(): QueuePairState {
    return this.isOpen ? this.#state : this.isClosed ? 'closed' : 'closing';
  }

  /** What a peer needs to join this queue pair by hand. It is plain JSON. */
  get endpoint(): Endpoint {
    return (this.#endpoint ??= endpointOf(this, this.#parts.sourceGid, this.#parts.qkey));
  }

  /** Joins an RC or UC queue pair to a peer's. Both sides must have done so before either sends. */
  connect(peer: Endpoint, options?: JoinOptions): Promise<void> {
    return join(this, peer, options);
  }

  /** The attributes as the device has them. */
  query(): QueuePairAttributes {
    return queryQueuePair(this);
  }

  /** Changes the attributes given. Moving to 'error' closes the queue pair. */
  async modify(attributes: Partial<QueuePairAttributes>): Promise<void> {
    await modifyQueuePair(this, attributes);
  }

  /** A Uint8Array is copied at the call. Other memory must stay unchanged until this settles. */
  send(local: Local | Uint8Array, options?: SendOptions): Promise<void> {
    return transmit(this, SEND, local, undefined, options);
  }

  /** Writes all of `local` to the start of `remote`. */
  write(local: Local | Uint8Array, remote: RemoteRegion, options?: SendOptions): Promise<void> {
    return transmit(this, WRITE, local, remote, options);
  }

  /** Fills all of `local` from the start of `remote`. */
  read(local: Local, remote: RemoteRegion, options?: ReadOptions): Promise<void> {
    return transmit(this, READ, local, remote, options);
  }

  /** Posts a receive at once. Aborting it destroys the queue pair. */
  recv(local: Local, options?: WaitOptions): Promise<Received> {
    return receive(this, local, options);
  }

  /**
   * Posts `count` receives of `size` bytes now, and keeps them posted. A later call carries on with
   * the same buffers. The iteration ends when the connection closes, and throws if it failed.
   */
  messages(messagesOptions?: MessagesOptions): AsyncIterableIterator<Message> {
    const { signal, ...given } = options('options', messagesOptions, ['size', 'count', 'signal']);
    const checkedSignal = checkSignal(signal);
    const inbox = this.#inbox;
    const wanted = checkReceiveBuffers({
      size: given.size ?? inbox?.size,
      count: given.count ?? inbox?.count,
    });
    if (inbox === undefined) {
      this.assertUsable();
      this.#inbox = new Inbox(this.pd, this.receives, wanted);
    } else if (wanted.size !== inbox.size || wanted.count !== inbox.count) {
      throw outOfRange(
        `${inbox.count} buffers of ${inbox.size} bytes are already posted, and cannot be changed.`,
      );
    }
    return this.#inbox!.reader(checkedSignal);
  }

  /** The `post*` calls allocate nothing. False means that the queue is full, or closed. */
  postSend(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    immediate?: number,
  ): boolean {
    return this.#post(SEND, id, local, offset, length, undefined, 0, immediate);
  }

  postWrite(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
    immediate?: number,
  ): boolean {
    return this.#post(WRITE, id, local, offset, length, remote, remoteOffset, immediate);
  }

  postRead(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
  ): boolean {
    return this.#post(READ, id, local, offset, length, remote, remoteOffset, undefined);
  }

  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean {
    const { receives, operands } = this;
    if (!receives.accepting) return false;
    if (!isUint32(id)) integer('id', id, 0, MAX_UINT32);
    operands.range(RECV, local, offset, length);
    operands.receiveSize(length);
    if (receives.room === 0) return false;
    receives.stage(id, local, offset, length);
    receives.post();
    return true;
  }

  #post(
    opcode: number,
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    immediate: number | undefined,
  ): boolean {
    const { sends } = this;
    if (immediate === undefined && isUint32(id)) {
      const work = sends.stagePlain(opcode, local, offset, length, remote, remoteOffset);
      if (work !== undefined) {
        work.id = id | 0;
        sends.commit();
        return true;
      }
    }
    return postInTurn(this, opcode, id, local, offset, length, remote, remoteOffset, immediate);
  }

  /** Posts now what would be posted at the end of this turn. */
  flush(): void {
    this.sends.flush();
  }

  /** Handles its completion queues' completions now, and returns how many there were. */
  poll(): number {
    return this.sendCq.poll() + (this.recvCq === this.sendCq ? 0 : this.recvCq.poll());
  }

  /** @internal Settles when no work is left, which can be well before `closed`. */
  get halted(): Promise<void> {
    return this.#halted.promise;
  }

  /** @internal */
  async create(inlineIsDefault: boolean): Promise<void> {
    const addon = native();
    const wanted = {
      ...this.capacity,
      type: addon.qpType[this.type],
      pd: this.pd.handle,
      sendCq: this.sendCq.handle,
      recvCq: this.recvCq.handle,
    };
    const create = async (): Promise<void> => {
      const created = await addon.createQueuePair(wanted).catch((thrown: RdmaError) => {
        // No attribute says how much a device can inline.
        if (!inlineIsDefault || thrown.errno !== errno.EINVAL) throw thrown;
        return addon.createQueuePair({ ...wanted, maxInlineData: 0 });
      });
      this.handle = created.handle;
      this.#number = created.number;
      this.#granted = Object.freeze(created.granted);
      this.pd.context.eventTargets.set(this.handle, this);
    };
    try {
      await this.inTurn(create);
    } catch (thrown) {
      const sizes = Object.entries(this.capacity).map((entry) => entry.join(' '));
      const hint = 'Lower these sizes or the number of queue pairs, and see the kernel log.';
      throw this.explain(thrown, `get ${sizes.join(', ')}`, undefined, hint);
    }
    this.assertUsable();
  }

  /** @internal */
  async initialize(): Promise<void> {
    const { qpState, access } = native();
    const init = { state: qpState.init, port: this.port, pkeyIndex: 0 };
    if (this.type !== 'ud') {
      const reads = this.type === 'rc' ? access.remoteRead | access.remoteAtomic : 0;
      return this.inTurn(() =>
        this.modifyNatively({ ...init, access: access.remoteWrite | reads }),
      );
    }
    // A datagram queue pair has no peer to wait for.
    await this.inTurn(async () => {
      await this.modifyNatively({ ...init, qkey: this.#parts.qkey });
      await this.modifyNatively({ state: qpState.rtr });
      await this.modifyNatively({ state: qpState.rts, sendPsn: 0 });
    });
    this.advanceTo('connected');
  }

  /** @internal */
  async modifyNatively(attributes: NativeQpAttributes): Promise<void> {
    try {
      await native().modifyQueuePair(this.handle, attributes);
    } catch (thrown) {
      throw this.explain(thrown, 'modify the queue pair');
    }
  }

  /** @internal While it is connecting, sends are taken but not yet posted. */
  advanceTo(state: 'connecting' | 'connected'): void {
    this.#state = state;
    if (this.receives.accepting) this.sends.setState(true, state === 'connected');
  }

  /** @internal Nothing more goes to the device. */
  stopPosting(): void {
    this.receives.accepting = false;
    this.sends.setState(false, false);
  }

  /** @internal */
  holds(registration: Registration): boolean {
    return this.sends.holds(registration) || this.receives.holds(registration);
  }

  /** @internal */
  notReadyError(): RdmaError {
    if (!this.receives.accepting) return this.closedError();
    return new RdmaError('ERR_RDMA_NOT_CONNECTED', 'Cannot send before connecting.', {
      hint: 'Call connect() or accept() first. Only receives can be posted before that.',
    });
  }

  /** @internal */
  override closedError(cause = this.failure ?? this.peerGone): RdmaError {
    return super.closedError(cause);
  }

  /** @internal */
  onFlushed(): void {
    if (this.#stopping || this.#flushedFirst) return;
    this.#flushedFirst = true;
    this.stopPosting();
    if (this.link !== undefined) this.link.onFlushed();
    else this.destroy();
  }

  /** @internal */
  onDeviceEvent(type: QueuePairEventType): DeviceEvent {
    const failure = FATAL_EVENTS[type];
    if (failure !== undefined) {
      this.#drainCompletions(); // A failed completion says more than the event does.
      this.destroy(queuePairFailed(failure));
    }
    if (type === 'communicationEstablished') this.link?.onEarlyPacket();
    return { type, qp: this };
  }

  #drainCompletions(): void {
    this.sendCq.drain();
    if (this.recvCq !== this.sendCq) this.recvCq.drain();
  }

  /** @internal */
  protected override async windDown(timeout: number): Promise<void> {
    const { sends, receives } = this;
    const drains = sends.isReady && sends.size > 0 && !this.isDestroyed;
    receives.accepting = false;
    sends.setState(false, drains);
    this.link?.onClosing();
    if (drains) await this.#drainSends(timeout);
    this.stopPosting();
    await this.callsFinished;

    if (this.handle !== 0) {
      this.#stopping = true;
      await this.link?.disconnect();
      // Also where that fails, destroying the queue pair stops the device.
      await this.modifyNatively({ state: native().qpState.error }).catch(ignore);
      this.#drainCompletions();
      this.pd.context.readEvents();
    }
    // Destroying can wait 10 s for a silent iWARP peer. Work that was flushed need not.
    if (sends.deviceIsDone && receives.deviceIsDone) this.#halt();
    await this.link?.release();
  }

  async #drainSends(timeout: number): Promise<void> {
    const { sends } = this;
    const drained = new Deferred();
    sends.onEmpty = drained.resolve;
    if (this.isDestroyed || sends.size === 0) return;
    const poller = this.sendCq.manual ? setInterval(() => this.poll(), 1) : undefined;
    const inTime = await within(timeout, drained.promise);
    clearInterval(poller);
    if (inTime || this.peerGone !== undefined) return;
    this.#drainCompletions();
    if (sends.size === 0) return;
    this.failure ??= new RdmaError(
      'ERR_RDMA_TIMEOUT',
      `${plural(sends.size, 'operation')} had not completed ${timeout} ms after close().`,
      { hint: 'The peer is slow, gone, or has posted no receives. close() takes a timeout.' },
    );
  }

  /** @internal */
  protected override hurry(): void {
    this.stopPosting();
    this.sends.onEmpty?.();
  }

  /** Fails the work that is left. The device must be done with all of it. */
  #halt(): void {
    if (this.#hasHalted) return;
    this.#hasHalted = true;
    if (this.#flushedFirst && this.peerGone === undefined) {
      this.failure ??= queuePairFailed(
        'The queue pair entered its error state, most likely because the peer made an invalid access.',
      );
    }
    if (this.sends.size > 0) this.failure ??= this.peerGone;
    const closed = this.closedError();
    const stale = closed.code === 'ERR_RDMA_STALE_CONTEXT';
    const error = stale ? closed : flushedError(this.failure ?? this.peerGone ?? closed);
    this.sends.failAll(error);
    this.receives.failAll(error);
    this.#inboxClosed = this.#inbox?.end(this.failure);
    if (this.ownsDomain) this.pd.startClosing(0);
    this.#halted.resolve();
  }

  /** @internal */
  protected override async release(): Promise<void> {
    this.pd.context.eventTargets.delete(this.handle);
    try {
      await super.release();
    } finally {
      // Some devices leave a destroyed queue pair's completions in the queue.
      this.#drainCompletions();
      this.#halt();
      this.sendCq.reserve(-this.capacity.maxSendWr);
      this.recvCq.reserve(-this.capacity.maxRecvWr);
      this.#charges.refund();
    }
  }

  /** @internal */
  protected override afterRelease(): Promise<unknown> {
    const domain = this.ownsDomain ? this.pd.closed : undefined;
    return Promise.all([this.sends.ring.close(), this.#inboxClosed, domain]);
  }
}

function queuePairFailed(message: string): RdmaError {
  const hint = "The peer's own error may say more. Connect again to go on.";
  return new RdmaError('ERR_RDMA_QP_FAILED', message, { hint });
}
