/** What devices report about themselves. */

/**
 * The kind of RDMA network. A device that is 'unsupported', such as EFA, can only be opened and
 * queried.
 */
export type Transport = 'roce' | 'iwarp' | 'infiniband' | 'omnipath' | 'unsupported';

export interface GidEntry {
  index: number;
  /**
   * The port's RDMA address, written as an IPv6 address. On RoCE an IPv4 address appears as
   * `::ffff:a.b.c.d`.
   */
  gid: string;
  type: 'ib' | 'roce-v1' | 'roce-v2';
  /** The network interface, on Ethernet. The table also lists other network namespaces' GIDs. */
  interface?: string;
}

export interface PortInfo {
  /** The port's number, counted from 1. */
  port: number;
  /** The port carries traffic only while it is 'active'. */
  state: 'down' | 'init' | 'armed' | 'active';
  /** 'roce', 'iwarp', 'infiniband', 'omnipath' or 'unsupported'. */
  transport: Transport;
  /** The size in bytes of the largest packet now. */
  mtu: number;
  /** The largest `mtu` that the port supports, in bytes. */
  maxMtu: number;
  /** The size in bytes of the largest send, write or read. */
  maxMessageSize: number;
  /** The port's address within its InfiniBand or Omni-Path subnet. It is 0 on Ethernet. */
  lid: number;
  /** Whether even a path within the subnet needs a GID. */
  needsGlobalRoute: boolean;
  /**
   * The port's GIDs, which are its global RDMA addresses. Unused entries of the table are left out.
   */
  gids: GidEntry[];
}

export interface DeviceInfo {
  /** The device's name, such as `mlx5_0`. */
  name: string;
  /** The device's unique id, such as `0002:c903:0001:0203`. */
  guid: string;
  /** The transport of the device's first port. */
  transport: Transport;
  /**
   * The device's ports. The list is empty if the device cannot be opened, and `openDevice` then
   * says why.
   */
  ports: PortInfo[];
}

export interface DeviceLimits {
  firmware: string;
  onDemandPaging: boolean;
  vendorId: number;
  vendorPartId: number;
  hardwareVersion: number;
  capabilityFlags: number;
  atomicCapability: number;
  portCount: number;
  maxMrSize: number;
  maxQp: number;
  maxQpWr: number;
  maxSge: number;
  maxReadSge: number;
  maxCq: number;
  maxCqe: number;
  maxMr: number;
  maxPd: number;
  maxResponderResources: number;
  maxInitiatorDepth: number;
  maxMw: number;
  maxAh: number;
  maxMulticastGroups: number;
  maxSrq: number;
  maxSrqWr: number;
  maxSrqSge: number;
}

export type DeviceAttributes = DeviceInfo & DeviceLimits;

/** What a device can do beyond reliable sends, writes and reads. */
export interface Capabilities {
  atomics: boolean;
  immediateData: boolean;
  /**
   * Whether the device has address handles, and can join queue pairs by hand. UC and UD need this
   * too.
   */
  unreliable: boolean;
  unreliableConnected: boolean;
  unreliableDatagram: boolean;
  multicast: boolean;
  memoryWindowsType1: boolean;
  /** A device that has these windows can also revoke one with a send. */
  memoryWindowsType2: boolean;
  sharedReceiveQueues: boolean;
  onDemandPaging: boolean;
}

export type PortEventType =
  | 'portActive'
  | 'portError'
  | 'lidChange'
  | 'pkeyChange'
  | 'gidChange'
  | 'subnetManagerChange'
  | 'clientReregister';

export type QueuePairEventType =
  | 'qpFatal'
  | 'qpRequestError'
  | 'qpAccessError'
  | 'communicationEstablished'
  | 'sendQueueDrained'
  | 'pathMigrated'
  | 'pathMigrationError'
  | 'lastReceiveReached';

export interface Stats {
  /** The sends, writes, reads, atomics and binds that have completed. */
  sendCompletions: number;
  /** The bytes that the completed sends, writes, reads and atomics have moved. */
  sendBytes: number;
  /** The receives that have completed. */
  receiveCompletions: number;
  /** The bytes that the completed receives have taken. */
  receiveBytes: number;
  /** The operations that failed, or that the end of the queue pair cut off. */
  failures: number;
  /** The sends, writes, reads, atomics and binds that have not yet settled. */
  outstandingSends: number;
  /** The receives that are posted, and have not yet settled. */
  outstandingReceives: number;
  /**
   * How many milliseconds the oldest outstanding send has been on the device. The figure can be up
   * to 100 ms too low, and is 0 if no send is outstanding.
   */
  oldestSendAge: number;
}

/** Totals over all the queue pairs that a context has had. */
export interface ContextStats extends Stats {
  /** The queue pairs that are open now. */
  queuePairs: number;
}
