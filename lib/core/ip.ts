/** Questions about numeric IP addresses and GIDs, in any of their spellings. */
import { BlockList, SocketAddress } from 'node:net';
import { networkInterfaces } from 'node:os';
import { descriptorShortage } from './shortage';
import { readText } from './sysfs';

export interface AddressInfo {
  address: string;
  family: 'IPv4' | 'IPv6';
  port: number;
}

export interface AssignedAddress {
  /** Of its interface. */
  name: string;
  address: string;
  prefix: number;
  internal: boolean;
}

type Subnet = [network: string, prefix: number];

const IFA_F_TENTATIVE = 0x40;

export const withoutZone = (address: string): string => address.split('%')[0];

export const familyOf = (address: string): 'ipv4' | 'ipv6' =>
  address.includes(':') ? 'ipv6' : 'ipv4';

const bitsIn = (address: string): number => (familyOf(address) === 'ipv6' ? 128 : 32);

export function addressInfo(address: string, port: number): AddressInfo {
  return { address, family: familyOf(address) === 'ipv6' ? 'IPv6' : 'IPv4', port };
}

/** The shortest spelling of 4 or 16 bytes in network order. */
export function addressFromBytes(bytes: Buffer): string {
  if (bytes.length === 4) return bytes.join('.');
  const address = bytes.toString('hex').replace(/.{4}(?!$)/g, '$&:');
  return new SocketAddress({ address, family: 'ipv6' }).address;
}

/** An IPv4 subnet also matches its addresses mapped into IPv6. A host name matches nothing. */
function matcherFor(...subnets: Subnet[]): (address: string) => boolean {
  const list = new BlockList();
  for (const [network, prefix] of subnets) list.addSubnet(network, prefix, familyOf(network));
  return (address) => list.check(withoutZone(address), familyOf(address));
}

export const isLoopback = matcherFor(['::1', 128], ['127.0.0.0', 8]);
export const isWildcard = matcherFor(['::', 128], ['0.0.0.0', 32]);
export const isMulticast = matcherFor(['ff00::', 8], ['224.0.0.0', 4]);
/** Only IPv6's, which need a zone. */
export const isLinkLocal = matcherFor(['fe80::', 10]);

export const meansThisMachine = (address: string): boolean =>
  isLoopback(address) || isWildcard(address);

/** Those of this network namespace, on interfaces that are up. */
export function assignedAddresses(): AssignedAddress[] {
  try {
    return Object.entries(networkInterfaces()).flatMap(([label, entries = []]) =>
      entries.map(({ address, cidr, internal }) => ({
        name: label.split(':')[0], // An IPv4 address can have a label, as in eth0:1.
        address,
        prefix: Number(cidr?.split('/')[1] ?? bitsIn(address)),
        internal,
      })),
    );
  } catch (error) {
    throw descriptorShortage("list this machine's addresses", 1) ?? error;
  }
}

function isAmong(address: string, candidates: string[]): boolean {
  return matcherFor(...candidates.map((each): Subnet => [each, bitsIn(each)]))(address);
}

export const isSameAddress = (a: string, b: string): boolean => isAmong(a, [withoutZone(b)]);

/** Both must be in their shortest spelling, as devices and interfaces list them. */
export function isGidOf(gid: string, address: string): boolean {
  return gid === address || gid === `::ffff:${address}`;
}

export function isOnSubnet(address: string, own: AssignedAddress): boolean {
  return matcherFor([own.address, own.prefix])(address);
}

export function isOwn(address: string): boolean {
  const own = assignedAddresses().map((each) => each.address);
  return isAmong(address, own);
}

/** Whether it is an IPv6 address of this machine that has not passed duplicate address detection. */
export function isTentative(address: string): boolean {
  const rows = readText('/proc/net/if_inet6')?.split('\n') ?? [];
  const tentative = rows
    .map((row) => row.split(/\s+/))
    .filter(([, , , , flags]) => parseInt(flags, 16) & IFA_F_TENTATIVE)
    .map(([hex]) => addressFromBytes(Buffer.from(hex, 'hex')));
  return isAmong(address, tentative);
}

/** This machine's addresses, without those of loopback and those that need a zone. */
export function outwardAddresses(): string[] {
  return assignedAddresses()
    .filter(({ address, internal }) => !internal && !isLinkLocal(address))
    .map(({ address }) => address);
}
