/** Benchmark C: what connections cost, and whether idle ones slow a busy one. */
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { budget, type Connection } from '../../lib';
import { rdmaAddresses } from '../devices';
import { startPeer } from './peer';
import { handOver, ratioOf, sampleOf, type Table } from './report';
import { serverAddress } from './servers';
import { drive, type Workload } from './workloads';

const COUNTS = [10, 100, 1000];
const ROUNDS = 5;
const IDLE_MS = 1000;
const BUSY: Workload = { kind: 'write', size: 64, operations: 20_000 };

async function footprint(): Promise<{
  resident: number;
  descriptors: number;
  queues: number;
}> {
  globalThis.gc!();
  await sleep(500); // for finalizers and the collector's own threads
  const resident = process.memoryUsage.rss();
  const descriptors = readdirSync('/proc/self/fd').length;
  return { resident, descriptors, queues: budget.usage().queueBytes.used };
}

/** The share of the time in which the event loop was awake. */
async function idleLoad(): Promise<number> {
  const before = performance.eventLoopUtilization();
  await sleep(IDLE_MS);
  return 100 * performance.eventLoopUtilization(before).utilization;
}

async function main(): Promise<Table[]> {
  const [host] = await rdmaAddresses();
  using peer = await startPeer(serverAddress(host));
  await using busy = await peer.connect(BUSY);
  for (let i = 0; i < 3; i++) await drive(busy, BUSY);

  const runs: Record<string, number>[][] = COUNTS.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    const idle: Connection[] = [];
    const empty = await footprint();
    for (const [index, count] of COUNTS.entries()) {
      const added = count - 1 - idle.length;
      idle.push(...(await Promise.all(Array.from({ length: added }, () => peer.connect()))));
      const now = await footprint();
      const each = (key: keyof typeof now): number => (now[key] - empty[key]) / idle.length;
      runs[index].push({
        'resident KiB each': each('resident') / 1024,
        'queue KiB each': each('queues') / 1024,
        'descriptors each': each('descriptors'),
        'idle loop %': await idleLoad(),
        time: await drive(busy, BUSY),
      });
    }
    await Promise.all(idle.map((conn) => conn.close()));
  }

  const times = runs.map((each) => sampleOf(each.map(({ time }) => time)));
  const rows = COUNTS.map((count, index) => ({
    connections: String(count),
    'µs a write': times[index],
    growth: { value: ratioOf(times[index], times[0]), atMost: 1.2 },
    ...Object.fromEntries(
      Object.keys(runs[index][0])
        .filter((key) => key !== 'time')
        .map((key) => [key, sampleOf(runs[index].map((run) => run[key])).median]),
    ),
  }));
  return [
    {
      title: `C. One busy connection among idle ones on ${busy.device}: median (range) of ${ROUNDS}`,
      rows,
    },
  ];
}

handOver(main());
