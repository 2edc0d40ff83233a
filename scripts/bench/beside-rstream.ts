/** Benchmark D: node-rdma/net and rstream each send a run of 64 KiB writes one way, then back. */
import { execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { resolve } from '../../lib';
import { connect, createServer, type Socket } from '../../lib/net';
import { rdmaAddresses } from '../devices';
import { alternate, handOver, type Table } from './report';

const ROUNDS = 7;
const SIZE = 65536;
/** A run lasts about this long, whatever the device's speed. */
const RUN_SECONDS = 2;
const WARM_UP_RUNS = 4;
const TIMEOUT_MS = 120_000;

const run = promisify(execFile);
const block = Buffer.alloc(SIZE);
let nextPort = 18700;

async function send(socket: Socket, count: number): Promise<void> {
  for (let i = 0; i < count; i++) if (!socket.write(block)) await once(socket, 'drain');
}

/** The first byte that a client sends is the base-2 logarithm of its count. */
function serve(socket: Socket): void {
  socket.once('data', ([exponent]: Buffer) => {
    let left = SIZE * 2 ** exponent;
    socket.on('data', ({ length }: Buffer) => {
      if ((left -= length) === 0) void send(socket, 2 ** exponent);
    });
    socket.write('!');
  });
}

const mibPerSecond = (count: number, seconds: number): number =>
  (2 * count * SIZE) / 2 ** 20 / seconds;

async function measureNode(host: string, port: number, count: number): Promise<number> {
  const socket = connect(port, host);
  socket.write(Buffer.of(Math.log2(count)));
  await once(socket, 'data');
  const start = performance.now();
  const received = new Promise<void>((done) => {
    socket.on('data', () => socket.bytesRead > count * SIZE && done());
  });
  await send(socket, count);
  await received;
  const seconds = (performance.now() - start) / 1000;
  await once(socket.end(), 'close');
  return mibPerSecond(count, seconds);
}

async function measureRstream(host: string, count: number, mode: string): Promise<number> {
  const port = nextPort++;
  const flags = ['-S', SIZE, '-C', count, '-I', 1, '-p', port, '-T', mode].map(String);
  const server = run('rstream', [...flags, '-b', host], { timeout: TIMEOUT_MS });
  const listening = RegExp(`LISTEN.*:${port}\\b`);
  while (!listening.test((await run('rdma', ['res', 'show', 'cm_id'])).stdout)) {
    await Promise.race([server, sleep(50)]);
  }
  const { stdout } = await run('rstream', [...flags, '-s', host], { timeout: TIMEOUT_MS });
  await server;
  const microsecondsEach = Number(stdout.trim().split(/\s+/).at(-1));
  if (!(microsecondsEach > 0)) throw new Error(`rstream gave no result: ${stdout}`);
  return mibPerSecond(count, (2 * count * microsecondsEach) / 1e6);
}

async function compare(host: string): Promise<Table['rows'][0]> {
  const route = await resolve({ host, port: 1 });
  await route.close();
  const server = fork(__filename, [host]);
  try {
    const [port] = (await once(server, 'message')) as [number];
    let count = 64;
    for (let i = 0; i < WARM_UP_RUNS; i++) {
      const rate = await measureNode(host, port, count);
      count = 2 ** Math.max(Math.round(Math.log2((rate * RUN_SECONDS) / mibPerSecond(1, 1))), 6);
    }
    const { node, spinning, blocking } = await alternate(ROUNDS, {
      node: () => measureNode(host, port, count),
      spinning: () => measureRstream(host, count, 'nonblocking'),
      blocking: () => measureRstream(host, count, 'blocking'),
    });
    return {
      device: route.device,
      Node: node,
      '`rstream`': spinning,
      ratio: { value: node.median / spinning.median, atLeast: 0.9 },
      '`rstream -T b`': blocking,
      'ratio to that': node.median / blocking.median,
    };
  } finally {
    server.kill();
  }
}

async function main(): Promise<Table[]> {
  const rows = [];
  for (const host of await rdmaAddresses()) rows.push(await compare(host));
  return [{ title: `D. Streams at 64 KiB, in MiB/s: median (range) of ${ROUNDS}`, rows }];
}

if (process.send === undefined) {
  handOver(main());
} else {
  const server = createServer(serve);
  server.listen(0, process.argv[2], () => process.send!(server.address()!.port));
  process.on('disconnect', () => process.exit());
}
