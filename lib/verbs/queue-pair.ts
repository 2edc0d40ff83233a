import type { Addon, NativeQpAttributes } from '../binding';
import { options, outOfRange, wrongValue } from '../core/arguments';
import type { Charges } from '../core/budget';
import { RdmaError } from '../core/errors';
import { native } from '../core/native';
import { Resource } from '../core/resource';
import { checkSignal, type WaitOptions } from '../core/waiting';
import { compareSwap, fetchAdd } from './atomics';
import { type CompletionHandler, Opcode, type Received } from './completion';
import type { CompletionQueue } from './completion-queue';
import { DatagramReceiveQueue, DatagramRouter, setMulticast } from './datagrams';
import type { DeviceEvent, QueuePairEventType } from './device-events';
import { type Endpoint, endpointOf, join, type JoinOptions } from './endpoint';
import type { HeldResource } from './held-resource';
import { checkReceiveBuffers, Inbox, type ReceiveBuffers } from './inbox';
import { Mailbox, type Message } from './mailbox';
import type { MemorySlice } from './memory-region';
import type { MemoryWindow } from './memory-window';
import { type Local, Operands } from './operands';
import {
  postAlone,
  postReceive,
  type ReadOptions,
  receive,
  type SendOptions,
  transmit,
  type WriteOptions,
} from './operations';
import type { Path } from './path';
import type { ProtectionDomain } from './protection-domain';
import { modifyQueuePair, queryQueuePair, type QueuePairAttributes } from './qp-attributes';
import type { Capacity, QueuePairSettings, QueuePairType } from './queue-pair-options';
import { ReceiveQueue } from './receive-queue';
import type { RemoteRegion } from './remote-region';
import { SendQueue } from './send-queue';
import type { SharedReceiveQueue } from './shared-receive-queue';
import { type Link, queuePairFailed, Shutdown } from './shutdown';
import { type Stats, statsOf } from './stats';

export type QueuePairState = 'init' | 'connecting' | 'connected' | 'closing' | 'closed';

export type MessagesOptions = Partial<ReceiveBuffers> & WaitOptions;

const { SEND, WRITE, READ } = Opcode;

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
  readonly srq: SharedReceiveQueue | undefined;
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
  readonly mailbox = new Mailbox();
  /** @internal */
  readonly shutdown = new Shutdown(this);
  /** @internal Only for UD. */
  readonly router: DatagramRouter | undefined;
  /** @internal The windows that are lent through it. */
  readonly lenders = new Set<MemoryWindow>();
  /** @internal */
  sourceGid: string | undefined;
  /** @internal */
  link: Link | undefined;
  /** @internal Whether `pd` is private to it, and closes with it. */
  ownsDomain = false;
  /** @internal Why the peer is gone, where that is no failure unless sends are lost. */
  peerGone: Error | undefined;

  readonly #charges: Charges;
  readonly #qkey: number;
  #endpoint: Endpoint | undefined;
  #number = 0;
  #granted: Readonly<Capacity>;
  #state: 'init' | 'connecting' | 'connected' = 'init';
  #inbox: Inbox | undefined;
  #belongingsClosed: Promise<unknown> | undefined;

  /** @internal */
  constructor(parts: Parts, port: number, charges: Charges) {
    const { pd, sendCq, recvCq, srq, capacity } = parts;
    super('queue pair', [pd, sendCq, recvCq, ...(srq ? [srq] : [])]);
    this.type = parts.type;
    this.srq = srq;
    this.sourceGid = parts.sourceGid;
    this.#qkey = parts.qkey;
    this.pd = pd;
    this.sendCq = sendCq;
    this.recvCq = recvCq;
    this.capacity = this.#granted = capacity;
    this.port = port;
    this.#charges = charges;
    this.operands = new Operands(pd, this.type, port, capacity.maxSendSge, capacity.maxRecvSge);
    this.sends = new SendQueue(this, capacity.maxSendWr);
    const datagrams = this.type === 'ud';
    this.receives = new (datagrams ? DatagramReceiveQueue : ReceiveQueue)(this, capacity.maxRecvWr);
    this.router = datagrams ? new DatagramRouter(this, parts.qkey) : undefined;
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
    return (this.#endpoint ??= endpointOf(this, this.sourceGid, this.#qkey));
  }

  /**
   * Joins an RC or UC queue pair to a peer's. Both sides must have done so before either sends.
   * For UD, it sets where sends go by default.
   */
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
  write(local: Local | Uint8Array, remote: RemoteRegion, options?: WriteOptions): Promise<void> {
    return transmit(this, WRITE, local, remote, options);
  }

  /** Fills all of `local` from the start of `remote`. */
  read(local: Local, remote: RemoteRegion, options?: ReadOptions): Promise<void> {
    return transmit(this, READ, local, remote, options);
  }

  /** Adds to the 64-bit word at the start of `remote`, and gives its earlier value. */
  fetchAdd(remote: RemoteRegion, amount: bigint, options?: ReadOptions): Promise<bigint> {
    return fetchAdd(this, remote, amount, options);
  }

  /** Stores `desired` if the word equals `expected`, and gives its earlier value either way. */
  compareSwap(
    remote: RemoteRegion,
    expected: bigint,
    desired: bigint,
    options?: ReadOptions,
  ): Promise<bigint> {
    return compareSwap(this, remote, expected, desired, options);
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
    const inbox = this.#inbox ?? this.srq?.pool;
    if (inbox === undefined && this.srq !== undefined) {
      throw wrongValue('To use messages(), create the shared receive queue with { messages }.');
    }
    const wanted = checkReceiveBuffers({
      size: given.size ?? inbox?.size,
      count: given.count ?? inbox?.count,
    });
    if (inbox === undefined) {
      this.assertUsable();
      this.#inbox = new Inbox(this.pd, this.receives, wanted, this.mailbox);
    } else if (wanted.size !== inbox.size || wanted.count !== inbox.count) {
      throw outOfRange(
        `${inbox.count} buffers of ${inbox.size} bytes are already posted, and cannot be changed.`,
      );
    }
    return this.mailbox.reader(checkedSignal);
  }

  /** The `post*` calls allocate nothing. False means that the queue is full, or closed. */
  postSend(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    immediate?: number,
  ): boolean {
    return (
      (immediate === undefined &&
        this.sends.streak.add(SEND, id, local, offset, length, undefined, 0, undefined)) ||
      postAlone(this, SEND, id, local, offset, length, undefined, 0, immediate)
    );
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
    return (
      (immediate === undefined &&
        this.sends.streak.add(WRITE, id, local, offset, length, remote, remoteOffset, undefined)) ||
      postAlone(this, WRITE, id, local, offset, length, remote, remoteOffset, immediate)
    );
  }

  postRead(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
  ): boolean {
    return (
      this.sends.streak.add(READ, id, local, offset, length, remote, remoteOffset, undefined) ||
      postAlone(this, READ, id, local, offset, length, remote, remoteOffset, undefined)
    );
  }

  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean {
    return postReceive(this, id, local, offset, length);
  }

  /** Posts now what would be posted at the end of this turn. */
  flush(): void {
    this.sends.flush();
  }

  /** Handles its completion queues' completions now, and returns how many there were. */
  poll(): number {
    return this.sendCq.poll() + (this.recvCq === this.sendCq ? 0 : this.recvCq.poll());
  }

  /** A UD queue pair gets the datagrams sent to this group. */
  attachMulticast(group: Pick<Path, 'gid' | 'lid'>): void {
    setMulticast(this, group, true);
  }

  detachMulticast(group: Pick<Path, 'gid' | 'lid'>): void {
    setMulticast(this, group, false);
  }

  stats(): Stats {
    return statsOf(this);
  }

  /** @internal */
  adopt({ handle, number, granted }: Awaited<ReturnType<Addon['createQueuePair']>>): void {
    this.handle = handle;
    this.#number = number;
    this.#granted = Object.freeze(granted);
    this.pd.context.eventTargets.set(handle, this);
    this.pd.context.queuePairs.add(this);
    this.srq?.queuePairs.set(number, this);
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

  /** @internal */
  holds(resource: HeldResource): boolean {
    return this.sends.holds(resource) || this.receives.holds(resource);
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
    this.shutdown.onFlushed();
  }

  /** @internal */
  onInvalidated(rkey: number): void {
    for (const window of this.lenders) if (window.remote?.rkey === rkey) window.onInvalidated();
  }

  /** @internal */
  onDeviceEvent(type: QueuePairEventType): DeviceEvent {
    const failure = FATAL_EVENTS[type];
    if (failure !== undefined) {
      this.shutdown.drainCompletions(); // A failed completion says more than the event does.
      this.destroy(queuePairFailed(failure));
    }
    if (type === 'communicationEstablished') this.link?.onEarlyPacket();
    return { type, qp: this };
  }

  /** @internal */
  protected override windDown(timeout: number): Promise<void> {
    return this.shutdown.run(timeout);
  }

  /** @internal */
  protected override hurry(): void {
    this.shutdown.stopPosting();
    this.sends.onEmpty?.();
  }

  /** @internal Closes what was made for it alone, now that it has no work. */
  releaseBelongings(): void {
    const belongings = [this.sends.ring, this.#inbox, this.router?.addresses];
    const headers = this.receives instanceof DatagramReceiveQueue ? this.receives : undefined;
    this.#belongingsClosed = Promise.all(
      [...belongings, headers].map(async (each) => each?.close()),
    );
    if (this.ownsDomain) this.pd.startClosing(0);
  }

  /** @internal */
  protected override async release(): Promise<void> {
    this.pd.context.eventTargets.delete(this.handle);
    try {
      await super.release();
    } finally {
      // Some devices leave a destroyed queue pair's completions in the queue.
      this.shutdown.drainCompletions();
      this.shutdown.halt();
      if (this.srq?.queuePairs.get(this.number) === this) this.srq.queuePairs.delete(this.number);
      this.pd.context.forget(this);
      this.sendCq.reserve(-this.capacity.maxSendWr);
      this.recvCq.reserve(-this.capacity.maxRecvWr);
      this.#charges.refund();
    }
  }

  /** @internal */
  protected override afterRelease(): Promise<unknown> {
    const domain = this.ownsDomain ? this.pd.closed : undefined;
    return Promise.all([this.#belongingsClosed, domain]);
  }
}
