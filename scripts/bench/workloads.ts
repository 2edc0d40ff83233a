/** Node's side of benchmarks B and C. Each workload gives the microseconds that an operation took. */
import { type Connection, type QueuePair, RemoteRegion } from '../../lib';

export interface Workload {
  kind: 'write' | 'read' | 'send' | 'postWrite' | `${'polled' | 'event' | 'promise'}RoundTrip`;
  size: number;
  operations: number;
}

export const DEPTH = 64;
export const RECEIVE_DEPTH = 511;

async function timed(operations: number, run: () => Promise<unknown> | void): Promise<number> {
  const start = performance.now();
  await run();
  return ((performance.now() - start) * 1000) / operations;
}

function promises(operations: number, start: () => Promise<unknown>): Promise<unknown> {
  let left = operations;
  const lane = async (): Promise<void> => {
    while (left-- > 0) await start();
  };
  return Promise.all(Array.from({ length: DEPTH }, lane));
}

function postWrites(
  { qp, pd }: Connection,
  remote: RemoteRegion,
  workload: Workload,
): () => Promise<void> {
  const local = pd.allocate(workload.size);
  return () =>
    new Promise((resolve, reject) => {
      let [posted, completed] = [0, 0];
      const post = (): boolean => qp.postWrite(posted++, local, 0, workload.size, remote, 0);
      qp.onCompletion = (_id, status) => {
        if (status !== 0) reject(new Error(`A write failed with status ${status}.`));
        else if (++completed === workload.operations) resolve();
        else if (posted < workload.operations) post();
      };
      while (posted < DEPTH) post();
    });
}

/**
 * Sets up either side of a round trip on the `post*` calls. Call the returned function once
 * connected.
 */
function pingPong(
  { qp, pd }: Connection,
  { kind, size, operations }: Workload,
  leads: boolean,
): () => Promise<void> {
  const buffer = pd.allocate(2 * size);
  const RECEIVE = 1;
  const progress = { left: operations };
  const finished = new Promise<void>((resolve, reject) => {
    qp.onCompletion = (id, status) => {
      if (status !== 0 && progress.left > 0) {
        progress.left = 0;
        reject(new Error('The connection has ended.'));
      }
      if (id !== RECEIVE || status !== 0) return;
      if (--progress.left > 0 || !leads) qp.postSend(0, buffer, 0, size);
      qp.postRecv(RECEIVE, buffer, size, size);
      if (progress.left === 0) resolve();
    };
  });
  for (let i = 0; i < 8; i++) qp.postRecv(RECEIVE, buffer, size, size);
  return () => {
    if (leads) qp.postSend(0, buffer, 0, size);
    if (kind === 'polledRoundTrip') pollUntilDone(qp, progress);
    return finished;
  };
}

/**
 * Reads the queue pair's state now and then, because a failure would not otherwise end this
 * spinning loop.
 */
function pollUntilDone(qp: QueuePair, progress: { left: number }): void {
  for (let polls = 1; progress.left > 0; polls = (polls + 1) & 0xffff) {
    qp.poll();
    if (polls === 0 && qp.state !== 'connected') return;
  }
}

async function promisePingPong(
  conn: Connection,
  { size, operations }: Workload,
  leads: boolean,
): Promise<void> {
  const [outgoing, incoming] = [conn.pd.allocate(size), conn.pd.allocate(size)];
  // As in the stock tools, a receive is always posted ahead, so that the reply can go first.
  const receives = [conn.recv(incoming), conn.recv(incoming)];
  if (leads) void conn.send(outgoing);
  else await conn.accept();
  for (let i = 0; i < operations; i++) {
    await receives[i % 2];
    if (i + 1 < operations || !leads) void conn.send(outgoing);
    receives[i % 2] = conn.recv(incoming);
  }
}

export async function serve(conn: Connection, workload: Workload): Promise<void> {
  const { kind, size } = workload;
  if (kind === 'promiseRoundTrip') return promisePingPong(conn, workload, false);
  if (kind.endsWith('RoundTrip')) {
    const run = pingPong(conn, workload, false);
    await conn.accept();
    return run();
  }
  const region = conn.pd.allocate(size, { remoteRead: true, remoteWrite: true });
  const receive = async (): Promise<void> => {
    for (;;) await conn.recv(region);
  };
  if (kind === 'send') for (let i = 0; i < RECEIVE_DEPTH; i++) receive().catch(() => {});
  await conn.accept({ privateData: region.remote.toBytes() });
}

export async function drive(conn: Connection, workload: Workload): Promise<number> {
  const { kind, size, operations } = workload;
  if (kind === 'promiseRoundTrip')
    return timed(operations, () => promisePingPong(conn, workload, true));
  if (kind.endsWith('RoundTrip')) return timed(operations, pingPong(conn, workload, true));
  const remote = RemoteRegion.fromBytes(conn.privateData);
  if (kind === 'postWrite') return timed(operations, postWrites(conn, remote, workload));
  const local = conn.pd.allocate(size);
  const start =
    kind === 'send' ? () => conn.send(local) : () => conn[kind as 'write' | 'read'](local, remote);
  return timed(operations, () => promises(operations, start));
}
