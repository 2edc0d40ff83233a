import { ignore, RdmaError } from '../core/errors';
import { plural } from '../core/format';
import { native } from '../core/native';
import { Deferred, within } from '../core/waiting';
import { flushedError } from './completion';
import type { QueuePair } from './queue-pair';

/** The connection that a queue pair serves, and takes down with it. */
export interface Link {
  /** The queue pair has begun to close. */
  onClosing(): void;
  onFlushed(): void;
  /** A packet arrived before the handshake had ended. */
  onEarlyPacket(): void;
  disconnect(): Promise<void>;
  /** Runs before the queue pair is destroyed, which on iWARP would otherwise wait for it. */
  release(): Promise<void>;
}

export function queuePairFailed(message: string): RdmaError {
  const hint = "The peer's own error may say more. Connect again to go on.";
  return new RdmaError('ERR_RDMA_QP_FAILED', message, { hint });
}

/** Stops a queue pair and settles its work, without relying on the device to flush all of it. */
export class Shutdown {
  readonly #qp: QueuePair;
  readonly #halted = new Deferred();
  /** Whether the device flushed before this side had asked it to. */
  #flushedFirst = false;
  #stopping = false;
  #hasHalted = false;

  constructor(qp: QueuePair) {
    this.#qp = qp;
  }

  /** Settles when no work is left, which can be well before the queue pair has closed. */
  get halted(): Promise<void> {
    return this.#halted.promise;
  }

  /** Nothing more goes to the device. */
  stopPosting(): void {
    this.#qp.receives.accepting = false;
    this.#qp.sends.setState(false, false);
  }

  onFlushed(): void {
    if (this.#stopping || this.#flushedFirst) return;
    this.#flushedFirst = true;
    this.stopPosting();
    if (this.#qp.link !== undefined) this.#qp.link.onFlushed();
    else this.#qp.destroy();
  }

  drainCompletions(): void {
    const { sendCq, recvCq } = this.#qp;
    sendCq.drain();
    if (recvCq !== sendCq) recvCq.drain();
  }

  /** All that comes before destroying it. */
  async run(timeout: number): Promise<void> {
    const qp = this.#qp;
    const { sends, receives } = qp;
    const drains = sends.isReady && sends.size > 0 && !qp.isDestroyed;
    receives.accepting = false;
    sends.setState(false, drains);
    qp.link?.onClosing();
    if (drains && !qp.isDestroyed && sends.size > 0) await this.#drainSends(timeout);
    this.stopPosting();
    await qp.callsFinished;

    if (qp.handle !== 0) {
      this.#stopping = true;
      await qp.link?.disconnect();
      // Also where that fails, destroying the queue pair stops the device.
      await qp.modifyNatively({ state: native().qpState.error }).catch(ignore);
      this.drainCompletions();
      qp.pd.context.readEvents();
      await Promise.all([...qp.lenders].map((window) => window.takeBack()));
    }
    // Destroying can wait 10 s for a silent iWARP peer. Work that was flushed need not.
    if (sends.deviceIsDone && receives.deviceIsDone && qp.srq === undefined) this.halt();
    await qp.link?.release();
  }

  async #drainSends(timeout: number): Promise<void> {
    const qp = this.#qp;
    const drained = new Deferred();
    qp.sends.onEmpty = drained.resolve;
    const poller = qp.sendCq.manual ? setInterval(() => qp.poll(), 1) : undefined;
    const inTime = await within(timeout, drained.promise);
    clearInterval(poller);
    if (inTime || qp.peerGone !== undefined) return;
    this.drainCompletions();
    if (qp.sends.size === 0) return;
    const message = `${plural(qp.sends.size, 'operation')} had not completed ${timeout} ms after close().`;
    const hint = 'The peer is slow, gone, or has posted no receives. close() takes a timeout.';
    qp.noteFailure(new RdmaError('ERR_RDMA_TIMEOUT', message, { hint }));
  }

  /** Fails the work that is left. The device must be done with all of it. */
  halt(): void {
    if (this.#hasHalted) return;
    this.#hasHalted = true;
    const qp = this.#qp;
    if (this.#flushedFirst && qp.peerGone === undefined) {
      qp.noteFailure(
        queuePairFailed(
          'The queue pair entered its error state, most likely because the peer made an invalid access.',
        ),
      );
    }
    if (qp.sends.describeOldest() !== undefined) qp.noteFailure(qp.peerGone);
    const closed = qp.closedError();
    const stale = closed.code === 'ERR_RDMA_STALE_CONTEXT';
    const error = stale ? closed : flushedError(qp.failure ?? qp.peerGone ?? closed);
    qp.sends.failAll(error);
    qp.receives.failAll(error);
    qp.mailbox.end(qp.failure);
    qp.releaseBelongings();
    this.#halted.resolve();
  }
}
