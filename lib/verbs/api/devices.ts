/** What devices report about themselves. */

/** A device that is 'unsupported', such as EFA, can be opened and queried, and no more. */
export type Transport = 'roce' | 'iwarp' | 'infiniband' | 'omnipath' | 'unsupported';

export interface GidEntry {
  index: number;
  /** Written as an IPv6 address. On RoCE an IPv4 address appears as `::ffff:a.b.c.d`. */
  gid: string;
  type: 'ib' | 'roce-v1' | 'roce-v2';
  /** The network interface, on Ethernet. The table also lists other network namespaces' GIDs. */
  interface?: string;
}

export interface PortInfo {
  /** Counted from 1. */
  port: number;
  /** It carries traffic when it is 'active'. */
  state: 'down' | 'init' | 'armed' | 'active';
  /** 'roce', 'iwarp', 'infiniband', 'omnipath' or 'unsupported'. */
  transport: Transport;
  /** The active MTU in bytes. */
  mtu: number;
  /** The largest MTU that it supports. */
  maxMtu: number;
  /** Of one operation, in bytes. */
  maxMessageSize: number;
  /** 0 on Ethernet. */
  lid: number;
  /** Whether even a path within the subnet needs a GID. */
  needsGlobalRoute: boolean;
  /** The entries in use. */
  gids: GidEntry[];
}

export interface DeviceInfo {
  /** Such as `mlx5_0`. */
  name: string;
  /** Such as `0002:c903:0001:0203`. */
  guid: string;
  /** That of the first port. */
  transport: Transport;
  /** Empty if the device cannot be opened. `openDevice` then says why. */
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
  /** Address handles, joining queue pairs by hand, and as far as the next two say, UC and UD. */
  unreliable: boolean;
  unreliableConnected: boolean;
  unreliableDatagram: boolean;
  multicast: boolean;
  memoryWindowsType1: boolean;
  /** Send-with-invalidate comes with these. */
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
  /** Sends, writes, reads, atomics and binds that have completed. */
  sendCompletions: number;
  /** The bytes of those. */
  sendBytes: number;
  /** Receives that have completed. */
  receiveCompletions: number;
  /** The bytes of those. */
  receiveBytes: number;
  /** Operations that failed or were flushed. */
  failures: number;
  /** Not yet settled. */
  outstandingSends: number;
  /** Posted, and not yet settled. */
  outstandingReceives: number;
  /** Milliseconds for which the oldest send has been on the device, or up to 100 less. 0 if there is none. */
  oldestSendAge: number;
}

/** Totals over all the queue pairs that a context has had. */
export interface ContextStats extends Stats {
  /** Open now. */
  queuePairs: number;
}
