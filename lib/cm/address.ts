import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { networkInterfaces } from 'node:os';
import { isNativeError } from '../binding';
import { text, wrongValue } from '../core/arguments';
import { RdmaError } from '../core/errors';
import { isLinkLocal, withoutZone } from '../core/ip';
import { listDevices } from '../verbs/device';

function unmapped(address: string): string {
  return address.replace(/^::ffff:(?=\d+\.)/i, '');
}

/** Accepts an IPv6 address in brackets too. */
export function checkHost(name: string, host: unknown): string {
  return text(name, host).replace(/^\[(.+)\]$/, '$1');
}

export function checkIpAddress(name: string, value: unknown): string {
  const address = checkHost(name, value);
  if (isIP(withoutZone(address)) === 0)
    throw wrongValue(`${name} must be an IP address, but is '${address}'.`);
  return address;
}

/** The numeric addresses of `host`. Names go through Node's resolver, never librdmacm's. */
export async function addressesOf(host: string): Promise<string[]> {
  if (isIP(withoutZone(host)) === 0) {
    try {
      return (await lookup(host, { all: true, verbatim: true })).map(({ address }) => address);
    } catch (cause) {
      const message = `Cannot look up the host "${host}": ${(cause as RdmaError).code}.`;
      const hint = 'Give a host name or an IP address, with the port as a separate option.';
      throw new RdmaError('ERR_RDMA_ADDRESS', message, { cause, hint });
    }
  }
  if (isLinkLocal(host) && !host.includes('%')) {
    throw new RdmaError('ERR_RDMA_ADDRESS', `The link-local address ${host} needs a zone.`, {
      hint: `Name the interface, as in ${host}%eth0.`,
    });
  }
  return [unmapped(host)];
}

/** The addon parses only numeric addresses, so what it refuses has a bad zone. */
export function zoneError(thrown: unknown, address: string): RdmaError | undefined {
  if (!isNativeError(thrown) || thrown.syscall !== 'getaddrinfo') return undefined;
  const message = `The zone of ${address} names no network interface.`;
  return new RdmaError('ERR_RDMA_ADDRESS', message, { hint: localAddressesHint() });
}

export function localAddressesHint(): string {
  const interfaces = networkInterfaces();
  const described = listDevices().flatMap(({ name, ports }) => {
    const names = new Set(ports.flatMap(({ gids }) => gids.flatMap((gid) => gid.interface ?? [])));
    const addresses = [...names]
      .flatMap((each) => interfaces[each] ?? [])
      .filter(({ scopeid }) => !scopeid)
      .map(({ address }) => address);
    return addresses.length > 0 ? `${addresses.join(' and ')} (${name})` : [];
  });
  return described.length > 0
    ? `This machine's RDMA addresses are ${described.join(', ')}.`
    : 'See "rdma link" and "ip address": the RDMA interface must be up and have an address.';
}
