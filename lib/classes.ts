/** The classes that are exported as values, each with the type of the same name. */
import { Connection as ConnectionClass } from './cm/connection';
import { DatagramEndpoint as DatagramEndpointClass } from './cm/datagram-endpoint';
import { Listener as ListenerClass } from './cm/listener';
import { ReconnectingClient as ReconnectingClientClass } from './cm/reconnect';
import { type PublicClass, publicClass } from './core/public-class';
import type * as api from './verbs/api';
import { Context as ContextClass } from './verbs/context';
import {
  MemoryRegion as MemoryRegionClass,
  MemorySlice as MemorySliceClass,
} from './verbs/memory/memory-region';
import { MemoryWindow as MemoryWindowClass } from './verbs/memory/memory-window';
import { MemoryPool as MemoryPoolClass } from './verbs/memory/pool';
import { ProtectionDomain as ProtectionDomainClass } from './verbs/protection-domain';
import { AddressHandle as AddressHandleClass } from './verbs/queues/address-handle';
import { CompletionQueue as CompletionQueueClass } from './verbs/queues/completion-queue';
import { QueuePair as QueuePairClass } from './verbs/queues/queue-pair';
import { SharedReceiveQueue as SharedReceiveQueueClass } from './verbs/queues/shared-receive-queue';

export type AddressHandle = api.AddressHandle;
export const AddressHandle: PublicClass<AddressHandle> = publicClass(
  AddressHandleClass,
  'pd.createAddressHandle()',
);
export type CompletionQueue = api.CompletionQueue;
export const CompletionQueue: PublicClass<CompletionQueue> = publicClass(
  CompletionQueueClass,
  'context.createCompletionQueue()',
);
export type Context = api.Context;
export const Context: PublicClass<Context> = publicClass(ContextClass, 'openDevice()');
export type MemoryPool = api.MemoryPool;
export const MemoryPool: PublicClass<MemoryPool> = publicClass(MemoryPoolClass, 'pd.createPool()');
export type MemoryRegion = api.MemoryRegion;
export const MemoryRegion: PublicClass<MemoryRegion> = publicClass(
  MemoryRegionClass,
  'pd.allocate() or pd.register()',
);
export type MemorySlice = api.MemorySlice;
export const MemorySlice: PublicClass<MemorySlice> = publicClass(
  MemorySliceClass,
  'region.slice()',
);
export type MemoryWindow = api.MemoryWindow;
export const MemoryWindow: PublicClass<MemoryWindow> = publicClass(
  MemoryWindowClass,
  'pd.createMemoryWindow()',
);
export type ProtectionDomain = api.ProtectionDomain;
export const ProtectionDomain: PublicClass<ProtectionDomain> = publicClass(
  ProtectionDomainClass,
  'context.createProtectionDomain()',
);
export type QueuePair = api.QueuePair;
export const QueuePair: PublicClass<QueuePair> = publicClass(
  QueuePairClass,
  'pd.createQueuePair()',
);
export type SharedReceiveQueue = api.SharedReceiveQueue;
export const SharedReceiveQueue: PublicClass<SharedReceiveQueue> = publicClass(
  SharedReceiveQueueClass,
  'pd.createSharedReceiveQueue()',
);
export type Connection = ConnectionClass;
export const Connection: PublicClass<Connection> = publicClass(
  ConnectionClass,
  'connect() or listen()',
);
export type DatagramEndpoint = DatagramEndpointClass;
export const DatagramEndpoint: PublicClass<DatagramEndpoint> = publicClass(
  DatagramEndpointClass,
  'createDatagramEndpoint()',
);
export type Listener = ListenerClass;
export const Listener: PublicClass<Listener> = publicClass(ListenerClass, 'listen()');
export type ReconnectingClient<T> = ReconnectingClientClass<T>;
export const ReconnectingClient: PublicClass<ReconnectingClient<unknown>> = publicClass(
  ReconnectingClientClass,
  'reconnect()',
);
