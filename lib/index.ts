/// <reference lib="esnext.disposable" preserve="true" />
export { budget, type BudgetLimits, type BudgetUsage } from './core/budget';
export {
  type CreationStep,
  type NoDeviceReason,
  RdmaError,
  type RdmaErrorCode,
  type RdmaErrorDetails,
  type RejectionReason,
} from './core/errors';
export type { MemoryModel, QueueMemoryEstimate } from './drivers/memory-model';
export type { CloseOptions } from './core/resource';
export type { Summary } from './core/summary';
export type { WaitOptions } from './core/waiting';

export { Opcode, RemoteRegion, Status } from './verbs/api';
export type {
  Access,
  Capabilities,
  Capacity,
  CompletionHandler,
  CompletionQueueOptions,
  ContextStats,
  Destination,
  DeviceAttributes,
  DeviceEvent,
  DeviceInfo,
  DeviceState,
  DmaBuf,
  Endpoint,
  EstimateOptions,
  GidEntry,
  JoinOptions,
  Local,
  Message,
  MessagesOptions,
  Path,
  PollingOptions,
  PoolOptions,
  PortInfo,
  QueuePairAttributes,
  QueuePairOptions,
  QueuePairState,
  QueuePairType,
  Ranges,
  ReadOptions,
  ReceiveBuffers,
  Received,
  Registrable,
  RemoteAccess,
  RemoteRegionFields,
  RemoteRegionJson,
  RetainedSlice,
  SendOptions,
  SharedReceived,
  SharedReceiveQueueOptions,
  Source,
  StandaloneQueuePairOptions,
  Stats,
  TakeOptions,
  Transport,
  WriteOptions,
} from './verbs/api';
export { openDevice } from './verbs/open-device';
export { listDevices } from './verbs/device/device';
export { estimateQueuePairMemory } from './verbs/estimate';
export { type Metrics, metrics } from './verbs/metrics';

export type { AddressInfo } from './core/ip';
export {
  connect,
  type ConnectionRequest,
  type ConnectOptions,
  type QueuePairChoice,
  resolve,
} from './cm/connect';
export type { ConnectionState } from './cm/connection';
export {
  createDatagramEndpoint,
  type Datagram,
  type DatagramEndpointOptions,
  type LookupOptions,
} from './cm/datagram-endpoint';
export type { HandshakeOptions } from './cm/handshake';
export { listen, type ListenOptions } from './cm/listener';
export { reconnect, type ReconnectOptions, type ReconnectState } from './cm/reconnect';

export {
  AddressHandle,
  CompletionQueue,
  Connection,
  Context,
  DatagramEndpoint,
  Listener,
  MemoryPool,
  MemoryRegion,
  MemorySlice,
  MemoryWindow,
  ProtectionDomain,
  QueuePair,
  ReconnectingClient,
  SharedReceiveQueue,
} from './classes';
