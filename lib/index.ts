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
export type { WaitOptions } from './core/waiting';

export { Opcode, RemoteRegion, Status } from './verbs/api';
export type {
  Access,
  AddressHandle,
  Capabilities,
  Capacity,
  CompletionHandler,
  CompletionQueue,
  CompletionQueueOptions,
  Context,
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
  MemoryPool,
  MemoryRegion,
  MemorySlice,
  MemoryWindow,
  Message,
  MessagesOptions,
  Path,
  PollingOptions,
  PoolOptions,
  PortInfo,
  ProtectionDomain,
  QueuePair,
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
  RetainedSlice,
  SendOptions,
  SharedReceived,
  SharedReceiveQueue,
  SharedReceiveQueueOptions,
  StandaloneQueuePairOptions,
  Stats,
  Transport,
  WriteOptions,
} from './verbs/api';
export { openDevice } from './verbs/context';
export { listDevices } from './verbs/device/device';
export { estimateQueuePairMemory } from './verbs/estimate';

export type { AddressInfo } from './core/ip';
export {
  connect,
  type ConnectionRequest,
  type ConnectOptions,
  type QueuePairChoice,
  resolve,
} from './cm/connect';
export type { Connection, ConnectionState } from './cm/connection';
export {
  createDatagramEndpoint,
  type Datagram,
  type DatagramEndpoint,
  type DatagramEndpointOptions,
  type LookupOptions,
} from './cm/datagram-endpoint';
export type { HandshakeOptions } from './cm/handshake';
export { listen, type Listener, type ListenOptions } from './cm/listener';
export { reconnect, type ReconnectingClient, type ReconnectOptions } from './cm/reconnect';
