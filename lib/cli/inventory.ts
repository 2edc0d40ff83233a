/** The machine's devices, with what only sysfs and the network stack know about them. */
import { networkInterfaces } from 'node:os';
import { type DeviceInfo, listDevices, type PortInfo } from '..';
import { isLinkLocal } from '../core/ip';
import { listFolder, readText } from '../core/sysfs';

export interface Port extends PortInfo {
  /** In Gb/s. */
  rate: number | null;
  /** Such as `LinkUp`, `Polling` or `Disabled`. */
  physicalState: string | null;
  interfaces: string[];
  /** As `connect` takes them: IPv4 first, and link-local ones last, with their zone. */
  addresses: string[];
}

export interface Device extends DeviceInfo {
  ports: Port[];
}

/** GIDs name their interface only on Ethernet. IPoIB's hang on the same PCI function. */
export function interfacesOf(device: string, { port, gids }: PortInfo, sysfs = '/sys'): string[] {
  const named = gids.flatMap((gid) => gid.interface ?? []);
  const folder = `${sysfs}/class/infiniband/${device}/device/net`;
  const siblings = listFolder(folder).filter(
    (name) => Number(readText(`${folder}/${name}/dev_port`)) === port - 1,
  );
  return [...new Set(named.length > 0 ? named : siblings)];
}

function addressesOn(interfaces: string[]): string[] {
  const rank = (address: string): number => (isLinkLocal(address) ? 2 : +address.includes(':'));
  return Object.entries(networkInterfaces())
    .filter(([label]) => interfaces.includes(label.split(':')[0]))
    .flatMap(([name, entries = []]) =>
      entries.map(({ address, scopeid }) => (scopeid ? `${address}%${name}` : address)),
    )
    .sort((a, b) => rank(a) - rank(b));
}

function describePort(device: string, info: PortInfo): Port {
  const folder = `/sys/class/infiniband/${device}/ports/${info.port}`;
  const interfaces = interfacesOf(device, info);
  return {
    ...info,
    rate: parseFloat(readText(`${folder}/rate`) ?? '') || null,
    physicalState: readText(`${folder}/phys_state`)?.replace(/^\d+: /, '') ?? null,
    interfaces,
    addresses: addressesOn(interfaces),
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
