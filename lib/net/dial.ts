/** Connects to a host and port: tries each of its addresses, by RDMA or the fallback. */
import { lookup as systemLookup, type LookupAddress } from 'node:dns';
import { once } from 'node:events';
import { connect as connectTcp, isIP } from 'node:net';
import { type Connection, RdmaError, resolve } from '..';
import { familyOf, meansThisMachine, outwardAddresses, withoutZone } from '../core/ip';
import type { Channel } from './channel';
import { codedError, streamError } from './errors';
import { facesLocalTcpServer, wasToldToUseTcp } from './iwarp-guard';
import type { RdmaSettings, SocketConnectOptions } from './options';
import { queuePairFor, RsocketChannel } from './rsocket/channel';
import { TcpChannel } from './tcp-channel';

export interface DialOptions extends Pick<
  SocketConnectOptions,
  'localAddress' | 'family' | 'hints' | 'lookup' | 'blockList'
> {
  host: string;
  port: number;
  settings: RdmaSettings;
  signal: AbortSignal;
  onLookup(error: Error | null, address?: string, family?: number): void;
}

async function lookUp(to: DialOptions): Promise<string[]> {
  if (isIP(to.host) !== 0) return [to.host];
  const { lookup = systemLookup, family, hints } = to;
  try {
    const found = await new Promise<LookupAddress[]>((onFound, onFailure) => {
      lookup(to.host, { family, hints, all: true }, (error, address, family = 0) => {
        if (error) onFailure(error);
        else onFound(Array.isArray(address) ? address : [{ address, family }]);
      });
    });
    if (found.length === 0 || found.some(({ address }) => isIP(address) === 0)) {
      const message = `The lookup of ${to.host} gave no valid IP address.`;
      throw codedError('ERR_INVALID_IP_ADDRESS', message, TypeError);
    }
    for (const { address, family } of found) to.onLookup(null, address, family);
    return found.map(({ address }) => address);
  } catch (error) {
    to.onLookup(error as Error);
    throw error;
  }
}

function blockedError(address: string, { blockList }: DialOptions): Error | undefined {
  if (!blockList?.check(withoutZone(address), familyOf(address))) return undefined;
  return codedError('ERR_IP_BLOCKED', `The address ${address} is in the blockList.`);
}

/** No device carries a loopback address, so the first of its family that one does stands in. */
function standInsFor(loopback: string): string[] {
  return outwardAddresses().filter((address) => familyOf(address) === familyOf(loopback));
}

async function resolveConnection(address: string, to: DialOptions): Promise<Connection> {
  const { port, settings, signal, localAddress: sourceAddress } = to;
  const route = { port, signal, sourceAddress, timeout: settings.connectTimeout };
  const toHost = (host: string): Promise<Connection> =>
    resolve({ ...route, host, queuePair: queuePairFor(settings) });
  let blocked: Error | undefined;
  for (const host of meansThisMachine(address) ? standInsFor(address) : []) {
    const refusal = blockedError(host, to);
    blocked ??= refusal;
    if (refusal !== undefined) continue;
    try {
      return await toHost(host);
    } catch (error) {
      if ((error as RdmaError).code !== 'ERR_RDMA_NO_ROUTE') throw error;
    }
  }
  if (blocked !== undefined) throw blocked;
  return toHost(address);
}

function nothingListens(message: string): RdmaError {
  return new RdmaError('ERR_RDMA_REJECTED', message, { reason: 'no-listener' });
}

/** True if RDMA does not lead to a server there. False for a shortage, or a refusal by the server. */
function allowsNextAttempt(error: Error, iwarp: boolean): boolean {
  if (!(error instanceof RdmaError))
    return (error as NodeJS.ErrnoException).code === 'ERR_IP_BLOCKED';
  const { code, reason } = error;
  if (code === 'ERR_RDMA_REJECTED') return reason === 'no-listener' || wasToldToUseTcp(error);
  // A host without RDMA ignores RoCE. A slow iWARP listener must not be dialled by TCP.
  if (code === 'ERR_RDMA_TIMEOUT') return !iwarp;
  return code === 'ERR_RDMA_NO_DEVICE' || code === 'ERR_RDMA_NO_ROUTE';
}

/** Returns the failure if another transport or address may be tried, and otherwise throws it. */
type Dialer = (address: string, to: DialOptions) => Promise<Channel | Error>;

const overRdma: Dialer = async (address, to) => {
  let conn: Connection | undefined;
  try {
    if (to.port === 0) throw nothingListens('Nothing listens on port 0.');
    conn = await resolveConnection(address, to);
    if (await facesLocalTcpServer(conn)) {
      throw nothingListens('A plain TCP server has that port, and iWARP must not dial one.');
    }
    return await RsocketChannel.open(conn, to.settings, to.signal);
  } catch (cause) {
    if (conn?.state === 'resolved') await conn.close();
    const error = streamError('connect', cause as Error, { address, port: to.port });
    if (allowsNextAttempt(cause as Error, conn?.transport === 'iwarp')) return error;
    throw error;
  }
};

const overTcp: Dialer = async (host, { port, localAddress, signal }) => {
  const socket = connectTcp({ host, port, localAddress, allowHalfOpen: true });
  try {
    await once(socket, 'connect', { signal });
    return new TcpChannel(socket);
  } catch (error) {
    socket.destroy();
    return error as Error;
  }
};

function dialersFor(address: string, { fallback }: RdmaSettings): Dialer[] {
  if (fallback === undefined) return [overRdma];
  return meansThisMachine(address) ? [overTcp, overRdma] : [overRdma, overTcp];
}

export async function dial(to: DialOptions): Promise<Channel> {
  const failures: NodeJS.ErrnoException[] = [];
  for (const address of await lookUp(to)) {
    const blocked = blockedError(address, to);
    if (blocked !== undefined) {
      failures.push(blocked);
      continue;
    }
    for (const dialer of dialersFor(address, to.settings)) {
      to.signal.throwIfAborted();
      const outcome = await dialer(address, to);
      if ('transport' in outcome) return outcome;
      failures.push(outcome);
    }
  }
  // A refusal tells more than a transport that this machine lacks.
  throw failures.find(({ code }) => code === 'ECONNREFUSED') ?? failures.at(-1)!;
}
