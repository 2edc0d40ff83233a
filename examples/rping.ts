// Speaks the protocol of rdma-core's rping. In each round the client offers a source buffer, which
// the server reads, and then a sink, to which the server writes the same text back.
import { type Connection, listen, type MemoryRegion, RemoteRegion, resolve } from 'node-rdma';
import { run } from './command-line';

const CONTROL_BYTES = 16;
const MAX_PING_BYTES = 65535;
const queuePair = { messages: { size: CONTROL_BYTES, count: 2 } };

/** Big-endian: u64 address, u32 rkey, u32 length. */
function offer({ remote }: MemoryRegion): Buffer {
  const bytes = Buffer.alloc(CONTROL_BYTES);
  bytes.writeBigUInt64BE(remote.address);
  bytes.writeUInt32BE(remote.rkey, 8);
  bytes.writeUInt32BE(remote.length, 12);
  return bytes;
}

function offered(bytes: Buffer): RemoteRegion {
  const address = bytes.readBigUInt64BE();
  return new RemoteRegion({ address, rkey: bytes.readUInt32BE(8), length: bytes.readUInt32BE(12) });
}

async function serve(conn: Connection): Promise<number> {
  const ping = conn.pd.allocate(MAX_PING_BYTES);
  await conn.accept();
  let offers = 0;
  let textLength = 0;
  for await (const { data } of conn.messages()) {
    const remote = offered(data);
    if (offers++ % 2 === 0) {
      const text = ping.slice(0, remote.length);
      await conn.read(text, remote);
      textLength = text.buffer.indexOf(0) + 1 || text.length;
    } else {
      await conn.write(ping.slice(0, textLength), remote);
    }
    await conn.send(Buffer.alloc(CONTROL_BYTES));
  }
  return offers / 2;
}

async function server(host: string, port: number): Promise<void> {
  await using listener = await listen({ host, port, queuePair });
  console.log(`listening on port ${listener.address().port}`);
  await using conn = await listener.getRequest();
  console.log(`served ${await serve(conn)} pings`);
}

async function client(host: string, port: number, count = '10', size = '64'): Promise<void> {
  await using conn = await resolve({ host, port, queuePair });
  const source = conn.pd.allocate(Number(size), { remoteRead: true });
  const sink = conn.pd.allocate(Number(size), { remoteWrite: true });
  const replies = conn.messages();
  await conn.connect();
  for (let round = 0; round < Number(count); round++) {
    for (let i = 0; i < source.length; i++) source.buffer[i] = 65 + ((round + i) % 58);
    source.buffer.write(`rdma-ping-${round}: `);
    source.buffer[source.length - 1] = 0;
    for (const region of [source, sink]) {
      await conn.send(offer(region));
      if ((await replies.next()).done) throw new Error('the server hung up');
    }
    if (!sink.buffer.equals(source.buffer)) throw new Error(`ping ${round} came back changed`);
  }
  console.log(`verified ${count} pings`);
}

run({ server, client }, '[COUNT [SIZE]]');
