import type { Connection, MemoryRegion, QueuePairOptions, RemoteRegion } from '../..';
import type { RdmaSettings } from '../options';
import type { Ending, OpenWire, StreamWire, WireOwner } from '../wire';
import { Growth } from './growth';
import { Inbound } from './inbound';
import { type MessageListener, Messages, QUEUE_DEPTH } from './messages';
import { Outbound } from './outbound';
import {
  Control,
  decodeRecord,
  encodeRecord,
  Kind,
  kindOf,
  protocolError,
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
  readonly #sendGrowth: Growth;
  #outbound!: Outbound;
  #peerTable: RemoteRegion | undefined;
  /** A grant can arrive before the record that it adds to. */
  #earlyGrant: number | undefined;
  #peerHasEnded = false;

  /** Registers the memory, off the event loop. */
  static async prepare(conn: Connection, settings: RdmaSettings): Promise<OpenWire> {
    const sendGrowth = new Growth(conn.pd, settings.sendBufferSize);
    const [inbound, memory] = await Promise.all([
      Inbound.open(conn.pd, settings.receiveBufferSize),
      Messages.allocate(conn.pd, sendGrowth.firstBytes),
    ]);
    return (owner) => new RsocketWire(conn, owner, inbound, sendGrowth, memory);
  }

  private constructor(
    conn: Connection,
    owner: WireOwner,
    inbound: Inbound,
    sendGrowth: Growth,
    memory: MemoryRegion,
  ) {
    this.#conn = conn;
    this.#owner = owner;
    this.#inbound = inbound;
    this.#sendGrowth = sendGrowth;
    this.#messages = new Messages(conn, memory, this);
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
    this.#outbound = new Outbound(this.#messages, this.#sendGrowth, this.#inbound.table, peer);
    this.#peerTable = peer.table;
    if (this.#earlyGrant !== undefined) this.#outbound.onGrant(this.#earlyGrant);
  }

  get sendBufferSize(): number {
    return this.#sendGrowth.firstBytes;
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
      this.#owner.onPeerEnding('shutdown');
    } else if (kind === Kind.CONTROL && value === Control.DISCONNECT) {
      this.#owner.onPeerEnding('disconnect');
    } else if (kind !== Kind.MAPPING && !(kind === Kind.CONTROL && value === Control.KEEP_ALIVE)) {
      throw protocolError(`it sent the unknown word 0x${wordOf(kind, value).toString(16)}`);
    }
  }
}
