import { isIP } from 'node:net';
import { UsageError } from './exit';

export interface TypedAddress {
  host?: string;
  port?: number;
}

export const isIpAddress = (host: string): boolean => isIP(host.split('%')[0]) !== 0;

export function readPort(text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65535) return Number(text);
  throw new UsageError(`'${text}' is not a port, which is a number up to 65535.`);
}

function readIpAddress(text: string): string {
  const address = text.replace(/^\[(.*)\]$/, '$1');
  if (!isIpAddress(address)) throw new UsageError(`'${text}' is not an IP address.`);
  return address;
}

function readHost(host: string): string | undefined {
  if (host === '') return undefined;
  if (/^[\d.]+$|:/.test(host)) return readIpAddress(host);
  if (/^[\p{L}\p{N}_.-]+$/u.test(host)) return host;
  throw new UsageError(`'${host}' is not a host name or an IP address.`);
}

/** `host`, `host:port`, `:port`, `port`, an IPv6 address, or `[address]:port`. */
export function readAddress(text: string): TypedAddress {
  if (isIpAddress(text)) return { host: text };
  if (/^\d+$/.test(text)) return { port: readPort(text) };
  const parts = /^\[([^[\]]+)\](?::(.*))?$/.exec(text) ?? /^([^:[\]/]*)(?::([^:/]*))?$/.exec(text);
  if (parts === null) {
    const [, host, port] = /^(.+):(\d+)$/.exec(text) ?? [];
    const advice =
      host !== undefined && isIP(host) === 6
        ? `Did you mean [${host}]:${port}?`
        : 'Write it like host, host:7471 or [2001:db8::1]:7471.';
    throw new UsageError(`'${text}' is not an address. ${advice}`);
  }
  const [, host, port] = parts;
  return { host: readHost(host), port: port === undefined ? undefined : readPort(port) };
}
