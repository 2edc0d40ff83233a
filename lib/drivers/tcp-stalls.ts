/** siw's connections are the kernel's own TCP sockets, whose tables show an unanswered peer. */
import { SocketAddress } from 'node:net';
import { type AddressInfo, familyOf, withoutZone } from '../core/ip';
import { now } from '../core/realm';
import { tcpStalls } from './tcp-table';

/** One reading serves all connections, since it walks every socket of the machine. */
const FRESH_MS = 500;

let reading: { at: number; stalls: Promise<Map<string, number>> } | undefined;

function keyOf(localPort: number, { address, port }: AddressInfo): string {
  const canonical = new SocketAddress({ address: withoutZone(address), family: familyOf(address) });
  return `${localPort} ${canonical.address} ${port}`;
}

async function readStalls(): Promise<Map<string, number>> {
  const stalls = new Map<string, number>();
  for await (const { local, remote, attempts } of tcpStalls()) {
    stalls.set(keyOf(local.port, remote), attempts);
  }
  return stalls;
}

/** How many times in a row TCP has tried this peer again without an answer. */
export async function unansweredAttempts(localPort: number, remote: AddressInfo): Promise<number> {
  if (reading === undefined || now() - reading.at > FRESH_MS) {
    reading = { at: now(), stalls: readStalls() };
  }
  const stalls = await reading.stalls;
  return stalls.size === 0 ? 0 : (stalls.get(keyOf(localPort, remote)) ?? 0);
}
