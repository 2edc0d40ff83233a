/** Connects to a host and port: tries each of its addresses, by RDMA or the fallback. */
import { lookup as systemLookup, type LookupAddress } from 'node:dns';
import { once } from 'node:events';
import { constants } from 'node:os';
import { type BlockList, connect as connectTcp, isIP, type LookupFunction } from 'node:net';
import { type Connection, listDevices, type QueuePairChoice, RdmaError, resolve } from '..';
import { codedError } from '../core/arguments';
import { dialEach, mostTelling } from '../core/dial';
import { familyOf, meansThisMachine, outwardAddresses, withoutZone } from '../core/ip';
import { plainTcp } from '../core/plain-tcp';
import { abortable } from '../core/waiting';
import { portsOpened } from './changing-ports';
import { abandon, isOutOfRoom, loopbackReason, serverWasFull } from './fallback';
import { facesLocalTcpServer, wasToldToUseTcp } from './iwarp-guard';
import type { Carrier, Protocol } from './protocol';

/** The optional fields have the same meaning as in `node:net`. */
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
  attemptTimeout?: number;
  onAttempt?(address: string): void;
  /** The address has failed by every transport that may be tried. */
  onAttemptFailed?(address: string, error: Error): void;
  onLookup?(error: Error | null, address?: string, family?: number): void;
}

/** The timeout of the second RDMA attempt, on a host that was silent by RDMA and answered by TCP. */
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

/** No device carries a loopback address, so this machine's other addresses are tried in its place. */
function standInsFor(loopback: string): string[] {
  return outwardAddresses().filter((address) => familyOf(address) === familyOf(loopback));
}

async function resolveConnection(
  address: string,
  to: DialOptions,
  protocol: Protocol<Carrier>,
  onDevice: (device: string) => void,
): Promise<Connection> {
  const { timeout, path } = protocol;
  const queuePair: QueuePairChoice = ({ device }) => (onDevice(device), protocol.queuePair);
  const { port, signal, localAddress: sourceAddress, localPort: sourcePort } = to;
  const route = { port, signal, sourceAddress, sourcePort, timeout, queuePair, ...path };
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

/** For each attempt that has failed, where it went, and whether another may follow. */
type Failures = Map<Error, { address: string; allowsNext: boolean }>;

async function overRdma<T extends Carrier>(
  address: string,
  to: DialOptions,
  protocol: Protocol<T>,
  onDevice: (device: string) => void,
): Promise<T> {
  let conn: Connection | undefined;
  try {
    if (to.port === 0) throw nothingListens('Nothing listens on port 0.');
    conn = await resolveConnection(address, to, protocol, onDevice);
    if (await facesLocalTcpServer(conn)) {
      throw nothingListens('A plain TCP server has that port, and iWARP must not dial one.');
    }
    return await protocol.overRdma(conn, to.signal);
  } catch (thrown) {
    if (conn !== undefined && conn.state !== 'closing') await abandon(conn);
    throw serverWasFull(thrown as RdmaError) ?? thrown;
  }
}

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
  return overRdma(address, to, { ...protocol, timeout }, (device) => {
    // The port is known to be TCP's by now, and iWARP must not dial such a port.
    if (isIwarp(device)) throw failure;
  }).catch(() => undefined);
}

async function overTcp<T extends Carrier>(
  host: string,
  to: DialOptions,
  protocol: Protocol<T>,
  rdmaFailure: RdmaError | undefined,
): Promise<T> {
  const { port, localAddress, localPort, signal } = to;
  const ignore = (): void => {};
  const { typeOfService } = protocol.path;
  const ends = { host, port, localAddress, localPort, typeOfService };
  const socket = connectTcp({ ...ends, ...plainTcp, allowHalfOpen: true });
  try {
    await once(socket, 'connect', { signal });
    socket.on('error', ignore);
    const carrier = await tryRdmaAgain(host, to, protocol, rdmaFailure);
    if (carrier !== undefined) return (socket.destroy(), carrier);
    if (socket.errored) throw socket.errored;
    socket.off('error', ignore);
    return protocol.overTcp(socket, rdmaFailure ?? loopbackReason(host));
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** Every address is tried by RDMA before any is by TCP. For this machine's loopback it is the reverse. */
export async function dial<T extends Carrier>(to: DialOptions, protocol: Protocol<T>): Promise<T> {
  const addresses = await abortable(lookUp(to), to.signal).catch((error: Error) => {
    throw protocol.explain('connect', error);
  });
  await portsOpened();
  const failures: Failures = new Map();
  const allowsNext = (error: Error): boolean => failures.get(error)?.allowsNext === true;
  const attempt = async (address: string, signal: AbortSignal, round: number): Promise<T> => {
    const usesTcp = protocol.fallback !== undefined && meansThisMachine(address) === (round === 0);
    const earlier = [...failures].find(([, each]) => each.address === address)?.[0] as RdmaError;
    let device: string | undefined;
    try {
      const blocked = blockedError(address, to);
      if (blocked !== undefined) throw blocked;
      if (round === 0) to.onAttempt?.(address);
      if (usesTcp) return await overTcp(address, { ...to, signal }, protocol, earlier);
      return await overRdma(address, { ...to, signal }, protocol, (name) => (device = name));
    } catch (thrown) {
      const error = thrown as Error;
      failures.set(error, { address, allowsNext: usesTcp || allowsNextAttempt(error, device) });
      const isLast = protocol.fallback === undefined || round === 1 || !allowsNext(error);
      if (isLast && !signal.aborted) {
        const telling = allowsNext(error) && earlier ? mostTelling([earlier, error]) : error;
        to.onAttemptFailed?.(
          address,
          protocol.explain('connect', telling, { address, port: to.port }),
        );
      }
      throw error;
    }
  };
  // This machine is never silent, and two attempts cannot hold one port.
  const takesTurns = to.localPort !== undefined || addresses.every(meansThisMachine);
  const dialRound = (round: number): Promise<T> =>
    dialEach(addresses, {
      signal: to.signal,
      attemptTimeout: takesTurns ? Infinity : to.attemptTimeout,
      attempt: (address, signal) => attempt(address, signal, round),
      allowsNext,
      discard: (carrier) => carrier.reset(),
    });
  try {
    return await dialRound(0).catch((error: Error) => {
      if (protocol.fallback === undefined || !allowsNext(error)) throw error;
      return dialRound(1);
    });
  } catch (thrown) {
    const error = allowsNext(thrown as Error)
      ? mostTelling([...failures.keys()])
      : (thrown as Error);
    const address = failures.get(error)?.address ?? addresses[0];
    throw protocol.explain('connect', error, { address, port: to.port });
  }
}
