/** What streams and channels tell the code that reaches their peers, by RDMA or by the fallback. */
import type { Socket } from 'node:net';
import type { AddressInfo, Connection, QueuePairOptions, RdmaError } from '..';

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
