// The server publishes a hash table, and clients look keys up by RDMA READ alone: after the
// handshake the server runs no code for them.
import { createHash } from 'node:crypto';
import { connect, listen, RemoteRegion } from 'node-rdma';
import { run } from './command-line';

// A slot holds "key=value", padded with zeros. A collision goes to the next slot.
const SLOT = 256;

function* probe(key: string, slots: number): Generator<number> {
  const home = createHash('sha256').update(key).digest().readUInt32BE();
  for (let step = 0; step < slots; step++) yield ((home + step) % slots) * SLOT;
}

function buildTable(pairs: string[]): Buffer {
  const slots = 2 * pairs.length + 1;
  const table = Buffer.alloc(slots * SLOT);
  for (const pair of pairs) {
    if (Buffer.byteLength(pair) >= SLOT) throw new RangeError(`${pair} does not fit in a slot`);
    const free = [...probe(pair.split('=')[0], slots)].find((offset) => table[offset] === 0);
    table.write(pair, free!);
  }
  return table;
}

async function server(host: string, port: number, ...pairs: string[]): Promise<void> {
  const table = buildTable(pairs);
  await using listener = await listen({ host, port });
  console.log(`listening on port ${listener.address().port}`);
  for await (const conn of listener) {
    // The region belongs to the connection, and closes with it.
    conn.pd
      .register(table, { remoteRead: true })
      .then((region) => conn.accept({ privateData: region.remote.toBytes() }))
      .catch((error: Error) => conn.destroy(error));
  }
}

async function client(host: string, port: number, ...keys: string[]): Promise<void> {
  await using conn = await connect({ host, port });
  const table = RemoteRegion.fromBytes(conn.privateData);
  const slot = conn.pd.allocate(SLOT);

  async function get(key: string): Promise<string | undefined> {
    for (const offset of probe(key, table.length / SLOT)) {
      await conn.read(slot, table.slice(offset, SLOT));
      const entry = slot.buffer.toString('utf8', 0, slot.buffer.indexOf(0));
      if (entry === '') break;
      if (entry.startsWith(`${key}=`)) return entry.slice(key.length + 1);
    }
    return undefined;
  }

  for (const key of keys) console.log(`${key}: ${(await get(key)) ?? '(missing)'}`);
}

run({ server, client }, '[KEY=VALUE... | KEY...]');
