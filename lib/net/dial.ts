/** Finds a way to a host and port: each of its addresses in turn, by RDMA or the fallback. */
import { lookup as systemLookup, type LookupAddress } from 'node:dns';
import { once } from 'node:events';
import { connect as connectTcp, isIP } from 'node:net';
import { type Connection, RdmaError, resolve } from '..';
import { familyOf, meansThisMachine, outwardAddresses } from '../core/ip';
import type { Channel } from './channel';
import { codedError, streamError } from './errors';
import { facesLocalTcpServer, wasToldToUseTcp } from './iwarp-guard';
import type { RdmaSettings, SocketConnectOptions } from './options';
import { queuePairFor, RsocketChannel } from './rsocket/channel';
import { TcpChannel } from './tcp-channel';

export interface Destination extends Pick<
  SocketConnectOptions,
  'localAddress' | 'family' | 'hints' | 'lookup' | 'blockList'
> {
  host: string;
  port: number;
  settings: RdmaSettings;
  signal: AbortSignal;
  onLookup(error: Error | null, address?: string, family?: number): void;
}

async function addressesOf(to: Destination): Promise<string[]> {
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

/** No device carries a loopback address, so the first of its family that one does stands in. */
function standInsFor(loopback: string): string[] {
  return outwardAddresses().filter((address) => familyOf(address) === familyOf(loopback));
}

async function resolveRoute(address: string, to: Destination): Promise<Connection> {
  const { port, settings, signal, localAddress: sourceAddress } = to;
  const route = { port, signal, sourceAddress, timeout: settings.connectTimeout };
  const toHost = (host: string): Promise<Connection> =>
    resolve({ ...route, host, queuePair: queuePairFor(settings) });
  for (const host of meansThisMachine(address) ? standInsFor(address) : []) {
    try {
      return await toHost(host);
    } catch (error) {
      if ((error as RdmaError).code !== 'ERR_RDMA_NO_ROUTE') throw error;
    }
  }
  return toHost(address);
}

function nothingListens(message: string): RdmaError {
  return new RdmaError('ERR_RDMA_REJECTED', message, { reason: 'no-listener' });
}

/** The failures that say "not this way", as against "not now" or "not you". */
function leavesAnotherWay(error: Error, iwarp: boolean): boolean {
  if (!(error instanceof RdmaError)) return false;
  const { code, reason } = error;
  if (code === 'ERR_RDMA_REJECTED') return reason === 'no-listener' || wasToldToUseTcp(error);
  // A host without RDMA ignores RoCE. A slow iWARP listener must not be dialled by TCP.
  if (code === 'ERR_RDMA_TIMEOUT') return !iwarp;
  return code === 'ERR_RDMA_NO_DEVICE' || code === 'ERR_RDMA_NO_ROUTE';
}

/** Returns the failure if another way may be tried, and otherwise throws it. */
type Way = (address: string, to: Destination) => Promise<Channel | Error>;

const overRdma: Way = async (address, to) => {
  let conn: Connection | undefined;
  try {
    if (to.port === 0) throw nothingListens('Nothing listens on port 0.');
    conn = await resolveRoute(address, to);
    if (await facesLocalTcpServer(conn)) {
      await conn.close();
      throw nothingListens('A plain TCP server has that port, and iWARP must not dial one.');
    }
    return await RsocketChannel.open(conn, to.settings, to.signal);
  } catch (cause) {
    const error = streamError('connect', cause as Error, { address, port: to.port });
    if (leavesAnotherWay(cause as Error, conn?.transport === 'iwarp')) return error;
    throw error;
  }
};

const overTcp: Way = async (host, { port, localAddress, signal }) => {
  const socket = connectTcp({ host, port, localAddress, allowHalfOpen: true });
  try {
    await once(socket, 'connect', { signal });
    return new TcpChannel(socket);
  } catch (error) {
    socket.destroy();
    return error as Error;
  }
};

function waysTo(address: string, { fallback }: RdmaSettings): Way[] {
  if (fallback === undefined) return [overRdma];
  return meansThisMachine(address) ? [overTcp, overRdma] : [overRdma, overTcp];
}

export async function dial(to: Destination): Promise<Channel> {
  const failures: NodeJS.ErrnoException[] = [];
  for (const address of await addressesOf(to)) {
    if (to.blockList?.check(address, familyOf(address))) {
      failures.push(codedError('ERR_IP_BLOCKED', `The address ${address} is in the blockList.`));
      continue;
    }
    for (const way of waysTo(address, to.settings)) {
      to.signal.throwIfAborted();
      const outcome = await way(address, to);
      if ('transport' in outcome) return outcome;
      failures.push(outcome);
    }
  }
  // A refusal tells more than a way that this machine lacks.
  throw failures.find(({ code }) => code === 'ECONNREFUSED') ?? failures.at(-1)!;
}
