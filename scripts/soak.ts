/**
 * `npm run soak`: 1,000 simultaneous connections each pass a message, then 10,000 connect and close
 * cycles must leave descriptors, kernel objects and resident memory flat.
 */
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, type Connection, listen } from '../lib';
import { onEachDevice } from './devices';

const SIMULTANEOUS = 1000;
/** siw gives a handshake 10 s, and under emulation 1,000 handshakes at once take longer. */
const DIALLED_AT_ONCE = 100;
const CYCLES = 10_000;
const SAMPLES = 5;
const TIMEOUT_MS = 300_000;
const MIB = 2 ** 20;
/** A leak of 2 KiB a cycle would exceed this. */
const RESIDENT_GROWTH_LIMIT = 12 * MIB;

const queuePair = { messages: { size: 64, count: 2 } };

async function greet(conn: Connection, text: string): Promise<void> {
  const watchdog = setTimeout(() => conn.destroy(new Error(`No reply to ${text}.`)), TIMEOUT_MS);
  await conn.send(Buffer.from(text));
  const reply = await conn.messages().next();
  clearTimeout(watchdog);
  assert.equal(reply.done ? undefined : reply.value.data.toString(), text);
}

async function sample(
  device: string,
): Promise<{ descriptors: number; objects: string; resident: number; heap: number }> {
  for (let i = 0; i < 2; i++) {
    await sleep(200); // for the server's side to close, and then for finalizers
    globalThis.gc!();
  }
  return {
    descriptors: readdirSync('/proc/self/fd').length,
    objects: execFileSync('rdma', ['res', 'show', device], { encoding: 'utf8' }),
    resident: process.memoryUsage.rss(),
    heap: process.memoryUsage().heapUsed,
  };
}

async function soak(host: string): Promise<void> {
  await using listener = await listen({ host, port: 0, queuePair, timeout: TIMEOUT_MS });
  const target = { host, port: listener.address().port, queuePair, timeout: TIMEOUT_MS };
  const served = new Set<Promise<unknown>>();
  const serve = async (conn: Connection): Promise<void> => {
    await conn.accept();
    for await (const { data } of conn.messages()) await conn.send(data);
    await conn.closed;
  };
  void (async () => {
    for await (const conn of listener) {
      const serving: Promise<unknown> = serve(conn).then(() => served.delete(serving));
      served.add(serving);
    }
  })();

  const clients: Connection[] = [];
  while (clients.length < SIMULTANEOUS) {
    clients.push(
      ...(await Promise.all(Array.from({ length: DIALLED_AT_ONCE }, () => connect(target)))),
    );
  }
  await Promise.all(clients.map((conn, i) => greet(conn, `client ${i}`)));
  console.log(`${host}: ${served.size} simultaneous connections each passed a message`);
  await Promise.all(clients.splice(0).map((conn) => conn.close()));

  const samples = [];
  for (let cycle = 1; cycle <= CYCLES; cycle++) {
    const conn = await connect(target);
    await greet(conn, `cycle ${cycle}`);
    await conn.close();
    if (cycle % (CYCLES / SAMPLES) !== 0) continue;
    await Promise.all(served);
    const { descriptors, resident, heap } = samples[samples.push(await sample(conn.device)) - 1];
    console.log(
      `  ${cycle} cycles: ${descriptors} descriptors, ${(resident / MIB).toFixed(1)} MiB resident, ${(heap / MIB).toFixed(1)} MiB of heap`,
    );
  }
  const [first] = samples;
  for (const { descriptors, objects, resident } of samples) {
    assert.deepEqual([descriptors, objects], [first.descriptors, first.objects]);
    assert.ok(resident - first.resident < RESIDENT_GROWTH_LIMIT, 'resident memory has grown');
  }
  console.log('  descriptors, kernel objects and resident memory are flat');
}

onEachDevice(soak);
