/** Receives, shared receive queues and completion queues. */
import { once } from 'node:events';
import type { QueuePair, SharedReceiveQueue } from '../../..';
import { ignore } from '../../../core/errors';
import { moveSizes, send } from './transfers';
import {
  randomRegion,
  refusalOf,
  type SelfCheck,
  type Trial,
  verify,
  verifyBytes,
  verifyUntouched,
} from './trial';

const SHARED_DEPTH = 32;

function sharedQueueOf(trial: Trial): SharedReceiveQueue {
  trial.need('sharedReceiveQueues');
  return trial.domains.far.createSharedReceiveQueue({ maxRecvWr: SHARED_DEPTH });
}

/** Some NICs read a length of 0 as 2 GiB, and would write past an empty receive. */
async function refusesOverflow(
  trial: Trial,
  room: number,
  srq?: SharedReceiveQueue,
): Promise<string> {
  const { near, far } = await trial.pair({ far: { srq } });
  const receiver: Pick<QueuePair, 'recv'> = srq ?? far;
  const [source, sink] = [randomRegion(near.pd, 200), far.pd.allocate(200)];
  const what = `A send of 200 bytes into a receive of ${room}`;
  await Promise.all([receiver.recv(sink.slice(0, room)), near.send(source.slice(0, room))]);
  const receiving = receiver.recv(sink.slice(0, room));
  // On iWARP the sender need not learn of it, and a shared receive outlives its queue pair.
  near.send(source).catch(ignore);
  const ended = far.closed.then(() => Promise.reject(new Error('The queue pair ended.')));
  await refusalOf(what, Promise.race([receiving, ended]));
  verifyUntouched(what, sink.slice(room));
  return `takes ${room} bytes, and refuses more`;
}

async function sharedReceives(trial: Trial): Promise<string> {
  const srq = sharedQueueOf(trial);
  const pairs = [await trial.pair({ far: { srq } }), await trial.pair({ far: { srq } })];
  for (const size of [1, 32, 5000]) {
    for (const { near, far } of pairs) {
      const [source, sink] = [randomRegion(near.pd, size), far.pd.allocate(size)];
      const [{ qp }] = await Promise.all([srq.recv(sink), near.send(source)]);
      verify(qp === far, 'A shared receive named the wrong queue pair.');
      verifyBytes(`A send of ${size} bytes`, sink.buffer, source.buffer);
    }
  }
  return 'serves two queue pairs';
}

/** Posts `count` receives, and counts those that complete, in whatever way. */
function postReceives(srq: SharedReceiveQueue, count: number): { completed: number } {
  const tally = { completed: 0 };
  const sink = srq.pd.allocate(count * 8);
  srq.onCompletion = () => tally.completed++;
  for (let id = 0; id < count; id++)
    verify(srq.postRecv(id, sink, id * 8, 8), 'A post was refused.');
  return tally;
}

async function sharedLimit(trial: Trial): Promise<string> {
  const srq = sharedQueueOf(trial);
  const { near } = await trial.pair({ far: { srq } });
  postReceives(srq, SHARED_DEPTH);
  srq.setLimit(SHARED_DEPTH / 2);
  const sends = Array.from({ length: SHARED_DEPTH }, () => near.send(Buffer.of(1)));
  await Promise.all([once(srq, 'limit'), ...sends]);
  return 'is reported when receives run low';
}

/** Destroying a queue pair can purge its completions, and with them the receives that it took. */
async function sharedClose(trial: Trial): Promise<string> {
  const srq = sharedQueueOf(trial);
  const tally = postReceives(srq, SHARED_DEPTH);
  const busy = await trial.pair({ far: { srq } });
  const sends = Array.from({ length: SHARED_DEPTH / 2 }, () => busy.near.send(Buffer.of(1)));
  void Promise.allSettled(sends);
  await sends[0];
  await busy.far.close();
  await busy.near.close({ timeout: 0 });

  // If the device has fewer receives than are counted, the last of these finds none.
  const { near } = await trial.pair({ far: { srq } });
  const left = SHARED_DEPTH - tally.completed;
  const drained = new Promise<void>((resolve) => {
    srq.onCompletion = () => ++tally.completed === SHARED_DEPTH && resolve();
  });
  await Promise.all([drained, ...Array.from({ length: left }, () => near.send(Buffer.of(1)))]);
  return 'loses no receive to a queue pair that closes under load';
}

async function resizing(trial: Trial): Promise<string> {
  const cq = trial.context.createCompletionQueue({ entries: 64 });
  const queuePair = { sendCq: cq, recvCq: cq, maxSendWr: 8, maxRecvWr: 8 };
  const ends = await trial.pair({ near: queuePair, far: queuePair });
  for (const entries of [1000, 64]) {
    await moveSizes(ends, send, [100]);
    cq.resize(entries);
    verify(cq.entries >= entries, `A queue resized to ${entries} entries has ${cq.entries}.`);
  }
  await moveSizes(ends, send, [100]);
  return 'a completion queue grows and shrinks while in use';
}

async function flushing(trial: Trial): Promise<string> {
  const { far } = await trial.pair();
  const sink = far.pd.allocate(8);
  const refusals = [1, 2, 3].map(() => refusalOf('A receive that got no message', far.recv(sink)));
  await Promise.all([far.close(), ...refusals]);
  return 'closing fails the receives that wait';
}

export const QUEUE_CHECKS = {
  'short-receive': (trial) => refusesOverflow(trial, 100),
  'empty-receive': (trial) => refusesOverflow(trial, 0),
  flushing,
  resizing,
  srq: sharedReceives,
  'srq-empty-receive': (trial) => refusesOverflow(trial, 0, sharedQueueOf(trial)),
  'srq-limit': sharedLimit,
  'srq-close': sharedClose,
} satisfies Record<string, SelfCheck>;
