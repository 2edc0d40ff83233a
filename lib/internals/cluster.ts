import cluster, { type Worker } from 'node:cluster';
import type { Server, Socket } from 'node:net';

/**
 * Takes a worker's messages whose `cmd` is `command`. That must begin with NODE_, by which Node
 * keeps a message from the program's own 'message' listeners.
 */
export function onInternalMessage<Message>(
  worker: Worker,
  command: `NODE_${string}`,
  listener: (message: Message, socket?: Socket) => void,
): void {
  worker.process.on('internalMessage', (message: Message & { cmd?: string }, socket?: Socket) => {
    if (message.cmd === command) listener(message, socket);
  });
}

/** Whether this is the server with which a primary listens for its workers. Node gives it that listener. */
export function listensForWorkers(server: Server): boolean {
  const hasWorkers = Object.keys(cluster.workers ?? {}).length > 0;
  return hasWorkers && server.listeners('connection').some(({ name }) => name === 'fail');
}
