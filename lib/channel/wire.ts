/** Version 2 of the channel's wire, which docs/channel-wire.md specifies. */
import { RdmaError } from '..';

export const VERSION = 2;
export const MAGIC = 'NRCH';

/**
 * A frame's header has a u8 type, a u8 of flags, a u16 size of the fields, a u32 id and a u32
 * length.
 */
export const HEADER_BYTES = 12;

export const enum Frame {
  /** Stands for the greeting, whose first four bytes are `MAGIC`. */
  Hello = -1,
  Settings = 1,
  Welcome,
  Refuse,
  Request,
  Reply,
  Error,
  Cancel,
  RequestCredit,
  Message,
  MessageCredit,
  Open,
  Chunk,
  End,
  ChunkCredit,
  Grant,
  Data,
  Taken,
  Withdraw,
  Decline,
  Ping,
  Pong,
  Close,
  Done,
  BulkAsk,
  BulkOffer,
  BulkReady,
  BulkLeave,
  Cutoff,
  /** A receiver skips an unknown frame of this type or a higher one. */
  FirstOptional = 128,
}

export const enum Flag {
  /** `length` bytes follow the fields. */
  Payload = 1,
  /** The announced transfer is in registered memory. */
  Registered = 2,
  /** No handler has seen the request that this Error answers. */
  Unstarted = 4,
  /** This frame of a stream comes from the side that did not open it. */
  FromHandler = 8,
}

/** The `id` of a Refuse. */
export const enum Refusal {
  NotAdmitted,
  Full,
  Version,
  Leaving,
}

/** A longer request, reply or message is only announced, and moves as a transfer. */
export const MAX_INLINE_BYTES = 16 << 10;
/** The most bytes that one Data or Chunk frame carries. */
export const MAX_CHUNK_BYTES = 64 << 10;
export const MAX_FIELDS_BYTES = 28 << 10;
/** The most bytes that a frame of the handshake has after its header. */
export const MAX_HANDSHAKE_BYTES = 5 << 10;
/** How many of the peer's requests and streams may be unanswered at a time. */
export const MAX_REQUESTS = 1 << 16;
/** How many segments the peer may grant at a time on the bulk connection. */
export const MAX_SEGMENTS = 127;

const OVERHEAD = 512;
/** The smallest window, which has room for any one request or message. */
export const MIN_WINDOW = 32 << 10;
export const MAX_CREDIT = 2 ** 30;

/** Returns the credit that a frame with `bytes` of fields and payload takes. */
export function costOf(bytes: number): number {
  return OVERHEAD + bytes;
}

export function addCredit(credit: number, more: number): number {
  if (credit + more > MAX_CREDIT) throw protocolError('it gave more credit than is allowed');
  return credit + more;
}

export function protocolError(what: string): RdmaError {
  return new RdmaError('ERR_RDMA_PROTOCOL', `The peer broke the channel's protocol: ${what}.`, {
    hint: 'Check that it is a node-rdma channel.',
  });
}

export function versionError(version: number): RdmaError {
  const message = `The peer speaks version ${version} of the channel's wire, and this side speaks version ${VERSION}.`;
  return new RdmaError('ERR_RDMA_PROTOCOL', message, {
    hint: 'Run the same release of node-rdma on both sides.',
  });
}
