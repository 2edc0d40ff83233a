/** The options and attributes that name no resource. */
import type { WaitOptions } from '../../core/waiting';

export interface Access {
  /** Whether this side's receives and reads may fill the region. Default true. */
  localWrite?: boolean;
  /** Whether a peer may read the region. */
  remoteRead?: boolean;
  /** Whether a peer may write to the region. */
  remoteWrite?: boolean;
  /** Whether a peer may use `fetchAdd` and `compareSwap` on the region. */
  remoteAtomic?: boolean;
  /** Whether memory windows may lend parts of the region. */
  windows?: boolean;
  /**
   * Pins no memory, and lets the device load each page when it needs that page. Few devices offer
   * this.
   */
  onDemand?: boolean;
  /**
   * Lets the device reorder its writes to the region, which is faster on some hosts. The data is
   * then whole only once the operation has completed, so do not watch the last byte to detect its
   * arrival. A device without this feature ignores the option.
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
  /**
   * The peer's GID (its global RDMA address), or on RoCE its IP address. Needed on RoCE, and
   * between subnets.
   */
  gid?: string;
  /** The peer's LID (its address within the subnet). Needed on InfiniBand and Omni-Path. */
  lid?: number;
  /**
   * The local GID or IP address to send from. Default: an address of the same kind as the peer's.
   */
  sourceGid?: string;
  /** The class of service, from 0 to 15. Default 0. */
  serviceLevel?: number;
  /** On RoCE, the type-of-service byte of the IP header. */
  trafficClass?: number;
  /** How many routers a packet may pass. Default 64. */
  hopLimit?: number;
  /**
   * The highest rate at which to send, as a value of `enum ibv_rate`. The default, 0, is the port's
   * rate.
   */
  staticRate?: number;
  /**
   * Which of the local port's LIDs to send from, as an offset from the port's first LID. Default 0.
   */
  pathBits?: number;
}

export interface PollingOptions {
  /**
   * Microseconds to keep polling the device after a completion, which lowers latency and costs CPU.
   * Timers and sockets still run meanwhile. `Infinity` polls for ever. Default 0.
   */
  spin?: number;
  /** Handles completions only when you call `poll()`. Default false. */
  manual?: boolean;
}

export interface CompletionQueueOptions extends PollingOptions {
  /**
   * How many completions the queue can hold. Each queue pair that uses the queue claims its
   * `maxSendWr` and `maxRecvWr` of them. Default 4095.
   */
  entries?: number;
}

export interface Capacity {
  /** How many sends, writes and reads can be on the device at once. Default 127. */
  maxSendWr: number;
  /** How many receives can be posted at once. Default 127. */
  maxRecvWr: number;
  /** How many slices one send, write or read can take as a list without a copy. Default 1. */
  maxSendSge: number;
  /** How many slices one receive can fill. Default 1. */
  maxRecvSge: number;
  /**
   * Data of up to this many bytes is handed to the device inside the operation itself, which is
   * faster. Default 48.
   */
  maxInlineData: number;
}

/** Reliable connected, unreliable connected, or unreliable datagram. */
export type QueuePairType = 'rc' | 'uc' | 'ud';

export type QueuePairState = 'init' | 'connecting' | 'connected' | 'closing' | 'closed';

export type DeviceState = 'reset' | 'init' | 'rtr' | 'rts' | 'sqd' | 'sqe' | 'error';

export interface QueuePairAttributes {
  state: DeviceState;
  /**
   * What the peer may do through this queue pair. The region that the peer names must allow the
   * same access.
   */
  access: RemoteAccess;
  path: Path;
  /**
   * The size in bytes of the largest packet: 256, 512, 1024, 2048 or 4096. A connection on
   * Omni-Path can have 8192.
   */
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

/**
 * What a peer needs to join a queue pair by hand, as plain JSON. Later releases will still read
 * this version, and unknown fields are ignored.
 */
export interface Endpoint {
  version: 1;
  type: QueuePairType;
  qpNumber: number;
  /** The sequence number of the first packet that the queue pair sends. */
  psn: number;
  gid: string;
  lid: number;
  mtu: number;
  /** How many of its peer's reads and atomics the queue pair serves at once. */
  responderResources: number;
  /** The key that datagrams to this queue pair must carry. Only a UD queue pair has one. */
  qkey?: number;
}

export interface JoinOptions extends WaitOptions {
  /** How many times to resend a packet that is not acknowledged, from 0 to 7. Default 6. */
  retryCount?: number;
  /**
   * How many times to resend a message to a peer that has no receive posted, from 0 to 7. The
   * default, 7, means for ever.
   */
  rnrRetryCount?: number;
  /**
   * Sets the wait for an acknowledgement to 4.096 µs × 2^`ackTimeout`. The default, 17, is about
   * half a second.
   */
  ackTimeout?: number;
  /** The class of service, from 0 to 15. Default 0. */
  serviceLevel?: number;
  /** On RoCE, the type-of-service byte of the IP header. */
  trafficClass?: number;
  /** How many routers a packet may pass. Default 64. */
  hopLimit?: number;
  /** The highest rate at which to send, as a value of `enum ibv_rate`. Default: the port's rate. */
  staticRate?: number;
}

export interface ReceiveBuffers {
  /** The size in bytes of each receive buffer, and so of the largest message. */
  size: number;
  /**
   * How many receives stay posted, and so how many messages the peer may send ahead of the reader.
   */
  count: number;
}

export type MessagesOptions = Partial<ReceiveBuffers> & WaitOptions;

export interface ReadOptions extends WaitOptions {
  /** Makes this operation wait until the earlier reads and atomics have completed. */
  fence?: boolean;
}

export interface WriteOptions extends ReadOptions {
  /**
   * A uint32, called immediate data, that the peer gets with a receive. A write that has this
   * option uses up one of the peer's receives. Not available on iWARP.
   */
  immediate?: number;
  /**
   * Marks the peer's completion as solicited. That matters only to a C peer which sleeps until such
   * a completion.
   */
  solicited?: boolean;
}

export interface EstimateOptions extends Partial<Capacity> {
  /**
   * The name of the device. Default: the machine's first device. An unknown device gets the default
   * model.
   */
  device?: string;
  /** The type of the queue pair. Default 'rc'. */
  type?: QueuePairType;
  /** Leaves the completion queue out of the estimate, as for a queue pair that shares one. */
  sharedCq?: boolean;
  /** The folder where sysfs is mounted, or a copy of another machine's sysfs. Default `/sys`. */
  sysfs?: string;
  /**
   * The kernel's release, which tells older hfi1 drivers from current ones. Default: that of the
   * running kernel.
   */
  kernel?: string;
}
