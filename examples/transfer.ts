// Exchanges messages, moves 64 MiB by RDMA WRITE and back by READ, verifies it and prints the rates.
import { createHash, randomFillSync } from 'node:crypto';
import { budget, connect, listen, type MemoryRegion, RemoteRegion } from 'node-rdma';
import { run } from './command-line';

const MIB = 2 ** 20;
const TOTAL = 64 * MIB;
const BLOCK = 64 * 1024;
const queuePair = { messages: { size: 64, count: 4 } };

const digest = ({ buffer }: MemoryRegion): Buffer => createHash('sha1').update(buffer).digest();

/** All of it where the memlock limit allows, otherwise a part at a time. */
function windowSize(): number {
  const room = budget.usage().pinnedBytes.limit / 4;
  return Math.min(TOTAL, 2 ** Math.floor(Math.log2(room)));
}

/** Answers each message with a digest of what the client has written. */
async function server(host: string, port: number): Promise<void> {
  await using listener = await listen({ host, port, queuePair });
  console.log(`listening on port ${listener.address().port}`);
  await using conn = await listener.getRequest();
  const window = await conn.pd.allocateAsync(windowSize(), { remoteRead: true, remoteWrite: true });
  await conn.accept({ privateData: window.remote.toBytes() });
  for await (const { data } of conn.messages()) {
    await conn.send(data.toString() === 'digest' ? digest(window) : data);
  }
}

async function client(host: string, port: number): Promise<void> {
  await using conn = await connect({ host, port, queuePair, timeout: 60_000 });
  console.log(`connected to ${host} on ${conn.device} (${conn.transport})`);
  const replies = conn.messages();
  async function ask(question: string): Promise<Buffer> {
    await conn.send(Buffer.from(question));
    const reply = await replies.next();
    if (reply.done) throw new Error('the server hung up');
    return reply.value.data;
  }

  const rounds = 1000;
  const started = performance.now();
  for (let i = 0; i < rounds; i++) {
    if ((await ask(`ping ${i}`)).toString() !== `ping ${i}`) throw new Error('a reply was wrong');
  }
  const roundTrip = ((performance.now() - started) / rounds) * 1000;
  console.log(`  SEND   ${rounds} round trips, ${roundTrip.toFixed(0)} µs each`);

  const remote = RemoteRegion.fromBytes(conn.privateData);
  const size = Math.min(windowSize(), remote.length);
  const source = await conn.pd.allocateAsync(size);
  const sink = await conn.pd.allocateAsync(size);
  const elapsed = { write: 0, read: 0 };
  async function move(operation: 'write' | 'read', local: MemoryRegion): Promise<void> {
    const block = Math.min(BLOCK, size);
    const offsets = Array.from({ length: size / block }, (_, i) => i * block);
    const start = performance.now();
    await Promise.all(
      offsets.map((at) => conn[operation](local.slice(at, block), remote.slice(at))),
    );
    elapsed[operation] += performance.now() - start;
  }

  for (let moved = 0; moved < TOTAL; moved += size) {
    randomFillSync(source.buffer);
    await move('write', source);
    const arrived = size < remote.length || (await ask('digest')).equals(digest(source));
    await move('read', sink);
    if (!arrived || !sink.buffer.equals(source.buffer)) throw new Error('the data was changed');
  }
  for (const [operation, milliseconds] of Object.entries(elapsed)) {
    const rate = (TOTAL / MIB / milliseconds) * 1000;
    console.log(`  ${operation.toUpperCase().padEnd(6)} 64 MiB at ${rate.toFixed(1)} MiB/s`);
  }
  console.log('  verified: every byte came back as written');
}

run({ server, client });
