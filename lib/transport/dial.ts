/** Connects to a host and port: tries each of its addresses, by RDMA or the fallback. */
import { lookup as systemLookup, type LookupAddress } from 'node:dns';
import { once } from 'node:events';
import { constants } from 'node:os';
import { type BlockList, connect as connectTcp, isIP, type LookupFunction } from 'node:net';
import { type Connection, listDevices, type QueuePairChoice, RdmaError, resolve } from '..';
import { codedError } from '../core/arguments';
import { familyOf, meansThisMachine, outwardAddresses, withoutZone } from '../core/ip';
import { portsOpened } from './changing-ports';
import { abandon, isOutOfRoom, loopbackReason, serverWasFull } from './fallback';
import { facesLocalTcpServer, wasToldToUseTcp } from './iwarp-guard';
import type { Carrier, Protocol } from './protocol';

/** The optional ones are as in `node:net`. */
export interface DialOptions {
  host: string;
  port: number;
  signal: AbortSignal;
  localAddress?: string;
  localPort?: number;
  family?: number;
  hints?: number;
  lookup?: LookupFunction;
  blockList?: BlockList;
  onAttempt?(address: string): void;
  onLookup?(error: Error | null, address?: string, family?: number): void;
}

/** For a host that was silent by RDMA, and has then answered by TCP. */
const SECOND_TRY_MS = 1000;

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
  timeout: number | undefined,
  queuePair: QueuePairChoice,
): Promise<Connection> {
  const { port, signal, localAddress: sourceAddress, localPort: sourcePort } = to;
  const route = { port, signal, sourceAddress, sourcePort, timeout, queuePair };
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

function isIwarp(device: string | undefined): boolean {
  return listDevices().find(({ name }) => name === device)?.transport === 'iwarp';
}

/** True if RDMA cannot serve. False for a passing shortage, or a refusal by the server. */
function allowsNextAttempt(error: Error, device: string | undefined): boolean {
  if (!(error instanceof RdmaError))
    return (error as NodeJS.ErrnoException).code === 'ERR_IP_BLOCKED';
  const { code, reason } = error;
  if (code === 'ERR_RDMA_REJECTED') {
    return reason === 'no-listener' || wasToldToUseTcp(error) || serverWasFull(error) !== undefined;
  }
  // A host without RDMA ignores RoCE. An iWARP listener that may be there must not be dialled by TCP.
  if (code === 'ERR_RDMA_TIMEOUT' || isOutOfRoom(error)) return !isIwarp(device);
  return ['ERR_RDMA_NO_DEVICE', 'ERR_RDMA_NO_ROUTE', 'ERR_RDMA_UNSUPPORTED'].includes(code);
}

/** Returns the failure if another transport or address may be tried, and otherwise throws it. */
type Dialer = <T extends Carrier>(
  address: string,
  to: DialOptions,
  protocol: Protocol<T>,
  lastFailure: Error | undefined,
) => Promise<T | Error>;

const overRdma: Dialer = async (address, to, protocol) => {
  let conn: Connection | undefined;
  let device: string | undefined;
  try {
    if (to.port === 0) throw nothingListens('Nothing listens on port 0.');
    conn = await resolveConnection(address, to, protocol.timeout, (route) => {
      device = route.device;
      return protocol.queuePair;
    });
    if (await facesLocalTcpServer(conn)) {
      throw nothingListens('A plain TCP server has that port, and iWARP must not dial one.');
    }
    return await protocol.overRdma(conn, to.signal);
  } catch (thrown) {
    if (conn !== undefined && conn.state !== 'closing') await abandon(conn);
    const cause = serverWasFull(thrown as RdmaError) ?? (thrown as Error);
    if (allowsNextAttempt(cause, device)) return cause;
    throw protocol.explain('connect', cause, { address, port: to.port });
  }
};

/**
 * A server listens by RDMA before it does by TCP. So one that has answered only the second attempt
 * may have started between the two, and RDMA would reach it now.
 */
async function tryRdmaAgain<T extends Carrier>(
  address: string,
  to: DialOptions,
  protocol: Protocol<T>,
  failure: RdmaError | undefined,
): Promise<T | undefined> {
  const wasSilent =
    failure?.code === 'ERR_RDMA_TIMEOUT' || failure?.errno === constants.errno.ETIMEDOUT;
  if (!wasSilent && failure?.reason !== 'no-listener') return undefined;
  const timeout = wasSilent ? Math.min(protocol.timeout / 4, SECOND_TRY_MS) : protocol.timeout;
  let conn: Connection | undefined;
  try {
    conn = await resolveConnection(address, to, timeout, ({ device }) => {
      // The port is known to be TCP's by now, and iWARP must not dial such a port.
      if (isIwarp(device)) throw failure;
      return protocol.queuePair;
    });
    return await protocol.overRdma(conn, to.signal);
  } catch {
    if (conn !== undefined && conn.state !== 'closing') await abandon(conn);
    return undefined;
  }
}

const overTcp: Dialer = async (host, to, protocol, lastFailure) => {
  const { port, localAddress, localPort, signal } = to;
  const ignore = (): void => {};
  const socket = connectTcp({ host, port, localAddress, localPort, allowHalfOpen: true });
  try {
    await once(socket, 'connect', { signal });
    socket.on('error', ignore);
    const carrier = await tryRdmaAgain(host, to, protocol, lastFailure as RdmaError | undefined);
    if (carrier !== undefined) return (socket.destroy(), carrier);
    if (socket.errored) throw socket.errored;
    socket.off('error', ignore);
    return protocol.overTcp(socket, (lastFailure as RdmaError | undefined) ?? loopbackReason(host));
  } catch (error) {
    socket.destroy();
    return error as Error;
  }
};

function dialersFor(address: string, { fallback }: Protocol<Carrier>): Dialer[] {
  if (fallback === undefined) return [overRdma];
  return meansThisMachine(address) ? [overTcp, overRdma] : [overRdma, overTcp];
}

function isRefusal({ code = '' }: NodeJS.ErrnoException): boolean {
  return /^(ECONNREFUSED|EADDRINUSE|ERR_RDMA_(REJECTED|ADDRESS_IN_USE))$/.test(code);
}

export async function dial<T extends Carrier>(to: DialOptions, protocol: Protocol<T>): Promise<T> {
  const failures: Error[] = [];
  let outOfRoom: Error | undefined;
  const addresses = await lookUp(to).catch((error: Error) => {
    throw protocol.explain('connect', error);
  });
  await portsOpened();
  for (const address of addresses) {
    const blocked = blockedError(address, to);
    if (blocked !== undefined) {
      failures.push(blocked);
      continue;
    }
    to.onAttempt?.(address);
    let lastFailure: Error | undefined;
    for (const dialer of dialersFor(address, protocol)) {
      to.signal.throwIfAborted();
      const outcome: T | Error = await dialer(address, to, protocol, lastFailure);
      if ('transport' in outcome) return outcome;
      lastFailure = outcome;
      failures.push(protocol.explain('connect', outcome, { address, port: to.port }));
      if (isOutOfRoom(outcome)) outOfRoom ??= failures.at(-1);
    }
  }
  // A refusal, by the peer or of a local port, tells more than a transport that this machine lacks.
  throw outOfRoom ?? failures.find(isRefusal) ?? failures.at(-1)!;
}
