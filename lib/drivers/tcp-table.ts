/** The kernel's tables of TCP sockets, among which are those of siw. */
import { createReadStream } from 'node:fs';
import { endianness } from 'node:os';
import { createInterface } from 'node:readline';
import { addressFromBytes, addressInfo, type AddressInfo } from '../core/ip';

export interface Stall {
  local: AddressInfo;
  remote: AddressInfo;
  /** How many times in a row TCP has tried the peer again without an answer. */
  attempts: number;
}

const TABLES = ['/proc/net/tcp', '/proc/net/tcp6'];
const LISTEN = '0A';

/** The tables print addresses as 32-bit words in the machine's byte order. */
function parseAddress(field: string): AddressInfo {
  const [hex, port] = field.split(':');
  const bytes = Buffer.from(hex, 'hex');
  if (endianness() === 'LE') bytes.swap32();
  return addressInfo(addressFromBytes(bytes), parseInt(port, 16));
}

/** Listeners come first. The kernel walks its sockets only as far as the table is read. */
async function* rowsOf(table: string): AsyncGenerator<string[]> {
  const input = createReadStream(table, { highWaterMark: 4096 });
  try {
    for await (const line of createInterface({ input })) {
      const [number, ...fields] = line.trim().split(/\s+/);
      if (number !== 'sl') yield fields;
    }
  } catch (error) {
    // A kernel without IPv6 has no table for it.
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
  } finally {
    input.destroy();
  }
}

export async function hasTcpListener(port: number): Promise<boolean> {
  for (const table of TABLES) {
    for await (const [local, , state] of rowsOf(table)) {
      if (state !== LISTEN) break;
      if (parseAddress(local).port === port) return true;
    }
  }
  return false;
}

export async function* tcpStalls(): AsyncGenerator<Stall> {
  for (const table of TABLES) {
    for await (const [local, remote, , , , retransmits, , probes] of rowsOf(table)) {
      const attempts = parseInt(retransmits, 16) + Number(probes);
      if (attempts > 0)
        yield { local: parseAddress(local), remote: parseAddress(remote), attempts };
    }
  }
}
