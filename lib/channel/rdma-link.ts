import { type AddressInfo, type Connection, type MemoryRegion, Opcode } from '..';
import { addressInfo } from '../core/ip';
import { wordAt } from './fields';
import type { Link, LinkReader, RdmaPath } from './link';
import { copyBytes } from './memory';
import { cutIntoBuffers, Staging, type StagingBuffer } from './staging';
import { MAGIC, protocolError, VERSION, versionError } from './wire';

const SMALL_BYTES = 4096;
const LARGE_BYTES = 64 << 10;
/**
 * A packet's header has a u8 count of new receives, a u8 of flags, two spare bytes, and a u32 with
 * a bit set for each large receive.
 */
const HEADER_BYTES = 8;
/**
 * How many small buffers an idle channel has. The last credit is kept for announcing receives, so
 * that the two sides cannot deadlock.
 */
const [RECEIVES, SENDS] = [8, 7];
/**
 * At this depth, the queue pair and its completion queue still fit in the pages of a NIC's smallest
 * queues.
 */
const DEPTH = 31;
const LARGE_BUFFERS = { bufferBytes: LARGE_BYTES, buffersPerRegion: 8, maxRegions: 3 };
/**
 * New receives are announced in a packet of their own once the peer has `FEW_CREDITS` left, or once
 * `MANY_NEW` are unannounced.
 */
const [FEW_CREDITS, MANY_NEW] = [4, 8];
const [SEND_ID, RECEIVE_ID] = [0, 1];

const enum PacketFlag {
  /** The sender has had to wait for credit. */
  Starved = 1,
  /**
   * The sender asks the peer to use up the large receives announced so far, so that the sender can
   * free their buffers.
   */
  UseUp = 2,
}

export const QUEUE_SIZES = { maxSendWr: DEPTH, maxRecvWr: DEPTH };

export function checkPrivateData(privateData: Buffer): void {
  if (privateData.toString('latin1', 0, MAGIC.length) !== MAGIC) {
    throw protocolError(`its private data does not begin with "${MAGIC}"`);
  }
  const version = privateData[MAGIC.length] || 1;
  if (version < VERSION) throw versionError(version);
}

/**
 * Carries the stream in packets, and sends a packet only when the peer has a receive for it. The
 * window grows with the traffic.
 */
export class RdmaLink implements Link {
  readonly transport = 'rdma';
  readonly fallbackReason = undefined;
  readonly local: AddressInfo;
  readonly remote: AddressInfo;
  readonly closed: Promise<Error | undefined>;
  readonly path: RdmaPath;

  readonly #conn: Connection;
  /** The lengths of the packets that came before there was a reader. */
  readonly #early: number[] = [];
  #reader: LinkReader | undefined;

  readonly #smallReceives: StagingBuffer[];
  readonly #largeReceives: Staging;
  readonly #posted: StagingBuffer[] = [];
  /**
   * How many receives the peer has not been told of. `#owedSizes` has a bit set for each large one.
   */
  #owed = 0;
  #owedSizes = 0;
  #flags = 0;

  readonly #smallSends: StagingBuffer[];
  readonly #largeSends: Staging;
  readonly #sending: StagingBuffer[] = [];
  /**
   * How many receives the peer has posted. `#creditSizes` has a bit set for each large one, with
   * the oldest in the lowest bit.
   */
  #credits = RECEIVES;
  #creditSizes = 0;
  #toUseUp = 0;
  /** The packet that is being filled. It may grow up to offset `#limit` of its region. */
  #packet: StagingBuffer | undefined;
  #at = 0;
  #limit = 0;

  /** Connects or accepts the connection of `path`. */
  static async open(path: RdmaPath, signal?: AbortSignal): Promise<RdmaLink> {
    Staging.makeRoom();
    const { conn, options } = path;
    const link = new RdmaLink(path, await conn.pd.allocateAsync((RECEIVES + SENDS) * SMALL_BYTES));
    const privateData = Buffer.from([...Buffer.from(MAGIC), VERSION]);
    const { keepAlive, retryCount } = options;
    const handshake = { privateData, keepAlive, retryCount, signal };
    await (conn.state === 'requested' ? conn.accept(handshake) : conn.connect(handshake));
    checkPrivateData(conn.privateData);
    return link;
  }

  private constructor(path: RdmaPath, packets: MemoryRegion) {
    const { conn } = path;
    this.local = addressInfo(conn.localAddress, conn.localPort);
    this.remote = addressInfo(conn.remoteAddress, conn.remotePort);
    this.closed = conn.closed;
    this.path = path;
    this.#conn = conn;
    this.#smallReceives = cutIntoBuffers(packets, SMALL_BYTES);
    this.#smallSends = this.#smallReceives.splice(RECEIVES);
    this.#largeSends = new Staging(conn.pd, LARGE_BUFFERS);
    this.#largeReceives = new Staging(conn.pd, LARGE_BUFFERS, () => {
      this.#flags |= PacketFlag.UseUp;
      this.#reader!.resume();
    });
    conn.qp.onCompletion = (id, status, length, _, opcode) => {
      if (status !== 0) return;
      if (id === SEND_ID) this.#onSent();
      else this.#onPacket(opcode === Opcode.RECV ? length : 0);
    };
    this.#postReceives();
    this.#owed = 0;
  }

  get room(): number {
    const buffers = this.#smallSends.length + this.#largeSends.available;
    const packets = Math.max(Math.min(this.#credits - 1, buffers), 0);
    return this.#limit - this.#at + packets * (SMALL_BYTES - HEADER_BYTES);
  }

  get isSending(): boolean {
    return this.#sending.length > 0;
  }

  /** On iWARP a send can complete as soon as the local TCP has the bytes. */
  get confirmsDelivery(): boolean {
    return this.#conn.transport !== 'iwarp';
  }

  attach(reader: LinkReader): void {
    this.#reader = reader;
    for (const length of this.#early.splice(0)) this.#onPacket(length);
  }

  put(bytes: Uint8Array, start: number, end: number): number {
    let at = start;
    while (at < end && (this.#packet !== undefined || this.#beginData())) {
      const count = Math.min(end - at, this.#limit - this.#at);
      copyBytes(bytes, at, count, this.#packet!.bytes, this.#at);
      at += count;
      if ((this.#at += count) === this.#limit) this.#post();
    }
    return at - start;
  }

  keepTogether(length: number): void {
    const canSpare = this.#credits > FEW_CREDITS && (this.#creditSizes & 2) !== 0;
    if (this.#packet !== undefined && this.#at + length > this.#limit && canSpare) this.#post();
  }

  flush(): void {
    if (this.#packet !== undefined) this.#post();
    while (this.#needsEmptyPacket && this.#begin(false)) this.#post();
  }

  poll(): boolean {
    const { qp } = this.#conn;
    qp.poll();
    this.flush();
    qp.flush();
    // A connection that is closing still completes its outstanding sends.
    return qp.state === 'connected' || qp.stats().outstandingSends > 0;
  }

  close(): Promise<void> {
    return this.#conn.close();
  }

  async reset(): Promise<void> {
    this.#conn.destroy();
    await this.closed;
  }

  unref(): void {
    this.#conn.unref();
  }

  get #needsEmptyPacket(): boolean {
    if (this.#credits > 1 && (this.#toUseUp > 0 || this.#flags & PacketFlag.UseUp)) return true;
    if (this.#credits === 0 || this.#owed === 0) return false;
    return this.#posted.length - this.#owed <= FEW_CREDITS || this.#owed >= MANY_NEW;
  }

  #beginData(): boolean {
    if (this.#credits <= 1) {
      this.#flags |= PacketFlag.Starved;
      return false;
    }
    const isLarge = (this.#creditSizes & 1) === 1;
    if (isLarge && this.#largeSends.available === 0) this.#grow(this.#largeSends);
    return this.#begin(isLarge);
  }

  #begin(isLarge: boolean): boolean {
    if (this.#sending.length === DEPTH) return false;
    const packet = isLarge
      ? (this.#largeSends.take() ?? this.#smallSends.pop())
      : (this.#smallSends.pop() ?? this.#largeSends.take());
    if (packet === undefined) return false;
    this.#packet = packet;
    this.#at = packet.offset + HEADER_BYTES;
    this.#limit = packet.offset + (isLarge ? packet.length : SMALL_BYTES);
    return true;
  }

  /**
   * Posts the packet. A refusal needs no handling: the queue pair is then closing, and `closed`
   * will say why.
   */
  #post(): void {
    const packet = this.#packet!;
    const { bytes, offset } = packet;
    const length = this.#at - offset;
    bytes.writeInt32LE(this.#owed | (this.#flags << 8), offset);
    bytes.writeInt32LE(this.#owedSizes, offset + 4);
    this.#owed = this.#owedSizes = this.#flags = this.#at = this.#limit = 0;
    this.#packet = undefined;
    this.#credits--;
    this.#creditSizes >>= 1;
    if (this.#toUseUp > 0) this.#toUseUp--;
    this.#largeSends.traffic += length;
    this.#sending.push(packet);
    this.#conn.qp.postSend(SEND_ID, packet.region, offset, length);
  }

  #onSent(): void {
    const wasFull = this.#smallSends.length === 0 || this.#sending.length === DEPTH;
    const packet = this.#sending.shift()!;
    if (packet.block === undefined) this.#smallSends.push(packet);
    else this.#largeSends.giveBack(packet);
    if (wasFull) this.#reader!.resume();
  }

  #postReceives(): void {
    while (this.#posted.length < DEPTH) {
      const needsSmall = this.#posted.length < RECEIVES;
      const buffer = this.#largeReceives.take() ?? (needsSmall && this.#smallReceives.pop());
      if (!buffer) return;
      if (buffer.block !== undefined) this.#owedSizes |= 1 << this.#owed;
      this.#owed++;
      this.#posted.push(buffer);
      this.#conn.qp.postRecv(RECEIVE_ID, buffer.region, buffer.offset, buffer.length);
    }
  }

  #onPacket(length: number): void {
    const reader = this.#reader;
    if (reader === undefined) return void this.#early.push(length);
    if (this.#posted.length === this.#owed) return this.#fail('it sent a packet without credit');
    if (length < HEADER_BYTES) return this.#fail('a packet is too short, or is no send');
    const buffer = this.#posted.shift()!;
    const { bytes, offset } = buffer;
    const [count, flags] = [bytes[offset], bytes[offset + 1]];
    if (this.#credits + count > DEPTH) return this.#fail('it announced too many receives');
    this.#creditSizes |= (wordAt(bytes, offset + 4) & (2 ** count - 1)) << this.#credits;
    this.#credits += count;
    if (flags & PacketFlag.UseUp) this.#toUseUp = 32 - Math.clz32(this.#creditSizes);
    if (flags & PacketFlag.Starved) this.#grow(this.#largeReceives);
    reader.onBytes(bytes, offset + HEADER_BYTES, offset + length);
    this.#largeReceives.traffic += length;
    if (buffer.block === undefined) this.#smallReceives.push(buffer);
    else this.#largeReceives.giveBack(buffer);
    this.#postReceives();
    reader.resume();
  }

  #grow(staging: Staging): void {
    if (staging.growth !== undefined || !this.#reader!.isReady) return;
    void staging.grow()?.then(() => {
      this.#postReceives();
      this.#reader!.resume();
    });
  }

  #fail(what: string): void {
    this.#conn.destroy(protocolError(what));
  }
}
