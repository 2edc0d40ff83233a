/**
 * The receiving end of large payloads, which grants the sender room for one piece after another.
 */
import { LinkedList, type Linked } from '../core/linked-list';
import { clearTimeout, setTimeout } from '../core/realm';
import type { Bulk } from './bulk';
import { type BulkConnection, Piece, STAGED_PIECE_BYTES, TAKE_BACK_MS } from './bulk-connection';
import type { Incoming } from './decoder';
import type { FrameWriter } from './frame-writer';
import { Memory, NO_CUTS } from './memory';
import { TransferTable } from './transfer-table';
import { Flag, Frame, MAX_SEGMENTS, protocolError } from './wire';

/**
 * Transfers queue in lanes by size, and the lanes take turns, so that no transfer waits for a far
 * larger one.
 */
const LANE_SIZES = [1 << 20, 32 << 20, Infinity];
/**
 * The most bytes that may be granted in the stream of frames. Small calls can wait behind that
 * many.
 */
const STREAM_WINDOW = 1 << 20;
const BULK_WINDOW = 4 << 20;
/** The size of a piece that moves from registered memory into registered memory. */
const DIRECT_PIECE_BYTES = 1 << 20;
const MAX_PIECE_SEGMENTS = 32;

export interface IncomingListener {
  /**
   * `memory` is undefined if the transfer was withdrawn or declined. `error` is a failure on this
   * side.
   */
  onEnd(memory: Memory | undefined, error?: Error): void;
  /** Called after `onEnd`, once no device can touch the destination. */
  onRelease?(): void;
}

export class IncomingTransfer implements Linked<IncomingTransfer> {
  next: IncomingTransfer | undefined;
  previous: IncomingTransfer | undefined;
  /** The lane that the transfer waits in, while some of its bytes are not yet granted. */
  lane: LinkedList<IncomingTransfer> | undefined;
  readonly size: number;
  readonly isSourceRegistered: boolean;
  /** The offsets at which the transfer's segments must end, in order. */
  cuts: readonly number[];
  nextCut = 0;
  granted = 0;
  arrived = 0;
  isOver = false;
  /**
   * Whether the transfer uses the stream of frames. A transfer never moves back to the bulk
   * connection.
   */
  isInStream = false;
  /**
   * The destination: the caller's memory, or a Buffer that is allocated when the first bytes
   * arrive.
   */
  memory: Memory | undefined;
  /** How many posted pieces let the device write straight into `memory`. */
  holds = 0;
  timer: NodeJS.Timeout | undefined;

  constructor(
    readonly number: number,
    announcement: Incoming,
    readonly listener: IncomingListener,
  ) {
    this.size = announcement.length;
    this.isSourceRegistered = (announcement.flags & Flag.Registered) !== 0;
    this.cuts = announcement.fields.cuts ?? NO_CUTS;
  }
}

/**
 * One route, which is the stream or the bulk connection: its waiting transfers, and the bytes that
 * are granted on it.
 */
class Route {
  readonly lanes = LANE_SIZES.map(() => new LinkedList<IncomingTransfer>());
  turn = 0;
  waiting = 0;
  bytes = 0;
}

export class IncomingTransfers {
  /** How many bytes have arrived so far. */
  moved = 0;

  readonly #writer: FrameWriter;
  readonly #bulk: Bulk;
  readonly #transfers = new TransferTable<IncomingTransfer>();
  readonly #byStream = new Route();
  readonly #byBulk = new Route();
  #segments = 0;

  constructor(writer: FrameWriter, bulk: Bulk) {
    this.#writer = writer;
    this.#bulk = bulk;
  }

  get awaitsPeer(): boolean {
    return this.#byStream.bytes + this.#byBulk.bytes > 0;
  }

  /**
   * Records a transfer that the peer has announced. No byte moves, and no memory is allocated,
   * until `start`.
   */
  onAnnounced(frame: Incoming, listener: IncomingListener): IncomingTransfer {
    const transfer = new IncomingTransfer(this.#transfers.nextNumber, frame, listener);
    this.#transfers.add(transfer);
    return transfer;
  }

  /** Begins to fetch a transfer. `into` must have room for all of the transfer. */
  start(transfer: IncomingTransfer, into?: Memory): void {
    transfer.memory = into;
    const own = into?.cuts() ?? NO_CUTS;
    if (own.length > 0) transfer.cuts = [...own, ...transfer.cuts].sort((a, b) => a - b);
    const isRegistered = transfer.isSourceRegistered || into?.isRegistered === true;
    const isLong = transfer.size >= STAGED_PIECE_BYTES;
    // A short transfer through the stream ends sooner than an idle bulk connection would reopen.
    const canUseBulk = (isRegistered || isLong) && this.#bulk.want();
    const isWorthWaiting = isLong || !this.#bulk.hasBeenOpen || this.#bulk.connection !== undefined;
    transfer.isInStream = !canUseBulk || !isWorthWaiting;
    this.#enqueue(transfer);
  }

  decline(transfer: IncomingTransfer, error?: Error): void {
    if (transfer.isOver) return;
    this.#writer.write(Frame.Decline, transfer.number);
    this.#end(transfer, false, error);
  }

  onWithdraw(number: number): void {
    const transfer = this.#transfers.find(number);
    if (transfer !== undefined) this.#end(transfer, false);
  }

  onData({ id, payloadBytes, bytes, at }: Incoming): void {
    const transfer = this.#transfers.find(id);
    if (transfer === undefined) return;
    if (!transfer.isInStream || transfer.arrived + payloadBytes > transfer.granted) {
      throw protocolError(`it sent more of transfer ${id} than was granted`);
    }
    try {
      this.#memoryOf(transfer).write(transfer.arrived, payloadBytes, bytes, at);
    } catch (error) {
      return this.decline(transfer, error as Error);
    }
    this.#byStream.bytes -= payloadBytes;
    this.#onArrived(transfer, payloadBytes);
  }

  /** Makes as many grants as the windows allow. */
  grant(): void {
    if (this.#byBulk.waiting > 0) this.#takeTurns(this.#byBulk);
    if (this.#byStream.waiting > 0) this.#takeTurns(this.#byStream);
  }

  /** Ends every transfer, because the link has ended. */
  stop(): void {
    for (const transfer of this.#transfers.toArray()) this.#end(transfer, false);
  }

  #routeOf(transfer: IncomingTransfer): Route {
    return transfer.isInStream ? this.#byStream : this.#byBulk;
  }

  #enqueue(transfer: IncomingTransfer): void {
    const route = this.#routeOf(transfer);
    let lane = 0;
    while (transfer.size > LANE_SIZES[lane]) lane++;
    transfer.lane = route.lanes[lane];
    transfer.lane.push(transfer);
    route.waiting++;
  }

  #dequeue(transfer: IncomingTransfer): void {
    if (transfer.lane === undefined) return;
    transfer.lane.remove(transfer);
    transfer.lane = undefined;
    this.#routeOf(transfer).waiting--;
  }

  /** Grants one piece for each lane in turn. A lane that must wait keeps its turn. */
  #takeTurns(route: Route): void {
    for (; route.waiting > 0; route.turn = (route.turn + 1) % LANE_SIZES.length) {
      const transfer = route.lanes[route.turn].first;
      if (transfer === undefined) continue;
      if (!(transfer.isInStream ? this.#grantInStream(transfer) : this.#grantInBulk(transfer)))
        return;
    }
  }

  /** Grants the next piece in the stream. Returns false if the transfer must wait. */
  #grantInStream(transfer: IncomingTransfer): boolean {
    const length = Math.min(transfer.size - transfer.granted, STAGED_PIECE_BYTES);
    if (this.#byStream.bytes + length > STREAM_WINDOW) return false;
    this.#writeGrant(transfer, 0, [length], length);
    return true;
  }

  #grantInBulk(transfer: IncomingTransfer): boolean {
    const { connection } = this.#bulk;
    if (!this.#bulk.want()) return this.#moveToStream(transfer);
    if (!connection?.isOpen || this.#byBulk.bytes >= BULK_WINDOW) return false;
    const most = Math.min(this.#bulk.maxSegments, MAX_SEGMENTS);
    const piece = this.#nextPiece(transfer, connection, Math.min(most, MAX_PIECE_SEGMENTS));
    if (this.#segments + piece.segments.length > most) return false;
    let when;
    try {
      when = connection.place(piece, transfer.memory, true);
    } catch (error) {
      return (this.decline(transfer, error as Error), true);
    }
    if (when !== 'now') return when === 'never' && this.#moveToStream(transfer);
    connection.post(piece, true);
    this.#segments += piece.segments.length;
    if (piece.isDirect) transfer.holds++;
    this.#writeGrant(transfer, connection.number, piece.segments, piece.length);
    return true;
  }

  #nextPiece(transfer: IncomingTransfer, connection: BulkConnection, maxSegments: number): Piece {
    const { cuts, granted, memory } = transfer;
    const isDirect = transfer.isSourceRegistered && memory?.isRegistered && cuts.length === 0;
    const end = Math.min(
      transfer.size,
      granted + (isDirect ? DIRECT_PIECE_BYTES : STAGED_PIECE_BYTES),
    );
    while (transfer.nextCut < cuts.length && cuts[transfer.nextCut] <= granted) transfer.nextCut++;
    const onDone = (piece: Piece): void => this.#onPiece(transfer, piece, connection);
    if (transfer.nextCut === cuts.length) return new Piece(granted, [end - granted], onDone);
    const segments = [];
    for (let at = granted, cut = transfer.nextCut; at < end && segments.length < maxSegments;) {
      const stop = cut < cuts.length ? Math.min(cuts[cut++], end) : end;
      if (stop > at) segments.push(stop - at);
      at = Math.max(at, stop);
    }
    return new Piece(granted, segments, onDone);
  }

  #writeGrant(
    transfer: IncomingTransfer,
    connection: number,
    segments: readonly number[],
    length: number,
  ): void {
    this.#writer.writeGrant(transfer.number, transfer.granted, connection, segments);
    this.#routeOf(transfer).bytes += length;
    if ((transfer.granted += length) === transfer.size) this.#dequeue(transfer);
  }

  /** Moves a transfer to the stream, where the bytes that have not arrived are granted again. */
  #moveToStream(transfer: IncomingTransfer): true {
    this.#dequeue(transfer);
    transfer.isInStream = true;
    transfer.granted = transfer.arrived;
    this.#enqueue(transfer);
    return true;
  }

  #onPiece(transfer: IncomingTransfer, piece: Piece, connection: BulkConnection): void {
    this.#byBulk.bytes -= piece.length;
    this.#segments -= piece.segments.length;
    const isWanted = !transfer.isOver && !transfer.isInStream;
    if (isWanted && (!piece.isWhole || piece.offset !== transfer.arrived)) {
      this.#moveToStream(transfer);
    } else if (isWanted) {
      try {
        connection.copy(piece, this.#memoryOf(transfer), true);
        this.#onArrived(transfer, piece.length);
      } catch (error) {
        this.decline(transfer, error as Error);
      }
    }
    if (piece.isDirect) this.#dropHold(transfer);
  }

  /**
   * Allocating the whole Buffer is cheap, because the system supplies its pages only as they are
   * filled.
   */
  #memoryOf(transfer: IncomingTransfer): Memory {
    if (transfer.memory !== undefined) return transfer.memory;
    const bytes = Buffer.allocUnsafeSlow(transfer.size);
    const whole = { bytes, slice: undefined, start: 0, end: bytes.length };
    return (transfer.memory = new Memory([whole], false));
  }

  #onArrived(transfer: IncomingTransfer, length: number): void {
    this.moved += length;
    if ((transfer.arrived += length) < transfer.size) return;
    if (!transfer.isInStream) this.#writer.write(Frame.Taken, transfer.number);
    this.#end(transfer, true);
  }

  #end(transfer: IncomingTransfer, isWhole: boolean, error?: Error): void {
    const { memory } = transfer;
    const { connection } = this.#bulk;
    this.#transfers.remove(transfer);
    this.#dequeue(transfer);
    if (transfer.isInStream) this.#byStream.bytes -= transfer.granted - transfer.arrived;
    transfer.isOver = true;
    transfer.memory = undefined;
    if (transfer.holds++ > 0 && (!isWhole || transfer.isInStream)) {
      transfer.timer = setTimeout(() => connection?.discard(), TAKE_BACK_MS).unref();
    }
    transfer.listener.onEnd(isWhole ? memory : undefined, error);
    this.#dropHold(transfer);
  }

  #dropHold(transfer: IncomingTransfer): void {
    if (--transfer.holds > 0 || !transfer.isOver) return;
    if (transfer.timer !== undefined) clearTimeout(transfer.timer);
    transfer.listener.onRelease?.();
  }
}
