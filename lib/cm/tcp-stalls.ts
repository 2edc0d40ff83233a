/** siw's connections are the kernel's own TCP sockets, whose tables show an unanswered peer. */
import { readFile } from 'node:fs/promises';
import { SocketAddress } from 'node:net';
import { endianness } from 'node:os';
import type { AddressInfo } from './address';

/** One reading serves all connections, since it walks every socket of the machine. */
const FRESH_MS = 500;

let reading: { at: number; stalls: Promise<Map<string, number>> } | undefined;

function keyOf(localPort: number, { address, port }: Omit<AddressInfo, 'family'>): string {
  const family = address.includes(':') ? 'ipv6' : 'ipv4';
  const canonical = new SocketAddress({ address: address.split('%')[0], family }).address;
  return `${localPort} ${canonical} ${port}`;
}

/** The tables print addresses as 32-bit words in the machine's byte order. */
function parseAddress(field: string): Omit<AddressInfo, 'family'> {
  const [hex, port] = field.split(':');
  const bytes = Buffer.from(hex, 'hex');
  if (endianness() === 'LE') bytes.swap32();
  const address =
    bytes.length === 4 ? bytes.join('.') : bytes.toString('hex').replace(/.{4}(?!$)/g, '$&:');
  return { address, port: parseInt(port, 16) };
}

async function readStalls(): Promise<Map<string, number>> {
  const stalls = new Map<string, number>();
  for (const name of ['tcp', 'tcp6']) {
    const table = await readFile(`/proc/net/${name}`, 'latin1').catch(() => '');
    for (const line of table.trim().split('\n').slice(1)) {
      const [, local, remote, , , , retransmits, , probes] = line.trim().split(/\s+/);
      const attempts = parseInt(retransmits, 16) + Number(probes);
      if (attempts > 0) stalls.set(keyOf(parseAddress(local).port, parseAddress(remote)), attempts);
    }
  }
  return stalls;
}

/** How many times in a row TCP has tried this peer again without an answer. */
export async function unansweredAttempts(localPort: number, remote: AddressInfo): Promise<number> {
  const now = performance.now();
  if (reading === undefined || now - reading.at > FRESH_MS) {
    reading = { at: now, stalls: readStalls() };
  }
  const stalls = await reading.stalls;
  return stalls.size === 0 ? 0 : (stalls.get(keyOf(localPort, remote)) ?? 0);
}
