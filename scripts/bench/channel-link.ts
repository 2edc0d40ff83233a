/** Benchmark K: a channel on the simulator's model of a link. It counts what the emulator hides. */
import { subscribe } from 'node:diagnostics_channel';
import { createRequire } from 'node:module';
import {
  type Channel,
  connectChannel,
  createPool,
  type Data,
  listenChannels,
} from '../../lib/channel';
import { type Cell, handOver, sampleOf, type Table } from './report';

const HOST = '192.0.2.1';
const [KiB, MiB] = [1 << 10, 1 << 20];
const SIZES = [4 * KiB, 16 * KiB, 64 * KiB, 256 * KiB, MiB, 16 * MiB];
/**
 * These figures are assumed, and were not measured on any NIC. The latencies are one way, in
 * microseconds.
 */
const NIC = { lineRate: 100, registerCost: 50, registerCostPerMiB: 50 };
const [NEAR, FAR, VERY_FAR] = [5, 500, 5000];

const simulator = createRequire(__filename)(process.env.RDMA_SIMULATOR!) as {
  configure(settings: object): void;
};
const nameOf = (size: number): string => (size < MiB ? `${size / KiB} KiB` : `${size / MiB} MiB`);

/**
 * Counts the bytes that JavaScript copies during `run`. The library copies only with `set` and
 * `copy`.
 */
async function bytesCopied(run: () => Promise<unknown>): Promise<number> {
  const [bytes, buffers] = [Uint8Array.prototype, Buffer.prototype as Buffer];
  // eslint-disable-next-line @typescript-eslint/unbound-method -- both get their `this` below
  const { set, copy } = buffers;
  let total = 0;
  bytes.set = function (source, at): void {
    total += source.length;
    set.call(this, source, at);
  };
  buffers.copy = function (...values): number {
    const count = copy.apply(this, values);
    return ((total += count), count);
  };
  await run();
  bytes.set = set;
  buffers.copy = copy;
  return total;
}

/** Measures the calls a second, with `depth` calls in flight. */
async function callsPerSecond(
  depth: number,
  milliseconds: number,
  call: (lane: number) => Promise<unknown>,
): Promise<number> {
  const start = performance.now();
  let count = 0;
  const lane = async (_: unknown, index: number): Promise<void> => {
    for (; performance.now() - start < milliseconds; count++) await call(index);
  };
  await Promise.all(Array.from({ length: depth }, lane));
  return (1000 * count) / (performance.now() - start);
}

async function medianMilliseconds(rounds: number, call: () => Promise<unknown>): Promise<number> {
  const times = [];
  for (let round = 0; round < rounds; round++) {
    const start = performance.now();
    await call();
    times.push(performance.now() - start);
  }
  return sampleOf(times).median;
}

async function main(): Promise<Table[]> {
  let registrations = 0;
  subscribe('node-rdma:resource:open', (opened) => {
    if ((opened as { kind: string }).kind === 'memory region') registrations++;
  });
  await using pool = createPool({ bytes: 80 * MiB });
  const [source, into] = [await pool.take(16 * MiB), await pool.take(64 * MiB)];
  const plain = Buffer.alloc(16 * MiB, 1);
  let reply: Data = '';
  const onRequest = ({ length }: Buffer): Data => (length === 0 ? '' : reply);
  await using server = await listenChannels({ host: HOST, port: 0, onRequest });
  await using channel: Channel = await connectChannel({ host: HOST, port: server.address().port });

  const rows: Record<string, Cell>[] = [];
  for (const isRegistered of [true, false]) {
    for (const size of SIZES) {
      reply = isRegistered ? source.slice(0, size) : plain.subarray(0, size);
      const call = (lane = 0): Promise<Buffer> =>
        channel.request('x', { into: isRegistered ? into.slice(lane * size, size) : undefined });
      const depth = Math.min(512, (64 * MiB) / size);
      const rateAt = async (latency: number): Promise<number> => {
        simulator.configure({ ...NIC, latency });
        await callsPerSecond(depth, 300, call);
        return ((await callsPerSecond(depth, 700, call)) * size) / 1e6;
      };
      const [near, far] = [await rateAt(NEAR), await rateAt(FAR)];
      const before = registrations;
      const copies = (await bytesCopied(() => medianMilliseconds(10, call))) / size / 10;
      const registered = (registrations - before) / 10;
      simulator.configure({ latency: VERY_FAR, lineRate: 0 });
      const roundTrips = (await medianMilliseconds(5, call)) / ((2 * VERY_FAR) / 1000);
      rows.push({
        memory: isRegistered ? 'registered' : 'Buffers',
        reply: nameOf(size),
        copies: Number(copies.toFixed(1)),
        registrations: registered,
        'round trips': Math.floor(roundTrips),
        'MB/s at a round trip of 10 µs': near,
        'MB/s at 1 ms': size === 4 * KiB ? { value: far, atLeast: 500 } : far,
      });
    }
  }

  simulator.configure({ latency: NEAR, lineRate: 10 });
  reply = source;
  const smallCall = async (): Promise<number> =>
    1000 * (await medianMilliseconds(301, () => channel.request('')));
  const alone = await smallCall();
  const bulk = callsPerSecond(4, 2000, (lane) =>
    channel.request('x', { into: into.slice(lane * 16 * MiB, 16 * MiB) }),
  );
  await new Promise((resolve) => setTimeout(resolve, 100));
  const beside = await smallCall();
  await bulk;
  return [
    { title: 'K. Each call on a modelled link of 100 Gb/s, with up to 512 in flight', rows },
    {
      title: 'K. A small call on a modelled link of 10 Gb/s, in µs: median of 301',
      rows: [{ alone, 'beside four calls of 16 MiB': beside }],
    },
  ];
}

handOver(main());
