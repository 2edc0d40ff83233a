import { RdmaError } from '..';
import { defer, Task } from '../core/defer';
import { type Deliverer, deliverBeforeExit } from '../core/exit';
import { formatHostPort } from '../core/format';
import { queueMicrotask } from '../core/realm';
import { Deferred } from '../core/waiting';
import type { ChannelStats } from './api';
import { Caller } from './caller';
import { Decoder, type FrameReader } from './decoder';
import { closedError, lostMessagesError, RefusalError } from './errors';
import { FrameWriter } from './frame-writer';
import type { Inbox } from './inbox';
import { IncomingTransfers } from './incoming-transfers';
import type { Link, LinkReader } from './link';
import type { Operation } from './operation';
import { Outbox } from './outbox';
import { OutgoingTransfers } from './outgoing-transfers';
import { type Peer, tooLarge } from './peer';
import { type Handling, Responder } from './responder';
import { Frame, protocolError, VERSION } from './wire';

export interface SessionOwner extends Handling {
  readonly inbox: Inbox;
  readonly stats: ChannelStats;
  readonly maxMessageSize: number;
  /** Decides whether a client that has greeted is served. It never rejects. */
  readonly admit: ((signal: AbortSignal) => Promise<boolean>) | undefined;
  /** The handshake has ended. No request has been handled yet. */
  onReady(session: Session): void;
}

/** One connection of a channel: its handshake, its frames, and its end. */
export class Session implements Peer, FrameReader, LinkReader, Deliverer {
  readonly link: Link;
  readonly writer: FrameWriter;
  readonly outgoing: OutgoingTransfers;
  readonly incoming: IncomingTransfers;
  readonly stats: ChannelStats;
  /** Settles when the link has gone, with the failure, if any. */
  readonly closed: Promise<Error | undefined>;
  maxMessageSize: number;
  isReady = false;
  isOver = false;
  /** Set if it ended in order, but dropped messages. */
  cutOff: Error | undefined;
  /** These two are set if it has failed with messages on their way. */
  hasLostOutgoing = false;
  hasLostIncoming = false;

  readonly #owner: SessionOwner;
  readonly #isClient: boolean;
  readonly #decoder = new Decoder(this);
  readonly #caller = new Caller(this);
  readonly #outbox = new Outbox(this);
  readonly #responder: Responder;
  readonly #greeted = new Deferred();
  /** Who has asked to close, and who has nothing left of its own. */
  readonly #closing = { here: false, there: false };
  readonly #done = { here: false, there: false };
  #failure: Error | undefined;
  readonly #resumption = new Task(() => this.onWritable());
  /** Exists from the client's greeting until `admit` has decided. */
  #admission: AbortController | undefined;
  #mayHandle = false;
  #isExiting = false;

  constructor(link: Link, owner: SessionOwner, isClient: boolean) {
    this.link = link;
    this.writer = new FrameWriter(link, this.#resumption);
    this.outgoing = new OutgoingTransfers(this.writer, link.oneSided, () => this.onWritable());
    this.incoming = new IncomingTransfers(this.writer, link.oneSided?.pd, () => this.onWritable());
    this.stats = owner.stats;
    this.maxMessageSize = owner.maxMessageSize;
    this.#owner = owner;
    this.#isClient = isClient;
    this.#responder = new Responder(this, owner);
    this.closed = link.closed.then((cause) => {
      this.destroy(this.#lostError(cause));
      if (this.#outbox.awaitsCredit && isBreakdown(cause)) this.#loseOutgoing(cause);
      return this.#failure;
    });
    deliverBeforeExit(this, link.closed);
  }

  /** Whether new requests and messages may begin. */
  get isOpen(): boolean {
    return this.isReady && !this.isOver && !this.#closing.here && !this.#closing.there;
  }

  /** Whether ending it now would lose anything. */
  get isBusy(): boolean {
    const hasCalls = this.#caller.isBusy || this.#responder.isBusy;
    const hasMessages = this.#outbox.isBusy || this.#outbox.awaitsCredit || this.#isReceiving;
    return hasCalls || hasMessages || !this.writer.isEmpty;
  }

  get isAwaitingAdmission(): boolean {
    return this.#admission !== undefined;
  }

  get #isReceiving(): boolean {
    return this.isReady && (this.#owner.inbox.isBusy || this.#decoder.isWithinMessage);
  }

  get unanswered(): number {
    return this.#responder.unanswered;
  }

  /** Resolves once the two sides have greeted each other. On iWARP the client must speak first. */
  start(): Promise<void> {
    if (this.#isClient) this.#greet();
    this.link.attach(this);
    return this.#greeted.promise;
  }

  submit(operation: Operation): void {
    const { kind, size } = operation;
    if (size > this.maxMessageSize) operation.fail(tooLarge(kind, size, this.maxMessageSize));
    else if (kind === 'request') this.#caller.submit(operation);
    else this.#outbox.submit(operation);
  }

  close(): void {
    if (this.#closing.here || this.isOver) return;
    this.#closing.here = true;
    this.writer.write(Frame.Close, 0, 0);
    this.resume();
  }

  /** Without `failure`, `closed` has one only if work is lost. */
  destroy(failure?: Error): void {
    if (!this.isOver) {
      const error = failure ?? closedError();
      if (failure !== undefined || this.isBusy) this.#failure = error;
      this.hasLostOutgoing = this.#outbox.awaitsCredit;
      this.hasLostIncoming = this.#isReceiving;
      this.#stop(error);
    }
    void this.link.reset();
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
    return !link.isSending && (link.confirmsDelivery || !this.#outbox.awaitsCredit);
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

  /** Does all that was waiting for room, and sends it together. */
  onWritable(): void {
    const { writer } = this;
    if (this.#isExiting) return;
    writer.corked = true;
    try {
      for (let hasMore = true; hasMore && !this.isOver;) {
        if (this.isReady) this.#advance();
        if (this.isOver) break;
        const wasCongested = writer.isCongested;
        writer.flush();
        hasMore = (this.#outbox.confirm() || wasCongested) && !writer.isCongested;
      }
    } catch (error) {
      this.destroy(error as Error);
    }
    writer.corked = this.isOver;
    if (this.#isFinished && !this.isOver) {
      this.#stop(closedError());
      void this.link.close();
    }
  }

  onFrame(type: Frame, id: number, length: number, payload: Buffer | undefined): void {
    if (this.#isExiting && type !== Frame.Credit) return;
    if (!this.isReady) return this.#onFirstFrame(type, id, length);
    if (type <= Frame.Reply && length > this.maxMessageSize) {
      throw protocolError(`it sent ${length} bytes, and maxMessageSize is ${this.maxMessageSize}`);
    }
    if (type <= Frame.Request && this.#done.there) throw protocolError('it went on after its end');
    switch (type) {
      case Frame.Message:
        return this.#owner.inbox.onMessage(length, payload);
      case Frame.Request:
        return this.#responder.onRequest(id, length, payload);
      case Frame.Reply:
        return this.#caller.onReply(id, length, payload);
      case Frame.Error:
        return this.#caller.onError(id, payload!);
      case Frame.Cancel:
        return this.#responder.onCancel(id);
      case Frame.Credit:
        return this.#outbox.onCredit(length);
      case Frame.Grant:
        return this.outgoing.onGrant(id, length, payload!);
      case Frame.Written:
      case Frame.Data:
      case Frame.Skipped:
        return this.incoming.onAnswer(type, length, payload);
      case Frame.Withdraw:
        return this.incoming.onWithdraw(id);
      case Frame.Refuse:
        return this.outgoing.onRefuse(id);
      case Frame.Close:
        this.#closing.there = true;
        return this.#outbox.onPeerClosing();
      case Frame.Done:
        this.#closing.there = this.#done.there = true;
        return;
      case Frame.Hello:
        throw protocolError('it greeted twice');
    }
  }

  /** Both sides have said that they have nothing left. */
  get #isFinished(): boolean {
    return this.#done.here && this.#done.there && this.writer.isEmpty;
  }

  #greet(): void {
    this.writer.write(Frame.Hello, VERSION, this.#owner.maxMessageSize);
  }

  /** Each side names its highest version, and both speak the lower. */
  #onFirstFrame(type: Frame, version: number, maxMessageSize: number): void {
    if (type === Frame.Refuse && this.#isClient) throw new RefusalError();
    if (this.isAwaitingAdmission) throw protocolError("it did not wait for the server's greeting");
    if (type !== Frame.Hello) throw protocolError('it did not begin with a greeting');
    if (version < VERSION) throw protocolError(`it speaks version ${version}`);
    this.maxMessageSize = Math.min(this.maxMessageSize, maxMessageSize);
    const { admit } = this.#owner;
    if (admit === undefined) return this.#becomeReady();
    this.#admission = new AbortController();
    void admit(this.#admission.signal).then((isAdmitted) => {
      this.#admission = undefined;
      if (this.isOver) return;
      if (isAdmitted) return this.#becomeReady();
      this.writer.write(Frame.Refuse, 0, 0);
      this.writer.flush();
      this.#stop(new RefusalError());
      void this.link.close();
    });
  }

  #becomeReady(): void {
    this.writer.corked = true;
    if (!this.#isClient) this.#greet();
    this.isReady = true;
    this.#owner.inbox.attach(this, (error) => this.destroy(error));
    this.#owner.inbox.advance(false);
    this.#greeted.resolve();
    this.#owner.onReady(this);
    // What an async onChannel throws before its first await is known one microtask later.
    queueMicrotask(() => {
      this.#mayHandle = true;
      this.onWritable();
    });
  }

  #advance(): void {
    if (this.#mayHandle) this.#responder.advance();
    if (this.isOver) return; // A handler has destroyed it.
    this.#caller.advance();
    this.#outbox.advance();
    this.#owner.inbox.advance(this.#closing.here);
    this.incoming.grant();
    this.outgoing.serve();
    const isClosing = this.#closing.here || this.#closing.there;
    if (!isClosing || this.#done.here || this.#caller.isBusy || this.#outbox.isBusy) return;
    this.#done.here = true;
    this.writer.write(Frame.Done, 0, 0);
  }

  #stop(error: Error): void {
    if (this.isOver) return;
    this.isOver = this.writer.corked = true;
    if (this.isReady) this.#owner.inbox.detach();
    else this.#greeted.reject(error);
    this.#admission?.abort(error);
    this.#caller.stop(error);
    this.#outbox.stop(error);
    this.#responder.stop(error);
    this.outgoing.stop();
    this.incoming.stop();
  }

  #loseOutgoing(cause: Error | undefined): void {
    this.hasLostOutgoing = true;
    this.#failure ??= lostMessagesError(cause);
  }

  #lostError(cause: Error | undefined): Error {
    if (cause instanceof RdmaError && cause.code === 'ERR_RDMA_PROTOCOL') return cause;
    const { address, port } = this.link.remote;
    const why = cause?.message ?? 'The peer went away without closing it.';
    const message = `The channel to ${formatHostPort(address, port)} has ended. ${why}`;
    return new RdmaError('ERR_RDMA_DISCONNECTED', message, { cause });
  }
}

/** After both sides have said Done, a peer that disconnects is the expected end. */
function isBreakdown(cause: NodeJS.ErrnoException | undefined): boolean {
  const peerLeft = ['ERR_RDMA_DISCONNECTED', 'ECONNRESET', 'EPIPE'];
  return cause !== undefined && !peerLeft.includes(cause.code!);
}
