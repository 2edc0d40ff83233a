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
  /** The answer, where no handler is to give one. */
  refusal: Failure | undefined;
  /** How many checks of `Pings` must have been answered before it starts. */
  checks = 0;
  /** Set once its handler has started. */
  context: Context | undefined;
  trace: CallTrace | undefined;
  /** While its async handler runs: the bytes that its reply is taken to need, and when that was guessed. */
  guess = 0;
  guessedAt = 0;
  /** These are for a large request. */
  transfer: IncomingTransfer | undefined;
  unfetched: LinkedList<Exchange> | undefined;
  claim: Claim | undefined;
  poolWait: AbortController | undefined;
  slice: RetainedSlice | undefined;
  /** These are for a stream. */
  flow: StreamFlow | undefined;
  stream: HandlerStream | undefined;

  constructor(
    readonly id: number,
    /** The credit that it took. */
    readonly cost: number,
    readonly fields: Fields,
  ) {}
}
