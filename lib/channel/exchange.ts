import type { RetainedSlice } from '..';
import type { Linked, LinkedList } from '../core/linked-list';
import type { CallTrace, RequestHandler, StreamHandler } from './api';
import type { Failure } from './errors';
import type { Fields } from './fields';
import type { IncomingTransfer } from './incoming-transfers';
import type { Claim } from './limits';
import type { Context } from './request-context';
import type { HandlerStream } from './stream';
import type { StreamFlow } from './stream-flow';

/** One request or stream of the peer's, from its first frame until its answer. */
export class Exchange implements Linked<Exchange> {
  next: Exchange | undefined;
  previous: Exchange | undefined;
  handler: RequestHandler | StreamHandler | undefined;
  data: Buffer | undefined;
  /** The error to answer with, if the answer is not to come from a handler. */
  refusal: Failure | undefined;
  /** The value that `Pings.checks` must reach before the handler starts. */
  checks = 0;
  /** The context exists once the handler has started. */
  context: Context | undefined;
  trace: CallTrace | undefined;
  /**
   * While an async handler runs, the bytes that are reserved for its reply, and the tick of that
   * reservation.
   */
  guess = 0;
  guessedAt = 0;
  /** The next five fields are for a large request. */
  transfer: IncomingTransfer | undefined;
  unfetched: LinkedList<Exchange> | undefined;
  claim: Claim | undefined;
  poolWait: AbortController | undefined;
  slice: RetainedSlice | undefined;
  /** The next two fields are for a stream. */
  flow: StreamFlow | undefined;
  stream: HandlerStream | undefined;
  /** Set while a failed stream waits for its handler's error. The default is the stream's own error. */
  failStream: ((reason?: Error) => void) | undefined;

  constructor(
    readonly id: number,
    /** The credit that the request took. */
    readonly cost: number,
    readonly fields: Fields,
  ) {}
}
