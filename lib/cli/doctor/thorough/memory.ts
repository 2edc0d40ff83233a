/** Registrations, windows, and what they keep a peer from. */
import { randomBytes } from 'node:crypto';
import { budget, type MemoryRegion, type RdmaError } from '../../..';
import { hasCode } from '../../../core/errors';
import { formatSize } from '../../units';
import {
  NotTried,
  randomRegion,
  READ_WRITE,
  refusalOf,
  type SelfCheck,
  type Trial,
  verify,
  verifyBytes,
  verifyUntouched,
} from './trial';

const MOST_TO_FILL = 64 * 2 ** 20;
const PAGE = 4096;

/** Writes into a region and reads the bytes back. */
async function roundTrip(trial: Trial, what: string, region: MemoryRegion): Promise<void> {
  const { near } = await trial.pair();
  const [source, copy] = [randomRegion(near.pd, region.length), near.pd.allocate(region.length)];
  await near.write(source, region.remote);
  await near.read(copy, region.remote);
  verifyBytes(`A write into ${what}`, region.buffer, source.buffer);
  verifyBytes(`A read from ${what}`, copy.buffer, source.buffer);
}

async function registeredBuffer(trial: Trial): Promise<string> {
  const unaligned = Buffer.alloc(100_000).subarray(61);
  await roundTrip(trial, 'a Buffer', await trial.domains.far.register(unaligned, READ_WRITE));
  return 'a write and a read, in an unaligned Buffer';
}

async function onDemandPaging(trial: Trial): Promise<string> {
  trial.need('onDemandPaging');
  const region = trial.domains.far.allocate(256 * 1024, { ...READ_WRITE, onDemand: true });
  await roundTrip(trial, 'pages that were never touched', region);
  return 'a write and a read, in pages that were never touched';
}

async function protection(trial: Trial): Promise<string> {
  const { near, far } = await trial.pair();
  const [local, readOnly] = [
    randomRegion(near.pd, 100),
    far.pd.allocate(100, { remoteRead: true }),
  ];
  // On iWARP the write itself can complete, and only the read after it fails.
  const writing = near.write(local, readOnly.remote).then(() => near.read(local, readOnly.remote));
  await refusalOf('A write into a region without remoteWrite', writing);
  verifyUntouched('A write without permission', readOnly);
  return 'a write without permission fails, and changes nothing';
}

function windowOfType(type: 1 | 2): SelfCheck {
  return async (trial) => {
    trial.need(`memoryWindowsType${type}`);
    const { near, far } = await trial.pair();
    const lent = randomRegion(far.pd, PAGE, { windows: true }).slice(100, 200);
    const copy = near.pd.allocate(lent.length);
    const window = far.pd.createMemoryWindow({ type });
    const remote = await window.bind(far, lent, { remoteRead: true });
    await near.read(copy, remote);
    verifyBytes('A read through a window', copy.buffer, lent.buffer);
    await window.revoke();
    await refusalOf('A read through a revoked window', near.read(copy, remote));
    return 'lends a slice until it is revoked';
  };
}

async function sendWithInvalidate(trial: Trial): Promise<string> {
  trial.need('memoryWindowsType2');
  const { near, far } = await trial.pair();
  const region = far.pd.allocate(PAGE, { windows: true });
  const remote = await far.pd.createMemoryWindow().bind(far, region, { remoteRead: true });
  const [{ invalidatedRkey }] = await Promise.all([
    far.recv(far.pd.allocate(8)),
    near.send(randomBytes(8), { invalidate: remote }),
  ]);
  verify(
    invalidatedRkey === remote.rkey,
    `It named the key ${invalidatedRkey} for ${remote.rkey}.`,
  );
  await refusalOf('A read through an invalidated window', near.read(near.pd.allocate(8), remote));
  return 'a send takes a window back';
}

const isOutOfRoom = (error: unknown): boolean =>
  hasCode(error, 'ERR_RDMA_MEMLOCK') || hasCode(error, 'ERR_RDMA_BUDGET');

/** A NIC's queues are pinned too, so at the limit their failure must name it. */
async function memlockLimit(trial: Trial): Promise<string> {
  const { limit } = budget.usage().pinnedBytes;
  if (limit > MOST_TO_FILL) throw new NotTried('the limit is too high to fill');
  const regions: MemoryRegion[] = [];
  for (let size = 2 ** 20; size >= PAGE;) {
    try {
      regions.push(await trial.domains.near.allocateAsync(size));
    } catch (error) {
      if (!isOutOfRoom(error)) throw error;
      size /= 2;
    }
  }
  const pinned = regions.reduce((sum, { length }) => sum + length, 0);
  const summary = `${formatSize(pinned)} can be pinned, and a queue beyond that`;
  try {
    trial.context.createCompletionQueue({ entries: 1000 });
    return `${summary} needs none`;
  } catch (error) {
    if (!isOutOfRoom(error)) throw error;
    return `${summary} fails with ${(error as RdmaError).code}`;
  }
}

export const MEMORY_CHECKS = {
  'registered-buffer': registeredBuffer,
  'on-demand-paging': onDemandPaging,
  'dma-buf': () =>
    Promise.reject(new NotTried("it needs another device's memory, such as a GPU's")),
  protection,
  'window-type-1': windowOfType(1),
  'window-type-2': windowOfType(2),
  invalidate: sendWithInvalidate,
  'memlock-limit': memlockLimit,
} satisfies Record<string, SelfCheck>;
