/**
 * Benchmark J: the CPU that a channel's call takes at each size, beside the verbs under it, on the
 * simulated device. The server is in this process, and then in another.
 */
import { connect, listen, RemoteRegion } from '../../lib';
import { connectChannel, createPool, listenChannels } from '../../lib/channel';
import { cpuEach } from './cpu';
import { alternate, type Cell, handOver, ratioOf, type Table } from './report';
import { announce, type NodeServer, startNodeServer } from './servers';

const HOST = '192.0.2.1';
const ROUNDS = 7;
const [KiB, MiB] = [1 << 10, 1 << 20];
const LARGEST = 16 * MiB;
const [PAGES, PAGE] = [1000, 16 * KiB];
/**
 * Each row has a reply's size, and the target ratios for registered memory and for plain Buffers.
 */
const SIZES = [
  [4 * KiB, 0.35, 0.5],
  [16 * KiB, 0.35, 0.5],
  [64 * KiB, 0.45, 0.6],
  [256 * KiB, 0.75, 0.75],
  [MiB, 0.85, 0.8],
  [LARGEST, 0.85, 0.8],
];

/** Picks every other page, out of order, so that no two ranges merge. */
const pageOffset = (index: number): number => ((index * 617) % PAGES) * 2 * PAGE;

/**
 * Starts a channel server, whose method `set` chooses the reply, and a verbs listener that lends
 * memory.
 */
async function serve(): Promise<{ port: number; close(): Promise<unknown> }> {
  const source = await createPool({ bytes: 2 * LARGEST }).take(2 * LARGEST);
  const plain = Buffer.alloc(LARGEST, 1);
  source.buffer.fill(1);
  const listener = await listen({ host: HOST, port: 0 });
  void listener.getRequest().then((conn) => {
    const lent = conn.pd.allocate(4 * LARGEST, { remoteWrite: true, remoteRead: true });
    lent.buffer.fill(1);
    return conn.accept({ privateData: lent.remote.toBytes() });
  });
  const pages = Array.from({ length: PAGES }, (_, i) => source.slice(pageOffset(i), PAGE));
  const replies = {
    registered: (size: number) => source.slice(0, size),
    plain: (size: number) => plain.subarray(0, size),
    pages: () => pages,
  };
  let reply: ReturnType<(typeof replies)[keyof typeof replies]>;
  const server = await listenChannels({
    host: HOST,
    port: 0,
    onRequest({ length }, { headers }) {
      if (length > 0) return reply;
      reply = replies[headers.kind as keyof typeof replies](Number(headers.size));
      return String(listener.address().port);
    },
  });
  const close = (): Promise<unknown> => Promise.all([server.close(), listener.close()]);
  return { port: server.address().port, close };
}

async function inLanes(
  depth: number,
  count: number,
  step: (lane: number) => Promise<unknown>,
): Promise<void> {
  const lane = async (_: unknown, index: number): Promise<void> => {
    for (let i = 0; i < count; i++) await step(index);
  };
  await Promise.all(Array.from({ length: depth }, lane));
}

async function measure(
  port: number,
  server: NodeServer | undefined,
): Promise<Record<string, Cell>[]> {
  await using channel = await connectChannel({ host: HOST, port });
  const choose = async (kind: string, size = 0): Promise<number> =>
    Number(await channel.request('', { headers: { kind, size: String(size) } }));
  await using conn = await connect({ host: HOST, port: await choose('pages') });
  await using pool = createPool({ bytes: 4 * LARGEST });
  const remote = RemoteRegion.fromBytes(conn.privateData);
  const [local, into] = [conn.pd.allocate(4 * LARGEST), await pool.take(4 * LARGEST)];
  const plain = Buffer.alloc(LARGEST, 1);
  local.buffer.fill(1);

  type Step = (lane: number) => Promise<unknown>;
  async function compare(
    size: number,
    floor: Step,
    call: Step,
  ): Promise<[ratio: number, gigabytes: number]> {
    const depth = size > MiB ? 4 : 16;
    const count = Math.max(4, Math.min(1000, Math.floor((256 * MiB) / size / depth)));
    const timed = (step: Step): (() => Promise<number>) =>
      cpuEach(depth * count, () => inLanes(depth, count, step), server);
    const runs = { floor: timed(floor), call: timed(call) };
    await alternate(2, runs);
    const times = await alternate(ROUNDS, runs);
    return [ratioOf(times.floor, times.call), size / times.call.median];
  }
  const judged = (value: number, atLeast: number): Cell => (server ? value : { value, atLeast });

  const rows = [];
  for (const [size, ...targets] of SIZES) {
    const write: Step = (lane) => conn.write(local.slice(0, size), remote.slice(lane * size, size));
    const copyWriteCopy: Step = async (lane) => {
      plain.copy(local.buffer, 0, 0, size);
      await write(lane);
      local.buffer.copy(Buffer.allocUnsafeSlow(size), 0, lane * size, (lane + 1) * size);
    };
    await choose('registered', size);
    const direct = await compare(size, write, (lane) =>
      channel.request('x', { into: into.slice(lane * size, size) }),
    );
    await choose('plain', size);
    const copied = await compare(size, copyWriteCopy, () => channel.request('x'));
    rows.push({
      reply: size < MiB ? `${size / KiB} KiB` : `${size / MiB} MiB`,
      'registered, to a write': judged(direct[0], targets[0]),
      'GB per CPU second': direct[1],
      'Buffers, to a write and two copies': judged(copied[0], targets[1]),
      'their GB per CPU second': copied[1],
    });
  }
  await choose('pages');
  const offsets = Array.from({ length: PAGES }, (_, index) => pageOffset(index));
  const ranges = offsets.flatMap((offset) => [offset, offset, PAGE]);
  const pages = offsets.map((offset) => into.slice(offset, PAGE));
  const [ratio, gigabytes] = await compare(
    PAGES * PAGE,
    () => conn.readMany(local, remote, ranges),
    () => channel.request('x', { into: pages }),
  );
  const list = { 'registered, to a write': judged(ratio, 0.5), 'GB per CPU second': gigabytes };
  return [...rows, { reply: '1,000 pages of 16 KiB, to `readMany`', ...list }];
}

async function main(): Promise<Table[]> {
  const here = await serve();
  const together = await measure(here.port, undefined);
  await here.close();
  using server = await startNodeServer(__filename);
  const title = "J. A call's share of the verbs' rate for each CPU second";
  return [
    { title: `${title}, in one process: median of ${ROUNDS}`, rows: together },
    { title: `${title}, between two processes`, rows: await measure(server.port, server) },
  ];
}

if (process.argv[2] === 'serve') void serve().then(({ port }) => announce(port));
else handOver(main());
