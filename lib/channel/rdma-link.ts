import {
  type AddressInfo,
  type Connection,
  type MemoryRegion,
  type MemorySlice,
  Opcode,
  type ProtectionDomain,
  type RemoteRegion,
} from '..';
import { defer, Task } from '../core/defer';
import { addressInfo } from '../core/ip';
import type { Link, LinkReader, OneSided } from './link';
import { MAGIC, MAX_GRANTS, protocolError } from './wire';

const PACKET_BYTES = 4096;
/** A packet begins with the credits that it returns. */
const CREDIT_BYTES = 4;
const RECEIVES = 8;
/** The last credit is kept for a packet that only returns credits, so they cannot deadlock. */
const SENDS = RECEIVES - 1;
const CREDITS_WORTH_A_PACKET = RECEIVES / 2;
/** The ids of receives are their buffers' numbers. */
const [SEND_ID, WRITE_ID] = [RECEIVES, RECEIVES + 1];

export const QUEUE_SIZES = { maxSendWr: SENDS + MAX_GRANTS, maxRecvWr: RECEIVES };

export function checkMagic(privateData: Buffer): void {
  if (privateData.toString('latin1', 0, MAGIC.length) === MAGIC) return;
  throw protocolError(`its private data does not begin with "${MAGIC}"`);
}

/** The stream as packets, each of which has a receive waiting for it. */
export class RdmaLink implements Link, OneSided {
  readonly transport = 'rdma';
  readonly fallbackReason = undefined;
  readonly local: AddressInfo;
  readonly remote: AddressInfo;
  readonly closed: Promise<Error | undefined>;

  readonly #conn: Connection;
  /** The receive buffers, and then those for sends. */
  readonly #packets: MemoryRegion;
  readonly #writes: (() => void)[] = [];
  /** The packets that came before there was a reader. */
  readonly #early: [buffer: number, length: number][] = [];
  #reader: LinkReader | undefined;
  #credits = RECEIVES;
  #owed = 0;
  #sending = 0;
  #nextSend = 0;
  readonly #roomTask = new Task(() => this.#useRoom());

  /** Connects or accepts `conn`. `keepAlive` is in milliseconds, or 0 for never. */
  static async open(conn: Connection, keepAlive: number, signal?: AbortSignal): Promise<RdmaLink> {
    const link = new RdmaLink(conn, await conn.pd.allocateAsync((RECEIVES + SENDS) * PACKET_BYTES));
    // Under loss a long write can use up 6 retries. 7 is forever on rxe, so it needs keep-alive.
    const retryCount = keepAlive > 0 ? 7 : undefined;
    const privateData = Buffer.from(MAGIC);
    const handshake = { privateData, keepAlive, retryCount, signal };
    await (conn.state === 'requested' ? conn.accept(handshake) : conn.connect(handshake));
    checkMagic(conn.privateData);
    return link;
  }

  private constructor(conn: Connection, packets: MemoryRegion) {
    this.local = addressInfo(conn.localAddress, conn.localPort);
    this.remote = addressInfo(conn.remoteAddress, conn.remotePort);
    this.closed = conn.closed;
    this.#conn = conn;
    this.#packets = packets;
    conn.qp.onCompletion = (id, status, length, _, opcode) => {
      if (id === WRITE_ID) this.#writes.shift()!();
      else if (status === 0 && id === SEND_ID) this.#onSent();
      else if (status === 0) this.#onPacket(id, opcode === Opcode.RECV ? length : 0);
    };
    for (let buffer = 0; buffer < RECEIVES; buffer++) this.#postReceive(buffer);
  }

  get oneSided(): OneSided {
    return this;
  }

  get pd(): ProtectionDomain {
    return this.#conn.pd;
  }

  get room(): number {
    const packets = Math.min(this.#credits - 1, SENDS - this.#sending);
    return Math.max(packets, 0) * (PACKET_BYTES - CREDIT_BYTES);
  }

  get isSending(): boolean {
    return this.#sending > 0;
  }

  /** On iWARP a send can complete as soon as TCP has it. */
  get confirmsDelivery(): boolean {
    return this.#conn.transport !== 'iwarp';
  }

  attach(reader: LinkReader): void {
    this.#reader = reader;
    for (const [buffer, length] of this.#early.splice(0)) this.#onPacket(buffer, length);
  }

  send(bytes: Buffer, start: number, end: number): number {
    let at = start;
    while (at < end && this.#credits > 1 && this.#sending < SENDS) {
      const length = Math.min(end - at, PACKET_BYTES - CREDIT_BYTES);
      bytes.copy(this.#packets.buffer, this.#sendOffset + CREDIT_BYTES, at, at + length);
      this.#postPacket(length);
      at += length;
    }
    return at - start;
  }

  write(local: MemorySlice, offset: number, remote: RemoteRegion, done: () => void): void {
    const posted = this.#conn.qp.postWrite(WRITE_ID, local, offset, remote.length, remote, 0);
    if (posted) this.#writes.push(done);
    else void this.closed.then(done);
  }

  poll(): boolean {
    const { qp } = this.#conn;
    qp.poll();
    this.#useRoom();
    qp.flush();
    // A connection that is closing still completes the sends that it has.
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

  get #sendOffset(): number {
    return (RECEIVES + this.#nextSend) * PACKET_BYTES;
  }

  #postReceive(buffer: number): void {
    this.#conn.qp.postRecv(buffer, this.#packets, buffer * PACKET_BYTES, PACKET_BYTES);
  }

  /** A queue pair that refuses it is closing, and `closed` will say why. */
  #postPacket(length: number): void {
    const offset = this.#sendOffset;
    this.#packets.buffer.writeUInt32LE(this.#owed, offset);
    this.#owed = 0;
    this.#credits--;
    this.#sending++;
    this.#nextSend = (this.#nextSend + 1) % SENDS;
    this.#conn.qp.postSend(SEND_ID, this.#packets, offset, CREDIT_BYTES + length);
  }

  #onSent(): void {
    if (this.#sending-- === SENDS) this.#useRoomSoon();
  }

  #onPacket(buffer: number, length: number): void {
    if (this.#reader === undefined) return void this.#early.push([buffer, length]);
    const start = buffer * PACKET_BYTES;
    const bytes = this.#packets.buffer;
    if (length < CREDIT_BYTES) return this.#fail('a packet is too short, or is no send');
    this.#credits += bytes.readUInt32LE(start);
    if (this.#credits > RECEIVES) return this.#fail('it returned credits that were never used');
    if (this.#owed === RECEIVES) return this.#fail('it sent a packet without credit');
    this.#reader.onBytes(bytes, start + CREDIT_BYTES, start + length);
    this.#postReceive(buffer);
    this.#owed++;
    this.#useRoomSoon();
  }

  /** Handlers start from there, and must not run while completions are being handed out. */
  #useRoomSoon(): void {
    defer(this.#roomTask);
  }

  #useRoom(): void {
    this.#reader!.onWritable();
    const hasRoom = this.#credits > 0 && this.#sending < SENDS;
    if (hasRoom && this.#owed >= CREDITS_WORTH_A_PACKET) this.#postPacket(0);
  }

  #fail(what: string): void {
    this.#conn.destroy(protocolError(what));
  }
}
