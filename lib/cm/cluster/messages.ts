/**
 * What a cluster's primary and a worker say to each other. An id cannot leave its process, but the
 * connection manager needs only a queue pair's number. So the primary keeps the listening id and
 * that of each connection, and the worker has the queue pair.
 */
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { deserialize, serialize } from 'node:v8';
import type { Addon, CmEvent, NativeHandshake } from '../../binding';
import { ignore, RdmaError } from '../../core/errors';
import type { AddressInfo } from '../../core/ip';
import type { BindOptions } from '../bind';

export type Binding = Pick<BindOptions, 'host' | 'port' | 'typeOfService'>;

/** `source` is the worker's number for one of its listeners, and `id` the primary's for a request. */
export interface Calls {
  /** Workers that give the same host, port and index share the port, even if that is 0. */
  listen(source: number, where: Binding, index: number): AddressInfo;
  leave(source: number): void;
  /** Says that the offer `taken` was taken. One that was not goes to another worker. */
  askForMore(source: number, taken?: number): void;
  /** Gives the last offer back, as the worker is full. `askForMore` says that it has room again. */
  decline(source: number, makesClientsWait: boolean): void;
  planTransition(id: number, state: number): Buffer;
  accept(id: number, handshake: NativeHandshake): void;
  reject(id: number, handshake: NativeHandshake): void;
  notifyEstablished(id: number): void;
  disconnect(id: number): void;
  release(id: number): void;
}

export interface Call {
  sequence: number;
  name: keyof Calls;
  args: unknown[];
}

export type Description = ReturnType<Addon['describeCmId']>;

export interface Offer {
  type: 'offer';
  source: number;
  id: number;
  event: CmEvent;
  description: Description;
  /** Every worker is full, so this one must take the request, and refuse it. */
  isLastResort: boolean;
}

export type Notice =
  | { type: 'result'; sequence: number; value?: unknown; error?: SentError }
  | Offer
  | { type: 'event'; id: number; event: CmEvent }
  | { type: 'idFailed'; id: number; error: SentError }
  | { type: 'sourceFailed'; source: number; error: SentError };

/** Cloning an Error would drop its code and errno. */
export type SentError = Pick<RdmaError, 'message' | 'errno' | 'syscall' | 'hint' | 'reason'> &
  Partial<Pick<RdmaError, 'code'>>;

export function packError(error: Error): SentError {
  const { code, message, errno, syscall, hint, reason } = error as RdmaError;
  return { code, message, errno, syscall, hint, reason };
}

export function unpackError({ code, message, ...details }: SentError): Error {
  if (code === undefined) return Object.assign(new Error(message), details);
  return Object.assign(new RdmaError(code, '', details), { message });
}

/** One message a line. Returns the function that sends. The socket never holds the process. */
export function converse<Out, In>(
  socket: Socket,
  onMessage: (message: In) => void,
): (message: Out) => void {
  createInterface({ input: socket.unref() })
    .on('error', ignore) // Its 'close' follows.
    .on('line', (line) => {
      // A process that was killed can leave half a line.
      if (line.endsWith('.')) onMessage(deserialize(Buffer.from(line, 'base64')) as In);
    });
  socket.on('error', ignore);
  return (message) => socket.write(`${serialize(message).toString('base64')}.\n`);
}
