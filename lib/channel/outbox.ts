import { RdmaError } from '..';
import { LinkedList } from '../core/linked-list';
import type { Operation, OperationOwner } from './operation';
import type { Peer } from './peer';
import { costOf, Frame, MAX_INLINE_BYTES, MESSAGE_WINDOW, protocolError } from './wire';

/** This side's one-way messages, which go in order as the peer's reader gives credit. */
export class Outbox implements OperationOwner {
  hasSent = false;

  readonly #peer: Peer;
  readonly #waiting = new LinkedList<Operation>();
  readonly #announced = new Set<Operation>();
  #credit = 0;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  get isBusy(): boolean {
    return this.#waiting.length > 0 || this.#announced.size > 0;
  }

  submit(message: Operation): void {
    message.owner = this;
    if (this.#waiting.length === 0 && this.#mayBegin(message)) this.#begin(message);
    else message.waitIn(this.#waiting);
  }

  advance(): void {
    for (let message; (message = this.#waiting.first) !== undefined && this.#mayBegin(message);) {
      message.stopWaiting();
      this.#begin(message);
    }
  }

  abandon(message: Operation): void {
    if (message.outgoing !== undefined) this.#peer.outgoing.withdraw(message.outgoing);
    this.#peer.resume();
  }

  onCredit(credit: number): void {
    this.#credit += credit;
    if (this.#credit > MESSAGE_WINDOW) throw protocolError('it gave more credit than the window');
  }

  /** Those that wait could wait for good, since the peer may have stopped reading. */
  onPeerClosing(): void {
    this.advance();
    for (const message of this.#waiting.toArray()) message.flush(notTaken());
  }

  stop(error: Error): void {
    for (const message of [...this.#announced, ...this.#waiting.toArray()]) message.flush(error);
  }

  #mayBegin(message: Operation): boolean {
    return costOf(message.size) <= this.#credit && !this.#peer.writer.isCongested;
  }

  #begin(message: Operation): void {
    const { writer, outgoing } = this.#peer;
    const { size } = message;
    this.#credit -= costOf(size);
    if (size <= MAX_INLINE_BYTES) {
      writer.write(Frame.Message, 0, size, message.source.bytes);
      return this.#onSent(message);
    }
    this.#announced.add(message);
    message.addHold();
    message.outgoing = outgoing.announce(Frame.Message, 0, message, {
      onEnd: (isComplete, error) => {
        this.#announced.delete(message);
        if (isComplete) this.#onSent(message);
        else if (error !== undefined) message.fail(error);
        else if (!message.isOver) message.flush(notTaken());
      },
      onRelease: () => message.dropHold(),
    });
  }

  #onSent(message: Operation): void {
    this.hasSent = true;
    this.#peer.stats.messagesSent++;
    this.#peer.stats.bytesSent += message.size;
    message.succeed();
  }
}

function notTaken(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_CLOSED',
    'The peer closed the channel before it took this message.',
  );
}
