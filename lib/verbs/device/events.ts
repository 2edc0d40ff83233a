import type { DeviceEvent, PortEventType } from '../api';

const PORT_EVENTS: readonly PortEventType[] = [
  'portActive',
  'portError',
  'lidChange',
  'pkeyChange',
  'gidChange',
  'subnetManagerChange',
  'clientReregister',
];

/** What an asynchronous event can name. */
export interface DeviceEventTarget {
  /** Acts on the event, and returns it in the form that the context emits. */
  onDeviceEvent(type: string): DeviceEvent;
}

export function isPortEvent(type: string | undefined): type is PortEventType {
  return PORT_EVENTS.includes(type as PortEventType);
}
