/** The sending end of large messages: it answers each grant with a piece. */
import { type MemoryRegion, RemoteRegion } from '..';
import type { FrameWriter } from './frame-writer';
import type { OneSided } from './link';
import { detachedError, type Memory } from './memory';
import { isWorthRegistering, registerAgain, Staging } from './pinning';
import { Frame, MAX_GRANTS, MAX_PIECE_BYTES, protocolError } from './wire';

/** So many are registered as they are announced, to be ready. The rest wait for their first grant. */
const MAX_REGISTERED_AHEAD = 4;

export interface OutgoingListener {
  /** The last piece has gone, or the transfer has ended without. `error` is the source's own. */
  onEnd(isComplete: boolean, error?: Error): void;
  /** Follows `onEnd`, when no device can touch the source. */
  onRelease(): void;
}

/** `size` is what the source had when it was given. */
export interface Message {
  readonly source: Memory;
  readonly size: number;
}

export class OutgoingTransfer {
  readonly source: Memory;
  readonly size: number;
  granted = 0;
  isOver = false;
  /** The writes that read the source itself, and a registration that is under way. */
  holds = 0;
  registration: 'none' | 'wanted' | 'pending' | 'done';
  region: MemoryRegion | undefined;

  constructor(
    readonly number: number,
    { source, size }: Message,
    readonly listener: OutgoingListener,
  ) {
    this.source = source;
    this.size = size;
    this.registration = source.slice && isWorthRegistering(this.size) ? 'wanted' : 'none';
  }
}

interface Grant {
  /** Undefined if it had ended when the grant came. */
  transfer: OutgoingTransfer | undefined;
  offset: number;
  length: number;
  /** Undefined where the piece is to go through the stream. */
  remote: RemoteRegion | undefined;
}

export class OutgoingTransfers {
  readonly #writer: FrameWriter;
  readonly #oneSided: OneSided | undefined;
  readonly #staging: Staging | undefined;
  readonly #resume: () => void;
  readonly #transfers = new Map<number, OutgoingTransfer>();
  readonly #grants: Grant[] = [];
  #announced = 0;
  #writes = 0;

  /** `resume` must lead to a call of `serve`. */
  constructor(writer: FrameWriter, oneSided: OneSided | undefined, resume: () => void) {
    this.#writer = writer;
    this.#oneSided = oneSided;
    this.#staging = oneSided && new Staging(oneSided.pd, {});
    this.#resume = resume;
  }

  /** Writes the frame that announces it. */
  announce(
    type: Frame,
    id: number,
    message: Message,
    listener: OutgoingListener,
  ): OutgoingTransfer {
    const transfer = new OutgoingTransfer(this.#announced++ >>> 0, message, listener);
    this.#transfers.set(transfer.number, transfer);
    this.#writer.write(type, id, transfer.size);
    if (this.#transfers.size <= MAX_REGISTERED_AHEAD) this.#register(transfer);
    return transfer;
  }

  withdraw(transfer: OutgoingTransfer, error?: Error): void {
    if (transfer.isOver) return;
    this.#writer.write(Frame.Withdraw, transfer.number, 0);
    this.#end(transfer, false, error);
  }

  onGrant(number: number, length: number, payload: Buffer): void {
    const transfer = this.#find(number);
    const left = transfer === undefined ? Infinity : transfer.size - transfer.granted;
    if (length === 0 || length > Math.min(left, MAX_PIECE_BYTES)) {
      throw protocolError(`it granted ${length} bytes of transfer ${number}`);
    }
    if (this.#grants.length === MAX_GRANTS) throw protocolError('it made too many grants');
    const remote = this.#remoteIn(payload, length);
    this.#grants.push({ transfer, offset: transfer?.granted ?? 0, length, remote });
    if (transfer !== undefined) transfer.granted += length;
  }

  onRefuse(number: number): void {
    const transfer = this.#find(number);
    if (transfer !== undefined) this.#end(transfer, false);
  }

  /** Answers the grants, in order, as far as it can now. */
  serve(): void {
    while (this.#grants.length > 0 && !this.#writer.isCongested) {
      const grant = this.#grants[0];
      const { transfer, remote } = grant;
      if (transfer !== undefined && transfer.source.bytes.length !== transfer.size) {
        this.withdraw(transfer, detachedError());
      }
      let buffer;
      if (transfer?.isOver === false && remote !== undefined) {
        this.#register(transfer);
        if (transfer.registration === 'pending' || this.#writes === MAX_GRANTS) return;
        buffer = transfer.region ? undefined : this.#staging!.take(grant.length);
        // The write in flight may give a buffer back, which is quicker than the stream.
        if (!transfer.region && !buffer && this.#writes > 0) return;
      }
      this.#grants.shift();
      if (transfer?.isOver === false) this.#sendPiece(transfer, grant, buffer);
      else this.#writer.write(Frame.Skipped, 0, 0);
    }
  }

  /** The link has ended. */
  stop(): void {
    this.#grants.length = 0;
    for (const transfer of this.#transfers.values()) this.#end(transfer, false);
  }

  /** Undefined for one that has ended. */
  #find(number: number): OutgoingTransfer | undefined {
    if (number >= this.#announced) throw protocolError(`there is no transfer ${number}`);
    return this.#transfers.get(number);
  }

  #remoteIn(payload: Buffer, length: number): RemoteRegion | undefined {
    if (payload.every((byte) => byte === 0)) return undefined;
    try {
      const remote = RemoteRegion.fromBytes(payload);
      if (remote.length === length && this.#oneSided !== undefined) return remote;
    } catch {
      // It is reported below.
    }
    throw protocolError('a grant names memory that cannot take its piece');
  }

  #register(transfer: OutgoingTransfer): void {
    if (transfer.registration !== 'wanted' || this.#oneSided === undefined) return;
    transfer.registration = 'pending';
    transfer.holds++;
    const { pd } = this.#oneSided;
    void registerAgain(pd, transfer.source.slice!, { localWrite: false }).then((region) => {
      transfer.region = region;
      transfer.registration = 'done';
      this.#dropHold(transfer);
      this.#resume();
    });
  }

  #sendPiece(
    transfer: OutgoingTransfer,
    { offset, length, remote }: Grant,
    buffer?: MemoryRegion,
  ): void {
    const piece = transfer.source.bytes.subarray(offset, offset + length);
    if (remote !== undefined && transfer.region !== undefined) {
      this.#write(transfer.region, offset, remote, () => this.#dropHold(transfer));
      transfer.holds++;
    } else if (buffer !== undefined) {
      buffer.buffer.set(piece);
      this.#write(buffer, 0, remote!, () => this.#staging!.giveBack(buffer));
    } else {
      this.#writer.write(Frame.Data, 0, length, piece);
    }
    if (offset + length === transfer.size) this.#end(transfer, true);
  }

  #write(local: MemoryRegion, offset: number, remote: RemoteRegion, done: () => void): void {
    this.#oneSided!.write(local, offset, remote, () => {
      this.#writes--;
      done();
      this.#resume();
    });
    this.#writes++;
    this.#writer.write(Frame.Written, 0, remote.length);
  }

  #end(transfer: OutgoingTransfer, isComplete: boolean, error?: Error): void {
    this.#transfers.delete(transfer.number);
    transfer.isOver = true;
    transfer.holds++;
    transfer.listener.onEnd(isComplete, error);
    this.#dropHold(transfer);
  }

  #dropHold(transfer: OutgoingTransfer): void {
    if (--transfer.holds > 0 || !transfer.isOver) return;
    // No peer can reach that region, so the source is free before it has closed.
    void transfer.region?.close();
    transfer.listener.onRelease();
  }
}
