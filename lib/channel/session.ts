import { RdmaError } from '..';
import { defer, Task } from '../core/defer';
import { type Deliverer, deliverBeforeExit } from '../core/exit';
import { formatHostPort } from '../core/format';
import { queueMicrotask } from '../core/realm';
import { after, Deferred, onAbort, within } from '../core/waiting';
import type { ChannelStats } from './api';
import { Bulk } from './bulk';
import { Caller } from './caller';
import { Decoder, type FrameReader, type Incoming } from './decoder';
import { closedError, lostMessagesError, refusalError } from './errors';
import type { Fields } from './fields';
import { FrameWriter } from './frame-writer';
import { type Greeter, Handshake, type HandshakeOwner } from './handshake';
import { Inbox } from './inbox';
import { IncomingTransfers } from './incoming-transfers';
import { type Holder, type Limits, Share } from './limits';
import type { Link, LinkReader } from './link';
import type { Mailbox } from './mailbox';
import type { Operation } from './operation';
import { Outbox } from './outbox';
import { OutgoingTransfers } from './outgoing-transfers';
import { type Peer, tooLarge } from './peer';
import { Pings } from './pings';
import { type Handling, Responder } from './responder';
import { StreamWriters } from './stream-flow';
import { Flag, Frame, protocolError, type Refusal } from './wire';

/** How long a refused client has to read the refusal and disconnect. */
const REFUSAL_MS = 2000;

export interface SessionOwner extends Handling, Greeter {
  readonly mailbox: Mailbox;
  readonly limits: Limits;
  readonly stats: ChannelStats;
  /** Called when the handshake has ended, before any request is handled. */
  onReady(session: Session): void;
}

/**
 * One connection of a channel. The session hands each frame to the part that handles it, gives the
 * parts turns to write, and ends the connection.
 */
export class Session implements Peer, FrameReader, LinkReader, HandshakeOwner, Holder, Deliverer {
  readonly link: Link;
  readonly writer: FrameWriter;
  readonly outgoing: OutgoingTransfers;
  readonly incoming: IncomingTransfers;
  readonly streams = new StreamWriters();
  readonly pings: Pings;
  readonly share: Share;
  readonly stats: ChannelStats;
  readonly inbox: Inbox;
  readonly caller = new Caller(this);
  readonly responder: Responder;
  /**
   * Settles when the link and the bulk connection have closed, with the failure if there was one.
   */
  readonly closed: Promise<Error | undefined>;
  /**
   * `peerClosing` resolves when the peer has begun to close, and `peerDone` when the peer has sent
   * its last message.
   */
  readonly peerClosing = new Deferred();
  readonly peerDone = new Deferred();
  maxMessageSize = 0;
  isReady = false;
  isOver = false;
  /** The error to report if the session closed in order but dropped messages. */
  cutOff: Error | undefined;
  /** The next two fields are set if the session has failed while messages were on their way. */
  lostOutgoing = 0;
  hasLostIncoming = false;

  readonly #owner: SessionOwner;
  readonly #decoder = new Decoder(this);
  readonly #handshake: Handshake;
  readonly #bulk: Bulk;
  readonly #outbox = new Outbox(this);
  readonly #greeted = new Deferred();
  readonly #resumption = new Task(() => this.onWritable());
  /**
   * The parts that write to the stream, in the order of their turns. Each returns whether it has
   * more to write.
   */
  readonly #writers: { advance(peer: Peer): boolean }[];
  #turn = 0;
  /**
   * `#closing` says which sides have asked to close. `#done` says which sides have no calls or
   * messages of their own left.
   */
  readonly #closing = { here: false, there: false, isSaid: false };
  readonly #done = { here: false, there: false };
  #failure: Error | undefined;
  #bulkClosed: Promise<void> | undefined;
  /** How many bytes of the writer's backlog have been counted against the limits. */
  #heldBacklog = 0;
  #isWelcome = false;
  #isExiting = false;

  constructor(link: Link, owner: SessionOwner) {
    const writer = (this.writer = new FrameWriter(link, this.#resumption));
    this.link = link;
    this.stats = owner.stats;
    this.#owner = owner;
    this.#handshake = new Handshake(this, owner, link.path !== undefined);
    this.#bulk = new Bulk(link.path, writer, owner.gate === undefined, () => this.resume());
    this.outgoing = new OutgoingTransfers(writer, this.#bulk);
    this.incoming = new IncomingTransfers(writer, this.#bulk);
    this.pings = new Pings(writer);
    this.share = new Share(owner.limits, this);
    this.inbox = new Inbox(this, owner.mailbox);
    this.responder = new Responder(this, owner);
    this.#writers = [this.responder, this.caller, this.#outbox, this.outgoing, this.streams];
    this.closed = link.closed.then(async (cause) => {
      this.destroy(this.#lostError(cause));
      if (isBreakdown(cause)) this.#noteLoss(cause);
      await this.#bulkClosed;
      return this.#failure;
    });
    deliverBeforeExit(this, link.closed);
  }

  /** Whether new requests and messages may begin. */
  get isOpen(): boolean {
    return this.isReady && !this.isOver && !this.#closing.here && !this.#closing.there;
  }

  /** Whether ending the session now would lose any work. */
  get isBusy(): boolean {
    const hasCalls = this.caller.isBusy || this.responder.isBusy;
    const hasMessages = this.#outbox.isBusy || this.#outbox.unconfirmed > 0 || this.#isReceiving;
    return hasCalls || hasMessages || this.writer.backlog > 0;
  }

  get isCalling(): boolean {
    return this.caller.unanswered > 0;
  }

  get progress(): number | undefined {
    const hasTransfers = this.incoming.awaitsPeer || this.responder.unfetchedReplies > 0;
    if (hasTransfers) return this.incoming.moved + this.outgoing.moved;
    return this.writer.isCongested ? this.writer.taken : undefined;
  }

  get #isReceiving(): boolean {
    return this.inbox.isBusy || this.#decoder.isWithinMessage;
  }

  /** Runs the handshake. If the handshake fails, the link is closed before the promise rejects. */
  async start(timeout: number, signal: AbortSignal): Promise<void> {
    const giveUp = (error: Error): unknown => this.isReady || this.destroy(error);
    const cancelTimer = after(timeout, () => giveUp(this.#handshake.timeoutError(timeout)));
    const onStopped = (error: Error): void => {
      if (this.isReady || !this.#owner.gate?.isShared) return void giveUp(error);
      this.#handshake.leave();
      void within(REFUSAL_MS, this.closed).then(() => giveUp(error));
    };
    const unwatch = onAbort(signal, onStopped);
    if (signal.aborted) onStopped(closedError());
    this.#handshake.start();
    this.link.attach(this);
    try {
      await this.#greeted.promise;
    } catch (error) {
      await this.closed;
      throw error;
    } finally {
      cancelTimer();
      unwatch();
    }
  }

  submit(operation: Operation): void {
    const { kind, size } = operation;
    if (size > this.maxMessageSize) operation.fail(tooLarge(kind, size, this.maxMessageSize));
    else if (kind === 'request' || kind === 'stream') this.caller.submit(operation);
    else this.#outbox.submit(operation);
  }

  close(): void {
    if (this.#closing.here || this.isOver) return;
    this.#closing.here = true;
    this.responder.onClosing(closingError());
    this.resume();
  }

  /**
   * Tells the client that it is refused, so that the client does not mistake the disconnection for
   * a crash.
   */
  refuse(refusal: Refusal, error: Error): void {
    if (this.isOver) return;
    this.writer.write(Frame.Refuse, refusal);
    this.writer.flush();
    this.#failure = error;
    this.#stop(error);
    void within(REFUSAL_MS, this.link.close()).then(() => this.link.reset());
  }

  /**
   * Ends the session at once. If no `failure` is given, `closed` reports one only if work is lost.
   */
  destroy(failure?: Error): void {
    if (!this.isOver) {
      const error = failure ?? closedError();
      if (failure !== undefined || this.isBusy) this.#failure = error;
      this.hasLostIncoming = this.#isReceiving;
      this.#stop(error);
      this.lostOutgoing = this.#outbox.unconfirmed;
    }
    void this.link.reset();
  }

  onStalled(milliseconds: number): void {
    const message = `The peer has held memory that other clients wait for, and moved nothing for ${milliseconds} ms.`;
    this.destroy(new RdmaError('ERR_RDMA_TIMEOUT', message));
  }

  noteCutOff(error: Error): void {
    this.cutOff ??= error;
  }

  deliverAtExit(): boolean {
    this.#isExiting = true;
    if (!this.isReady || this.#failure !== undefined) return true;
    if (!this.isOver) this.writer.flush();
    const { link } = this;
    if (!link.poll()) return true;
    return !link.isSending && (link.confirmsDelivery || this.#outbox.unconfirmed === 0);
  }

  resume(): void {
    defer(this.#resumption);
  }

  onBytes(bytes: Buffer, start: number, end: number): void {
    this.writer.corked = true;
    try {
      this.#decoder.push(bytes, start, end);
    } catch (error) {
      this.destroy(error as Error);
    }
  }

  /** Does all the work that was waiting for room, and sends its frames together. */
  onWritable(): void {
    const { writer } = this;
    if (this.#isExiting || this.isOver) return;
    writer.corked = true;
    try {
      for (let hasMore = true; hasMore && !this.isOver;) {
        if (writer.isCongested) writer.flush();
        hasMore = this.#isWelcome && !writer.isCongested && this.#advance();
        if (this.isOver) return;
        const wasCongested = writer.isCongested;
        writer.flush();
        hasMore = (this.#outbox.resolve() || hasMore || wasCongested) && !writer.isCongested;
      }
    } catch (error) {
      this.destroy(error as Error);
    }
    if (this.isOver) return;
    writer.corked = false;
    this.#holdBacklog(writer.backlog);
    if (this.#done.here && this.#done.there && writer.backlog === 0) {
      this.#stop(closedError());
      void this.link.close();
    }
  }

  onAgreed(maxMessageSize: number, peer: Fields): void {
    this.maxMessageSize = maxMessageSize;
    this.caller.maxRequests = peer.maxRequests ?? 1;
    if (this.link.path !== undefined) this.#bulk.maxSegments = peer.maxSegments ?? 0;
    if (peer.clock !== undefined) this.pings.setClock(peer.clock);
    this.isReady = true;
    this.share.open();
    this.#greeted.resolve();
    this.#owner.onReady(this);
    // The Welcome waits for one microtask, because an async onChannel that throws before its first
    // await is noticed only then.
    queueMicrotask(() => {
      this.#isWelcome = true;
      this.writer.corked = true;
      if (this.#owner.gate !== undefined && !this.isOver) this.writer.write(Frame.Welcome);
      this.onWritable();
    });
  }

  onFrame(frame: Incoming): void {
    const { type, id, length } = frame;
    if (type >= Frame.FirstOptional || (this.#isExiting && type !== Frame.MessageCredit)) return;
    if (!this.isReady) return this.#handshake.onFrame(frame);
    switch (type) {
      case Frame.Request:
      case Frame.Open:
        return this.responder.onRequest(this.#checkNew(frame));
      case Frame.Reply:
        return this.caller.onReply(this.#checkSize(frame));
      case Frame.Error:
        return this.caller.onError(frame);
      case Frame.Cancel:
        return this.responder.onCancel(id);
      case Frame.RequestCredit:
        return this.caller.onCredit(length);
      case Frame.Message:
        return this.inbox.onMessage(this.#checkNew(frame));
      case Frame.MessageCredit:
        return this.#outbox.onCredit(id, length);
      case Frame.Cutoff:
        return this.#outbox.onCutoff(id);
      case Frame.Chunk:
      case Frame.End:
      case Frame.ChunkCredit:
        return (frame.flags & Flag.FromHandler ? this.caller : this.responder)
          .flowOf(id)
          ?.onFrame(frame);
      case Frame.Grant:
        return this.outgoing.onGrant(frame);
      case Frame.Data:
        return this.incoming.onData(frame);
      case Frame.Taken:
        return this.outgoing.onTaken(id);
      case Frame.Withdraw:
        return this.incoming.onWithdraw(id);
      case Frame.Decline:
        return this.outgoing.onDecline(id);
      case Frame.Ping:
        return this.pings.onPing(id);
      case Frame.Pong:
        return this.pings.onPong(frame);
      case Frame.BulkAsk:
      case Frame.BulkOffer:
      case Frame.BulkReady:
      case Frame.BulkLeave:
        return this.#bulk.onFrame(frame);
      case Frame.Close:
        this.#onPeerClosing();
        return this.#outbox.onPeerClosing();
      case Frame.Done:
        this.#done.there = true;
        this.#onPeerClosing();
        return this.peerDone.resolve();
      case Frame.Refuse:
        if (this.#owner.gate === undefined) throw refusalError(id);
    }
    throw protocolError(`it may not send a frame of type ${type} here`);
  }

  #checkSize(frame: Incoming): Incoming {
    const isEmptyTransfer = frame.length === 0 && !frame.hasPayload && frame.type !== Frame.Open;
    if (isEmptyTransfer) throw protocolError('it announced a transfer of no bytes');
    if (frame.length <= this.maxMessageSize) return frame;
    throw protocolError(
      `it sent ${frame.length} bytes, and maxMessageSize is ${this.maxMessageSize}`,
    );
  }

  #checkNew(frame: Incoming): Incoming {
    if (this.#done.there) throw protocolError('it went on after its end');
    return this.#checkSize(frame);
  }

  #onPeerClosing(): void {
    this.#closing.there = true;
    this.responder.onClosing(closingError());
    this.peerClosing.resolve();
  }

  /**
   * Gives each part a turn to write, after the small frames that unblock the peer. Returns whether
   * there is more to write.
   */
  #advance(): boolean {
    const { responder, writer } = this;
    const closing = this.#closing;
    this.pings.answer();
    if (closing.here && !closing.isSaid) writer.write(Frame.Close);
    closing.isSaid = closing.here;
    responder.large.advance();
    this.inbox.advance(closing.here);
    if (!responder.large.hasUnfetched && !this.inbox.hasUnfetched) this.share.stopFetching();
    this.incoming.grant();
    this.outgoing.post();
    responder.giveCredit();
    let hasMore = false;
    for (let left = this.#writers.length; left > 0 && !writer.isCongested; left--) {
      if (this.#writers[this.#turn].advance(this)) hasMore = true;
      if (this.isOver) return false; // A handler has destroyed the channel.
      this.#turn = (this.#turn + 1) % this.#writers.length;
    }
    if (!writer.isCongested) {
      responder.giveCredit();
      this.inbox.giveCredit();
    }
    const isDone = (closing.isSaid || closing.there) && !this.#done.here;
    if (isDone && !this.caller.isBusy && !this.#outbox.isBusy) {
      this.#done.here = true;
      writer.write(Frame.Done);
    }
    return hasMore;
  }

  #holdBacklog(bytes: number): void {
    if (bytes !== this.#heldBacklog) this.share.hold(bytes - this.#heldBacklog);
    this.#heldBacklog = bytes;
  }

  #stop(error: Error): void {
    if (this.isOver) return;
    this.isOver = this.writer.corked = true;
    if (!this.isReady) {
      this.#greeted.reject(error);
      this.#handshake.stop(error);
    }
    this.writer.stop();
    this.caller.stop(error);
    this.#outbox.stop(error);
    this.inbox.stop();
    this.responder.stop(error);
    this.outgoing.stop();
    this.incoming.stop();
    this.#holdBacklog(0);
    this.share.close();
    this.#bulkClosed = this.#bulk.close();
  }

  #noteLoss(cause: Error | undefined): void {
    this.lostOutgoing = this.#outbox.unconfirmed;
    if (this.lostOutgoing > 0) this.#failure ??= lostMessagesError(this.lostOutgoing, cause);
  }

  #lostError(cause: Error | undefined): Error {
    if (cause instanceof RdmaError && cause.code === 'ERR_RDMA_PROTOCOL') return cause;
    const { address, port } = this.link.remote;
    const why = cause?.message ?? 'The peer went away without closing it.';
    const count = this.#outbox.unconfirmed;
    const loss =
      count === 0 ? '' : ` Of the messages that send() accepted, the last ${count} may be lost.`;
    const message = `The channel to ${formatHostPort(address, port)} has ended. ${why}${loss}`;
    return new RdmaError('ERR_RDMA_DISCONNECTED', message, {
      cause,
      lostMessages: count || undefined,
    });
  }
}

function closingError(): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', 'The channel is closing.');
}

/**
 * Whether the link ended for another reason than the peer's leaving, which is expected once both
 * sides have sent Done.
 */
function isBreakdown(cause: NodeJS.ErrnoException | undefined): boolean {
  const peerLeft = ['ERR_RDMA_DISCONNECTED', 'ECONNRESET', 'EPIPE'];
  return cause !== undefined && !peerLeft.includes(cause.code!);
}
