/** The network interfaces and IP addresses that lead to a port, in this network namespace. */
import {
  addressFromBytes,
  type AssignedAddress,
  assignedAddresses,
  isGidOf,
  isLinkLocal,
} from './ip';
import { listFolder, readText } from './sysfs';

/** An IPoIB hardware address has 4 bytes of flags and queue pair number, and then a GID. */
const IPOIB_ADDRESS_BYTES = 20;
const GID_BYTES = 16;

/** The part of a `PortInfo` that is needed here. */
interface Port {
  port: number;
  transport: string;
  gids: { gid: string; interface?: string }[];
}

export interface PortNetwork {
  /** The port's own first, then its VLANs, bonds, macvlans or IPoIB children. */
  interfaces: string[];
  /** As `connect` takes them: IPv4 first, and link-local ones last, with their zone. */
  addresses: string[];
}

const hardwareAddressOf = (name: string, sysfs: string): string =>
  readText(`${sysfs}/class/net/${name}/address`) ?? '';

/** Such as `vlan` or `bond`. */
export function kindOfInterface(name: string, sysfs = '/sys'): string | undefined {
  return /^DEVTYPE=(.*)$/m.exec(readText(`${sysfs}/class/net/${name}/uevent`) ?? '')?.[1];
}

/** `active` or `backup`. Undefined unless it is a member of a bond. */
export function stateInBond(name: string, sysfs: string): string | undefined {
  return readText(`${sysfs}/class/net/${name}/bonding_slave/state`);
}

/** All that are stacked on it, at any height. */
export function interfacesAbove(name: string, sysfs = '/sys'): string[] {
  return listFolder(`${sysfs}/class/net/${name}`)
    .flatMap((entry) => /^upper_(.+)/.exec(entry)?.[1] ?? [])
    .flatMap((upper) => [upper, ...interfacesAbove(upper, sysfs)]);
}

/** Those of the same PCI function, or the one that a software device was added to. */
function physicalInterfaces(device: string, port: number, sysfs: string): string[] {
  const folder = `${sysfs}/class/infiniband/${device}`;
  const parent = readText(`${folder}/parent`);
  if (parent !== undefined) return hardwareAddressOf(parent, sysfs) ? [parent] : [];
  return listFolder(`${folder}/device/net`).filter(
    (name) => Number(readText(`${folder}/device/net/${name}/dev_port`)) === port - 1,
  );
}

/** As the kernel finds a port: by the GID in the hardware address, which a bond takes over too. */
function ipoibInterfaces({ gids }: Port, sysfs: string): string[] {
  return listFolder(`${sysfs}/class/net`).filter((name) => {
    const bytes = Buffer.from(hardwareAddressOf(name, sysfs).replaceAll(':', ''), 'hex');
    if (bytes.length !== IPOIB_ADDRESS_BYTES) return false;
    const address = addressFromBytes(bytes.subarray(-GID_BYTES));
    return gids.some(({ gid }) => gid === address);
  });
}

/** An iWARP port has one GID, for one interface. A macvlan above that leads to no device. */
function iwarpInterfacesAbove(name: string, sysfs: string): string[] {
  const own = hardwareAddressOf(name, sysfs);
  return interfacesAbove(name, sysfs).filter(
    (upper) => kindOfInterface(upper, sysfs) === 'vlan' || hardwareAddressOf(upper, sysfs) === own,
  );
}

function interfacesOf(device: string, port: Port, sysfs: string): string[] {
  const named = port.gids.flatMap((gid) => gid.interface ?? []);
  const physical = physicalInterfaces(device, port.port, sysfs);
  // The GIDs of a bond's member can name only the bond.
  const members = physical.filter((name) => stateInBond(name, sysfs) !== undefined);
  const own = named.length > 0 ? [...members, ...named] : physical;
  if (port.transport === 'roce') return own;
  if (port.transport !== 'iwarp') return [...own, ...ipoibInterfaces(port, sysfs)];
  return own.flatMap((name) => [name, ...iwarpInterfacesAbove(name, sysfs)]);
}

/** Throws in a shortage of descriptors. `sysfs` and `assigned` can describe another machine. */
export function networkOf(
  device: string,
  port: Port,
  sysfs = '/sys',
  assigned = assignedAddresses(),
): PortNetwork {
  const interfaces = [...new Set(interfacesOf(device, port, sysfs))];
  // On RoCE only an address with a GID works, and interfaces of two namespaces can share a name.
  const leadsHere = ({ name, address }: AssignedAddress): boolean =>
    interfaces.includes(name) &&
    (port.transport !== 'roce' || port.gids.some(({ gid }) => isGidOf(gid, address)));
  const rank = (address: string): number => (isLinkLocal(address) ? 2 : +address.includes(':'));
  const addresses = assigned
    .filter(leadsHere)
    .map(({ name, address }) => (isLinkLocal(address) ? `${address}%${name}` : address))
    .sort((a, b) => rank(a) - rank(b));
  return { interfaces, addresses };
}
