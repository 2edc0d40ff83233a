import { outOfRange } from '../core/arguments';
import { formatBytes } from '../core/format';
import type { ChannelStats } from './api';
import type { FrameWriter } from './frame-writer';
import type { IncomingTransfers } from './incoming-transfers';
import type { Share } from './limits';
import type { OutgoingTransfers } from './outgoing-transfers';
import type { Pings } from './pings';
import type { StreamWriters } from './stream-flow';

/** One connection, as the parts that make calls and messages see it. */
export interface Peer {
  readonly writer: FrameWriter;
  readonly outgoing: OutgoingTransfers;
  readonly incoming: IncomingTransfers;
  readonly streams: StreamWriters;
  readonly pings: Pings;
  readonly share: Share;
  readonly stats: ChannelStats;
  readonly maxMessageSize: number;
  /** Retries blocked work on the next tick. */
  resume(): void;
  /** Records that an orderly close has dropped messages, so that `closed` reports them. */
  noteCutOff(error: Error): void;
  destroy(failure: Error): void;
}

export function tooLarge(what: string, size: number, limit: number): RangeError {
  return outOfRange(
    `The ${what} has ${size} bytes, and the channel's maxMessageSize is ${formatBytes(limit)}.`,
  );
}
