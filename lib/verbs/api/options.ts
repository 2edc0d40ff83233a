/** The options and attributes that name no resource. */
import type { WaitOptions } from '../../core/waiting';

export interface Access {
  /** Whether receives and reads may fill it. Default true. */
  localWrite?: boolean;
  /** Whether a peer may read it. */
  remoteRead?: boolean;
  /** Whether a peer may write it. */
  remoteWrite?: boolean;
  /** Whether a peer may use atomics on it. */
  remoteAtomic?: boolean;
  /** Whether memory windows may lend parts of it. */
  windows?: boolean;
  /** Pins nothing, and lets the device fault pages in. Few devices offer it. */
  onDemand?: boolean;
  /**
   * Lets the device reorder its writes to this memory, which is faster on some hosts. Data is then
   * whole only once a completion says so: do not watch its last byte. Other devices ignore it.
   */
  relaxedOrdering?: boolean;
}

/** Three numbers for each range: `localOffset, remoteOffset, length, ...`. */
export type Ranges =
  | readonly number[]
  | Int8Array
  | Uint8Array
  | Uint8ClampedArray
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | Float32Array
  | Float64Array
  | BigInt64Array
  | BigUint64Array;

export interface RemoteAccess {
  remoteRead?: boolean;
  remoteWrite?: boolean;
  remoteAtomic?: boolean;
}

export interface DmaBuf {
  fd: number;
  offset?: number;
  length: number;
}

export interface Path {
  /** The peer's GID, or on RoCE its IP address. Needed on RoCE, and between subnets. */
  gid?: string;
  /** The peer's LID. Needed on InfiniBand and Omni-Path. */
  lid?: number;
  /** The local GID or IP address to send from. Default: one of the peer's kind. */
  sourceGid?: string;
  /** From 0 to 15. Default 0. */
  serviceLevel?: number;
  /** On RoCE, the IP type of service. */
  trafficClass?: number;
  /** Default 64. */
  hopLimit?: number;
  /** The most that the path carries, as a value of `enum ibv_rate`. Default 0: the port's rate. */
  staticRate?: number;
  /** Which of the local port's LIDs to send from, as the offset from its first. Default 0. */
  pathBits?: number;
}

export interface PollingOptions {
  /**
   * Microseconds to keep polling after a completion before sleeping. Timers and sockets still
   * run meanwhile. Default 0. Infinity never sleeps.
   */
  spin?: number;
  /** Take completions only when `poll()` is called. */
  manual?: boolean;
}

export interface CompletionQueueOptions extends PollingOptions {
  /** Room for the send and receive depths of all its queue pairs. Default 4095. */
  entries?: number;
}

export interface Capacity {
  /** Sends, writes and reads on the device at once. Default 127. */
  maxSendWr: number;
  /** Receives posted at once. Default 127. */
  maxRecvWr: number;
  /** Slices in one gather list. Default 1. */
  maxSendSge: number;
  /** Slices in one scatter list. Default 1. */
  maxRecvSge: number;
  /** Messages up to this size travel inside their request. Default 48. */
  maxInlineData: number;
}

/** Reliable connected, unreliable connected, or unreliable datagram. */
export type QueuePairType = 'rc' | 'uc' | 'ud';

export type QueuePairState = 'init' | 'connecting' | 'connected' | 'closing' | 'closed';

export type DeviceState = 'reset' | 'init' | 'rtr' | 'rts' | 'sqd' | 'sqe' | 'error';

export interface QueuePairAttributes {
  state: DeviceState;
  /** What the peer may do through this queue pair, to regions that allow it too. */
  access: RemoteAccess;
  path: Path;
  /** In bytes: 256, 512, 1024, 2048 or 4096. A connection on Omni-Path can have 8192. */
  mtu: number;
  pkeyIndex: number;
  qkey: number;
  remoteQpNumber: number;
  receivePsn: number;
  sendPsn: number;
  responderResources: number;
  initiatorDepth: number;
  rnrTimer: number;
  ackTimeout: number;
  retryCount: number;
  rnrRetryCount: number;
}

/** Plain JSON. Later releases keep reading this version, and fields that are unknown are ignored. */
export interface Endpoint {
  version: 1;
  type: QueuePairType;
  qpNumber: number;
  /** The first packet sequence number that it sends. */
  psn: number;
  gid: string;
  lid: number;
  mtu: number;
  /** How many reads and atomics it takes at once. */
  responderResources: number;
  /** Only for UD. */
  qkey?: number;
}

export interface JoinOptions extends WaitOptions {
  /** Resends after a missing acknowledgement, 0 to 7. Default 6. */
  retryCount?: number;
  /** Resends to a peer with no receive posted, 0 to 7. Default 7, which is forever. */
  rnrRetryCount?: number;
  /** The exponent n of a timeout of 4.096 µs × 2^n. Default 17, about half a second. */
  ackTimeout?: number;
  /** As in a `Path`. */
  serviceLevel?: number;
  /** As in a `Path`. */
  trafficClass?: number;
  /** As in a `Path`. */
  hopLimit?: number;
  /** As in a `Path`. */
  staticRate?: number;
}

export interface ReceiveBuffers {
  /** The largest message, in bytes. */
  size: number;
  /**
   * How many receives stay posted, and so how far the peer may run ahead of the reader. On iWARP a
   * peer that runs further ahead ends the connection, which fails with `ERR_RDMA_QUEUE_FULL`.
   */
  count: number;
}

export type MessagesOptions = Partial<ReceiveBuffers> & WaitOptions;

export interface ReadOptions extends WaitOptions {
  /** Starts only when earlier reads and atomics have completed. */
  fence?: boolean;
}

export interface WriteOptions extends ReadOptions {
  /** A uint32 that the peer gets with its receive completion. Not on iWARP. */
  immediate?: number;
  /** Marks the peer's completion as solicited. */
  solicited?: boolean;
}

export interface EstimateOptions extends Partial<Capacity> {
  /** Default: the machine's first. A device that is unknown gets the default model. */
  device?: string;
  /** Default 'rc'. */
  type?: QueuePairType;
  /** Leaves the completion queue out. */
  sharedCq?: boolean;
  /** Where sysfs is mounted, or a copy of another machine's. Default `/sys`. */
  sysfs?: string;
  /** The kernel release, which tells older hfi1 drivers from current ones. Default: this one. */
  kernel?: string;
}
