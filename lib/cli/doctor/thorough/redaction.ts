/** Takes out of a report what identifies the machine or its user. */
import { homedir } from 'node:os';
import { isIPv4 } from 'node:net';

/** udev can name an interface or a device after its MAC address or GUID. */
const HARDWARE_IN_NAME = /\b((?:en|ib|iw|opa|roce)x)[0-9a-f]{12,}/g;

const literally = (text: string): string => text.replace(/[^\w]/g, '\\$&');

/** Each address gets a number, so that a reader can still tell which are the same. */
export function redactor(addresses: string[], home = homedir()): (text: string) => string {
  const numbers = new Map<string, number>();
  const numberOf = (secret: string): number => {
    if (!numbers.has(secret)) numbers.set(secret, numbers.size + 1);
    return numbers.get(secret)!;
  };
  // The longest first, since one address can begin with another.
  const known = [...addresses].sort((a, b) => b.length - a.length).map(literally);
  const address = RegExp(`(?<![\\w.])(?:${known.join('|') || '(?!)'})(?!\\w)`, 'g');
  return (text) =>
    (home.length > 1 ? text.replaceAll(`${home}/`, '~/') : text)
      .replace(address, (found) => `<${isIPv4(found) ? 'IPv4' : 'IPv6'} ${numberOf(found)}>`)
      .replace(HARDWARE_IN_NAME, (found, prefix: string) => `${prefix}<${numberOf(found)}>`);
}
