import { options, outOfRange, wrongValue } from '../../core/arguments';
import type { Charges } from '../../core/budget';
import { errno, type RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import type { Summary } from '../../core/summary';
import { abortable, checkSignal, deadlineIn, signalOf, type WaitOptions } from '../../core/waiting';
import { queuePairMemory } from '../../drivers/queue-memory';
import type * as api from '../api';
import { Opcode, type RemoteRegion } from '../api';
import type { Context } from '../context';
import { MAX_MESSAGE_BYTES, Operands } from '../engine/operands';
import type { Source } from '../engine/sender';
import type { MemorySlice } from '../memory/memory-region';
import type { Bind, WindowBinder } from '../memory/memory-window';
import { modifyQueuePair, queryQueuePair } from './attributes';
import { DatagramRouter, RouteHeaders, setMulticast } from './datagrams';
import { endpointOf, join } from './joining';
import { Lifecycle, type LifecycleParts } from './lifecycle';
import type { LinkedQueuePair } from './link';
import { probe } from './probe';
import { diagnoseQueueMemlock } from './queue-charges';
import { allocatePoolInBackground } from './pool-memory';
import { checkReceiveBuffers } from './receive-pool';
import type { Member } from './shared-receiver';

const { SEND, WRITE, READ, FETCH_ADD, COMPARE_SWAP, BIND } = Opcode;

type Local = MemorySlice | readonly MemorySlice[];

export interface QueuePairParts extends LifecycleParts {
  qkey: number;
  sourceGid: string | undefined;
  /** Whether `pd` is private to it, and closes with it. */
  ownsDomain: boolean;
  /** Whether its pool needs a receive slot beyond `maxRecvWr`. */
  guardSlot: boolean;
  /** Refunded when it is released. */
  charges: Charges;
}

function operandsOf({ pd, type, port, capacity }: QueuePairParts): Operands {
  const { context } = pd;
  // Some drivers report -1 or 0 for "no limit".
  const maxMessage = Math.min(
    context.ports[port - 1].maxMessageSize || Infinity,
    MAX_MESSAGE_BYTES,
  );
  const maxBytes = type === 'ud' ? context.queryPort(port).mtu : maxMessage;
  return new Operands(pd, { ...capacity, type, maxBytes });
}

/** The calls of a queue pair, and what it has on the device. Its state is in `Lifecycle`. */
export class QueuePair extends Lifecycle implements LinkedQueuePair, WindowBinder {
  readonly capacity: Readonly<api.Capacity>;

  readonly #parts: QueuePairParts;
  /** Only for UD. */
  readonly #router: DatagramRouter | undefined;
  #headers: RouteHeaders | undefined;
  #member: Member | undefined;
  #endpoint: api.Endpoint | undefined;
  #number = 0;
  #peer: string | undefined;
  #granted: Readonly<api.Capacity>;
  #ownMemoryClosed: Promise<unknown> | undefined;

  constructor(parts: QueuePairParts) {
    const { pd, port, type, qkey, sourceGid, capacity } = parts;
    const router = type === 'ud' ? new DatagramRouter(pd, port, qkey, sourceGid) : undefined;
    super(parts, operandsOf(parts), router?.route);
    this.capacity = this.#granted = capacity;
    this.#parts = parts;
    this.#router = router;
    this.sendCq.reserve(capacity.maxSendWr);
    this.recvCq.reserve(capacity.maxRecvWr);
    if (parts.guardSlot && this.recvCq.reserveSpare()) this.receives.extraSlots++;
  }

  get number(): number {
    return this.#number;
  }

  get granted(): Readonly<api.Capacity> {
    return this.#granted;
  }

  get endpoint(): api.Endpoint {
    return (this.#endpoint ??= endpointOf(this, this.#parts.sourceGid, this.#parts.qkey));
  }

  async connect(peer: api.Endpoint, joinOptions?: api.JoinOptions): Promise<void> {
    await join(this, this.#router, peer, joinOptions);
    this.notePeer(`queue pair ${peer.qpNumber} at ${peer.lid ? `LID ${peer.lid}` : peer.gid}`);
  }

  notePeer(peer: string): void {
    this.#peer = peer;
  }

  query(): api.QueuePairAttributes {
    return queryQueuePair(this);
  }

  async modify(attributes: Partial<api.QueuePairAttributes>, given?: WaitOptions): Promise<void> {
    const signal = signalOf(given);
    await abortable(modifyQueuePair(this, attributes), signal);
  }

  send(local: Source, given?: api.SendOptions): Promise<void> {
    return this.sends.transfer(SEND, local, undefined, given);
  }

  write(local: Source, remote: RemoteRegion, given?: api.WriteOptions): Promise<void> {
    return this.sends.transfer(WRITE, local, remote, given);
  }

  read(local: Local, remote: RemoteRegion, given?: api.ReadOptions): Promise<void> {
    return this.sends.transfer(READ, local, remote, given);
  }

  writeMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: api.Ranges,
    given?: WaitOptions,
  ): Promise<void> {
    return this.sends.transferRanges(WRITE, local, remote, ranges, given);
  }

  readMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: api.Ranges,
    given?: WaitOptions,
  ): Promise<void> {
    return this.sends.transferRanges(READ, local, remote, ranges, given);
  }

  fetchAdd(remote: RemoteRegion, amount: bigint, given?: api.ReadOptions): Promise<bigint> {
    return this.sends.atomic(FETCH_ADD, remote, amount, 0n, given);
  }

  compareSwap(
    remote: RemoteRegion,
    expected: bigint,
    desired: bigint,
    given?: api.ReadOptions,
  ): Promise<bigint> {
    return this.sends.atomic(COMPARE_SWAP, remote, expected, desired, given);
  }

  recv(local: Local, given?: WaitOptions): Promise<api.Received> {
    return this.receives.receive(local, given);
  }

  messages(messagesOptions?: api.MessagesOptions): AsyncIterableIterator<api.Message> {
    const { signal, ...given } = options('options', messagesOptions, ['size', 'count', 'signal']);
    const checkedSignal = checkSignal(signal);
    const posted = this.#buffers;
    if (posted === undefined && this.srq !== undefined) {
      throw wrongValue('To use messages(), create the shared receive queue with { messages }.');
    }
    const wanted = checkReceiveBuffers({
      size: given.size ?? posted?.size,
      count: given.count ?? posted?.count,
    });
    if (posted === undefined) {
      this.assertUsable();
      this.messageQueue.createPool(wanted);
    } else if (wanted.size !== posted.size || wanted.count !== posted.count) {
      throw outOfRange(
        `${posted.count} buffers of ${posted.size} bytes are already posted, and cannot be changed.`,
      );
    }
    return this.messageQueue.iterator(checkedSignal);
  }

  postSend(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    immediate?: number,
  ): boolean {
    return this.sends.post(SEND, id, local, offset, length, undefined, 0, immediate);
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
    return this.sends.post(WRITE, id, local, offset, length, remote, remoteOffset, immediate);
  }

  postRead(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
  ): boolean {
    return this.sends.post(READ, id, local, offset, length, remote, remoteOffset, undefined);
  }

  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean {
    return this.receives.postReceive(id, local, offset, length);
  }

  flush(): void {
    this.sends.flush();
  }

  attachMulticast(group: api.Path): void {
    setMulticast(this, group, true);
  }

  detachMulticast(group: api.Path): void {
    setMulticast(this, group, false);
  }

  stats(): api.Stats {
    const { sends, receives } = this;
    return {
      sendCompletions: sends.completions,
      sendBytes: sends.completedBytes,
      receiveCompletions: receives.completions,
      receiveBytes: receives.completedBytes,
      failures: sends.failures + receives.failures,
      outstandingSends: sends.outstanding,
      outstandingReceives: receives.outstanding,
      oldestSendAge: sends.ages.oldest(),
    };
  }

  override toJSON(): Summary {
    const { state, type, number } = this;
    const { outstandingSends, outstandingReceives, oldestSendAge } = this.stats();
    const work = {
      outstandingSends,
      outstandingReceives,
      oldestSendAge: oldestSendAge || undefined,
    };
    return {
      ...super.toJSON(),
      state,
      device: this.device.name,
      type,
      number,
      peer: this.#peer,
      ...work,
    };
  }

  get device(): Context {
    return this.pd.context;
  }

  get maxBytes(): number {
    return this.sends.operands.maxBytes;
  }

  probe(): Promise<void> {
    return probe(this.sends, this.sendCq);
  }

  checkBind(slice: MemorySlice): void {
    this.sends.operands.slice(BIND, slice);
    this.sends.operands.size(slice.length);
  }

  postBind(bind: Bind, signal: AbortSignal | undefined): Promise<RemoteRegion> {
    return this.sends.bind(bind, signal);
  }

  onDeviceEvent(type: api.QueuePairEventType): api.DeviceEvent {
    this.onEvent(type);
    return { type, qp: this };
  }

  async createOnDevice(inlineIsDefault: boolean): Promise<void> {
    const addon = native();
    const { capacity, pd, srq, receives } = this;
    const wanted = {
      ...capacity,
      maxRecvWr: capacity.maxRecvWr + receives.extraSlots,
      // A datagram's header takes a segment of its own.
      maxRecvSge: capacity.maxRecvSge + (this.type === 'ud' ? 1 : 0),
      type: addon.qpType[this.type],
      pd: pd.handle,
      sendCq: this.sendCq.handle,
      recvCq: this.recvCq.handle,
      srq: srq?.handle,
      writesForEmptyReads: pd.context.quirks.misanswersEmptyRead,
    };
    const retryWithoutInline = (thrown: RdmaError): ReturnType<typeof addon.createQueuePair> => {
      // No attribute says how much a device can inline.
      if (!inlineIsDefault || thrown.errno !== errno.EINVAL) throw thrown;
      return addon.createQueuePair({ ...wanted, maxInlineData: 0 });
    };
    try {
      await this.serially(async () => {
        const created = await addon.createQueuePair(wanted).catch(retryWithoutInline);
        this.handle = this.sends.handle = receives.handle = created.handle;
        this.#number = created.number;
        // With a shared queue, what the device says of the receive queue is undefined.
        const receiving = srq && { maxRecvWr: 0, maxRecvSge: 0 };
        this.#granted = Object.freeze({ ...created.granted, ...receiving });
        pd.context.eventTargets.set(created.handle, this);
        pd.context.totals.add(this);
        this.#member = srq?.join({ qp: this, receives, messages: this.messageQueue });
      });
    } catch (thrown) {
      throw this.#explainRefusal(thrown);
    }
    this.assertUsable();
  }

  #explainRefusal(thrown: unknown): Error {
    const { capacity, device } = this;
    const rings = { reliable: false, completionEntries: 0 };
    const { bytes } = queuePairMemory(device.memoryModel, capacity, rings);
    const sizes = Object.entries(capacity).map((entry) => entry.join(' '));
    const hint = 'Lower these sizes or the number of queue pairs, and see the kernel log.';
    return (
      diagnoseQueueMemlock(thrown, device, bytes) ??
      this.explain(thrown, `get ${sizes.join(', ')}`, undefined, hint)
    );
  }

  async allocateReceiveMemory(buffers: api.ReceiveBuffers | undefined): Promise<void> {
    if (this.type === 'ud') {
      this.#headers = new RouteHeaders(this.pd, this.port, this.capacity.maxRecvWr);
      this.receives.headers = this.#headers;
    }
    if (buffers === undefined) return;
    const memory = await allocatePoolInBackground(this.receives, buffers);
    if (!this.isOpen) await memory.close();
    this.assertUsable();
    this.messageQueue.createPool(buffers, memory);
  }

  get #buffers(): api.ReceiveBuffers | undefined {
    return this.messageQueue.pool ?? this.srq?.buffers;
  }

  protected overrunCount(): number | undefined {
    const overrun = this.#member
      ? this.srq!.wasOverrun(this.#member)
      : this.messageQueue.pool?.wasOverrun(this.receives.lastFilled);
    return overrun ? this.#buffers!.count : undefined;
  }

  protected beforeStopped(): void {
    if (this.#member !== undefined) this.srq!.leave(this.#member);
  }

  protected afterStopped(): void {
    const own = [this.sends.copies, this.messageQueue.pool, this.#router, this.#headers];
    this.#ownMemoryClosed = Promise.all(own.map(async (each) => each?.close()));
    if (this.#parts.ownsDomain) this.pd.startClosing(deadlineIn(0));
  }

  protected override async release(): Promise<void> {
    this.pd.context.eventTargets.delete(this.handle);
    try {
      await super.release();
    } finally {
      this.pd.context.totals.remove(this);
      this.sendCq.reserve(-this.capacity.maxSendWr);
      this.recvCq.reserve(-this.capacity.maxRecvWr);
      this.recvCq.releaseSpare(this.receives.extraSlots);
      this.#parts.charges.refund();
    }
  }

  protected override afterRelease(): Promise<unknown> {
    return Promise.all([this.#ownMemoryClosed, this.#parts.ownsDomain && this.pd.closed]);
  }
}
