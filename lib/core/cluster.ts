/** How the workers of a `node:cluster` find the primary that listens for them. */
import cluster, { type Worker } from 'node:cluster';
import type { Socket } from 'node:net';
import { isMainThread } from 'node:worker_threads';
import type { AddressInfo } from './ip';

/** Node keeps a message with this prefix from the program's own 'message' listeners. */
const COMMAND = 'NODE_RDMA';
/** A primary that has not loaded this package would never answer, so one that has says so here. */
const VARIABLE = 'NODE_RDMA_PRIMARY';
/** Of the messages between the two. */
const VERSION = 1;
/** On the cluster module, which copies of this package share even where their `process` differs. */
const SERVED = Symbol.for('node-rdma.servesWorkers');

interface Message {
  cmd?: string;
  listening?: AddressInfo;
}

const markOf = (pid: number): string => `${VERSION}:${pid}`;

/** Whether this is the main thread of a worker whose primary can listen for it. */
export function hasPrimary(): boolean {
  const isWorker = isMainThread && cluster.isWorker && process.connected;
  return isWorker && process.env[VARIABLE] === markOf(process.ppid);
}

/** Whether this is a worker that would share its ports if its primary had loaded the package. */
export function lacksPrimary(): boolean {
  return isMainThread && cluster.isWorker && process.env[VARIABLE] !== markOf(process.ppid);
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
  process.env[VARIABLE] = markOf(process.pid);
  cluster.on('fork', (worker) =>
    worker.process.on('internalMessage', ({ cmd, listening }: Message, socket?: Socket) => {
      if (cmd !== COMMAND) return;
      if (socket !== undefined) onWorker(socket);
      else if (listening !== undefined) emitListening(worker, listening);
    }),
  );
}
