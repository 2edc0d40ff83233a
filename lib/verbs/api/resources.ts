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
  /** That of its first port. */
  readonly transport: Transport;
  /** What it can do beyond reliable sends, writes and reads. */
  readonly capabilities: Readonly<Capabilities>;
  /** The device's limits, and the present state of its ports. */
  query(): DeviceAttributes;
  /** The present state and GID table of a port, counted from 1. */
  queryPort(port?: number): PortInfo;
  /** A port's partition keys, by index. */
  queryPkeys(port?: number): number[];
  /** The kernel's counters for a port, by their names in sysfs. They cover every process. In JSON they are decimal strings. */
  portCounters(port?: number): Record<string, bigint>;
  /** Its counts. */
  stats(): ContextStats;
  /** A domain for regions and queue pairs. */
  createProtectionDomain(): ProtectionDomain;
  /** A completion queue that several queue pairs can share. */
  createCompletionQueue(options?: CompletionQueueOptions): CompletionQueue;
}

export type Registrable = ArrayBufferView | ArrayBufferLike | MemorySlice;

/** Regions and queue pairs that may be used together. A peer reaches only the domain it is in. */
export interface ProtectionDomain extends Resource {
  readonly context: Context;
  /** Registers new, zeroed memory. It takes time in proportion to `bytes`. */
  allocate(bytes: number, access?: Access): MemoryRegion;
  /** As `allocate`, but off the event loop. */
  allocateAsync(bytes: number, access?: Access & WaitOptions): Promise<MemoryRegion>;
  /**
   * Registers exactly the bytes of a view, and keeps them from being freed until the region has
   * closed. Given a region or slice, it registers the same pages again, as for a second device.
   */
  register(memory: Registrable, access?: Access & WaitOptions): Promise<MemoryRegion>;
  /** Registers device memory, such as a GPU's, that is exported as a dma-buf. `buffer` is empty. */
  registerDmaBuf(memory: DmaBuf, access?: Access & WaitOptions): Promise<MemoryRegion>;
  /** Registers memory once, to hand out in slices. */
  createPool(options: PoolOptions): MemoryPool;
  /** Default: type 2. */
  createMemoryWindow(options?: { type?: 1 | 2 }): MemoryWindow;
  /** Receives that many queue pairs draw on. */
  createSharedReceiveQueue(options?: SharedReceiveQueueOptions): SharedReceiveQueue;
  /** A UD queue pair makes and keeps its own, so this is only for sharing one or making it early. */
  createAddressHandle(path: Path & { port?: number } & WaitOptions): Promise<AddressHandle>;
  /** A queue pair that is joined to its peer by hand. Receives can be posted on it at once. */
  createQueuePair(options?: StandaloneQueuePairOptions): Promise<QueuePair>;
}

/** A range of registered memory. */
export interface MemorySlice {
  /** In bytes. */
  readonly length: number;
  /** The memory itself. It stays readable after the region is closed. */
  readonly buffer: Buffer;
  /**
   * What a peer needs to reach this range. Its rkey opens the whole region, with the access that
   * the region was given. The rkey of a slice from `pool.take()` opens that slice alone.
   */
  readonly remote: RemoteRegion;
  /** A part of it, by default up to its end. */
  slice(offset: number, length?: number): MemorySlice;
  /** The same range, for a second owner: a pool keeps it until both have released it. */
  retain(): RetainedSlice;
  toJSON(): Summary;
}

export interface RetainedSlice extends MemorySlice, Disposable {
  /**
   * Gives it back to its pool, as soon as the operations that use it have settled. Its rkey
   * dies at once, unless another owner has retained it. New operations are refused, on the slices
   * made from it too. It does nothing the second time, or outside a pool.
   */
  release(): void;
}

/** Either `bytes` or `buffer` is needed. */
export interface PoolOptions extends Access {
  /** How much new memory to register. */
  bytes?: number;
  /** In place of new memory, so that workers can reach the slices by their `buffer.byteOffset`. */
  buffer?: SharedArrayBuffer;
}

export interface TakeOptions extends WaitOptions {
  /** False leaves an earlier taker's bytes in the slice, for code that overwrites them all. Default true. */
  zeroed?: boolean;
}

/** Slices of one registration. */
export interface MemoryPool extends AsyncDisposable {
  /** All of its memory. */
  readonly region: MemoryRegion;
  /** The bytes that are free, which need not lie together. */
  readonly available: number;
  /** How many calls of `take` wait. */
  readonly waiting: number;
  readonly closed: Promise<Error | undefined>;
  /** Gives a slice of zeroed memory. While the pool is full it waits, first come, first served. */
  take(length: number, options?: TakeOptions): Promise<RetainedSlice>;
  toJSON(): Summary;
  /** Rejects the calls that wait, and closes the region. */
  close(options?: CloseOptions): Promise<void>;
  destroy(error?: Error): void;
}

/** A region, a slice, or a scatter/gather list of those. */
export type Local = MemorySlice | readonly MemorySlice[];

/** What a send or write takes. A typed array or DataView is copied at the call. */
export type Source = MemorySlice | ArrayBufferView | readonly (MemorySlice | ArrayBufferView)[];

/** Registered memory. One that no peer can reach is closed when it is garbage collected. */
export interface MemoryRegion extends MemorySlice, AsyncDisposable {
  /** Its domain. */
  readonly pd: ProtectionDomain;
  /** What it was registered with. */
  readonly access: Readonly<Required<Access>>;
  /** Settles once the memory is unpinned. It never rejects. */
  readonly closed: Promise<Error | undefined>;
  /** Waits for its operations until a deadline, then fails the queue pairs that still use it. */
  close(options?: CloseOptions): Promise<void>;
  /** Fails the queue pairs that still use it, without waiting. */
  destroy(error?: Error): void;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Lends a peer one slice of a region, under a key of its own that can be revoked. */
export interface MemoryWindow extends Resource {
  /** Its domain. */
  readonly pd: ProtectionDomain;
  /** Type 2 serves only the queue pair that bound it, and that peer can invalidate it with a send. */
  readonly type: 1 | 2;
  /** What is lent, if anything. */
  readonly remote: RemoteRegion | undefined;
  /**
   * Lends `slice`, whose region needs the access `windows: true`, and gives what to tell the peer.
   * While it is lent, the window closes with that region and with that queue pair.
   */
  bind(
    through: QueuePair | { qp: QueuePair },
    slice: MemorySlice,
    access: RemoteAccess & WaitOptions,
  ): Promise<RemoteRegion>;
  /**
   * Once this resolves, the key that was lent opens nothing, and the window can be bound again.
   * A signal ends the wait, and the revocation goes on.
   */
  revoke(options?: WaitOptions): Promise<void>;
}

/** The path to a datagram's destination, as the device holds it. */
export interface AddressHandle extends Resource {
  readonly pd: ProtectionDomain;
  readonly path: Readonly<Path>;
}

/** A peer's `endpoint` is one, and so is the `sender` of a received datagram. */
export interface Destination extends Path {
  qpNumber: number;
  /** Default: the sending queue pair's own. */
  qkey?: number;
  /** In place of the path, from which the queue pair would make and keep a handle itself. */
  addressHandle?: AddressHandle;
}

export interface CompletionQueue extends Resource {
  /** Its device. */
  readonly context: Context;
  /** Its size. */
  readonly entries: number;
  /** The entries that no queue pair has claimed. */
  readonly available: number;
  /**
   * Posts what waits, then handles up to 256 completions now and returns their number.
   * It returns 0 when called from a completion handler, or after close.
   */
  poll(): number;
  /** It cannot shrink below what its queue pairs have claimed. */
  resize(entries: number): void;
}

export interface SendOptions extends WriteOptions {
  /** A type 2 window that the peer lent, which is revoked as this message arrives. */
  invalidate?: RemoteRegion;
  /** For a UD queue pair. Default: the peer given to `connect()`. */
  to?: Destination;
}

export interface Received {
  /** Of the message. */
  byteLength: number;
  /** The sender's immediate data, if any. */
  immediate?: number;
  /** 'write' for a write with immediate data, whose bytes went to the region that it named. */
  kind: 'send' | 'write';
  /** On a UD queue pair: who sent it, ready to be the `to` of a reply. */
  sender?: Destination;
  /** The key of the window that this send has revoked. */
  invalidatedRkey?: number;
}

export interface Message extends Received {
  /** A copy that the caller owns. Empty where `kind` is 'write'. */
  data: Buffer;
}

/** `spin` and `manual` apply to the completion queue that the library creates. */
export interface QueuePairOptions extends Partial<Capacity>, PollingOptions {
  /** Borrowed, as the queues are: they stay open when the queue pair closes. */
  pd?: ProtectionDomain;
  /** Where its sends complete. Default: a queue of its own. */
  sendCq?: CompletionQueue;
  /** Where its receives complete. Default: a queue of its own. */
  recvCq?: CompletionQueue;
  /** In place of receives of its own. It brings its domain and its completion queue. */
  srq?: SharedReceiveQueue;
  /** Buffers for `messages()`, posted as part of creation and so before the peer can send. */
  messages?: ReceiveBuffers;
}

export interface StandaloneQueuePairOptions extends Omit<QueuePairOptions, 'pd'>, WaitOptions {
  /** Default 'rc'. Capitals are accepted too. */
  type?: QueuePairType | Uppercase<QueuePairType>;
  /** Default: the first that is active. */
  port?: number;
  /** The local IP address or GID for `endpoint`. Default: on RoCE v2, IPv4 before IPv6. */
  sourceAddress?: string;
  /** Its partition, as an index into `context.queryPkeys(port)`. Default 0. */
  pkeyIndex?: number;
  /** The key that datagrams to a UD queue pair must carry. Default 0x11111111. */
  qkey?: number;
}

export interface QueuePair extends Resource {
  /** Its domain. */
  readonly pd: ProtectionDomain;
  /** Where its sends complete. */
  readonly sendCq: CompletionQueue;
  /** Where its receives complete. */
  readonly recvCq: CompletionQueue;
  /** The shared queue that it receives from, if any. */
  readonly srq: SharedReceiveQueue | undefined;
  /** What was asked for, and what the library enforces. */
  readonly capacity: Readonly<Capacity>;
  /** What the device granted, which can be more than `capacity`, or less inline data. */
  readonly granted: Readonly<Capacity>;
  /** 'rc', 'uc' or 'ud'. */
  readonly type: QueuePairType;
  /** The device's port, counted from 1. */
  readonly port: number;
  /** The number by which peers address it. */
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
   * Joins an RC or UC queue pair to a peer's. Both sides must have done so before either sends.
   * For UD, it sets where sends go by default.
   */
  connect(peer: Endpoint, options?: JoinOptions): Promise<void>;
  /** The attributes as the device has them. */
  query(): QueuePairAttributes;
  /**
   * Changes the attributes given. Moving to 'error' closes the queue pair. A signal ends the wait,
   * and the change may still take effect.
   */
  modify(attributes: Partial<QueuePairAttributes>, options?: WaitOptions): Promise<void>;

  /**
   * Sends one message. Registered memory must stay unchanged until this settles.
   * On iWARP it can resolve although the peer had no receive posted, and the message is lost.
   */
  send(local: Source, options?: SendOptions): Promise<void>;
  /** Writes all of `local` to the start of `remote`. */
  write(local: Source, remote: RemoteRegion, options?: WriteOptions): Promise<void>;
  /** Fills all of `local` from the start of `remote`. */
  read(local: Local, remote: RemoteRegion, options?: ReadOptions): Promise<void>;
  /**
   * Writes any number of ranges of `local` to `remote`, in order. All are checked before the first
   * is posted, and one that continues the one before it on both sides joins it.
   */
  writeMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: Ranges,
    options?: WaitOptions,
  ): Promise<void>;
  /** Fills ranges of `local` from `remote`, as `writeMany` writes them. */
  readMany(
    local: MemorySlice,
    remote: RemoteRegion,
    ranges: Ranges,
    options?: WaitOptions,
  ): Promise<void>;
  /** Adds to the 64-bit word at the start of `remote`, and gives its earlier value. */
  fetchAdd(remote: RemoteRegion, amount: bigint, options?: ReadOptions): Promise<bigint>;
  /** Stores `desired` if the word equals `expected`, and gives its earlier value either way. */
  compareSwap(
    remote: RemoteRegion,
    expected: bigint,
    desired: bigint,
    options?: ReadOptions,
  ): Promise<bigint>;
  /**
   * Posts a receive at once. Aborting it destroys the queue pair. On iWARP a message that finds no
   * receive ends the connection, and siw gives no sign that tells this from a close by the peer.
   */
  recv(local: Local, options?: WaitOptions): Promise<Received>;
  /**
   * Posts `count` receives of `size` bytes now, and keeps them posted. A later call carries on with
   * the same buffers. The iteration ends when the connection closes, and throws if it failed.
   */
  messages(options?: MessagesOptions): AsyncIterableIterator<Message>;

  /** As `send`, for a part of `local`. False means that the queue is full, or closed. */
  postSend(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    immediate?: number,
  ): boolean;
  /** As `write`, for a part of `local`. */
  postWrite(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
    immediate?: number,
  ): boolean;
  /** As `read`, into a part of `local`. */
  postRead(
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion,
    remoteOffset: number,
  ): boolean;
  /** Posts a receive into a part of `local`. False means that the queue is full, or closed. */
  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean;
  /** Posts now what would be posted at the end of this tick. */
  flush(): void;
  /** Handles its completion queues' completions now, and returns how many there were. */
  poll(): number;

  /** A UD queue pair gets the datagrams sent to this group. */
  attachMulticast(group: Pick<Path, 'gid' | 'lid'>): void;
  /** Undoes `attachMulticast`. */
  detachMulticast(group: Pick<Path, 'gid' | 'lid'>): void;
  /** Its counts. */
  stats(): Stats;
}

export interface SharedReceiveQueueOptions {
  /** Receives posted at once. Default: the pool's `count`, or 1023. */
  maxRecvWr?: number;
  /** Slices in one scatter list. Default 1. */
  maxRecvSge?: number;
  /** Where its receives complete. Default: a queue of its own. */
  cq?: CompletionQueue;
  /** A pool that refills itself, and delivers each message to `messages()` of its queue pair. */
  messages?: ReceiveBuffers;
  /** Unread messages of the pool that one queue pair may have before it is failed. Default 1024. */
  maxUnread?: number;
}

export interface SharedReceiveQueueEvents {
  /** Fewer receives are posted than `setLimit()` asked for. It fires once for each call. */
  limit: [];
}

export interface SharedReceived extends Received {
  qp: QueuePair;
}

/** Receives that many queue pairs draw on, so that each need not hold buffers of its own. */
export interface SharedReceiveQueue extends Resource<SharedReceiveQueueEvents> {
  /** Its domain. */
  readonly pd: ProtectionDomain;
  /** Where its receives complete. */
  readonly cq: CompletionQueue;
  /** How many receives are posted. */
  readonly posted: number;
  /** For `postRecv`. Within it, `currentQueuePair` is the one that received. */
  onCompletion: CompletionHandler | undefined;
  /** Within `onCompletion`, the one that received. */
  readonly currentQueuePair: QueuePair | undefined;
  /** Aborting it destroys the shared queue, and so its queue pairs. */
  recv(local: Local, options?: WaitOptions): Promise<SharedReceived>;
  /** False means that the queue is full, or closed. */
  postRecv(id: number, local: MemorySlice, offset: number, length: number): boolean;
  /** Lets the process exit although receives are posted. */
  unref(): this;
  /** Asks for one `'limit'` event, when fewer than `count` receives are left. 0 cancels. */
  setLimit(count: number): void;
}
