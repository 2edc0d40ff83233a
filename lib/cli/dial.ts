import { type Connection, type ConnectOptions, resolve } from '..';
import { hasCode, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import type { Session } from './command';
import { afterGrace } from './peer';

export interface Target {
  host: string;
  port: number;
  source: string | undefined;
  timeout: number;
}

/** The library's hints name its own options, where a user here needs the command's. */
export function reword(error: unknown, command: string, { host, port }: Target): unknown {
  const hostPort = formatHostPort(host, port);
  if (hasCode(error, 'ERR_RDMA_REJECTED') && error.reason === 'no-listener') {
    const hint = `Run this on the server: node-rdma ${command} --listen --port ${port}`;
    return new RdmaError(error.code, `Nothing listens on ${hostPort}.`, {
      reason: error.reason,
      hint,
    });
  }
  if (hasCode(error, 'ERR_RDMA_REJECTED') && error.reason === 'rejected') {
    const { code, reason, privateData } = error;
    const hint = `Check that it is a ${command} server, and see its log.`;
    return new RdmaError(code, `${hostPort} refused the connection.`, {
      reason,
      privateData,
      hint,
    });
  }
  if (hasCode(error, 'ERR_RDMA_ADDRESS') && error.cause !== undefined) {
    return new RdmaError(error.code, error.message.replace(` ${error.hint}`, ''));
  }
  return error;
}

/**
 * Connects, after `prepare` has allocated what the connection needs, so that a failure there does
 * not trouble the server. Ctrl-C ends the connection, if it has not been closed a moment later.
 */
export async function dial<T>(
  command: string,
  target: Target,
  options: Pick<ConnectOptions, 'queuePair' | 'privateData'>,
  { terminal, signal }: Session,
  prepare: (conn: Connection) => T | Promise<T>,
): Promise<[Connection, T]> {
  const { host, port, source: sourceAddress, timeout } = target;
  const giveUp = afterGrace(signal);
  let conn: Connection | undefined;
  terminal.progress(`connecting to ${formatHostPort(host, port)}`);
  try {
    conn = await resolve({ ...options, host, port, sourceAddress, timeout, signal: giveUp });
    const prepared = await prepare(conn);
    await conn.connect();
    giveUp.addEventListener('abort', () => conn?.destroy());
    return [conn, prepared];
  } catch (error) {
    await conn?.close();
    throw reword(error, command, target);
  } finally {
    terminal.clearProgress();
  }
}
