/** Reads NODE_RDMA_LISTEN and NODE_RDMA_CONNECT. */
import { BlockList, isIP } from 'node:net';
import { wrongValue } from '../../core/arguments';
import { familyOf, withoutZone } from '../../core/ip';

/** One entry of NODE_RDMA_CONNECT. It has a name or addresses, and without a port means every port. */
export interface Peer {
  readonly entry: string;
  readonly port: number | undefined;
  readonly name?: string;
  readonly addresses?: BlockList;
}

const LISTEN_FORM = 'Each entry is a port from 1 to 65535, as in 8080,50051.';
const CONNECT_FORM =
  'Each entry is a host name, an IP address or a subnet, with or without a port, ' +
  'as in cache.internal:6379,192.0.2.0/24,[2001:db8::1]:443.';

/** A last label of digits alone would be a port or a mistyped address. */
const HOST_NAME = /^([\w-]+\.)*(?!\d+$)[\w-]+$/;

function entriesOf(list = ''): string[] {
  return list
    .replace(/\s*([:/])\s*(?=\d+\s*(,|:|$))/g, '$1')
    .split(/[\s,]+/)
    .filter((entry) => entry !== '');
}

function malformed(variable: string, entry: string, form: string): Error {
  return wrongValue(`${variable} has the malformed entry ${JSON.stringify(entry)}. ${form}`);
}

const isPort = (text: string): boolean => /^\d+$/.test(text) && +text >= 1 && +text <= 65535;

export const nameOf = (host: string): string => host.toLowerCase().replace(/\.$/, '');

export function readPorts(list: string | undefined): Set<number> {
  const entries = entriesOf(list);
  const wrong = entries.find((entry) => !isPort(entry));
  if (wrong !== undefined) throw malformed('NODE_RDMA_LISTEN', wrong, LISTEN_FORM);
  return new Set(entries.map(Number));
}

function readPeer(entry: string): Peer | undefined {
  const split = /^\[(.+)\](?::(.*))?$/.exec(entry) ?? /^([^:]*):([^:]*)$/.exec(entry);
  const [, host = entry, portText]: (string | undefined)[] = split ?? [];
  if (portText !== undefined && !isPort(portText)) return undefined;
  const port = portText === undefined ? undefined : Number(portText);
  if (HOST_NAME.test(nameOf(host))) return { entry, port, name: nameOf(host) };

  const [, address = '', prefix] = /^([^/]*)(?:\/(\d+))?$/.exec(host) ?? [];
  const bits = isIP(address) === 4 ? 32 : 128;
  if (isIP(address) === 0 || Number(prefix ?? bits) > bits) return undefined;
  const addresses = new BlockList();
  addresses.addSubnet(withoutZone(address), Number(prefix ?? bits), familyOf(address));
  return { entry, port, addresses };
}

export function readPeers(list: string | undefined): Peer[] {
  return entriesOf(list).map((entry) => {
    const peer = readPeer(entry);
    if (peer === undefined) throw malformed('NODE_RDMA_CONNECT', entry, CONNECT_FORM);
    return peer;
  });
}

/** `host` is a name or an address. */
export function findPeer(peers: Peer[], host: string): Peer | undefined {
  if (isIP(host) === 0) return peers.find(({ name }) => name === nameOf(host));
  return peers.find(({ addresses }) => addresses?.check(withoutZone(host), familyOf(host)));
}
