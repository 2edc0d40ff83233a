import type { Access, Connection, MemoryRegion, QueuePairOptions, RemoteRegion } from '../..';
import type { RdmaSettings } from '../options';
import type { Ending, OpenWire, StreamWire, WireOwner } from '../wire';
import { Growth, type RingOwner } from './growth';
import { Inbound, WRITABLE } from './inbound';
import { type MessageListener, Messages, QUEUE_DEPTH } from './messages';
import { Outbound } from './outbound';
import {
  Control,
  decodeRecord,
  encodeRecord,
  Kind,
  kindOf,
  protocolError,
  SEQUENCE_MASK,
  Shrink,
  valueOf,
  wordOf,
} from './protocol';

export function queuePairFor({ spin }: RdmaSettings): QueuePairOptions {
  return { maxSendWr: QUEUE_DEPTH, maxRecvWr: QUEUE_DEPTH, spin };
}

/** The protocol of librdmacm's rsockets. */
export class RsocketWire implements StreamWire, MessageListener {
  readonly announcesEnd = true;

  readonly #conn: Connection;
  readonly #owner: WireOwner;
  readonly #messages: Messages;
  readonly #inbound: Inbound;
  readonly #settings: RdmaSettings;
  #outbound!: Outbound;
  #peerTable: RemoteRegion | undefined;
  /** A grant can arrive before the record that it adds to. */
  #earlyGrant: number | undefined;
  #peerHasEnded = false;

  /** Registers the memory, off the event loop. */
  static async prepare(conn: Connection, settings: RdmaSettings): Promise<OpenWire> {
    const memory = await Promise.all([
      Inbound.allocate(conn.pd, settings.receiveBufferSize),
      Messages.allocate(conn.pd, settings.sendBufferSize),
    ]);
    return (owner) => new RsocketWire(conn, owner, settings, memory);
  }

  private constructor(
    conn: Connection,
    owner: WireOwner,
    settings: RdmaSettings,
    [incoming, outgoing]: MemoryRegion[],
  ) {
    this.#conn = conn;
    this.#owner = owner;
    this.#settings = settings;
    const growthOf = this.#growthUnless(settings.receiveBufferSize, WRITABLE);
    this.#inbound = new Inbound(incoming, growthOf, () => owner.onActivity());
    this.#messages = new Messages(conn, outgoing, this);
  }

  #growthUnless(
    fixedBytes: number | undefined,
    access?: Access,
  ): (owner: RingOwner) => Growth | undefined {
    return (owner) =>
      fixedBytes === undefined ? new Growth(this.#conn, owner, access) : undefined;
  }

  async shakeHands(signal: AbortSignal | undefined): Promise<void> {
    const conn = this.#conn;
    const handshake = { privateData: encodeRecord(this.#inbound.record), signal };
    if (conn.state === 'requested') {
      this.#applyPeerRecord();
      await conn.accept(handshake);
    } else {
      await conn.connect(handshake);
      this.#applyPeerRecord();
    }
  }

  #applyPeerRecord(): void {
    const peer = decodeRecord(this.#conn.privateData);
    this.#messages.littleEndian = peer.littleEndian;
    const growthOf = this.#growthUnless(this.#settings.sendBufferSize);
    this.#outbound = new Outbound(this.#messages, growthOf, this.#inbound.table, peer);
    this.#peerTable = peer.table;
    if (this.#earlyGrant !== undefined) this.#outbound.onGrant(this.#earlyGrant);
  }

  get unread(): number {
    return this.#inbound.unread;
  }

  newChunk(): Buffer {
    return this.#inbound.newChunk();
  }

  take(into: Uint8Array): number {
    return this.#inbound.take(into);
  }

  grant(): void {
    this.#inbound.grant(this.#messages, this.#peerTable!);
  }

  spill(): void {
    this.#inbound.spill();
  }

  get gathered(): number {
    return this.#outbound.gathered;
  }

  get inFlight(): number {
    return this.#messages.inFlight;
  }

  get busy(): boolean {
    return this.#peerTable !== undefined && this.#outbound.busy;
  }

  gather(chunk: Buffer, offset: number): number {
    return this.#outbound.gather(chunk, offset);
  }

  post(): boolean {
    return this.#outbound.post();
  }

  sendEnding(ending: Ending): boolean {
    if (!this.#messages.maySend) return false;
    this.#messages.sendWord(
      wordOf(Kind.CONTROL, ending === 'shutdown' ? Control.SHUTDOWN : Control.DISCONNECT),
    );
    return true;
  }

  onWord(word: number, written: number | undefined): void {
    if (!this.#owner.isListening) return;
    try {
      this.#handle(kindOf(word), valueOf(word), written);
    } catch (error) {
      this.#owner.onFault(error as Error);
    }
    this.#owner.onActivity();
  }

  onMalformed(fault: string): void {
    this.#owner.onFault(protocolError(fault));
  }

  onSent(bytes: number): void {
    this.#outbound.onSent(bytes);
    try {
      this.#outbound.answerRecall();
    } catch (error) {
      this.#owner.onFault(error as Error);
    }
    this.#owner.onSent();
  }

  #handle(kind: number, value: number, written: number | undefined): void {
    if (kind === Kind.DATA) {
      if (this.#peerHasEnded) throw protocolError('it sent data after its shutdown');
      if ((written ?? value) !== value) {
        throw protocolError(`it wrote ${written} bytes and announced ${value}`);
      }
      this.#inbound.onData(value);
    } else if (kind === Kind.GRANT) {
      if (this.#peerTable === undefined) this.#earlyGrant = value;
      else this.#outbound.onGrant(value);
    } else if (kind === Kind.CONTROL && value === Control.SHUTDOWN) {
      this.#peerHasEnded = true;
      this.#inbound.endOffers();
      this.#owner.onPeerEnding('shutdown');
    } else if (kind === Kind.CONTROL && value === Control.DISCONNECT) {
      this.#owner.onPeerEnding('disconnect');
    } else if (kind === Kind.MAPPING && (value & ~SEQUENCE_MASK) === Shrink.RETURN) {
      this.#inbound.onReturn(value & SEQUENCE_MASK);
    } else if (kind === Kind.MAPPING && (value & ~SEQUENCE_MASK) === Shrink.RECALL) {
      if (this.#peerTable === undefined) throw protocolError('it recalled buffers before any data');
      this.#outbound.onRecall(value & SEQUENCE_MASK);
      this.#outbound.answerRecall();
    } else if (kind !== Kind.MAPPING && !(kind === Kind.CONTROL && value === Control.KEEP_ALIVE)) {
      throw protocolError(`it sent the unknown word 0x${wordOf(kind, value).toString(16)}`);
    }
  }
}
