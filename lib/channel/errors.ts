/** The errors of a channel, and what the peer learns of them. */
import { RdmaError } from '..';
import { options, text, wrongValue } from '../core/arguments';
import { escapeControls } from '../core/format';
import type { Incoming } from './decoder';
import { Flag, MAX_INLINE_BYTES, Refusal } from './wire';

export interface ReplyErrorOptions {
  /** A code that the caller gets as `error.remoteCode`. The code has at most 64 bytes. */
  code?: string;
  /** The error behind this one. The cause is not sent to the caller. */
  cause?: unknown;
}

const MAX_CODE_BYTES = 64;
// The brand lets a handler throw a ReplyError from another V8 context, or from another copy of this
// package.
const BRAND = Symbol.for('node-rdma.ReplyError');

/** An error that a request handler throws on purpose. The caller sees its message and its code. */
export class ReplyError extends Error {
  readonly code: string | undefined;

  constructor(message: string, errorOptions?: ReplyErrorOptions) {
    const { code, cause } = options('options', errorOptions, ['code', 'cause']);
    if (code !== undefined && Buffer.byteLength(text('code', code)) > MAX_CODE_BYTES) {
      throw wrongValue(`code must have at most ${MAX_CODE_BYTES} bytes.`);
    }
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
  }
}

Object.defineProperties(ReplyError.prototype, {
  name: { value: 'ReplyError', writable: true, configurable: true },
  [BRAND]: { value: true },
});

/** What an Error frame carries. */
export interface Failure {
  readonly text: Buffer;
  readonly code?: string;
}

/** The code with which a side answers a request that had no time left. */
export const EXPIRED = 'DEADLINE_EXCEEDED';

export function failureOf(message: string, code?: string): Failure {
  return { text: Buffer.from(message).subarray(0, MAX_INLINE_BYTES), code };
}

/** Returns what to tell the peer about a ReplyError, and undefined for any other thrown value. */
export function failureMeantForPeer(thrown: unknown): Failure | undefined {
  try {
    const { message, code } = thrown as ReplyError;
    if (!(BRAND in (thrown as object))) return undefined;
    return failureOf(message, code === undefined ? code : String(code).slice(0, MAX_CODE_BYTES));
  } catch {
    return undefined; // A handler can throw anything, even an object that cannot be read.
  }
}

export function decodeError(frame: Incoming): RdmaError {
  const { code } = frame.fields;
  const message = escapeControls(frame.take().toString());
  if (code === EXPIRED && frame.flags & Flag.Unstarted)
    return new RdmaError('ERR_RDMA_TIMEOUT', message);
  return new RdmaError('ERR_RDMA_REMOTE', message, { remoteCode: code && escapeControls(code) });
}

/**
 * Sets `error.sent`, and returns the error. Returns a copy instead if another call has already
 * given the error the opposite value.
 */
export function withSent(error: Error, sent: boolean): Error {
  const known = Object.getOwnPropertyDescriptor(error, 'sent');
  if (known?.value === sent) return error;
  if (known === undefined && Object.isExtensible(error)) return Object.assign(error, { sent });
  const { name, message, stack, cause, code } = error as RdmaError;
  const copy = Object.assign(new Error(message, cause === undefined ? {} : { cause }), error, {
    stack,
    sent,
  });
  if (error instanceof DOMException) return Object.assign(copy, { name, code });
  return Object.setPrototypeOf(copy, Object.getPrototypeOf(error) as object) as Error;
}

/**
 * Emits a process warning for an error that the program's own function threw, when no listener
 * takes that error.
 */
export function warnOf(thrower: string, error: Error): void {
  let [message, frames] = ['', ''];
  try {
    message = String(error.message);
    frames = String(error.stack).split(message).at(-1)!;
  } catch {
    // An error that cannot be read still gets its warning.
  }
  const detail = frames.split('\n').filter(Boolean).map(escapeControls).join('\n');
  // The message often quotes the peer's request, so its control characters are escaped.
  const warning = `${thrower} failed: ${escapeControls(message)}`;
  process.emitWarning(warning, { code: 'RDMA_HANDLER_FAILED', detail });
}

export function closedError(cause?: Error): RdmaError {
  const message = `The channel is closed${cause === undefined ? '.' : `: ${cause.message}`}`;
  return new RdmaError('ERR_RDMA_CLOSED', message, { cause });
}

/**
 * The server has refused this client. Unlike other rejections, this one will not go away if the
 * client tries again.
 */
export class RefusalError extends RdmaError {
  constructor() {
    super('ERR_RDMA_REJECTED', 'The server has refused this client.', {
      reason: 'rejected',
      hint: "The server's admit and onChannel functions decide who may connect.",
    });
  }
}

/** One of the servers that share a port is closing. Another would serve the client. */
export class LeavingError extends RdmaError {
  constructor() {
    super('ERR_RDMA_REJECTED', 'The server is closing.', { reason: 'rejected' });
  }
}

export function refusalError(refusal: Refusal): RdmaError {
  if (refusal === Refusal.Leaving) return new LeavingError();
  if (refusal !== Refusal.Full) return new RefusalError();
  return new RdmaError('ERR_RDMA_REJECTED', 'The server has as many channels as it allows.', {
    reason: 'rejected',
    hint: "Try again later, or raise the server's maxChannels.",
  });
}

export function lostMessagesError(lostMessages: number, cause: Error | undefined): RdmaError {
  const last = lostMessages === 1 ? 'message' : `${lostMessages} messages`;
  const message =
    'The connection ended before the peer had confirmed every message. ' +
    `The last ${last} that send() accepted may be lost.`;
  const hint = 'Send them again if they matter.';
  return new RdmaError('ERR_RDMA_DISCONNECTED', message, { cause, hint, lostMessages });
}

export function missedMessagesError(cause: Error | undefined): RdmaError {
  const message = 'The connection ended while messages were arriving, so some are missing here.';
  const hint = 'A new loop over the channel gives the messages of the next connection.';
  return new RdmaError('ERR_RDMA_DISCONNECTED', message, { cause, hint });
}
