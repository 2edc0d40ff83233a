/** Turns a peer's GID and LID into the address vector that a device wants. */
import { isIPv4, isIPv6, SocketAddress } from 'node:net';
import { isNativeError, type NativePath } from '../../binding';
import { optionalInteger, options, text, wrongValue } from '../../core/arguments';
import { describeErrno, errno, RdmaError } from '../../core/errors';
import { assignedAddresses, isGidOf, isLinkLocal, isOnSubnet } from '../../core/ip';
import type { GidEntry, Path, PortInfo } from '../api';

export const PATH_KEYS = [
  'gid',
  'lid',
  'sourceGid',
  'serviceLevel',
  'trafficClass',
  'hopLimit',
  'staticRate',
  'pathBits',
] as const;

export const NO_GID = '::';

/** In the form in which devices list it. */
export function checkGid(name: string, value: unknown): string {
  const given = text(name, value);
  const address = isIPv4(given) ? `::ffff:${given}` : given;
  if (!isIPv6(address))
    throw wrongValue(`${name} must be a GID or an IP address, but is '${given}'.`);
  return new SocketAddress({ address, family: 'ipv6' }).address;
}

/** In order of preference: IPv4, other routable addresses, link-local. */
function kindOf(gid: string): number {
  return gid.startsWith('::ffff:') ? 0 : isLinkLocal(gid) ? 2 : 1;
}

/**
 * A port's table has the GIDs of every VLAN and network namespace, and a packet leaves by the
 * interface of its GID. Best is one of this namespace, and of those one in the peer's subnet.
 */
function nearest(entries: GidEntry[], peer: string | undefined): GidEntry[] {
  const assigned = assignedAddresses();
  const own = entries.flatMap((entry) =>
    assigned
      .filter(({ name, address }) => name === entry.interface && isGidOf(entry.gid, address))
      .map((address) => ({ entry, address })),
  );
  const onSubnet = own.filter(({ address }) => peer !== undefined && isOnSubnet(peer, address));
  const best = [onSubnet, own].find((some) => some.length > 0);
  return best?.map(({ entry }) => entry) ?? entries;
}

/** Indices move as addresses come and go, so an entry is found by its address, never its place. */
export function chooseGid(port: PortInfo, source?: string, peer?: string): GidEntry | undefined {
  const rank = ({ gid, type }: GidEntry): number => (type === 'roce-v1' ? 3 : 0) + kindOf(gid);
  const suits = ({ gid }: GidEntry): boolean =>
    (source === undefined || gid === source) &&
    (peer === undefined || port.transport !== 'roce' || kindOf(gid) === kindOf(peer));
  const suitable = port.gids.filter(suits);
  const candidates =
    port.transport === 'roce' && suitable.length > 1 ? nearest(suitable, peer) : suitable;
  const chosen = candidates.sort((a, b) => rank(a) - rank(b))[0];
  if (chosen !== undefined || (port.transport !== 'roce' && source === undefined)) return chosen;
  const wanted = [source && ` ${source}`, peer && ` of the same kind as the peer's ${peer}`];
  throw new RdmaError('ERR_RDMA_ADDRESS', `Port ${port.port} has no GID${wanted.join('')}.`, {
    hint: `Its GIDs are ${port.gids.map(({ gid }) => gid).join(', ') || 'none: give its interface an address'}.`,
  });
}

export function checkPath(value: Path | undefined): Path {
  const given = options('path', value, PATH_KEYS);
  return {
    gid: given.gid === undefined ? undefined : checkGid('gid', given.gid),
    sourceGid: given.sourceGid === undefined ? undefined : checkGid('sourceGid', given.sourceGid),
    lid: optionalInteger('lid', given.lid, 0, 0xffff),
    serviceLevel: optionalInteger('serviceLevel', given.serviceLevel, 0, 15),
    trafficClass: optionalInteger('trafficClass', given.trafficClass, 0, 255),
    hopLimit: optionalInteger('hopLimit', given.hopLimit, 0, 255),
    staticRate: optionalInteger('staticRate', given.staticRate, 0, 63),
    pathBits: optionalInteger('pathBits', given.pathBits, 0, 127),
  };
}

/** For a call that failed because the neighbour could not be found. */
export function noRouteError(thrown: unknown, path: Path | undefined): RdmaError | undefined {
  if (path === undefined || !isNativeError(thrown)) return undefined;
  if (![errno.ETIMEDOUT, errno.ENETUNREACH, errno.EHOSTUNREACH].includes(thrown.errno))
    return undefined;
  const from = path.sourceGid ? ` from ${path.sourceGid}` : '';
  const message = `Cannot reach the GID ${path.gid}${from}: ${describeErrno(thrown.errno)}.`;
  const details = { errno: thrown.errno, syscall: thrown.syscall };
  return new RdmaError('ERR_RDMA_NO_ROUTE', message, {
    ...details,
    hint: 'Check that it answers a ping.',
  });
}

/** The first 64 bits, which on InfiniBand name the subnet. */
function subnetOf(gid: string): string {
  const [head, tail = ''] = gid.split('::').map((part) => part.split(':').filter(Boolean));
  return [...head, ...Array<string>(8 - head.length - tail.length).fill('0'), ...tail]
    .slice(0, 4)
    .join();
}

export function nativePath(port: PortInfo, path: Path): NativePath {
  const { lid = 0, serviceLevel = 0, trafficClass = 0, hopLimit = 64, staticRate, pathBits } = path;
  const gid = path.gid === NO_GID ? undefined : path.gid;
  const ethernet = port.transport === 'roce';
  if (ethernet ? gid === undefined : lid === 0) {
    throw wrongValue(`A path on ${port.transport} needs the peer's ${ethernet ? 'gid' : 'lid'}.`);
  }
  const local = { port: port.port, lid, serviceLevel, staticRate, pathBits };
  const source = gid === undefined ? undefined : chooseGid(port, path.sourceGid, gid);
  // Within an InfiniBand or Omni-Path subnet the LID suffices, and a global header only costs.
  if (source === undefined) return local;
  if (!port.needsGlobalRoute && subnetOf(source.gid) === subnetOf(gid!)) return local;
  return { ...local, gid, gidIndex: source.index, trafficClass, hopLimit };
}
