/** Sends, writes and reads between two reliable queue pairs. */
import { setImmediate as nextRound, setTimeout as sleep } from 'node:timers/promises';
import { type MemorySlice, type QueuePair, Status } from '../../..';
import { formatSize } from '../../units';
import type { Ends } from '../self-connection';
import {
  NotTried,
  randomRegion,
  READ_WRITE,
  type SelfCheck,
  type Trial,
  verify,
  verifyBytes,
  verifyUntouched,
  writesPlaced,
} from './trial';

/** Odd, so that no transfer is aligned. */
const MARGIN = 61;
const LARGEST = 2 ** 20;
/** All four bytes differ, which shows a wrong byte order. */
const IMMEDIATE = 0x8102_0304;
const MANY = 500;

type Move = (ends: Ends<QueuePair>, source: MemorySlice, sink: MemorySlice) => Promise<unknown>;

export const send: Move = async ({ near, far }, source, sink) => {
  const [{ byteLength }] = await Promise.all([far.recv(sink), near.send(source)]);
  verify(
    byteLength === source.length,
    `A send of ${source.length} bytes arrived as ${byteLength}.`,
  );
};

export const write: Move = async (ends, source, sink) => {
  await ends.near.write(source, sink.remote);
  await writesPlaced(ends);
};

export const read: Move = ({ far }, source, sink) => far.read(sink, source.remote);

/** Moves each size from the near end to the far one, and checks the bytes on both sides of it. */
export async function moveSizes(
  ends: Ends<QueuePair>,
  move: Move,
  sizes: number[],
): Promise<string> {
  const largest = Math.max(...sizes);
  await using source = randomRegion(ends.near.pd, largest + MARGIN, READ_WRITE);
  await using sink = ends.far.pd.allocate(largest + 2 * MARGIN, READ_WRITE);
  for (const size of sizes) {
    const what = `A ${move.name} of ${size} bytes`;
    const [from, to] = [source.slice(MARGIN, size), sink.slice(MARGIN, size)];
    await move(ends, from, to);
    verifyBytes(what, to.buffer, from.buffer);
    to.buffer.fill(0);
    verifyUntouched(what, sink.slice(0, size + 2 * MARGIN));
  }
  return `${sizes.length} sizes up to ${formatSize(largest)}`;
}

/** Around the sizes at which devices change their ways: inside a completion, inline, one packet. */
function everySize(move: Move): SelfCheck {
  return async (trial) => {
    const { mtu, maxMessageSize } = trial.context.queryPort(trial.target.port);
    const sizes = [1, 32, 33, 48, 49, 64, 65, mtu - 1, mtu, mtu + 1, 65_537, LARGEST];
    return moveSizes(
      await trial.pair(),
      move,
      sizes.filter((size) => size <= maxMessageSize),
    );
  };
}

/** An empty request is chained before a full one, whose memory a provider might take for its own. */
function emptyInChain(operation: 'write' | 'read'): SelfCheck {
  return async (trial) => {
    const ends = await trial.pair();
    const { near, far } = ends;
    const local = randomRegion(near.pd, 1000);
    const [remote, spare] = [
      randomRegion(far.pd, 1000, READ_WRITE),
      far.pd.allocate(1000, READ_WRITE),
    ];
    // A length where there should be none changes the bytes at the first, and overruns the second.
    await Promise.all(
      [spare.slice(0, 0), spare.slice(999, 0)].flatMap((nothing) => [
        near[operation](local, remote.remote),
        near[operation](local.slice(0, 0), nothing.remote),
        near[operation](local, remote.remote),
      ]),
    );
    await writesPlaced(ends);
    verifyUntouched(`An empty ${operation}`, spare);
    verifyBytes(`The ${operation} after an empty one`, remote.buffer, local.buffer);
    return 'moves nothing, in a chain with full ones';
  };
}

async function emptySend(trial: Trial): Promise<string> {
  const { near, far } = await trial.pair();
  const source = randomRegion(near.pd, 1000);
  const sinks = [1, 2, 3].map(() => far.pd.allocate(1000));
  const receives = sinks.map((sink) => far.recv(sink));
  await Promise.all([source, source.slice(0, 0), source].map((each) => near.send(each)));
  const lengths = (await Promise.all(receives)).map(({ byteLength }) => byteLength).join(', ');
  verify(lengths === '1000, 0, 1000', `Sends of 1000, 0 and 1000 bytes arrived as ${lengths}.`);
  verifyUntouched('An empty send', sinks[1]);
  return 'arrives empty, in a chain with full ones';
}

async function immediateData(trial: Trial): Promise<string> {
  trial.need('immediateData');
  const { near, far } = await trial.pair();
  const source = randomRegion(near.pd, 100);
  const options = { immediate: IMMEDIATE };
  for (const [wanted, size] of [
    ['write', 100],
    ['write', 0],
    ['send', 100],
  ] as const) {
    const what = `A ${wanted} of ${size} bytes with immediate data`;
    const [from, sink] = [source.slice(0, size), far.pd.allocate(100, READ_WRITE)];
    const [{ kind, immediate }] = await Promise.all([
      far.recv(sink),
      wanted === 'send' ? near.send(from, options) : near.write(from, sink.remote, options),
    ]);
    verify(immediate === IMMEDIATE, `${what} brought ${immediate} for ${IMMEDIATE}.`);
    verifyBytes(what, sink.slice(0, size).buffer, from.buffer);
    verifyUntouched(what, sink.slice(size));
    verify(kind === wanted, `${what} arrived as a ${kind}.`);
  }
  return 'on a write, an empty write and a send';
}

async function lists(trial: Trial): Promise<string> {
  const { maxSge, maxReadSge } = trial.context.query();
  const count = Math.min(maxSge, 4);
  if (count < 2) throw new NotTried('the device takes one segment');
  const capacity = { maxSendSge: count, maxRecvSge: count };
  const ends = await trial.pair({ near: capacity, far: capacity });
  const { near, far } = ends;
  const joined = (list: MemorySlice[]): Buffer => Buffer.concat(list.map(({ buffer }) => buffer));
  // The first list is small enough to go inline.
  for (const size of [5, 3000]) {
    const listIn = ({ pd }: QueuePair, length = count): MemorySlice[] =>
      Array.from({ length }, () => randomRegion(pd, size));
    const [gather, scatter] = [listIn(near), listIn(far)];
    await Promise.all([far.recv(scatter), near.send(gather)]);
    verifyBytes(`A send of ${count} × ${size} bytes`, joined(scatter), joined(gather));
    const whole = far.pd.allocate(count * size, READ_WRITE);
    await near.write(gather, whole.remote);
    await writesPlaced(ends);
    verifyBytes(`A write of ${count} × ${size} bytes`, whole.buffer, joined(gather));
    if (maxReadSge < count) continue;
    const copy = listIn(near);
    await near.read(copy, whole.remote);
    verifyBytes(`A read of ${count} × ${size} bytes`, joined(copy), whole.buffer);
  }
  return `${count} segments in sends, receives${maxReadSge < count ? ' and writes' : ', writes and reads'}`;
}

async function inline(trial: Trial): Promise<string> {
  const ends = await trial.pair();
  const most = Math.min(ends.near.granted.maxInlineData, ends.near.capacity.maxInlineData);
  if (most === 0) throw new NotTried('the device grants no inline data');
  const sizes = Array.from({ length: most }, (_, index) => index + 1);
  await moveSizes(ends, send, sizes);
  await moveSizes(ends, write, sizes);
  return `sends and writes of each size up to ${most} bytes`;
}

async function fullQueue(trial: Trial): Promise<string> {
  const ends = await trial.pair();
  const { near, far } = ends;
  const size = 100;
  const [source, copy] = [randomRegion(near.pd, MANY * size), near.pd.allocate(MANY * size)];
  const sink = far.pd.allocate(MANY * size, READ_WRITE);
  const offsets = Array.from({ length: MANY }, (_, index) => index * size);
  await Promise.all([
    ...offsets.map((at) => near.write(source.slice(at, size), sink.remote.slice(at))),
    ...offsets.map((at) => near.read(copy.slice(at, size), sink.remote.slice(at))),
  ]);
  verifyBytes(`A run of ${MANY} writes and then reads`, copy.buffer, source.buffer);
  return `${MANY} writes and then ${MANY} reads, queued at once`;
}

async function fence(trial: Trial): Promise<string> {
  const ends = await trial.pair();
  const { near, far } = ends;
  const [source, sink] = [
    randomRegion(far.pd, 65_536, READ_WRITE),
    far.pd.allocate(65_536, READ_WRITE),
  ];
  const relay = near.pd.allocate(65_536);
  await Promise.all([
    near.read(relay, source.remote),
    near.write(relay, sink.remote, { fence: true }),
  ]);
  await writesPlaced(ends);
  verifyBytes('A fenced write of what a read had fetched', sink.buffer, source.buffer);
  return 'a write waits for the read before it';
}

async function polling(trial: Trial): Promise<string> {
  const ends = await trial.pair({ near: { manual: true } });
  const { near, far } = ends;
  const [source, copy] = [randomRegion(near.pd, 1000), near.pd.allocate(1000)];
  const { remote } = far.pd.allocate(1000, READ_WRITE);
  const completions: string[] = [];
  near.onCompletion = (id, status) => completions.push(`${id}:${status}`);
  const posted =
    near.postWrite(1, source, 0, 1000, remote, 0) && near.postRead(2, copy, 0, 1000, remote, 0);
  verify(posted, 'An empty queue refused a post.');
  for (; completions.length < 2; await nextRound()) near.poll();
  const seen = completions.join(' ');
  verify(seen === `1:${Status.SUCCESS} 2:${Status.SUCCESS}`, `The ids and statuses were ${seen}.`);
  verifyBytes('A posted write and read', copy.buffer, source.buffer);
  return 'postWrite() and postRead(), polled by hand';
}

async function lateReceive(trial: Trial): Promise<string> {
  if (trial.context.transport === 'iwarp') throw new NotTried('iWARP does not wait for one');
  const { near, far } = await trial.pair();
  const [source, sink] = [randomRegion(near.pd, 1000), far.pd.allocate(1000)];
  await Promise.all([near.send(source), sleep(20).then(() => far.recv(sink))]);
  verifyBytes('A send that waited for its receive', sink.buffer, source.buffer);
  return 'a send waits for it';
}

async function atomics(trial: Trial): Promise<string> {
  trial.need('atomics');
  const { near, far } = await trial.pair();
  const word = far.pd.allocate(8, { remoteAtomic: true });
  const [first, second] = [0x8102_0304_0506_07ffn, 0x1112_1314_1516_1718n];
  const same = (what: string, found: bigint, wanted: bigint): void =>
    verify(found === wanted, `${what} 0x${found.toString(16)}, not 0x${wanted.toString(16)}.`);
  const inMemory = new BigUint64Array(word.buffer.buffer, word.buffer.byteOffset, 1);
  inMemory[0] = first;
  same('fetchAdd gave', await near.fetchAdd(word.remote, 1n), first);
  same('A compareSwap that misses gave', await near.compareSwap(word.remote, 0n, 5n), first + 1n);
  same('compareSwap gave', await near.compareSwap(word.remote, first + 1n, second), first + 1n);
  same('compareSwap left', inMemory[0], second);
  return "fetchAdd and compareSwap, in the host's byte order";
}

export const TRANSFER_CHECKS = {
  send: everySize(send),
  write: everySize(write),
  read: everySize(read),
  'empty-send': emptySend,
  'empty-write': emptyInChain('write'),
  'empty-read': emptyInChain('read'),
  'immediate-data': immediateData,
  'gather-lists': lists,
  inline,
  'full-queue': fullQueue,
  fence,
  polling,
  'late-receive': lateReceive,
  atomics,
} satisfies Record<string, SelfCheck>;
