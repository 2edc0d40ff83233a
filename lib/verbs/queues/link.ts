/** All that a queue pair and the connection that it serves know of each other. */
import type { RdmaError } from '../../core/errors';
import type { Quirks } from '../../drivers/quirks';
import type { DeviceLimits, QueuePair, Transport } from '../api';

/** The connection, which its queue pair takes down with it. */
export interface Link {
  /** The queue pair has begun to close. */
  onClosing(): void;
  /** The device has begun to flush, without being asked to. */
  onFlushed(): void;
  /** A packet arrived before the handshake had ended. */
  onEarlyPacket(): void;
  disconnect(): Promise<void>;
  /** After an orderly `disconnect`, a short wait for the peer's own. */
  awaitPeer(): Promise<unknown>;
  /** Runs before the queue pair is destroyed, which on iWARP would otherwise wait for it. */
  release(): Promise<void>;
}

export interface LinkedQueuePair extends QueuePair {
  readonly device: {
    transport: Transport;
    ports: readonly { transport: Transport }[];
    limits: DeviceLimits;
    quirks: Quirks;
  };
  /** The largest send. */
  readonly maxBytes: number;
  /** Settles when no work is left, which can be well before the queue pair has closed. */
  readonly stopped: Promise<void>;
  /** From now on the connection decides whether the process stays alive. */
  attach(link: Link): void;
  /** For `toJSON()`. */
  notePeer(peer: string): void;
  /** While it is connecting, sends are taken but not yet posted. */
  advanceTo(state: 'connecting' | 'connected'): void;
  /** How many reads the peer lets it have outstanding. */
  setInitiatorDepth(depth: number): void;
  /**
   * Closes it, after at most `graceMs` for the sends that are on the device. The error that
   * `describe` makes, given the oldest of those, becomes its failure only if any is lost.
   */
  onPeerLeft(describe: (unfinished: string | undefined) => RdmaError, graceMs: number): void;
  /** A write of no length, which takes none of the caller's slots. It never rejects. */
  probe(): Promise<void>;
  /** Returns `error` as it is, unless the local link is or was down: then one that says so. */
  withLinkFault(error: RdmaError): RdmaError;
}
