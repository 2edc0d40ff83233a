/** Benchmark B: Node and the stock tools, taking turns at the same size, depth and MTU. */
import { rdmaAddresses } from '../devices';
import { type Peer, startPeer } from './peer';
import { alternate, handOver, ratioOf, type Sample, type Table, type Target } from './report';
import { placement, serverAddress } from './servers';
import { measureStockTool, type Path, pathFrom, toolFor } from './stock-tools';
import { drive, type Workload } from './workloads';

const ROUNDS = 7;
/** A run lasts about this long, whatever the device's speed. */
const RUN_MICROSECONDS = 1.5e6;
const WARM_UP_MICROSECONDS = 4e6;
/** V8 compiles a function after a number of calls, and a slow device takes longer to get there. */
const WARM_UP_OPERATIONS = 12_000;

interface Case extends Omit<Workload, 'operations'>, Omit<Target, 'value'> {
  name: string;
}

const CASES: Case[] = [
  { name: 'WRITE 64 KiB, promises', kind: 'write', size: 65536, atLeast: 0.95 },
  { name: 'READ 64 KiB, promises', kind: 'read', size: 65536, atLeast: 0.95 },
  { name: 'SEND 64 KiB, promises', kind: 'send', size: 65536, atLeast: 0.95 },
  { name: 'WRITE 64 B, promises', kind: 'write', size: 64, atLeast: 0.9 },
  { name: 'WRITE 64 B, `postWrite`', kind: 'postWrite', size: 64, atLeast: 0.9 },
  { name: 'round trip 64 B, polled', kind: 'polledRoundTrip', size: 64, atMost: 1.2 },
  { name: 'round trip 64 B, events', kind: 'eventRoundTrip', size: 64, atMost: 1.5 },
  { name: 'the same, promises', kind: 'promiseRoundTrip', size: 64, atMost: 1.5 },
];

const IN_ONE_PROCESS: Case = { ...CASES[3], name: 'WRITE 64 B, promises, in one process' };

async function measureNode(peer: Peer, workload: Workload): Promise<number> {
  await using conn = await peer.connect(workload);
  return await drive(conn, workload);
}

/** Runs until V8 has compiled the hot path, and finds how many operations make one run. */
async function warmUp(peer: Peer, { kind, size }: Case): Promise<Workload> {
  let operations = 256;
  for (let spent = 0, done = 0; spent < WARM_UP_MICROSECONDS || done < WARM_UP_OPERATIONS;) {
    const each = await measureNode(peer, { kind, size, operations });
    spent += each * operations;
    done += operations;
    operations = Math.max(Math.round(RUN_MICROSECONDS / each), 256);
  }
  return { kind, size, operations };
}

async function compare(peer: Peer, path: Path, each: Case): Promise<Table['rows'][0]> {
  const { name, size, atLeast, atMost } = each;
  const workload = await warmUp(peer, each);
  const [unit, convert] = atMost
    ? ['µs', (time: number) => time]
    : size > 64
      ? ['MiB/s', (time: number) => size / 2 ** 20 / (time / 1e6)]
      : ['1000/s', (time: number) => 1000 / time];
  const { node, stock }: Record<string, Sample> = await alternate(ROUNDS, {
    node: async () => convert(await measureNode(peer, workload)),
    stock: async () => convert(await measureStockTool(path, workload)),
  });
  const ratio = { value: ratioOf(node, stock), atLeast, atMost };
  return { work: name, unit, Node: node, C: stock, tool: `\`${toolFor(workload)}\``, ratio };
}

async function main(): Promise<Table[]> {
  const [host] = await rdmaAddresses();
  using peer = await startPeer(serverAddress(host));
  const path = await pathFrom(host);
  const rows = [];
  for (const each of CASES) rows.push(await compare(peer, path, each));
  if (serverAddress(host) === host) {
    using here = await startPeer(host, true);
    rows.push(await compare(here, path, IN_ONE_PROCESS));
  }
  const title = `B. Beside the stock tools on ${path.device} ${placement}, MTU ${path.mtu}: median (range) of ${ROUNDS}`;
  return [{ title, rows }];
}

handOver(main());
