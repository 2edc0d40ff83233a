import { RdmaError } from '..';
import { LinkedList } from '../core/linked-list';
import type { Operation, OperationOwner } from './operation';
import type { Peer } from './peer';
import { costOf, Frame, MAX_INLINE_BYTES, MESSAGE_WINDOW, protocolError } from './wire';

/**
 * This side's one-way messages, which go in order as the peer's reader gives credit. A message is
 * confirmed, and its `send()` resolves, once it and all before it need nothing more from the peer's
 * program. So an exit can deliver them.
 */
export class Outbox implements OperationOwner {
  /** Whether the peer has yet to give back the credit of a message that has gone. */
  awaitsCredit = false;

  readonly #peer: Peer;
  readonly #waiting = new LinkedList<Operation>();
  readonly #unconfirmed = new LinkedList<Operation>();
  #credit = 0;
  /** Where in the stream the latest message ends. */
  #lastEnd = 0;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  get isBusy(): boolean {
    return this.#waiting.length > 0 || this.#unconfirmed.length > 0;
  }

  submit(message: Operation): void {
    message.owner = this;
    if (this.#waiting.length === 0 && this.#mayBegin(message)) this.#begin(message);
    else message.waitIn(this.#waiting);
  }

  advance(): void {
    this.confirm();
    for (let message; (message = this.#waiting.first) !== undefined && this.#mayBegin(message);) {
      message.stopWaiting();
      this.#begin(message);
    }
  }

  /** Resolves the messages that end at or before `position` in the stream. Returns whether any did. */
  confirm(position?: number): boolean {
    const { length } = this.#unconfirmed;
    if (length === 0) return false;
    position ??= this.#peer.writer.assured;
    for (let first; (first = this.#unconfirmed.first) !== undefined && first.end <= position;) {
      first.succeed();
    }
    return this.#unconfirmed.length < length;
  }

  abandon(message: Operation): void {
    if (message.outgoing !== undefined) this.#peer.outgoing.withdraw(message.outgoing);
    this.#peer.resume();
  }

  onCredit(credit: number): void {
    this.#credit += credit;
    if (this.#credit > MESSAGE_WINDOW) throw protocolError('it gave more credit than the window');
    if (this.#credit === MESSAGE_WINDOW) this.awaitsCredit = false;
  }

  /** Those that wait could wait for good, since the peer may have stopped reading. */
  onPeerClosing(): void {
    this.advance();
    this.#giveUp(this.#waiting.toArray());
  }

  stop(error: Error): void {
    // What the link has taken may arrive, and a message that rejects must not.
    this.confirm(this.#peer.writer.taken);
    const left = [...this.#unconfirmed.toArray(), ...this.#waiting.toArray()];
    for (const message of left) message.flush(error);
  }

  #mayBegin(message: Operation): boolean {
    const { writer } = this.#peer;
    if (costOf(message.size) > this.#credit || writer.isCongested) return false;
    if (!message.canAbort || message.size > MAX_INLINE_BYTES) return true;
    // Once it is in the stream it cannot be recalled, so it does not queue there behind others.
    return this.#unconfirmed.length === 0 && this.#lastEnd <= writer.assured;
  }

  #begin(message: Operation): void {
    const { writer, outgoing } = this.#peer;
    const { size } = message;
    this.#credit -= costOf(size);
    message.joinQueue(this.#unconfirmed);
    if (size <= MAX_INLINE_BYTES) {
      writer.write(Frame.Message, 0, size, message.source.bytes);
      return this.#onWhole(message);
    }
    message.addHold();
    message.outgoing = outgoing.announce(Frame.Message, 0, message, {
      onEnd: (isComplete, error) => {
        if (isComplete) this.#onWhole(message);
        else if (error !== undefined) message.fail(error);
        else if (!message.isOver) this.#onRefused(message);
      },
      onRelease: () => message.dropHold(),
    });
  }

  /** Its last frame has been written. */
  #onWhole(message: Operation): void {
    const { writer, stats } = this.#peer;
    this.awaitsCredit = true;
    this.#lastEnd = message.end = writer.written;
    stats.messagesSent++;
    stats.bytesSent += message.size;
    this.confirm();
  }

  /** The peer takes no message after one that it has refused. */
  #onRefused(message: Operation): void {
    const all = this.#unconfirmed.toArray();
    this.#giveUp(all.slice(all.indexOf(message)));
  }

  #giveUp(messages: Operation[]): void {
    if (messages.length === 0) return;
    const text = 'The peer closed the channel before it took this message.';
    const error = new RdmaError('ERR_RDMA_CLOSED', text);
    this.#peer.noteCutOff(error);
    for (const message of messages) {
      message.flush(error);
      this.abandon(message);
    }
  }
}
