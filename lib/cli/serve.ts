/** The loop of a server, and its log. A client's failure is logged, and ends only that client. */
import { type Connection, listen, type QueuePairChoice } from '..';
import { formatHostPort } from '../core/format';
import type { Session } from './command';
import { Exit, type Failure, failureOf } from './exit';
import { takeInventory } from './inventory';
import { peerOf, rootCause } from './peer';

export type Accept = (privateData?: Buffer) => Promise<void>;

export interface Service {
  queuePair: QueuePairChoice;
  /** Calls `accept` unless it refuses the client, and ends with words for what it did. */
  serve(conn: Connection, accept: Accept): Promise<string>;
}

export interface ServerSettings {
  host: string | undefined;
  port: number;
  once: boolean;
  json: boolean;
}

type ServerEvent =
  | { event: 'listening'; port: number; addresses: string[] }
  | { event: 'connected'; peer: string; device: string }
  | { event: 'served'; peer: string; summary: string }
  | { event: 'failed'; peer: string; error: Failure };

const MAX_PENDING = 64;

function describe(event: ServerEvent): string {
  switch (event.event) {
    case 'listening': {
      const hostPorts = event.addresses.map((address) => formatHostPort(address, event.port));
      return `listening on ${hostPorts.join(', ') || `port ${event.port}, but no device has an address`}`;
    }
    case 'connected':
      return `${event.peer} connected on ${event.device}`;
    case 'served':
      return `${event.peer} left after ${event.summary}`;
    case 'failed':
      return `${event.peer} failed: ${event.error.message}`;
  }
}

export function serverLog(
  terminal: Session['terminal'],
  json: boolean,
): (event: ServerEvent) => void {
  return (event) => (json ? terminal.printJson(event) : terminal.print(describe(event)));
}

/** What a client can dial. */
export function reachableAt(bound: string): string[] {
  if (bound !== '::' && bound !== '0.0.0.0') return [bound];
  return takeInventory()
    .flatMap(({ ports }) => ports.flatMap(({ addresses }) => addresses))
    .filter((address) => !address.includes(bound === '::' ? '%' : ':'));
}

/** Serves until the session's signal fires, or with `once`, until one accepted client has left. */
export async function runServer(
  service: Service,
  { host, port, once, json }: ServerSettings,
  { terminal, signal }: Session,
): Promise<number> {
  const log = serverLog(terminal, json);
  const { queuePair } = service;
  const listener = await listen({ host, port, queuePair, maxPending: MAX_PENDING });
  const clients = new Map<Connection, Promise<void>>();
  let status: number = Exit.success;

  const attend = async (conn: Connection): Promise<void> => {
    const peer = peerOf(conn);
    let accepted = false;
    try {
      const summary = await service.serve(conn, async (privateData) => {
        await conn.accept({ privateData, keepAlive: true });
        accepted = true;
        log({ event: 'connected', peer, device: conn.device });
        if (once) void listener.close();
      });
      log({ event: 'served', peer, summary });
    } catch (error) {
      if (signal.aborted) return;
      log({ event: 'failed', peer, error: failureOf(await rootCause(conn, error)) });
      if (once && accepted) status = Exit.failure;
    } finally {
      await conn.close({ timeout: 0 });
      clients.delete(conn);
    }
  };
  const stop = (): void => {
    for (const resource of [listener, ...clients.keys()]) resource.destroy();
  };

  listener.on('requestError', (error, request) =>
    log({ event: 'failed', peer: peerOf(request), error: failureOf(error) }),
  );
  const bound = listener.address();
  log({ event: 'listening', port: bound.port, addresses: reachableAt(bound.address) });
  signal.addEventListener('abort', stop);
  if (signal.aborted) stop();
  try {
    for await (const conn of listener) clients.set(conn, attend(conn));
    await Promise.all(clients.values());
    return status;
  } finally {
    signal.removeEventListener('abort', stop);
    stop();
    await Promise.all([listener.closed, ...clients.values()]);
  }
}
