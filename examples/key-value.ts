// The server publishes a hash table, and clients look keys up by RDMA READ alone: after the
// handshake the server runs no code for them.
//
// The server also keeps rewriting the key "time". A read that meets a write can be torn, and then
// has bytes of both values. So each slot has a checksum, and a client reads again until it fits.
import { createHash } from 'node:crypto';
import { connect, listen, RemoteRegion } from 'node-rdma';
import { run } from './command-line';

// A slot holds its checksum and "key=value", padded with zeros. A collision goes to the next slot.
const SLOT = 256;
const CHECKSUM = 8;
const MAX_READS = 1000;

const hashOf = (data: string | Buffer): Buffer => createHash('sha256').update(data).digest();
const checksumOf = (slot: Buffer): Buffer => hashOf(slot.subarray(CHECKSUM)).subarray(0, CHECKSUM);
const entryIn = (slot: Buffer): string =>
  slot.toString('utf8', CHECKSUM, slot.indexOf(0, CHECKSUM));

function* probe(key: string, slots: number): Generator<number> {
  const home = hashOf(key).readUInt32BE();
  for (let step = 0; step < slots; step++) yield ((home + step) % slots) * SLOT;
}

function slotWith(entry: string): Buffer {
  if (Buffer.byteLength(entry) >= SLOT - CHECKSUM) throw new RangeError(`${entry} is too long`);
  const slot = Buffer.alloc(SLOT);
  slot.write(entry, CHECKSUM);
  checksumOf(slot).copy(slot);
  return slot;
}

function put(table: Buffer, pair: string): void {
  const [key] = pair.split('=');
  for (const offset of probe(key, table.length / SLOT)) {
    const entry = entryIn(table.subarray(offset, offset + SLOT));
    if (entry === '' || entry.startsWith(`${key}=`)) return void slotWith(pair).copy(table, offset);
  }
}

async function server(host: string, port: number, ...pairs: string[]): Promise<void> {
  const table = Buffer.alloc((2 * pairs.length + 3) * SLOT, slotWith(''));
  for (const pair of pairs) put(table, pair);
  setInterval(() => put(table, `time=${new Date().toISOString()}`), 10).unref();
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

  async function readEntry(offset: number): Promise<string> {
    const { buffer } = slot;
    for (let reads = 0; reads < MAX_READS; reads++) {
      await conn.read(slot, table.slice(offset, SLOT));
      if (checksumOf(buffer).equals(buffer.subarray(0, CHECKSUM))) return entryIn(buffer);
    }
    throw new Error(`The slot at offset ${offset} was torn in ${MAX_READS} reads.`);
  }

  async function get(key: string): Promise<string | undefined> {
    for (const offset of probe(key, table.length / SLOT)) {
      const entry = await readEntry(offset);
      if (entry === '') break;
      if (entry.startsWith(`${key}=`)) return entry.slice(key.length + 1);
    }
    return undefined;
  }

  for (const key of keys) console.log(`${key}: ${(await get(key)) ?? '(missing)'}`);
}

run({ server, client }, '[KEY=VALUE... | KEY...]');
