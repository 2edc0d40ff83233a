/** The machine's devices, with what only sysfs and the network stack know about them. */
import { type DeviceInfo, listDevices, type PortInfo } from '..';
import { networkOf, type PortNetwork } from '../core/interfaces';
import { readText } from '../core/sysfs';

export interface Port extends PortInfo, PortNetwork {
  /** In Gb/s. */
  rate: number | null;
  /** Such as `LinkUp`, `Polling` or `Disabled`. */
  physicalState: string | null;
}

export interface Device extends DeviceInfo {
  ports: Port[];
}

function describePort(device: string, info: PortInfo): Port {
  const folder = `/sys/class/infiniband/${device}/ports/${info.port}`;
  return {
    ...info,
    rate: parseFloat(readText(`${folder}/rate`) ?? '') || null,
    physicalState: readText(`${folder}/phys_state`)?.replace(/^\d+: /, '') ?? null,
    ...networkOf(device, info),
  };
}

export function takeInventory(): Device[] {
  return listDevices()
    .map((device) => ({
      ...device,
      ports: device.ports.map((port) => describePort(device.name, port)),
    }))
    .sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }));
}
