/** The options of connecting and accepting, and the wording of their failures. */
import { types } from 'node:util';
import { type CmEvent, nameOf } from '../binding';
import { duration, integer, optionalInteger, outOfRange, wrongType } from '../core/arguments';
import {
  describeErrno,
  errno,
  RdmaError,
  type RejectionReason,
  shortageHint,
} from '../core/errors';
import { native } from '../core/native';
import { checkSignal, type WaitOptions } from '../core/waiting';
import type { Quirks } from '../drivers/quirks';
import { DEFAULT_READ_DEPTH, DEFAULT_RETRY_COUNT } from '../verbs';
import type { Transport } from '../verbs/api';

export interface HandshakeOptions extends WaitOptions {
  /**
   * Bytes that the peer gets as `conn.privateData`. The limit is 56 bytes to connect and 196 bytes
   * to accept, or 251 bytes for both on iWARP.
   */
  privateData?: Uint8Array;
  /** How many milliseconds the handshake may take. Default 10,000. */
  timeout?: number;
  /**
   * Milliseconds between checks that the peer is still reachable. `true` means 5,000. By default
   * there are no checks.
   */
  keepAlive?: number | boolean;
  /** How many reads and atomics the peer may have outstanding on this side's memory. Default 16. */
  responderResources?: number;
  /** How many reads and atomics this side may have outstanding. Default 16. */
  initiatorDepth?: number;
  /** How many times to resend a packet that is not acknowledged, from 0 to 7. Default 6. */
  retryCount?: number;
  /**
   * How many times to resend a message to a peer that has no receive posted, from 0 to 7, where 7
   * means for ever. The lower of the two sides' values applies.
   */
  rnrRetryCount?: number;
  /**
   * Sets the wait for an acknowledgement to 4.096 µs × 2^`ackTimeout`. Default: the value of the
   * route.
   */
  ackTimeout?: number;
}

export const HANDSHAKE_KEYS = [
  'privateData',
  'timeout',
  'keepAlive',
  'responderResources',
  'initiatorDepth',
  'retryCount',
  'rnrRetryCount',
  'ackTimeout',
  'signal',
] as const;

/** @internal */
export interface Handshake extends WaitOptions {
  privateData: Uint8Array;
  timeout: number;
  /** Milliseconds between probes, or 0 for no probes. */
  keepAlive: number;
  responderResources: number;
  initiatorDepth: number;
  retryCount: number;
  rnrRetryCount: number;
  ackTimeout?: number;
}

/** @internal */
export const DEFAULT_HANDSHAKE: Handshake = {
  privateData: new Uint8Array(0),
  timeout: 10_000,
  keepAlive: 0,
  responderResources: DEFAULT_READ_DEPTH,
  initiatorDepth: DEFAULT_READ_DEPTH,
  retryCount: DEFAULT_RETRY_COUNT,
  rnrRetryCount: 7,
};

const DEFAULT_KEEP_ALIVE_MS = 5000;
// siw adds 4 bytes of its own in an 8-bit length, which 252 would wrap to 0.
const MAX_IWARP_PRIVATE_DATA = 251;
export const MAX_PRIVATE_DATA = { connect: 56, accept: 196, reject: 148 };

/** Returns a copy. */
export function checkPrivateData(data: unknown): Uint8Array {
  if (!types.isUint8Array(data)) throw wrongType('privateData', 'a Uint8Array', data);
  if (data.length <= MAX_IWARP_PRIVATE_DATA) return new Uint8Array(data);
  const { connect, accept, reject } = MAX_PRIVATE_DATA;
  throw outOfRange(
    `privateData has ${data.length} bytes. The limit is ${connect} to connect, ${accept} to accept ` +
      `and ${reject} to reject, or ${MAX_IWARP_PRIVATE_DATA} on iWARP. Send more as a message.`,
  );
}

export function assertPrivateDataFits(
  data: Uint8Array,
  call: keyof typeof MAX_PRIVATE_DATA,
  transport: Transport,
): void {
  if (transport === 'iwarp' || data.length <= MAX_PRIVATE_DATA[call]) return;
  throw outOfRange(
    `privateData has ${data.length} bytes, and the limit to ${call} on ${transport} is ` +
      `${MAX_PRIVATE_DATA[call]}. Send more as a message.`,
  );
}

/** Returns the interval, or 0 for never. */
export function checkKeepAlive(keepAlive: number | boolean): number {
  if (typeof keepAlive === 'boolean') return Number(keepAlive) * DEFAULT_KEEP_ALIVE_MS;
  return integer('keepAlive', keepAlive, 0, 2 ** 29);
}

/** @internal */
export function checkHandshake(given: HandshakeOptions, defaults: Handshake): Handshake {
  const { privateData, keepAlive } = given;
  const count = (name: keyof Handshake & keyof HandshakeOptions, max: number): number =>
    optionalInteger(name, given[name], 0, max) ?? (defaults[name] as number);
  return {
    privateData: privateData === undefined ? defaults.privateData : checkPrivateData(privateData),
    timeout: duration('timeout', given.timeout, defaults.timeout),
    keepAlive: keepAlive === undefined ? defaults.keepAlive : checkKeepAlive(keepAlive),
    responderResources: count('responderResources', 255),
    initiatorDepth: count('initiatorDepth', 255),
    retryCount: count('retryCount', 7),
    rnrRetryCount: count('rnrRetryCount', 7),
    ackTimeout: optionalInteger('ackTimeout', given.ackTimeout, 0, 31) ?? defaults.ackTimeout,
    signal: checkSignal(given.signal),
  };
}

const IB_REJECT_NO_LISTENER = 8;
const IB_REJECT_BY_APPLICATION = 28;

const REJECTIONS: Record<RejectionReason, [what: string, hint: string]> = {
  'no-listener': [
    'nothing listens on that port',
    'Check the port, and that the server is running.',
  ],
  rejected: [
    'the peer rejected the connection',
    "See this error's privateData, or the server's 'requestError' event.",
  ],
  other: ['the connection was refused or abandoned', 'The peer may have given up. Try again.'],
};

/** A reset can mean a rejection, or a peer that ended during the handshake. */
const RESET = ['the peer rejected or reset the connection', REJECTIONS.rejected[1]];

function rejectionReason(status: number, { swapsRejectionCodes }: Quirks): RejectionReason {
  const codes = [-errno.ECONNREFUSED, -errno.ECONNRESET];
  const [rejected, noListener] = swapsRejectionCodes ? codes.reverse() : codes;
  if (status === IB_REJECT_NO_LISTENER || status === noListener) return 'no-listener';
  return status === IB_REJECT_BY_APPLICATION || status === rejected ? 'rejected' : 'other';
}

export function rejectedError(
  action: string,
  reason: RejectionReason,
  status: number,
  privateData?: Buffer,
): RdmaError {
  const reset = reason === 'rejected' && status === -errno.ECONNRESET;
  const [what, hint] = reset ? RESET : REJECTIONS[reason];
  const detail = status < 0 ? describeErrno(-status) : `reason ${status}`;
  return new RdmaError('ERR_RDMA_REJECTED', `Cannot ${action}: ${what}, with ${detail}.`, {
    reason,
    hint,
    privateData,
    ...(status < 0 ? { errno: -status } : { status }),
  });
}

export function timeoutError(action: string, how: string): RdmaError {
  return new RdmaError('ERR_RDMA_TIMEOUT', `Cannot ${action}: timed out ${how}.`, {
    hint: 'Check that the peer is reachable and answers its requests, or raise timeout.',
  });
}

/** @internal For any event that ends a handshake without a connection. */
export function handshakeError(action: string, event: CmEvent, quirks: Quirks): RdmaError {
  const { status, privateData } = event;
  if (status === -errno.ETIMEDOUT) return timeoutError(action, 'in the kernel');
  const type = nameOf(native().cmEvent, event.type);
  if (type === 'rejected')
    return rejectedError(action, rejectionReason(status, quirks), status, privateData);
  const detail = status < 0 ? ` with ${describeErrno(-status)}` : '';
  const message = `Cannot ${action}: the handshake ended as "${type}"${detail}.`;
  return new RdmaError('ERR_RDMA_DISCONNECTED', message, {
    errno: status < 0 ? -status : undefined,
    hint: shortageHint(-status) ?? 'The peer may have given up or gone away. Try again.',
  });
}

/**
 * @internal
 * The connection manager refuses its calls once the handshake has ended. A request gets no events,
 * so that is the only sign of a client that has left.
 */
export function explainEnded(action: string, error: RdmaError, peer: 'client' | 'server'): Error {
  const { errno: code, syscall } = error;
  const isRefusal = code === errno.EINVAL && syscall?.startsWith('rdma_') === true;
  if (code !== errno.ECONNRESET && !isRefusal) return error;
  const message = `Cannot ${action}: the handshake has ended, and ${syscall} failed with ${describeErrno(code)}.`;
  const advice = peer === 'client' ? 'Take and accept requests sooner.' : 'Try again.';
  const hint = `The ${peer} may have given up. ${advice}`;
  return new RdmaError('ERR_RDMA_DISCONNECTED', message, { errno: code, syscall, hint });
}
