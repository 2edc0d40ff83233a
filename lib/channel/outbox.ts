import { RdmaError } from '..';
import { LinkedList } from '../core/linked-list';
import { lostMessagesError } from './errors';
import { Memory } from './memory';
import type { Operation, OperationOwner } from './operation';
import { OutgoingTransfers } from './outgoing-transfers';
import type { Peer } from './peer';
import { addCredit, costOf, Frame, protocolError } from './wire';

/**
 * Sends this side's one-way messages in order, as the peer's reader gives credit. `send()` resolves
 * once its message, and every message before it, needs nothing more from the peer's program. That
 * is what lets an exit deliver those messages.
 */
export class Outbox implements OperationOwner {
  readonly #peer: Peer;
  readonly #waiting = new LinkedList<Operation>();
  /** The messages that have begun and not resolved, and the flushes that wait for them. */
  readonly #begun = new LinkedList<Operation>();
  readonly #flushes = new LinkedList<Operation>();
  #credit = 0;
  /**
   * Messages are numbered from 0. The next three fields count the messages that have begun,
   * resolved, and been confirmed.
   */
  #nextNumber = 0;
  #resolved = 0;
  #confirmed = 0;
  /** The numbers of the unconfirmed messages that were withdrawn. */
  #withdrawn: number[] = [];
  /** Where in the stream the latest message ends. */
  #lastEnd = 0;

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  get isBusy(): boolean {
    return this.#waiting.length + this.#begun.length + this.#flushes.length > 0;
  }

  /** How many messages have resolved that the peer has not confirmed. */
  get unconfirmed(): number {
    return this.#resolvedFrom(this.#confirmed);
  }

  submit(message: Operation): void {
    message.owner = this;
    if (this.#waiting.length > 0 || !this.#begin(message)) message.waitIn(this.#waiting);
  }

  advance(): boolean {
    for (let message; (message = this.#waiting.first) !== undefined && this.#begin(message););
    return false;
  }

  /** Resolves the messages that end at or before `position` in the stream. Returns whether any did. */
  resolve(position?: number): boolean {
    const { length } = this.#begun;
    if (length === 0) return false;
    position ??= this.#peer.writer.assured;
    for (let first; (first = this.#begun.first) !== undefined && first.end <= position;) {
      if (first.kind === 'flush') this.#ping(first);
      else this.#accept(first);
    }
    return this.#begun.length < length;
  }

  /**
   * A message that rejects must not be delivered, so a message that can no longer be recalled
   * resolves instead.
   */
  abort(message: Operation, error: Error): void {
    const { outgoing } = this.#peer;
    if (message.outgoing?.isPastRecall) outgoing.letGo(message.outgoing);
    if (message.kind === 'message' && message.end < Infinity) return this.#accept(message);
    message.fail(error);
    if (message.outgoing !== undefined) outgoing.withdraw(message.outgoing);
    this.#peer.resume();
  }

  /**
   * Takes new credit, and the news that the peer's reader has taken the messages before number
   * `taken`, modulo 2³².
   */
  onCredit(taken: number, credit: number): void {
    this.#credit = addCredit(this.#credit, credit);
    this.#confirm(this.#unwrap(taken));
  }

  /** Gives up the messages from number `first` on, modulo 2³², which the peer will not take. */
  onCutoff(first: number): void {
    const number = this.#unwrap(first);
    const isLate = ({ id, kind }: Operation): boolean => kind === 'flush' || id >= number;
    const lost = this.#resolvedFrom(number);
    // Those messages resolved because an earlier message was withdrawn while the Cutoff was on its
    // way.
    if (lost > 0) this.#peer.noteCutOff(lostMessagesError(lost, undefined));
    this.#giveUp([...this.#begun.toArray().filter(isLate), ...this.#waiting.toArray()]);
  }

  /**
   * Gives up the messages that have no credit. They could wait for ever, because the peer may have
   * stopped reading.
   */
  onPeerClosing(): void {
    this.advance();
    this.#giveUp(this.#waiting.toArray());
  }

  stop(error: Error): void {
    // Messages that the link has taken may still arrive, so they resolve. A message that rejects
    // must never arrive.
    for (const each of this.#begun.toArray()) {
      if (each.outgoing?.isPastRecall && each.end === Infinity) each.end = 0;
    }
    this.resolve(this.#peer.writer.taken);
    for (const list of [this.#begun, this.#waiting, this.#flushes]) {
      for (const each of list.toArray()) each.flush(error);
    }
  }

  /** Starts a message or a flush. Returns false if that operation must wait. */
  #begin(message: Operation): boolean {
    const { writer, outgoing } = this.#peer;
    const { size, source } = message;
    const isLarge = source instanceof Memory;
    const fields = isLarge ? OutgoingTransfers.fieldsFor(source) : undefined;
    const cost = message.kind === 'flush' ? 0 : costOf(isLarge ? (fields?.length ?? 0) : size);
    if (cost > this.#credit || writer.isCongested) return false;
    if (message.canAbort && !isLarge && cost > 0) {
      // A written message cannot be recalled. So a message that can be aborted is not written while
      // it would queue behind others.
      if (this.#begun.length > 0 || this.#lastEnd > writer.assured) return false;
    }
    this.#credit -= cost;
    message.stopWaiting();
    message.joinQueue(this.#begun);
    if (message.kind === 'flush') {
      message.end = -Infinity;
      return (this.resolve(), true);
    }
    message.id = this.#nextNumber++;
    if (!isLarge) {
      writer.write(Frame.Message, 0, 0, undefined, source);
      return (this.#onWhole(message), true);
    }
    message.addHold();
    message.outgoing = outgoing.announce(Frame.Message, 0, fields, source, {
      onEnd: (isComplete, error) => {
        if (isComplete) return this.#onWhole(message);
        this.#withdrawn.push(message.id);
        if (error !== undefined) message.fail(error);
        else if (!message.isOver) this.#giveUp([message]);
      },
      onRelease: () => message.dropHold(),
    });
    return true;
  }

  /** Called when the message's last frame has been written. */
  #onWhole(message: Operation): void {
    const { writer, stats } = this.#peer;
    this.#lastEnd = message.end = writer.written;
    stats.messagesSent++;
    stats.bytesSent += message.size;
    this.resolve();
  }

  #accept(message: Operation): void {
    this.#resolved = Math.max(this.#resolved, message.id + 1);
    message.succeed();
  }

  #ping(flush: Operation): void {
    const count = this.#resolved;
    flush.stopWaiting();
    flush.joinQueue(this.#flushes);
    this.#peer.pings.send(() => {
      this.#confirm(count);
      flush.succeed();
    });
  }

  #confirm(count: number): void {
    if (count <= this.#confirmed) return;
    this.#confirmed = count;
    if (this.#withdrawn.length > 0)
      this.#withdrawn = this.#withdrawn.filter((each) => each >= count);
  }

  #resolvedFrom(first: number): number {
    const withdrawn = this.#withdrawn.filter((each) => each >= first && each < this.#resolved);
    return Math.max(this.#resolved - first - withdrawn.length, 0);
  }

  #unwrap(word: number): number {
    const number = this.#nextNumber - ((this.#nextNumber - word) >>> 0);
    if (number < 0) throw protocolError('it named a message that was never sent');
    return number;
  }

  #giveUp(messages: Operation[]): void {
    if (messages.length === 0) return;
    const text = 'The peer closed the channel before it took this message.';
    const error = new RdmaError('ERR_RDMA_CLOSED', text);
    this.#peer.noteCutOff(error);
    for (const message of messages) message.flush(error);
    for (const { outgoing } of messages) if (outgoing) this.#peer.outgoing.withdraw(outgoing);
    this.#peer.resume();
  }
}
