/** The errors of a channel, and what the peer learns of them. */
import { RdmaError } from '..';
import { options, text, wrongValue } from '../core/arguments';
import { escapeControls } from '../core/format';
import { MAX_INLINE_BYTES } from './wire';

export interface ReplyErrorOptions {
  /** The caller gets it as `error.remoteCode`. At most 64 bytes. */
  code?: string;
  /** It stays on this side. */
  cause?: unknown;
}

const MAX_CODE_BYTES = 64;
/** No UTF-8 text has this byte, so it can set a code apart from its message. */
const BEFORE_CODE = 0xff;
// Lets a handler throw the ReplyError of another realm, or of another copy of this package.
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

/** The payload of an Error frame. */
export function encodeError(message: string, code?: string): Buffer {
  const tail = code === undefined ? [] : [BEFORE_CODE, ...Buffer.from(code)];
  const head = Buffer.from(message).subarray(0, MAX_INLINE_BYTES - tail.length);
  return Buffer.concat([head, Buffer.from(tail)]).subarray(0, MAX_INLINE_BYTES);
}

/** Undefined for anything that the peer must not see. */
export function encodeReplyError(thrown: unknown): Buffer | undefined {
  try {
    const { message, code } = thrown as ReplyError;
    return BRAND in (thrown as object) ? encodeError(message, code) : undefined;
  } catch {
    return undefined; // A handler can throw anything, even an object that cannot be read.
  }
}

export function decodeError(payload: Buffer): RdmaError {
  const at = payload.indexOf(BEFORE_CODE);
  const textOf = (start: number, end?: number): string =>
    escapeControls(payload.toString('utf8', start, end));
  if (at < 0) return new RdmaError('ERR_RDMA_REMOTE', textOf(0));
  return new RdmaError('ERR_RDMA_REMOTE', textOf(0, at), { remoteCode: textOf(at + 1) });
}

/** Shows a fault of the program's own function, for which nothing listens. */
export function warnOf(thrower: string, error: Error): void {
  let [message, frames] = ['', ''];
  try {
    message = String(error.message);
    frames = String(error.stack).split(message).at(-1)!;
  } catch {
    // An error that cannot be read still gets its warning.
  }
  const detail = frames.split('\n').filter(Boolean).map(escapeControls).join('\n');
  // The message often quotes the request.
  const warning = `${thrower} failed: ${escapeControls(message)}`;
  process.emitWarning(warning, { code: 'RDMA_HANDLER_FAILED', detail });
}

export function closedError(cause?: Error): RdmaError {
  const message = `The channel is closed${cause === undefined ? '.' : `: ${cause.message}`}`;
  return new RdmaError('ERR_RDMA_CLOSED', message, { cause });
}

/** The server's `admit` has said no. Unlike other rejections, this one does not pass with time. */
export class RefusalError extends RdmaError {
  constructor() {
    super('ERR_RDMA_REJECTED', 'The server has refused this client.', {
      reason: 'rejected',
      hint: "The server's admit function decides who may connect.",
    });
  }
}

export function lostMessagesError(cause: Error | undefined): RdmaError {
  const message =
    'The connection ended before the peer had confirmed reading every message. ' +
    'The last ones that send() accepted may be lost.';
  const hint = 'Send them again if they matter.';
  return new RdmaError('ERR_RDMA_DISCONNECTED', message, { cause, hint });
}

export function missedMessagesError(cause: Error | undefined): RdmaError {
  const message = 'The connection ended while messages were arriving, so some are missing here.';
  const hint = 'A new loop over the channel gives the messages of the next connection.';
  return new RdmaError('ERR_RDMA_DISCONNECTED', message, { cause, hint });
}
