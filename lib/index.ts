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
export type { MemoryModel, QueueMemoryEstimate } from './core/queue-memory';
export type { CloseOptions } from './core/resource';
export type { WaitOptions } from './core/waiting';

export { type CompletionHandler, Opcode, type Received, Status } from './verbs/completion';
export type {
  CompletionQueue,
  CompletionQueueOptions,
  PollingOptions,
} from './verbs/completion-queue';
export { type Context, type DeviceAttributes, openDevice } from './verbs/context';
export {
  type DeviceInfo,
  type GidEntry,
  listDevices,
  type PortInfo,
  type Transport,
} from './verbs/device';
export type { DeviceEvent } from './verbs/device-events';
export type { Endpoint, JoinOptions } from './verbs/endpoint';
export type { Path } from './verbs/path';
export type { DeviceState, QueuePairAttributes, RemoteAccess } from './verbs/qp-attributes';
export { type EstimateOptions, estimateQueuePairMemory } from './verbs/estimate';
export type { ReceiveBuffers } from './verbs/inbox';
export type { Message } from './verbs/mailbox';
export type { AddressHandle } from './verbs/address-handle';
export type { Capabilities } from './verbs/capabilities';
export type { Destination } from './verbs/datagrams';
export type { MemoryWindow } from './verbs/memory-window';
export type {
  SharedReceived,
  SharedReceiveQueue,
  SharedReceiveQueueOptions,
} from './verbs/shared-receive-queue';
export type { ContextStats, Stats } from './verbs/stats';
export type { MemoryRegion, MemorySlice } from './verbs/memory-region';
export type { Local } from './verbs/operands';
export type { ReadOptions, SendOptions, WriteOptions } from './verbs/operations';
export type { DmaBuf, ProtectionDomain, Registrable } from './verbs/protection-domain';
export type { MessagesOptions, QueuePair, QueuePairState } from './verbs/queue-pair';
export type {
  Capacity,
  QueuePairOptions,
  QueuePairType,
  StandaloneQueuePairOptions,
} from './verbs/queue-pair-options';
export type { Access } from './verbs/registration';
export { RemoteRegion, type RemoteRegionFields } from './verbs/remote-region';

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
