/** The sending end of large payloads, which sends the bytes that each grant asks for. */
import { RdmaError } from '..';
import { type Linked, LinkedList } from '../core/linked-list';
import { clearTimeout, setTimeout } from '../core/realm';
import type { Bulk } from './bulk';
import { type BulkConnection, Piece, TAKE_BACK_MS } from './bulk-connection';
import type { Incoming } from './decoder';
import { decodeWords, encodeFields, type Fields, wordAt } from './fields';
import { type FrameWriter, withFlags } from './frame-writer';
import type { Memory } from './memory';
import { TransferTable } from './transfer-table';
import { Flag, Frame, MAX_CHUNK_BYTES, MAX_SEGMENTS, protocolError } from './wire';

/**
 * How many bytes one kind of traffic writes to the stream before the other kinds have their turn.
 */
export const TURN_BYTES = 256 << 10;

export interface OutgoingListener {
  /**
   * Called when the transfer has ended. `isComplete` says whether the peer can get all of it.
   * `error` is a failure to read the source.
   */
  onEnd(isComplete: boolean, error?: Error): void;
  /** Called after `onEnd`, once no device can touch the source. */
  onRelease(): void;
}

export class OutgoingTransfer implements Linked<OutgoingTransfer> {
  next: OutgoingTransfer | undefined;
  previous: OutgoingTransfer | undefined;
  readonly size: number;
  /** The source, or undefined once the transfer has ended. */
  memory: Memory | undefined;
  granted = 0;
  sent = 0;
  isInStream = false;
  /** Whether the last byte has ever been sent, so that the peer may have the whole transfer. */
  isPastRecall = false;
  /** How many posted pieces let the device read straight from `memory`. */
  holds = 0;
  timer: NodeJS.Timeout | undefined;

  constructor(
    readonly number: number,
    memory: Memory,
    readonly listener: OutgoingListener,
  ) {
    this.size = memory.size;
    this.memory = memory;
  }

  get isOver(): boolean {
    return this.memory === undefined;
  }
}

interface BulkGrant {
  /** The transfer, or undefined if it had already ended when the grant came. */
  readonly transfer: OutgoingTransfer | undefined;
  readonly piece: Piece;
  readonly connection: BulkConnection;
}

export class OutgoingTransfers {
  /** How many bytes have been sent so far. */
  moved = 0;

  readonly #writer: FrameWriter;
  readonly #bulk: Bulk;
  readonly #transfers = new TransferTable<OutgoingTransfer>();
  /** The transfers that have unsent bytes granted in the stream. They take turns. */
  readonly #inStream = new LinkedList<OutgoingTransfer>();
  #bulkGrants: BulkGrant[] = [];
  #grantedSegments = 0;

  constructor(writer: FrameWriter, bulk: Bulk) {
    this.#writer = writer;
    this.#bulk = bulk;
  }

  /**
   * Encodes the fields of the frame that announces `memory`: the given `fields`, and the memory's
   * cuts.
   */
  static fieldsFor(memory: Memory, fields?: Fields): Uint8Array | undefined {
    if (memory.parts.length < 2) return fields && encodeFields(fields);
    return encodeFields({ ...fields, cuts: memory.announcedCuts() });
  }

  announce(
    type: Frame,
    id: number,
    fields: Uint8Array | undefined,
    memory: Memory,
    listener: OutgoingListener,
  ): OutgoingTransfer {
    const transfer = new OutgoingTransfer(this.#transfers.nextNumber, memory, listener);
    this.#transfers.add(transfer);
    const flags = memory.isRegistered ? Flag.Registered : 0;
    this.#writer.write(withFlags(type, flags), id, memory.size, fields);
    return transfer;
  }

  withdraw(transfer: OutgoingTransfer, error?: Error): void {
    if (transfer.isOver) return;
    this.#writer.write(Frame.Withdraw, transfer.number);
    this.#end(transfer, false, error);
  }

  /**
   * Counts a transfer whose last byte has been sent as complete, without waiting for the peer's
   * Taken.
   */
  letGo(transfer: OutgoingTransfer): void {
    if (!transfer.isOver) this.#letGoOf(transfer, true);
  }

  onGrant({ id, bytes, at, payloadBytes }: Incoming): void {
    const [offset, number] = [wordAt(bytes, at), wordAt(bytes, at + 4)];
    const segments = decodeWords(bytes, at + 8, at + payloadBytes);
    const transfer = this.#transfers.find(id);
    if (segments.length === 0 || segments.includes(0)) throw protocolError('a grant is empty');
    const piece = new Piece(offset, segments, (done) => this.#onPiece(transfer, done));
    if (transfer !== undefined) this.#extend(transfer, piece, number === 0);
    const { connection } = this.#bulk;
    // A grant for a bulk connection that has closed is void, and the peer will ask again.
    if (connection?.number !== number) return;
    this.#bulkGrants.push({ transfer, piece, connection });
    this.#grantedSegments += segments.length;
    if (this.#grantedSegments > 2 * MAX_SEGMENTS || segments.length > MAX_SEGMENTS) {
      throw protocolError('it made too many grants');
    }
  }

  onTaken(number: number): void {
    const transfer = this.#transfers.find(number);
    if (transfer === undefined) return;
    if (!transfer.isPastRecall) throw protocolError(`it cannot have all of transfer ${number}`);
    this.#end(transfer, true);
  }

  onDecline(number: number): void {
    const transfer = this.#transfers.find(number);
    if (transfer !== undefined) this.#end(transfer, false);
  }

  /**
   * Posts the granted pieces on the bulk connection, in the order of their grants, until one has to
   * wait.
   */
  post(): void {
    if (this.#bulkGrants.length === 0) return;
    let count = 0;
    for (const grant of this.#bulkGrants) {
      if (grant.connection.isOpen && !this.#postPiece(grant)) break;
      this.#grantedSegments -= grant.piece.segments.length;
      count++;
    }
    if (count > 0) this.#bulkGrants = this.#bulkGrants.slice(count);
  }

  /** Writes Data frames for one turn. Returns whether more are left. */
  advance(): boolean {
    const end = this.moved + TURN_BYTES;
    for (let transfer; (transfer = this.#inStream.first) !== undefined;) {
      if (this.#writer.isCongested || this.moved >= end) return true;
      this.#inStream.remove(transfer);
      const length = Math.min(transfer.granted - transfer.sent, MAX_CHUNK_BYTES);
      let bytes;
      try {
        bytes = transfer.memory!.range(transfer.sent, length);
      } catch (error) {
        this.withdraw(transfer, error as Error);
        continue;
      }
      this.#writer.write(Frame.Data, transfer.number, 0, undefined, bytes);
      this.#onSent(transfer, length);
      if (transfer.sent === transfer.size) this.#end(transfer, true);
      else if (transfer.sent < transfer.granted) this.#inStream.push(transfer);
    }
    return false;
  }

  /** Ends every transfer, because the link has ended. */
  stop(): void {
    this.#bulkGrants = [];
    for (const transfer of this.#transfers.toArray()) this.#end(transfer, false);
  }

  #extend(transfer: OutgoingTransfer, { offset, length }: Piece, isInStream: boolean): void {
    if (transfer.isOver)
      throw new RdmaError(
        'ERR_RDMA_DISCONNECTED',
        'A message was lost after its send() had resolved.',
      );
    if (isInStream && !transfer.isInStream && offset <= transfer.granted) {
      transfer.isInStream = true;
      transfer.granted = transfer.sent = offset;
    }
    const fits = offset === transfer.granted && offset + length <= transfer.size;
    if (!fits || isInStream !== transfer.isInStream) {
      throw protocolError(`it granted ${length} bytes at ${offset} of transfer ${transfer.number}`);
    }
    transfer.granted += length;
    if (isInStream && !this.#inStream.has(transfer)) this.#inStream.push(transfer);
  }

  /**
   * Posts one piece, or returns false if the piece must wait. A piece that cannot be sent at all is
   * answered with empty sends.
   */
  #postPiece({ transfer, piece, connection }: BulkGrant): boolean {
    if (piece.segments.length > connection.sendRoom) return false;
    const memory =
      transfer?.isInStream === false && transfer.sent === piece.offset && transfer.memory;
    let when = 'never';
    try {
      if (memory) when = connection.place(piece, memory, false);
      if (memory && when === 'now') connection.copy(piece, memory, false);
    } catch (error) {
      this.withdraw(transfer!, error as Error);
      when = 'never';
    }
    if (when === 'later') return false;
    if (when === 'never') connection.empty(piece);
    connection.post(piece, false);
    if (piece.isDirect) transfer!.holds++;
    if (when === 'now') this.#onSent(transfer!, piece.length);
    return true;
  }

  #onSent(transfer: OutgoingTransfer, length: number): void {
    this.moved += length;
    if ((transfer.sent += length) === transfer.size) transfer.isPastRecall = true;
  }

  #onPiece(transfer: OutgoingTransfer | undefined, piece: Piece): void {
    if (piece.isDirect) this.#dropHold(transfer!);
  }

  #end(transfer: OutgoingTransfer, isComplete: boolean, error?: Error): void {
    this.#transfers.remove(transfer);
    if (!transfer.isOver) this.#letGoOf(transfer, isComplete, error);
  }

  #letGoOf(transfer: OutgoingTransfer, isComplete: boolean, error?: Error): void {
    const { connection } = this.#bulk;
    if (this.#inStream.has(transfer)) this.#inStream.remove(transfer);
    transfer.memory = undefined;
    if (transfer.holds++ > 0 && !isComplete) {
      transfer.timer = setTimeout(() => connection?.discard(), TAKE_BACK_MS).unref();
    }
    transfer.listener.onEnd(isComplete, error);
    this.#dropHold(transfer);
  }

  #dropHold(transfer: OutgoingTransfer): void {
    if (--transfer.holds > 0 || !transfer.isOver) return;
    if (transfer.timer !== undefined) clearTimeout(transfer.timer);
    transfer.listener.onRelease();
  }
}
