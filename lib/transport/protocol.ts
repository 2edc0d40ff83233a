/** What streams and channels tell the code that reaches their peers, by RDMA or by the fallback. */
import type { Socket } from 'node:net';
import type { AddressInfo, Connection, QueuePairOptions, RdmaError } from '..';
import { optionalInteger } from '../core/arguments';

export interface PathOptions {
  /**
   * The IP type-of-service byte, which picks a RoCE network's traffic class. On RoCE the client's
   * value applies in both directions, and on iWARP each side gives its own. Default: the host's
   * setting.
   */
  typeOfService?: number;
  /**
   * Sets the wait before RDMA resends a packet to 4.096 µs × 2^`ackTimeout`. Default: the value of
   * the route.
   */
  ackTimeout?: number;
}

export function checkPath(given: PathOptions, defaults: PathOptions = {}): PathOptions {
  const check = (name: keyof PathOptions, max: number): number | undefined =>
    optionalInteger(name, given[name], 0, max) ?? defaults[name];
  return { typeOfService: check('typeOfService', 255), ackTimeout: check('ackTimeout', 31) };
}

/** A connection on which a protocol has been set up. */
export interface Carrier {
  readonly transport: 'rdma' | 'tcp';
  /** Why it is on TCP. */
  readonly fallbackReason: RdmaError | undefined;
  readonly local: AddressInfo;
  readonly remote: AddressInfo;
  close(): Promise<void>;
  /** The peer sees an error. */
  reset(): Promise<void>;
}

export interface Protocol<T extends Carrier> {
  readonly fallback: 'tcp' | undefined;
  /** Milliseconds for an RDMA handshake. */
  readonly timeout: number;
  readonly path: PathOptions;
  readonly queuePair: QueuePairOptions;
  /** Throws unless the request is of this protocol. */
  checkRequest(privateData: Buffer): void;
  /** Connects or accepts `conn`, which the caller closes if that fails. */
  overRdma(conn: Connection, signal?: AbortSignal): Promise<T>;
  overTcp(socket: Socket, reason: RdmaError): T;
  /** Gives a failure the shape that the protocol's users know. */
  explain(
    call: 'connect' | 'listen' | 'accept',
    error: Error,
    where?: { address: string; port: number },
  ): Error;
}
