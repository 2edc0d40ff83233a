/** Questions about numeric IP addresses, in any of their spellings. */
import { BlockList } from 'node:net';
import { networkInterfaces } from 'node:os';

export interface AddressInfo {
  address: string;
  family: 'IPv4' | 'IPv6';
  port: number;
}

type Subnet = [network: string, prefix: number];

export const withoutZone = (address: string): string => address.split('%')[0];

export const familyOf = (address: string): 'ipv4' | 'ipv6' =>
  address.includes(':') ? 'ipv6' : 'ipv4';

export function addressInfo(address: string, port: number): AddressInfo {
  return { address, family: familyOf(address) === 'ipv6' ? 'IPv6' : 'IPv4', port };
}

function isIn(address: string, ...subnets: Subnet[]): boolean {
  const list = new BlockList();
  for (const [network, prefix] of subnets) list.addSubnet(network, prefix, familyOf(network));
  return list.check(withoutZone(address), familyOf(address));
}

export function isLoopback(address: string): boolean {
  if (familyOf(address) === 'ipv4') return address.startsWith('127.');
  return isIn(address, ['::1', 128], ['127.0.0.0', 8]);
}

export function isWildcard(address: string): boolean {
  if (familyOf(address) === 'ipv4') return address === '0.0.0.0';
  return isIn(address, ['::', 128], ['0.0.0.0', 32]);
}

export const meansThisMachine = (address: string): boolean =>
  isLoopback(address) || isWildcard(address);

const assigned = (): { address: string; internal: boolean; scopeid?: number }[] =>
  Object.values(networkInterfaces()).flatMap((each) => each ?? []);

export function isOwn(address: string): boolean {
  const only = (own: string): Subnet => [own, familyOf(own) === 'ipv6' ? 128 : 32];
  return isIn(address, ...assigned().map((each) => only(each.address)));
}

/** This machine's addresses, without those of loopback and those that need a zone. */
export function outwardAddresses(): string[] {
  return assigned()
    .filter(({ internal, scopeid }) => !internal && !scopeid)
    .map(({ address }) => address);
}
