/** Benchmark D: node-rdma/net and rstream each send a run of 64 KiB writes one way, then back. */
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { resolve } from '../../lib';
import { connect, createServer, type Socket } from '../../lib/net';
import { rdmaAddresses } from '../devices';
import { alternate, handOver, ratioOf, type Table } from './report';
import { announce, placement, serverAddress, startNodeServer, startStockServer } from './servers';

const ROUNDS = 7;
const SIZE = 65536;
/** A run lasts about this long, whatever the device's speed. */
const RUN_SECONDS = 2;
/** Under emulation V8 is still compiling after the cold run, so a warm-up follows that run. */
const [COLD_WRITES, WARM_UP_WRITES] = [4096, 8192];
const TIMEOUT_MS = 120_000;

const run = promisify(execFile);
const block = Buffer.alloc(SIZE);
let nextPort = 18700;

async function send(socket: Socket, count: number): Promise<void> {
  for (let i = 0; i < count; i++) if (!socket.write(block)) await once(socket, 'drain');
}

/**
 * To begin a run, the client sends one byte, the base-2 logarithm of its count of writes, and the
 * server replies.
 */
function serve(socket: Socket): void {
  let [count, left] = [0, 0];
  socket.on('data', (chunk: Buffer) => {
    if (left === 0) {
      count = 2 ** chunk[0];
      left = count * SIZE;
      socket.write('!');
    } else if ((left -= chunk.length) === 0) {
      void send(socket, count);
    }
  });
}

const mibPerSecond = (count: number, seconds: number): number =>
  (2 * count * SIZE) / 2 ** 20 / seconds;

/** All runs share one connection. rstream too leaves setting up its buffers out of its time. */
function dialNode(
  host: string,
  port: number,
): Disposable & { measure(count: number): Promise<number> } {
  const socket = connect(port, host);
  let [expected, onReceived] = [0, (): void => {}];
  socket.on('data', () => socket.bytesRead === expected && onReceived());
  const receive = (bytes: number): Promise<void> => {
    expected += bytes;
    return new Promise((done) => (onReceived = done));
  };
  return {
    async measure(count) {
      socket.write(Buffer.of(Math.log2(count)));
      await receive(1);
      const start = performance.now();
      await Promise.all([receive(count * SIZE), send(socket, count)]);
      return mibPerSecond(count, (performance.now() - start) / 1000);
    },
    [Symbol.dispose]: () => void socket.destroy(),
  };
}

async function runRstream(host: string, count: number, mode: string): Promise<number> {
  const port = nextPort++;
  const flags = ['-S', SIZE, '-C', count, '-I', 1, '-p', port, '-T', mode].map(String);
  await using server = await startStockServer('rstream', [...flags, '-b', host], port, 'rdma');
  const { stdout } = await run('rstream', [...flags, '-s', host], { timeout: TIMEOUT_MS });
  const microsecondsEach = Number(stdout.trim().split(/\s+/).at(-1));
  if (!(microsecondsEach > 0)) throw new Error(`rstream gave no result: ${stdout}`);
  return mibPerSecond(count, (2 * count * microsecondsEach) / 1e6);
}

/** Between two hosts on siw, rstream now and then fails against itself. Such a run is repeated. */
function measureRstream(host: string, count: number, mode: string): Promise<number> {
  return runRstream(host, count, mode).catch((error: Error) => {
    console.error(`Running rstream again: ${error.message}`);
    return runRstream(host, count, mode);
  });
}

/** Both ends are new processes, so V8 has compiled nothing yet. */
async function measureCold(host: string): Promise<number> {
  using server = await startNodeServer(__filename, host);
  const args = [__filename, 'cold', host, String(server.port)];
  return Number((await run(process.execPath, args, { timeout: TIMEOUT_MS })).stdout);
}

async function runColdClient(host: string, port: number): Promise<void> {
  using client = dialNode(host, port);
  console.log(await client.measure(COLD_WRITES));
}

async function compare(host: string): Promise<Table['rows'][0]> {
  const route = await resolve({ host, port: 1 });
  await route.close();
  using server = await startNodeServer(__filename, host);
  using client = dialNode(host, server.port);
  await client.measure(COLD_WRITES);
  const rate = await client.measure(WARM_UP_WRITES);
  const count = 2 ** Math.ceil(Math.log2((rate * RUN_SECONDS) / mibPerSecond(1, 1)));
  const { cold, node, spinning, blocking } = await alternate(ROUNDS, {
    node: () => client.measure(count),
    spinning: () => measureRstream(host, count, 'nonblocking'),
    cold: () => measureCold(host),
    blocking: () => measureRstream(host, count, 'blocking'),
  });
  return {
    device: route.device,
    Node: node,
    '`rstream`': spinning,
    ratio: { value: ratioOf(node, spinning), atLeast: 0.9 },
    '`rstream -T b`': blocking,
    'ratio to that': ratioOf(node, blocking),
    'Node, cold': cold,
    'cold ratio': { value: ratioOf(cold, spinning), atLeast: 0.9 },
  };
}

async function main(): Promise<Table[]> {
  const rows = [];
  for (const host of await rdmaAddresses()) rows.push(await compare(serverAddress(host)));
  return [
    { title: `D. Streams at 64 KiB ${placement}, in MiB/s: median (range) of ${ROUNDS}`, rows },
  ];
}

if (process.argv[2] === 'serve') {
  const server = createServer(serve);
  server.listen(0, process.argv[3], () => announce(server.address()!.port));
} else if (process.argv[2] === 'cold') {
  void runColdClient(process.argv[3], Number(process.argv[4]));
} else {
  handOver(main());
}
