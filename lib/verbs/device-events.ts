import type { CompletionQueue } from './completion-queue';
import type { QueuePair } from './queue-pair';
import type { SharedReceiveQueue } from './shared-receive-queue';

const PORT_EVENTS = [
  'portActive',
  'portError',
  'lidChange',
  'pkeyChange',
  'gidChange',
  'subnetManagerChange',
  'clientReregister',
] as const;

export type PortEventType = (typeof PORT_EVENTS)[number];

export type QueuePairEventType =
  | 'qpFatal'
  | 'qpRequestError'
  | 'qpAccessError'
  | 'communicationEstablished'
  | 'sendQueueDrained'
  | 'pathMigrated'
  | 'pathMigrationError'
  | 'lastReceiveReached';

export type DeviceEvent =
  | { type: 'deviceFatal' }
  | { type: PortEventType; port: number }
  | { type: 'cqError'; cq: CompletionQueue }
  | { type: 'srqError' | 'srqLimitReached'; srq: SharedReceiveQueue }
  | { type: QueuePairEventType; qp: QueuePair };

/** @internal */
export interface DeviceEventTarget {
  /** Acts on the event, and returns it in the form that the context emits. */
  onDeviceEvent(type: string): DeviceEvent;
}

export function isPortEvent(type: string | undefined): type is PortEventType {
  return PORT_EVENTS.includes(type as PortEventType);
}
