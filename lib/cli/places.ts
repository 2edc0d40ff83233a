/** A device, an interface and an address each name a place on this machine, and stand for one another. */
import { RdmaError } from '..';
import { listOf } from '../core/format';
import { assignedAddresses, familyOf, isOnSubnet, isSameAddress, withoutZone } from '../core/ip';
import { diagnoseDevice } from '../drivers/no-device';
import { listFolder } from '../core/sysfs';
import { isIpAddress } from './address';
import { UsageError } from './exit';
import { takeInventory } from './inventory';
import type { Option } from './options';

interface Place {
  device: string;
  addresses: string[];
}

export const DEVICE_OPTION = {
  value: { name: 'NAME', read: (text: string) => text },
  help: 'A device, an interface or an address of this machine',
} satisfies Option;

/** Those that the kernel has, whether or not they can be used. */
export function kernelDevices(sysfs = '/sys'): string[] {
  return listFolder(`${sysfs}/class/infiniband`);
}

export function isLocalName(text: string): boolean {
  return kernelDevices().includes(text) || assignedAddresses().some(({ name }) => name === text);
}

function findPlace(typed: string): Place {
  const text = typed.replace(/^\[(.*)\]$/, '$1');
  const ports = takeInventory().flatMap(({ name, ports }) =>
    ports.map((port) => ({ ...port, device: name })),
  );
  const wanted = isIpAddress(text)
    ? [text]
    : assignedAddresses().flatMap(({ name, address }) => (name === text ? address : []));
  const isWanted = (address: string): boolean =>
    wanted.some((each) => isSameAddress(each, address));
  const named = ports.filter(({ device }) => device === text);
  if (named.length > 0)
    return { device: text, addresses: named.flatMap(({ addresses }) => addresses) };
  const port = ports.find(
    ({ interfaces, addresses }) =>
      interfaces.includes(text) || (isIpAddress(text) && addresses.some(isWanted)),
  );
  if (port !== undefined)
    return { device: port.device, addresses: port.addresses.filter(isWanted) };

  const fault =
    kernelDevices().includes(text) || ports.length === 0
      ? diagnoseDevice(ports.length > 0 ? text : undefined)
      : undefined;
  if (fault !== undefined) throw fault;
  const known = ports.map(
    ({ device, interfaces, addresses }) =>
      `${device} (${[...interfaces, ...addresses.slice(0, 1)].join(', ')})`,
  );
  const alike = kernelDevices().filter((name) => name.startsWith(text) || text.startsWith(name));
  const advice =
    alike.length === 1 ? `Did you mean ${alike[0]}?` : `Use ${listOf(known, 'disjunction')}.`;
  throw new UsageError(
    `There is no device '${typed}', nor one with that interface or address. ${advice}`,
  );
}

/** The device that the operand or --device names, if any. With no device at all, no name is a typo. */
export function chosenDevice([operand]: string[], option: string | undefined): string | undefined {
  const known = kernelDevices();
  const [device, other = device] = [operand, option]
    .filter((text) => text !== undefined)
    .map((text) => (known.length === 0 || known.includes(text) ? text : findPlace(text).device));
  if (device !== other)
    throw new UsageError(`'${operand}' and --device ${option} name different devices.`);
  return device;
}

/** An IP address stays as it is. Of a place's several, the one that suits `peer` is taken. */
export function localAddressOf(typed: string, peer?: string): string {
  const text = typed.replace(/^\[(.*)\]$/, '$1');
  if (isIpAddress(text)) return text;
  const { addresses } = findPlace(text);
  const isKnown = peer !== undefined && isIpAddress(peer);
  const usable = addresses.filter((address) => !isKnown || familyOf(address) === familyOf(peer));
  const near = isKnown ? assignedAddresses().filter((own) => isOnSubnet(peer, own)) : [];
  const best =
    usable.find((address) => near.some((own) => own.address === withoutZone(address))) ??
    usable.at(0);
  if (best !== undefined) return best;
  throw new RdmaError(
    'ERR_RDMA_ADDRESS',
    `${text} has no IP address${isKnown ? ` of the family of ${peer}` : ''}.`,
    {
      hint: 'See node-rdma devices.',
    },
  );
}
