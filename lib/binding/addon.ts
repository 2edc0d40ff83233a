/** The one declaration of what native/ exports. Failures are thrown as {@link NativeError}. */

/** Names a native object. Never 0. */
export type Handle = number;

/** Takes its arguments from the shared `call`, and leaves there a count or a negated errno. */
export type FastCall = () => void;

export interface NativeError extends Error {
  syscall: string;
  errno: number;
}

type Constants<Name extends string> = Readonly<Record<Name, number>>;

export interface NativeDevice {
  name: string;
  guid: bigint;
  iwarp: boolean;
}

export interface NativeDeviceAttributes {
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

export type NativePort = Constants<
  | 'state'
  | 'maxMtu'
  | 'activeMtu'
  | 'gidTableLength'
  | 'pkeyTableLength'
  | 'maxMessageSize'
  | 'lid'
  | 'activeWidth'
  | 'activeSpeed'
  | 'linkLayer'
  | 'flags'
>;

export interface NativeGid {
  port: number;
  index: number;
  type: number;
  gid: string;
  interface?: string;
}

export interface NativeRegion {
  handle: Handle;
  address: bigint;
  rkey: number;
  /** Only where the addon has mapped new memory. */
  pages?: ArrayBuffer;
}

export type NativeCapacity = Constants<
  'maxSendWr' | 'maxRecvWr' | 'maxSendSge' | 'maxRecvSge' | 'maxInlineData'
>;

export interface NativePath {
  port: number;
  lid: number;
  serviceLevel: number;
  staticRate?: number;
  pathBits?: number;
  /** Given with the next three, for a global route. */
  gid?: string;
  gidIndex?: number;
  trafficClass?: number;
  hopLimit?: number;
}

export type NativeQpAttributes = { path?: NativePath } & Partial<
  Constants<
    | 'state'
    | 'port'
    | 'pkeyIndex'
    | 'qkey'
    | 'access'
    | 'mtu'
    | 'remoteQpNumber'
    | 'receivePsn'
    | 'sendPsn'
    | 'responderResources'
    | 'initiatorDepth'
    | 'rnrTimer'
    | 'ackTimeout'
    | 'retryCount'
    | 'rnrRetryCount'
  >
>;

export interface NativeAddress {
  address: string;
  port: number;
}

export interface NativeHandshake {
  privateData: Uint8Array;
  qpNumber?: number;
  responderResources?: number;
  initiatorDepth?: number;
  retryCount?: number;
  rnrRetryCount?: number;
}

export interface CmEvent {
  type: number;
  /** A negated errno, or a positive InfiniBand reason code. */
  status: number;
  /** For a connection request, the listener. */
  id: Handle;
  /** The new id that a connection request brings, otherwise 0. */
  child: Handle;
  privateData: Buffer;
  responderResources: number;
  initiatorDepth: number;
  rnrRetryCount: number;
  /** For datagram ids. */
  destination?: NativePath & { qpNumber: number; qkey: number };
}

/** `failed` says that the descriptor is in error, and no longer watched. */
export type OnReadable = (failed: boolean) => void;

/** A promise if `inBackground` was true. */
type Registered = NativeRegion | Promise<NativeRegion>;

export interface Addon {
  readonly sharedArrays: ArrayBuffer;
  readonly pageSize: number;
  readonly limits: Constants<'maxSegments'>;
  readonly access: Constants<
    | 'localWrite'
    | 'remoteRead'
    | 'remoteWrite'
    | 'remoteAtomic'
    | 'windows'
    | 'onDemand'
    | 'relaxedOrdering'
  >;
  readonly deviceFlag: Constants<'windowType1' | 'windowType2'>;
  readonly portState: Constants<'down' | 'init' | 'armed' | 'active'>;
  readonly portFlag: Constants<'needsGlobalRoute'>;
  readonly linkLayer: Constants<'ethernet'>;
  readonly gidType: Constants<'ib' | 'roce-v1' | 'roce-v2'>;
  readonly qpType: Constants<'rc' | 'uc' | 'ud'>;
  readonly qpState: Constants<'reset' | 'init' | 'rtr' | 'rts' | 'sqd' | 'sqe' | 'error'>;
  readonly deviceEvent: Constants<
    | 'cqError'
    | 'qpFatal'
    | 'qpRequestError'
    | 'qpAccessError'
    | 'communicationEstablished'
    | 'sendQueueDrained'
    | 'pathMigrated'
    | 'pathMigrationError'
    | 'lastReceiveReached'
    | 'srqError'
    | 'srqLimitReached'
    | 'portActive'
    | 'portError'
    | 'lidChange'
    | 'pkeyChange'
    | 'subnetManagerChange'
    | 'clientReregister'
    | 'gidChange'
    | 'deviceFatal'
  >;
  readonly cmEvent: Constants<
    | 'addressResolved'
    | 'addressError'
    | 'routeResolved'
    | 'routeError'
    | 'connectRequest'
    | 'connectResponse'
    | 'connectError'
    | 'unreachable'
    | 'rejected'
    | 'established'
    | 'disconnected'
    | 'multicastJoin'
    | 'addressChange'
    | 'deviceRemoval'
  >;

  release(handle: Handle): Promise<void>;
  /** As `release`, on this thread. */
  releaseNow(handle: Handle): void;
  /** Stops watching the object's descriptors. */
  unwatch(handle: Handle): void;
  isStale(handle: Handle): boolean;

  charge(account: number, amount: number, limit: number): boolean;
  used(account: number): number;
  /** Negative while the default applies. */
  chosenLimit(account: number): number;
  chooseLimit(account: number, limit: number): void;
  memlock(): { limit: number; exempt: boolean };

  listDevices(): NativeDevice[];
  /** Whether the kernel says that a fork copies pinned pages at once. */
  copiesOnFork(): boolean;
  openContext(name: string): Handle;
  /** Lends a context that is closed again before the call returns. */
  withDevice<T>(name: string, use: (context: Handle) => T): T;
  watchContext(context: Handle, onCompletionEvent: OnReadable, onDeviceEvent: OnReadable): void;
  readDeviceEvent(context: Handle): { type: number; subject: number } | undefined;
  queryDevice(context: Handle): NativeDeviceAttributes;
  queryPort(context: Handle, port: number): NativePort;
  queryPkey(context: Handle, port: number, index: number): number;
  queryGids(context: Handle, tableLength: number): NativeGid[];

  createProtectionDomain(context: Handle, inBackground: false): Handle;
  createProtectionDomain(context: Handle, inBackground: true): Promise<Handle>;
  allocateRegion(pd: Handle, access: number, inBackground: boolean, length: number): Registered;
  borrowRegion(pd: Handle, access: number, inBackground: boolean, view: Uint8Array): Registered;
  shareRegion(
    pd: Handle,
    access: number,
    inBackground: boolean,
    source: Handle,
    offset: number,
    length: number,
  ): Registered;
  registerDmaBuf(
    pd: Handle,
    access: number,
    inBackground: boolean,
    fd: number,
    offset: number,
    length: number,
  ): Registered;
  pageOffset(view: Uint8Array): number;
  createMemoryWindow(pd: Handle, type: 1 | 2): Handle;
  windowKey(window: Handle): number;
  createAddressHandle(pd: Handle, path: NativePath): Promise<Handle>;
  createSharedReceiveQueue(pd: Handle, depth: number, segments: number): Handle;
  setReceiveLimit(srq: Handle, limit: number): void;

  /** `vector` is taken modulo the number of the device's completion vectors. */
  createCompletionQueue(
    context: Handle,
    entries: number,
    vector: number,
    inBackground: false,
  ): Handle;
  createCompletionQueue(
    context: Handle,
    entries: number,
    vector: number,
    inBackground: true,
  ): Promise<Handle>;
  resizeCompletionQueue(cq: Handle, entries: number): void;
  readonly readCompletionEvents: FastCall;
  /** A `count` of 1 asks for solicited completions only. */
  readonly arm: FastCall;
  readonly poll: FastCall;
  readonly yieldProcessor: FastCall;

  createQueuePair(
    options: NativeCapacity &
      Constants<'type' | 'pd' | 'sendCq' | 'recvCq'> & {
        srq?: Handle;
        writesForEmptyReads: boolean;
      },
  ): Promise<{ handle: Handle; number: number; granted: NativeCapacity }>;
  modifyQueuePair(qp: Handle, attributes: NativeQpAttributes): Promise<void>;
  queryQueuePair(qp: Handle): Required<NativeQpAttributes>;
  setMulticast(qp: Handle, group: { gid: string; lid: number }, attach: boolean): void;
  /** From now on `postSend` reads its records there, and marks each `wr_id` with `slot`. */
  useSendRing(qp: Handle, words: Int32Array, slot: number): void;
  readonly postSend: FastCall;
  readonly postReceive: FastCall;

  createEventChannel(onReadable: OnReadable): Handle;
  readCmEvent(channel: Handle): CmEvent | undefined;
  rescanDevices(): Promise<void>;
  createCmId(channel: Handle, datagrams: boolean): Handle;
  describeCmId(id: Handle): {
    device?: string;
    port: number;
    local?: NativeAddress;
    remote?: NativeAddress;
  };
  listen(id: Handle, address: NativeAddress): Promise<void>;
  setTypeOfService(id: Handle, value: number): void;
  joinMulticast(id: Handle, group: NativeAddress): Promise<void>;
  resolveAddress(
    id: Handle,
    source: NativeAddress | undefined,
    destination: NativeAddress,
    timeout: number,
  ): void;
  resolveRoute(id: Handle, timeout: number): Promise<void>;
  transition(id: Handle, qp: Handle, ...changes: NativeQpAttributes[]): Promise<void>;
  /** The attributes for a state, as bytes that `applyTransition` takes in any process. */
  planTransition(id: Handle, state: number): Promise<Buffer>;
  applyTransition(qp: Handle, plan: Uint8Array, change: NativeQpAttributes): Promise<void>;
  isPortFree(wildcard: NativeAddress): boolean;
  socketPair(): [number, number];
  connect(id: Handle, handshake: NativeHandshake): Promise<void>;
  interruptConnect(id: Handle): void;
  accept(id: Handle, handshake: NativeHandshake): Promise<void>;
  reject(id: Handle, handshake: NativeHandshake): Promise<void>;
  establish(id: Handle): Promise<void>;
  notifyEstablished(id: Handle): Promise<void>;
  disconnect(id: Handle): Promise<void>;

  /** A `typeOfService` of -1 leaves the default. */
  joinSharedPort(key: string, addresses: NativeAddress[], typeOfService: number): Promise<Handle>;
  watchSharedPort(member: Handle, onReadable: OnReadable): NativeAddress;
  describeSharedPort(member: Handle): { device?: string; port: number; addressChanges: number };
  takeSharedRequest(
    member: Handle,
    channel: Handle,
    isFull: boolean,
  ): Omit<CmEvent, 'type' | 'status' | 'id'> | undefined;
}
