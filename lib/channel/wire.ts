/** Version 1 of the channel's wire, which docs/channel-wire.md specifies. */
import { RdmaError } from '..';

export const VERSION = 1;
export const MAGIC = 'NRCH';

/** Three little-endian u32s: type, id and length. */
export const HEADER_BYTES = 12;

export const enum Frame {
  Message = 1,
  Request,
  Reply,
  Error,
  Cancel,
  Credit,
  Grant,
  Written,
  Data,
  Skipped,
  Withdraw,
  Refuse,
  Close,
  Done,
  /** `MAGIC` */
  Hello = 0x4843_524e,
}

/** A longer message is only announced, and moves as a transfer. */
export const MAX_INLINE_BYTES = 16 << 10;
export const MAX_PIECE_BYTES = 2 << 20;
/** How many of its grants a side may leave unanswered. */
export const MAX_GRANTS = 4;

export const REQUEST_WINDOW = 8 << 20;
export const MESSAGE_WINDOW = 1 << 20;
const OVERHEAD = 512;
/** No more can be unanswered, so every id of a request is below this. */
export const MAX_REQUESTS = REQUEST_WINDOW / OVERHEAD;

/** How much of its window a request or one-way message of this size takes. */
export function costOf(size: number): number {
  return size > MAX_INLINE_BYTES ? OVERHEAD : OVERHEAD + size;
}

export function protocolError(what: string): RdmaError {
  return new RdmaError('ERR_RDMA_PROTOCOL', `The peer broke the channel's protocol: ${what}.`, {
    hint: 'Check that it is a node-rdma channel.',
  });
}
