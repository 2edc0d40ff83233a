/**
 * The verbs resources as callers see them. The classes that implement them have many more members,
 * for one another's use, which these interfaces keep out of the published types.
 */
import type { CloseOptions, Resource } from '../../core/resource';
import type { Summary } from '../../core/summary';
import type { WaitOptions } from '../../core/waiting';
import type { CompletionHandler } from './completions';
import type {
  Capabilities,
  ContextStats,
  DeviceAttributes,
  PortEventType,
  PortInfo,
  QueuePairEventType,
  Stats,
  Transport,
} from './devices';
import type {
  Access,
  Capacity,
  CompletionQueueOptions,
  DmaBuf,
  Endpoint,
  JoinOptions,
  MessagesOptions,
  Path,
  PollingOptions,
  QueuePairAttributes,
  QueuePairState,
  QueuePairType,
  Ranges,
  ReadOptions,
  ReceiveBuffers,
  RemoteAccess,
  WriteOptions,
} from './options';
import type { RemoteRegion } from './remote-region';

export type DeviceEvent =
  | { type: 'deviceFatal' }
  | { type: PortEventType; port: number }
  | { type: 'cqError'; cq: CompletionQueue }
  | { type: 'srqError' | 'srqLimitReached'; srq: SharedReceiveQueue }
  | { type: QueuePairEventType; qp: QueuePair };

export interface ContextEvents {
  /** An asynchronous event from the device, after the library has acted on it. */
  event: [event: DeviceEvent];
}

/** An open device. */
export interface Context extends Resource<ContextEvents> {
  /** The device's name. */
  readonly name: string;
  /** The transport of the device's first port. */
  readonly transport: Transport;
  /** What the device can do beyond reliable sends, writes and reads. */
  readonly capabilities: Readonly<Capabilities>;
  /** Returns the device's limits, and the present state of its ports. */
  query(): DeviceAttributes;
  /** Returns the present state and the addresses of one port. Ports are counted from 1. */
  queryPort(port?: number): PortInfo;
  /** Returns the partition keys of one port, in the order of the port's table. */
  queryPkeys(port?: number): number[];
  /**
   * Returns the kernel's counters for one port, under their names in sysfs. The counters cover
   * every process. `JSON.stringify` turns them into decimal strings.
   */
  portCounters(port?: number): Record<string, bigint>;
  /**
   * Returns the counts of operations and bytes, summed over all the queue pairs that this context
   * has had.
   */
  stats(): ContextStats;
  /**
   * Creates a protection domain, which is a group of regions and queue pairs that can be used
   * together.
   */
  createProtectionDomain(): ProtectionDomain;
  /** Creates a completion queue that several queue pairs can share. */
  createCompletionQueue(options?: CompletionQueueOptions): CompletionQueue;
}

export type Registrable = ArrayBufferView | ArrayBufferLike | MemorySlice;

/**
 * A group of regions and queue pairs that can be used together. A peer can reach only the domain of
 * the queue pair that it is connected to.
 */
export interface ProtectionDomain extends Resource {
  readonly context: Context;
  /**
   * Allocates and registers a region of zeroed memory. The call blocks the event loop for a time in
   * proportion to `bytes`.
   */
  allocate(bytes: number, access?: Access): MemoryRegion;
  /** Allocates and registers a region as `allocate` does, without blocking the event loop. */
  allocateAsync(bytes: number, access?: Access & WaitOptions): Promise<MemoryRegion>;
  /**
   * Registers memory that you already have. The region covers exactly the bytes of the view, and
   * keeps them from being freed until the region has closed. Given a region or a slice, the call
   * registers the same pages again, for example for a second device.
   */
  register(memory: Registrable, access?: Access & WaitOptions): Promise<MemoryRegion>;
  /**
   * Registers the memory of a GPU or another device, which that device's driver has exported as a
   * dma-buf. JavaScript cannot reach such memory, so the region's `buffer` is empty.
   */
  registerDmaBuf(memory: DmaBuf, access?: Access & WaitOptions): Promise<MemoryRegion>;
  /** Creates a pool, which registers one block of memory and hands it out in slices. */
  createPool(options: PoolOptions): MemoryPool;
  /** Creates a memory window that lends nothing yet. The default `type` is 2. */
  createMemoryWindow(options?: { type?: 1 | 2 }): MemoryWindow;
  /** Creates a queue of receives that many queue pairs can share. */
  createSharedReceiveQueue(options?: SharedReceiveQueueOptions): SharedReceiveQueue;
  /**
   * Creates an address handle, which is the device's record of the path to a datagram's
   * destination. A UD queue pair creates its own handles, so you need this call only to share a
   * handle, or to create one ahead of time.
   */
  createAddressHandle(path: Path & { port?: number } & WaitOptions): Promise<AddressHandle>;
  /**
   * Creates a queue pair that you join to its peer by hand. You can post receives on it at once.
   */
  createQueuePair(options?: StandaloneQueuePairOptions): Promise<QueuePair>;
}

/** A range of registered memory. */
export interface MemorySlice {
  /** The slice's size in bytes. */
  readonly length: number;
  /** The slice's memory. It stays readable after the region has closed. */
  readonly buffer: Buffer;
  /**
   * The address, length and key that a peer needs to reach this slice. The key opens the whole
   * region, with the access that the region was given. Only the key of a slice from `pool.take()`
   * opens that slice alone.
   */
  readonly remote: RemoteRegion;
  /**
   * Returns the part of this slice that starts at `offset`, without a copy. By default the part
   * runs to the slice's end.
   */
  slice(offset: number, length?: number): MemorySlice;
  /**
   * Returns the same slice for a second owner. A pool takes the memory back only when both owners
   * have released it.
   */
  retain(): RetainedSlice;
  toJSON(): Summary;
}

export interface RetainedSlice extends MemorySlice, Disposable {
  /**
   * Gives the slice back to its pool, as soon as the operations that use the slice have settled.
   * The slice's key stops working at once, unless another owner has retained the slice. New
   * operations are refused, also on the parts that were cut from the slice. The call does nothing
   * the second time, or for a slice that is not from a pool.
   */
  release(): void;
}

/** Either `bytes` or `buffer` is needed. */
export interface PoolOptions extends Access {
  /** How many bytes of new memory to register. Either this or `buffer` is needed. */
  bytes?: number;
  /**
   * Existing memory to register in place of new memory. Worker threads that have this buffer can
   * reach a slice by its `buffer.byteOffset`.
   */
  buffer?: SharedArrayBuffer;
}

export interface TakeOptions extends WaitOptions {
  /**
   * Whether to zero the slice. With false, the slice may still hold an earlier user's bytes, so you
   * must overwrite all of it. Default true.
   */
  zeroed?: boolean;
}

/** One block of registered memory, which is handed out in slices. */
export interface MemoryPool extends AsyncDisposable {
  /** The region that holds all of the pool's memory. */
  readonly region: MemoryRegion;
  /** How many bytes are free. The free bytes need not be next to one another. */
  readonly available: number;
  /** How many calls of `take` are waiting for room. */
  readonly waiting: number;
  readonly closed: Promise<Error | undefined>;
  /**
   * Takes a slice of `length` zeroed bytes from the pool. While the pool has no room, calls wait,
   * and are served in the order in which they came.
   */
  take(length: number, options?: TakeOptions): Promise<RetainedSlice>;
  toJSON(): Summary;
  /** Closes the pool and its region, and rejects the calls of `take` that are waiting. */
  close(options?: CloseOptions): Promise<void>;
  destroy(error?: Error): void;
}

/** A region, a slice, or a scatter/gather list of those. */
export type Local = MemorySlice | readonly MemorySlice[];

/** What a send or write takes. A typed array or DataView is copied at the call. */
export type Source = MemorySlice | ArrayBufferView | readonly (MemorySlice | ArrayBufferView)[];

/** Registered memory. A region that has no remote access is closed when it is garbage collected. */
export interface MemoryRegion extends MemorySlice, AsyncDisposable {
  /** The protection domain that the region belongs to. */
  readonly pd: ProtectionDomain;
  /** The access that the region was registered with. */
  readonly access: Readonly<Required<Access>>;
  /** Resolves once the region has closed and its memory is unpinned. It never rejects. */
  readonly closed: Promise<Error | undefined>;
  /**
   * Closes the region. The call waits until the `timeout` for the region's operations, and then
   * fails the queue pairs that still use the region.
   */
  close(options?: CloseOptions): Promise<void>;
  /** Closes the region at once, and fails the queue pairs that still use it. */
  destroy(error?: Error): void;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Lends a peer one slice of a region, under a key of its own that can be revoked. */
export interface MemoryWindow extends Resource {
  /** The protection domain that the window belongs to. */
  readonly pd: ProtectionDomain;
  /**
   * A window of type 1 serves every peer of its domain. A window of type 2 serves only the queue
   * pair that bound it, and that queue pair's peer can revoke it with a send.
   */
  readonly type: 1 | 2;
  /** The memory that the window lends now, if any. */
  readonly remote: RemoteRegion | undefined;
  /**
   * Lends `slice` to a peer, and resolves with the remote region to send to that peer. The slice's
   * region needs the access `windows: true`. While the slice is lent, closing that region or the
   * queue pair closes the window too.
   */
  bind(
    through: QueuePair | { qp: QueuePair },
    slice: MemorySlice,
    access: RemoteAccess & WaitOptions,
  ): Promise<RemoteRegion>;
  /**
   * Takes the lent slice back. Once the promise resolves, the key that was lent opens nothing, and
   * the window can be bound again. A `signal` ends only the wait, and the revocation goes on.
   */
  revoke(options?: WaitOptions): Promise<void>;
}

/** The path to a datagram's destination, as the device holds it. */
export interface AddressHandle extends Resource {
  readonly pd: ProtectionDomain;
  readonly path: Readonly<Path>;
}

/**
 * Where a datagram goes. A peer's `endpoint` is a destination, and so is the `sender` of a received
 * datagram.
 */
export interface Destination extends Path {
  qpNumber: number;
  /** The key that the destination expects. Default: the sending queue pair's own key. */
  qkey?: number;
  /**
   * An address handle to use in place of the path. Without one, the queue pair creates and keeps a
   * handle for the path.
   */
  addressHandle?: AddressHandle;
}

export interface CompletionQueue extends Resource {
  /** The open device that the queue belongs to. */
  readonly context: Context;
  /** How many completions the queue can hold. */
  readonly entries: number;
  /** How many of the entries no queue pair has claimed. */
  readonly available: number;
  /**
   * Handles up to 256 completions now, and returns how many it handled. The call first posts the
   * operations that were waiting for the end of the tick. It returns 0 inside a completion handler,
   * and after the queue has closed.
   */
  poll(): number;
  /**
   * Changes how many completions the queue can hold. The queue cannot shrink below the entries that
   * its queue pairs have claimed.
   */
  resize(entries: number): void;
}

export interface SendOptions extends WriteOptions {
  /** A window of type 2 that the peer has lent. The window is revoked when this message arrives. */
  invalidate?: RemoteRegion;
  /** Where a UD queue pair sends the datagram. Default: the peer that was given to `connect()`. */
  to?: Destination;
}

export interface Received {
  /** The size of the message in bytes. */
  byteLength: number;
  /** The `immediate` option that the sender gave, if any. */
  immediate?: number;
  /**
   * 'send' for a message. 'write' for a write with immediate data, whose bytes went to the region
   * that the write named, and not to this receive's buffer.
   */
  kind: 'send' | 'write';
  /** On a UD queue pair, the sender of the datagram. Pass it as `to` to reply. */
  sender?: Destination;
  /** The key of the window that this send has revoked. */
  invalidatedRkey?: number;
}

export interface Message extends Received {
  /** A copy of the message, which you may keep. It is empty if `kind` is 'write'. */
  data: Buffer;
}

/** `spin` and `manual` apply to the completion queue that the library creates. */
export interface QueuePairOptions extends Partial<Capacity>, PollingOptions {
  /**
   * The protection domain to use. A domain or queue that you supply stays open when the queue pair
   * closes. Default: a domain of the queue pair's own.
   */
  pd?: ProtectionDomain;
  /** The completion queue for sends, writes and reads. Default: a queue of the queue pair's own. */
  sendCq?: CompletionQueue;
  /** The completion queue for receives. Default: a queue of the queue pair's own. */
  recvCq?: CompletionQueue;
  /**
   * A shared receive queue to receive from. The queue pair then uses the shared queue's domain, and
   * its completion queue for receives.
   */
  srq?: SharedReceiveQueue;
  /**
   * The receive buffers for `messages()`. They are posted while the queue pair is created, and so
   * before the peer can send.
   */
  messages?: ReceiveBuffers;
}

export interface StandaloneQueuePairOptions extends Omit<QueuePairOptions, 'pd'>, WaitOptions {
  /**
   * Reliable connected ('rc'), unreliable connected ('uc') or unreliable datagram ('ud'), in lower
   * or upper case. Default 'rc'.
   */
  type?: QueuePairType | Uppercase<QueuePairType>;
  /** The device's port to use. Default: the first port that is active. */
  port?: number;
  /**
   * The local IP address or GID to put in `qp.endpoint`. On RoCE v2, the default prefers an IPv4
   * address to an IPv6 address.
   */
  sourceAddress?: string;
  /** The queue pair's partition, as an index into `context.queryPkeys(port)`. Default 0. */
  pkeyIndex?: number;
  /** The key that datagrams to a UD queue pair must carry. Default 0x11111111. */
  qkey?: number;
}

export interface QueuePair extends Resource {
  /** The protection domain that the queue pair belongs to. */
  readonly pd: ProtectionDomain;
  /** The completion queue for sends, writes and reads. */
  readonly sendCq: CompletionQueue;
  /** The completion queue for receives. */
  readonly recvCq: CompletionQueue;
  /** The shared receive queue that the queue pair receives from, if any. */
  readonly srq: SharedReceiveQueue | undefined;
  /** The sizes that you asked for, which the library enforces. */
  readonly capacity: Readonly<Capacity>;
  /**
   * The sizes that the device granted. They can be larger than `capacity`, and `maxInlineData` can
   * also be smaller.
   */
  readonly granted: Readonly<Capacity>;
  /** 'rc', 'uc' or 'ud'. */
  readonly type: QueuePairType;
  /** The device's port, counted from 1. */
  readonly port: number;
  /** The number by which peers address the queue pair. */
  readonly number: number;
  /** 'init', 'connecting', 'connected', 'closing' or 'closed'. */
  readonly state: QueuePairState;
  /** What a peer needs to join this queue pair by hand. It is plain JSON. */
  readonly endpoint: Endpoint;
  /** Called once for each `post*` call that returned true, and never from within one. */
  onCompletion: CompletionHandler | undefined;
  /** Called when the send queue has room again after a `post*` call returned false. */
  onDrain: (() => void) | undefined;

  /**
   * Joins an RC or UC queue pair to a peer's queue pair. Both sides must have joined before either
   * side sends. On a UD queue pair, the call sets the default destination.
   */
  connect(peer: Endpoint, options?: JoinOptions): Promise<void>;
  /** Returns the queue pair's attributes, as the device reports them. */
  query(): QueuePairAttributes;
  /**
   * Changes the given attributes, as `ibv_modify_qp` does. Moving to the state 'error' closes the
   * queue pair. A `signal` ends only the wait, and the change may still take effect.
   */
  modify(attributes: Partial<QueuePairAttributes>, options?: WaitOptions): Promise<void>;

  /**
   * Sends one message, which uses up one of the peer's receives. Registered memory must stay
   * unchanged until the promise settles. On iWARP, a send that has resolved may still be lost.
   */
  send(local: Source, options?: SendOptions): Promise<void>;
  /** Writes all of `local` into the peer's memory, at the start of `remote`. */
  write(local: Source, remote: RemoteRegion, options?: WriteOptions): Promise<void>;
  /** Reads the peer's memory from the start of `remote`, until `local` is full. */
  read(local: Local, remote: RemoteRegion, options?: ReadOptions): Promise<void>;
  /**
   * Writes any number of ranges of `local` to `remote`, in order, under one promise. Every range is
   * checked before the first is posted. Ranges that follow one another in both memories are merged.
   */
  writeMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: Ranges,
    options?: WaitOptions,
  ): Promise<void>;
  /**
   * Reads any number of ranges of `remote` into `local`, under one promise. `ranges` is as for
   * `writeMany`.
   */
  readMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: Ranges,
    options?: WaitOptions,
  ): Promise<void>;
  /**
   * Atomically adds `amount` to the 64-bit word at the start of `remote`, and resolves with the
   * word's earlier value.
   */
  fetchAdd(remote: RemoteRegion, amount: bigint, options?: ReadOptions): Promise<bigint>;
  /**
   * Atomically stores `desired` in the 64-bit word at the start of `remote`, if that word equals
   * `expected`. Either way, the call resolves with the word's earlier value.
   */
  compareSwap(
    remote: RemoteRegion,
    expected: bigint,
    desired: bigint,
    options?: ReadOptions,
  ): Promise<bigint>;
  /**
   * Posts `local` as the buffer for one message, and resolves when a message has arrived in it.
   * Aborting a receive destroys the queue pair.
   */
  recv(local: Local, options?: WaitOptions): Promise<Received>;
  /**
   * Returns an iterator over the peer's messages. The call posts `count` receives of `size` bytes
   * at once, and keeps them posted. A later call continues with the same buffers. The iteration
   * ends when the connection closes, and throws if the connection has failed.
   */
  messages(options?: MessagesOptions): AsyncIterableIterator<Message>;

  /**
   * Sends `length` bytes of `local`, from `offset` on, as one message. Returns false if the send
   * queue is full or closed.
   */
  postSend(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    immediate?: number,
  ): boolean;
  /**
   * Writes `length` bytes of `local`, from `offset` on, to `remote` at `remoteOffset`. Returns
   * false if the send queue is full or closed.
   */
  postWrite(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
    immediate?: number,
  ): boolean;
  /**
   * Reads `length` bytes of `remote`, from `remoteOffset` on, into `local` at `offset`. Returns
   * false if the send queue is full or closed.
   */
  postRead(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
  ): boolean;
  /**
   * Posts `length` bytes of `local`, from `offset` on, as the buffer for one message. Returns false
   * if the receive queue is full or closed.
   */
  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean;
  /**
   * Hands the device, right now, the operations that would otherwise wait for the end of this tick.
   */
  flush(): void;
  /**
   * Handles the completions in the queue pair's completion queues now, and returns how many there
   * were.
   */
  poll(): number;

  /** Makes a UD queue pair receive the datagrams that are sent to a multicast group. */
  attachMulticast(group: Pick<Path, 'gid' | 'lid'>): void;
  /** Stops a UD queue pair from receiving the datagrams of a multicast group. */
  detachMulticast(group: Pick<Path, 'gid' | 'lid'>): void;
  /** Returns the queue pair's counts of operations and bytes. */
  stats(): Stats;
}

export interface SharedReceiveQueueOptions {
  /** How many receives can be posted at once. Default: `messages.count`, or else 1023. */
  maxRecvWr?: number;
  /** How many slices one receive can fill. Default 1. */
  maxRecvSge?: number;
  /** The completion queue for the receives. Default: a new queue. */
  cq?: CompletionQueue;
  /**
   * Receive buffers that the library keeps posted. Each message is delivered to `messages()` of the
   * queue pair that it came to.
   */
  messages?: ReceiveBuffers;
  /**
   * With `messages`, how many unread messages one queue pair may have. A queue pair that gets more
   * fails. Default 1024.
   */
  maxUnread?: number;
}

export interface SharedReceiveQueueEvents {
  /**
   * Fewer receives are posted than the count given to `setLimit()`. The event fires once for each
   * call of `setLimit()`.
   */
  limit: [];
}

export interface SharedReceived extends Received {
  qp: QueuePair;
}

/**
 * A queue of receives that many queue pairs share, so that each need not hold buffers of its own.
 */
export interface SharedReceiveQueue extends Resource<SharedReceiveQueueEvents> {
  /** The protection domain that the queue belongs to. */
  readonly pd: ProtectionDomain;
  /** The completion queue for the receives. */
  readonly cq: CompletionQueue;
  /** How many receives are posted. */
  readonly posted: number;
  /** Called once for each `postRecv` call that returned true. */
  onCompletion: CompletionHandler | undefined;
  /** While `onCompletion` runs, the queue pair that the message came to. */
  readonly currentQueuePair: QueuePair | undefined;
  /**
   * Posts `local` as the buffer for one message to any of the queue pairs, and resolves when a
   * message has arrived in it. Aborting the receive destroys the shared queue, and so all its queue
   * pairs.
   */
  recv(local: Local, options?: WaitOptions): Promise<SharedReceived>;
  /**
   * Posts `length` bytes of `local`, from `offset` on, as the buffer for one message to any of the
   * queue pairs. Returns false if the queue is full or closed.
   */
  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean;
  /** Lets the process exit although receives are posted. */
  unref(): this;
  /**
   * Asks for one `'limit'` event, which fires when fewer than `count` receives are left. A `count`
   * of 0 cancels the request.
   */
  setLimit(count: number): void;
}
