/** The receiving end of large messages: it grants room for one piece after another. */
import { type MemoryRegion, type ProtectionDomain, RemoteRegion } from '..';
import { clearTimeout, setTimeout } from '../core/realm';
import { Assembly } from './assembly';
import type { FrameWriter } from './frame-writer';
import type { Memory } from './memory';
import { hasHeadroom, isWorthRegistering, PIECE_BYTES, registerAgain, Staging } from './pinning';
import { Frame, MAX_GRANTS, MAX_PIECE_BYTES, protocolError } from './wire';

/** Transfers up to each size queue apart and take turns, so that none waits for a far larger one. */
const LANE_SIZES = [1 << 20, 32 << 20, Infinity];
/**
 * Taking back memory that the peer is about to write would fail the connection. So a transfer that
 * is given up waits this long for the answers to its grants.
 */
const REVOKE_AFTER_MS = 10_000;
/** Above this size a transfer has the largest pieces, unless pinned memory is scarce. */
const LONG_TRANSFER_BYTES = 8 << 20;
/** A small call can wait behind those, and the other grants are left for shorter transfers. */
const MAX_LARGE_GRANTS = 2;
const THROUGH_STREAM = Buffer.alloc(RemoteRegion.BYTES);

export interface IncomingListener {
  /** Without `message`, it was withdrawn or refused. `error` is a failure on this side. */
  onEnd(message: Buffer | undefined, error?: Error): void;
  /** Follows `onEnd`, when no device can touch the destination. */
  onRelease?(): void;
}

export class IncomingTransfer {
  granted = 0;
  isOver = false;
  /** These two are set when it starts. */
  assembly: Assembly | undefined;
  pieceBytes = PIECE_BYTES;
  /** The caller's own memory, while the peer may write there. */
  region: MemoryRegion | undefined;
  /** The unanswered grants of that region, and a registration that is under way. */
  holds = 0;
  timer: NodeJS.Timeout | undefined;

  constructor(
    readonly number: number,
    readonly size: number,
    readonly listener: IncomingListener,
  ) {}
}

interface Grant {
  transfer: IncomingTransfer;
  length: number;
  /** Where the peer may write it. */
  place: 'destination' | MemoryRegion | undefined;
}

export class IncomingTransfers {
  readonly #writer: FrameWriter;
  readonly #pd: ProtectionDomain | undefined;
  readonly #staging: Staging | undefined;
  readonly #resume: () => void;
  readonly #transfers = new Map<number, IncomingTransfer>();
  /** Those that have started and have more to grant. */
  readonly #lanes = LANE_SIZES.map(() => new Set<IncomingTransfer>());
  readonly #grants: Grant[] = [];
  #announced = 0;
  #ungranted = 0;
  #nextLane = 0;

  /** `resume` must lead to a call of `grant`. */
  constructor(writer: FrameWriter, pd: ProtectionDomain | undefined, resume: () => void) {
    this.#writer = writer;
    this.#pd = pd;
    this.#staging = pd && new Staging(pd, { remoteWrite: true });
    this.#resume = resume;
  }

  /** For a frame that announces one. Nothing moves, and nothing is allocated, until `start`. */
  onAnnounced(size: number, listener: IncomingListener): IncomingTransfer {
    const transfer = new IncomingTransfer(this.#announced++ >>> 0, size, listener);
    this.#transfers.set(transfer.number, transfer);
    return transfer;
  }

  /** `into` must have room for it. */
  start(transfer: IncomingTransfer, into?: Memory): void {
    const { size } = transfer;
    transfer.assembly = new Assembly(size, into);
    const isLong = size > LONG_TRANSFER_BYTES && this.#pd && hasHeadroom(LONG_TRANSFER_BYTES);
    if (isLong) transfer.pieceBytes = MAX_PIECE_BYTES;
    if (!into?.slice || !this.#pd || !isWorthRegistering(size)) return this.#enqueue(transfer);
    transfer.holds++;
    void registerAgain(this.#pd, into.slice.slice(0, size), { remoteWrite: true }).then(
      (region) => {
        transfer.region = region;
        if (!transfer.isOver) this.#enqueue(transfer);
        this.#dropHold(transfer);
        this.#resume();
      },
    );
  }

  refuse(transfer: IncomingTransfer, error?: Error): void {
    if (transfer.isOver) return;
    this.#writer.write(Frame.Refuse, transfer.number, 0);
    this.#end(transfer, undefined, error);
  }

  onWithdraw(number: number): void {
    if (number >= this.#announced) throw protocolError(`there is no transfer ${number}`);
    const transfer = this.#transfers.get(number);
    if (transfer !== undefined) this.#end(transfer, undefined);
  }

  /** For Written, Data and Skipped, which answer the oldest grant. */
  onAnswer(type: Frame, length: number, payload: Buffer | undefined): void {
    const grant = this.#grants.at(0);
    if (grant === undefined) throw protocolError('it answered a grant that was never made');
    const { transfer, place } = grant;
    const isRight =
      type === Frame.Skipped
        ? transfer.isOver
        : length === grant.length && (type === Frame.Data || place !== undefined);
    if (!isRight) throw protocolError(`its answer does not fit a grant of ${grant.length} bytes`);
    this.#grants.shift();
    const buffer = place === 'destination' ? undefined : place;
    if (!transfer.isOver) this.#addPiece(transfer, length, payload ?? buffer?.buffer);
    if (buffer !== undefined) this.#staging!.giveBack(buffer);
    if (place === 'destination') this.#dropHold(transfer);
  }

  /** Makes as many grants as it may. */
  grant(): void {
    if (this.#ungranted === 0) return;
    for (let idleLanes = 0; idleLanes < this.#lanes.length;) {
      if (this.#grants.length === MAX_GRANTS || this.#writer.isCongested) return;
      const [transfer] = this.#lanes[this.#nextLane];
      this.#nextLane = (this.#nextLane + 1) % this.#lanes.length;
      idleLanes = transfer !== undefined && this.#grantPiece(transfer) ? 0 : idleLanes + 1;
    }
  }

  /** The link has ended. */
  stop(): void {
    for (const transfer of this.#transfers.values()) this.#end(transfer, undefined);
    for (const { transfer, place } of this.#grants.splice(0)) {
      if (place === 'destination') this.#dropHold(transfer);
    }
  }

  #laneOf({ size }: IncomingTransfer): Set<IncomingTransfer> {
    return this.#lanes[LANE_SIZES.findIndex((most) => size <= most)];
  }

  #enqueue(transfer: IncomingTransfer): void {
    this.#laneOf(transfer).add(transfer);
    this.#ungranted++;
  }

  #dequeue(transfer: IncomingTransfer): void {
    if (this.#laneOf(transfer).delete(transfer)) this.#ungranted--;
  }

  /** False if it must wait. */
  #grantPiece(transfer: IncomingTransfer): boolean {
    const { region, granted } = transfer;
    const length = Math.min(transfer.size - granted, transfer.pieceBytes);
    const isLarge = (grant: Pick<Grant, 'length'>): boolean => grant.length > PIECE_BYTES;
    if (isLarge({ length }) && this.#grants.filter(isLarge).length === MAX_LARGE_GRANTS)
      return false;
    const buffer = region === undefined ? this.#staging?.take(length) : undefined;
    if (isLarge({ length }) && region === undefined && buffer === undefined) {
      transfer.pieceBytes = PIECE_BYTES;
      return this.#grantPiece(transfer);
    }
    const remote = region?.remote.slice(granted, length) ?? buffer?.remote.slice(0, length);
    if (region !== undefined) {
      transfer.holds++;
      // Nothing shows whether the peer has written it, and a reply must not hold older bytes.
      region.buffer.fill(0, granted, granted + length);
    }
    if ((transfer.granted += length) === transfer.size) this.#dequeue(transfer);
    this.#grants.push({ transfer, length, place: region === undefined ? buffer : 'destination' });
    this.#writer.write(Frame.Grant, transfer.number, length, remote?.toBytes() ?? THROUGH_STREAM);
    return true;
  }

  #addPiece(transfer: IncomingTransfer, length: number, piece: Buffer | undefined): void {
    const assembly = transfer.assembly!;
    try {
      assembly.add(length, piece);
    } catch (error) {
      return this.refuse(transfer, error as Error);
    }
    if (assembly.message !== undefined) this.#end(transfer, assembly.message);
  }

  #end(transfer: IncomingTransfer, message: Buffer | undefined, error?: Error): void {
    this.#transfers.delete(transfer.number);
    this.#dequeue(transfer);
    transfer.isOver = true;
    transfer.assembly = undefined;
    if (transfer.holds++ > 0 && transfer.region !== undefined && message === undefined) {
      transfer.timer = setTimeout(() => this.#release(transfer), REVOKE_AFTER_MS).unref();
    }
    transfer.listener.onEnd(message, error);
    this.#dropHold(transfer);
  }

  #dropHold(transfer: IncomingTransfer): void {
    if (--transfer.holds === 0 && transfer.isOver) this.#release(transfer);
  }

  #release(transfer: IncomingTransfer): void {
    const { region, listener } = transfer;
    clearTimeout(transfer.timer);
    transfer.holds = Infinity; // Late answers must not release it again.
    if (region === undefined) listener.onRelease?.();
    else void region.close().then(() => listener.onRelease?.());
  }
}
