/** Connects to a host and port: tries each of its addresses, by RDMA or the fallback. */
import { lookup as systemLookup, type LookupAddress } from 'node:dns';
import { once } from 'node:events';
import { type BlockList, connect as connectTcp, isIP, type LookupFunction } from 'node:net';
import { type Connection, RdmaError, resolve } from '..';
import { codedError } from '../core/arguments';
import { familyOf, meansThisMachine, outwardAddresses, withoutZone } from '../core/ip';
import { facesLocalTcpServer, wasToldToUseTcp } from './iwarp-guard';
import type { Carrier, Protocol } from './protocol';

/** The optional ones are as in `node:net`. */
export interface DialOptions {
  host: string;
  port: number;
  signal: AbortSignal;
  localAddress?: string;
  family?: number;
  hints?: number;
  lookup?: LookupFunction;
  blockList?: BlockList;
  onAttempt?(address: string): void;
  onLookup?(error: Error | null, address?: string, family?: number): void;
}

async function lookUp(to: DialOptions): Promise<string[]> {
  if (isIP(to.host) !== 0) return [to.host];
  const { lookup = systemLookup, family, hints } = to;
  try {
    const found = await new Promise<LookupAddress[]>((onFound, onFailure) => {
      lookup(to.host, { family, hints, all: true }, (error, address, family) => {
        if (error) onFailure(error);
        else
          onFound(
            Array.isArray(address) ? address : [{ address, family: family || isIP(address) }],
          );
      });
    });
    if (found.length === 0 || found.some(({ address }) => isIP(address) === 0)) {
      const message = `The lookup of ${to.host} gave no valid IP address.`;
      throw codedError('ERR_INVALID_IP_ADDRESS', message, TypeError);
    }
    if (found.some(({ family }) => family && family !== 4 && family !== 6)) {
      const message = `The lookup of ${to.host} gave a family other than 4 or 6.`;
      throw codedError('ERR_INVALID_ADDRESS_FAMILY', message, RangeError);
    }
    for (const { address, family } of found) to.onLookup?.(null, address, family);
    return found.map(({ address }) => address);
  } catch (error) {
    to.onLookup?.(error as Error);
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

async function resolveConnection(
  address: string,
  to: DialOptions,
  { timeout, queuePair }: Protocol<Carrier>,
): Promise<Connection> {
  const { port, signal, localAddress: sourceAddress } = to;
  const route = { port, signal, sourceAddress, timeout, queuePair };
  const toHost = (host: string): Promise<Connection> => resolve({ ...route, host });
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
type Dialer = <T extends Carrier>(
  address: string,
  to: DialOptions,
  protocol: Protocol<T>,
) => Promise<T | Error>;

const overRdma: Dialer = async (address, to, protocol) => {
  let conn: Connection | undefined;
  try {
    if (to.port === 0) throw nothingListens('Nothing listens on port 0.');
    conn = await resolveConnection(address, to, protocol);
    if (await facesLocalTcpServer(conn)) {
      throw nothingListens('A plain TCP server has that port, and iWARP must not dial one.');
    }
    return await protocol.overRdma(conn, to.signal);
  } catch (cause) {
    if (conn?.state === 'resolved') await conn.close();
    if (allowsNextAttempt(cause as Error, conn?.transport === 'iwarp')) return cause as Error;
    throw protocol.explain('connect', cause as Error, { address, port: to.port });
  }
};

const overTcp: Dialer = async (host, { port, localAddress, signal }, protocol) => {
  const socket = connectTcp({ host, port, localAddress, allowHalfOpen: true });
  try {
    await once(socket, 'connect', { signal });
    return protocol.overTcp(socket);
  } catch (error) {
    socket.destroy();
    return error as Error;
  }
};

function dialersFor(address: string, { fallback }: Protocol<Carrier>): Dialer[] {
  if (fallback === undefined) return [overRdma];
  return meansThisMachine(address) ? [overTcp, overRdma] : [overRdma, overTcp];
}

function isRefusal({ code }: NodeJS.ErrnoException): boolean {
  return code === 'ECONNREFUSED' || code === 'ERR_RDMA_REJECTED';
}

export async function dial<T extends Carrier>(to: DialOptions, protocol: Protocol<T>): Promise<T> {
  const failures: Error[] = [];
  const addresses = await lookUp(to).catch((error: Error) => {
    throw protocol.explain('connect', error);
  });
  for (const address of addresses) {
    const blocked = blockedError(address, to);
    if (blocked !== undefined) {
      failures.push(blocked);
      continue;
    }
    to.onAttempt?.(address);
    for (const dialer of dialersFor(address, protocol)) {
      to.signal.throwIfAborted();
      const outcome = await dialer(address, to, protocol);
      if ('transport' in outcome) return outcome;
      failures.push(protocol.explain('connect', outcome, { address, port: to.port }));
    }
  }
  // A refusal tells more than a transport that this machine lacks.
  throw failures.find(isRefusal) ?? failures.at(-1)!;
}
