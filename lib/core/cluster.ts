/** How the workers of a `node:cluster` find the primary that listens for them. */
import cluster, { type Worker } from 'node:cluster';
import type { Socket } from 'node:net';
import { isMainThread } from 'node:worker_threads';
import { onInternalMessage } from '../internals/cluster';
import type { AddressInfo } from './ip';

const COMMAND = 'NODE_RDMA';
/** Of the messages between the two. */
const VERSION = '2';
/** On the cluster module, which copies of this package share even where their `process` differs. */
const SERVED = Symbol.for('node-rdma.servesWorkers');

/**
 * A primary that has not loaded this package would never answer, so one that has sets this
 * variable. The name has its process id, since pm2 copies its caller's variables into each worker.
 */
const variableOf = (pid: number): string => `NODE_RDMA_PRIMARY_${pid}`;

const isWorker = (): boolean => isMainThread && cluster.isWorker;
const isServed = (): boolean => process.env[variableOf(process.ppid)] === VERSION;

/** Whether this is the main thread of a worker whose primary can listen for it. */
export function hasPrimary(): boolean {
  return isWorker() && process.connected && isServed();
}

/** Whether this is a worker that would share its ports if its primary had loaded the package. */
export function lacksPrimary(): boolean {
  return isWorker() && !isServed();
}

export function sendToPrimary(socket: Socket, onSent: (error: Error | null) => void): void {
  process.send!({ cmd: COMMAND }, socket, {}, onSent);
}

/** Has the primary emit 'listening', as it does for a TCP server. */
export function announceListening(listening: AddressInfo): void {
  process.send!({ cmd: COMMAND, listening }, undefined, {}, () => {});
}

const disconnectWatchers = new Set<() => void>();
let watchesDisconnect = false;

/** Calls back when the primary tells this worker to end. Returns the function that stops watching. */
export function onDisconnect(callback: () => void): () => void {
  // One listener serves all, since Node warns of more than ten.
  if (!watchesDisconnect)
    cluster.worker!.once('disconnect', () => disconnectWatchers.forEach((each) => each()));
  watchesDisconnect = true;
  disconnectWatchers.add(callback);
  return () => disconnectWatchers.delete(callback);
}

function emitListening(worker: Worker, { address, port, family }: AddressInfo): void {
  const info = { addressType: family === 'IPv6' ? 6 : 4, address, port, fd: undefined };
  worker.emit('listening', info);
  cluster.emit('listening', worker, info);
}

/** In a primary, takes the socket that each worker sends. Of several copies, the first does. */
export function serveWorkers(onWorker: (socket: Socket) => void): void {
  if (!isMainThread || !cluster.isPrimary || SERVED in cluster) return;
  Object.defineProperty(cluster, SERVED, { value: true });
  process.env[variableOf(process.pid)] = VERSION;
  cluster.on('fork', (worker) =>
    onInternalMessage<{ listening?: AddressInfo }>(worker, COMMAND, ({ listening }, socket) => {
      if (socket !== undefined) onWorker(socket);
      else if (listening !== undefined) emitListening(worker, listening);
    }),
  );
}
