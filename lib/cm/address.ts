import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { isNativeError } from '../binding';
import { exhaustedCgroupHint } from '../core/cgroup';
import { RdmaError } from '../core/errors';
import { networkOf } from '../core/interfaces';
import { isLinkLocal, withoutZone } from '../core/ip';
import { descriptorShortage } from '../core/shortage';
import { listDevices } from '../verbs';

function unmapped(address: string): string {
  return address.replace(/^::ffff:(?=\d+\.)/i, '');
}

function lookupHint(host: string, code: string | undefined): string {
  if (/[:/]/.test(host)) {
    return 'Give a host name or an IP address, with the port as a separate option.';
  }
  return code === 'ENOTFOUND' ? 'Check the name.' : "Check this machine's resolver, and try again.";
}

function lookupError(host: string, cause: NodeJS.ErrnoException): RdmaError {
  const action = `look up the host "${host}"`;
  const details = { cause, hint: lookupHint(host, cause.code) };
  return (
    descriptorShortage(action, 1) ??
    new RdmaError('ERR_RDMA_ADDRESS', `Cannot ${action}: ${cause.code}.`, details)
  );
}

/**
 * Returns the numeric addresses of `host`. Names go through Node's resolver, and never through
 * librdmacm's.
 */
export async function addressesOf(host: string): Promise<string[]> {
  if (isIP(withoutZone(host)) === 0) {
    try {
      return (await lookup(host, { all: true, verbatim: true })).map(({ address }) => address);
    } catch (cause) {
      throw lookupError(host, cause as NodeJS.ErrnoException);
    }
  }
  if (isLinkLocal(host) && !host.includes('%')) {
    throw new RdmaError('ERR_RDMA_ADDRESS', `The link-local address ${host} needs a zone.`, {
      hint: `Name the interface, as in ${host}%eth0.`,
    });
  }
  return [unmapped(host)];
}

/**
 * The addon is given only numeric addresses, so an address that it cannot parse must have a bad
 * zone.
 */
export function zoneError(thrown: unknown, address: string): RdmaError | undefined {
  if (!isNativeError(thrown) || thrown.syscall !== 'getaddrinfo') return undefined;
  const message = `The zone of ${address} names no network interface.`;
  return (
    descriptorShortage(`look up the zone of ${address}`, 1) ??
    new RdmaError('ERR_RDMA_ADDRESS', message, { hint: localAddressesHint() })
  );
}

/**
 * Returns the hint for ENODEV, which librdmacm also gives when it has found the device and cannot
 * open it.
 */
export function noDeviceHint(): string {
  return exhaustedCgroupHint('hca_handle') ?? localAddressesHint();
}

export function localAddressesHint(): string {
  // Without descriptors, the list would be incomplete.
  if (descriptorShortage('list the RDMA addresses') !== undefined) {
    return 'See "rdma link" and "ip address" for the RDMA addresses.';
  }
  const described = listDevices().flatMap(({ name, ports }) => {
    const addresses = ports
      .flatMap((port) => networkOf(name, port).addresses)
      .filter((address) => !isLinkLocal(address));
    return addresses.length > 0 ? `${addresses.join(' and ')} (${name})` : [];
  });
  return described.length > 0
    ? `This machine's RDMA addresses are ${described.join(', ')}.`
    : 'See "rdma link" and "ip address": the RDMA interface must be up and have an address.';
}
