/** Drives a queue pair through the connection manager's handshake, and watches it afterwards. */
import { type CmEvent, nameOf, type NativeHandshake, type NativeQpAttributes } from '../binding';
import { counts } from '../core/diagnostics';
import { errno, ignore, RdmaError } from '../core/errors';
import { formatHostPort } from '../core/format';
import { native } from '../core/native';
import { after, Deferred, onAbort, within } from '../core/waiting';
import { type Link, type LinkedQueuePair, RNR_TIMER } from '../verbs';
import { type CmId, type IdDescription, TEARDOWN_WAIT_MS } from './cm-id';
import { sendFollowUps } from './follow-ups';
import {
  explainEnded,
  type Handshake,
  handshakeError,
  rejectedError,
  timeoutError,
} from './handshake';
import { KeepAlive } from './keep-alive';

/** A peer's last acknowledgements can be handled later than its disconnection. */
const LATE_ACKNOWLEDGEMENT_MS = 100;

/** A device need not report any of these causes to either program. The connection just ends. */
const IWARP_ENDINGS =
  'The peer closed it or went away, or iWARP ended it for a wrong rkey, range or access right, ' +
  'or for a send with no receive posted. The kernel log shows those as TERMINATE.';

/** What the peer offered, from this side's point of view. */
export type Offer = Pick<CmEvent, 'responderResources' | 'initiatorDepth' | 'rnrRetryCount'>;

export class ConnectionLink implements Link {
  /** What the peer sent with its request or reply. */
  privateData: Buffer;

  readonly #id: CmId;
  readonly #qp: LinkedQueuePair;
  readonly #peer: string;
  readonly #iwarp: boolean;
  readonly #request: CmEvent | undefined;
  #pending: { handshake: Handshake; established: Deferred } | undefined;
  /**
   * Events are handled one at a time. Each waits until the calls of the event before it have
   * finished.
   */
  #steps: Promise<void> = Promise.resolve();
  #flushedInHandshake = false;
  #expectsReply = false;
  #isCounted = false;
  #cancelFollowUps = ignore;
  readonly #peerDisconnected = new Deferred();
  readonly #keepAlive: KeepAlive;
  /** The interval from `setKeepAlive`, which overrides the handshake's option. */
  #keepAliveInterval: number | undefined;

  /** `request` is the event that brought a server its id. */
  constructor(id: CmId, qp: LinkedQueuePair, ends: IdDescription, request?: CmEvent) {
    this.#id = id;
    this.#qp = qp;
    this.#keepAlive = new KeepAlive(qp, ends);
    this.#peer = formatHostPort(ends.remote.address, ends.remote.port);
    this.#iwarp = qp.device.transport === 'iwarp';
    this.#request = request;
    this.privateData = request?.privateData ?? Buffer.alloc(0);
    qp.attach(this);
    qp.notePeer(this.#peer);
    id.onEvent = (event) => this.#enqueue(() => this.#handle(event));
    id.onClosing = () => qp.destroy(id.failure);
  }

  get #action(): string {
    return this.#request ? `accept ${this.#peer}` : `connect to ${this.#peer}`;
  }

  async start(handshake: Handshake): Promise<void> {
    const qp = this.#qp;
    const { timeout, signal } = handshake;
    const established = new Deferred();
    this.#pending = { handshake, established };
    qp.advanceTo('connecting');
    const cancelTimer = after(timeout, () =>
      qp.destroy(timeoutError(this.#action, `after ${timeout} ms`)),
    );
    const unwatch = onAbort(signal, (error) => qp.destroy(error));
    this.#enqueue(() => (this.#request ? this.#accept(handshake) : this.#connect(handshake)));
    try {
      await established.promise.finally(() => {
        cancelTimer();
        unwatch();
      });
    } catch (error) {
      await within(TEARDOWN_WAIT_MS, qp.closed);
      throw error;
    }
  }

  #enqueue(step: () => Promise<void> | void): void {
    this.#steps = this.#steps.then(step).catch((error: Error) => {
      if (this.#qp.isOpen) this.#qp.destroy(error);
    });
  }

  /**
   * Lowers the handshake's options to the device's and the peer's limits. Higher read depths would
   * be refused, or fail under load.
   */
  #terms(handshake: Handshake, offer?: Offer): Required<NativeHandshake> {
    const { limits } = this.#qp.device;
    const lowest = (key: keyof Offer, limit: number): number =>
      Math.min(handshake[key], limit, offer?.[key] ?? limit);
    return {
      privateData: handshake.privateData,
      qpNumber: this.#qp.number,
      responderResources: lowest('responderResources', limits.maxResponderResources),
      initiatorDepth: lowest('initiatorDepth', limits.maxInitiatorDepth),
      rnrRetryCount: lowest('rnrRetryCount', 7),
      retryCount: handshake.retryCount,
    };
  }

  /**
   * Moves the queue pair through its states in one native call, because each call costs a trip to
   * another thread.
   */
  #makeReadyToSend(
    terms: Required<NativeHandshake>,
    ...first: NativeQpAttributes[]
  ): Promise<void> {
    const { rtr, rts } = native().qpState;
    const ackTimeout = this.#pending?.handshake.ackTimeout;
    const { responderResources, initiatorDepth, retryCount, rnrRetryCount } = terms;
    const changes = [
      ...first,
      { state: rtr, responderResources, rnrTimer: RNR_TIMER },
      { state: rts, initiatorDepth, retryCount, rnrRetryCount, ackTimeout },
    ];
    return this.#run((id) => this.#id.calls.transition(id, this.#qp.handle, ...changes));
  }

  #run(nativeCall: (id: number) => Promise<void>): Promise<void> {
    return this.#id.run(this.#action, (id) => {
      if (!this.#qp.isOpen) throw this.#qp.closedError();
      return nativeCall(id);
    });
  }

  async #connect(handshake: Handshake): Promise<void> {
    const terms = this.#terms(handshake);
    this.#qp.setInitiatorDepth(terms.initiatorDepth);
    this.#id.stage = 'handshake';
    try {
      await this.#run((id) => native().connect(id, terms));
    } catch (error) {
      // A driver may make its TCP connection within the call, and report its failure there.
      const code = (error as RdmaError).errno;
      if (code === errno.ECONNREFUSED) throw rejectedError(this.#action, 'no-listener', -code);
      throw code === errno.ETIMEDOUT ? timeoutError(this.#action, 'in the kernel') : error;
    }
  }

  async #accept(handshake: Handshake): Promise<void> {
    const terms = this.#terms(handshake, this.#request);
    this.#qp.setInitiatorDepth(terms.initiatorDepth);
    try {
      // An iWARP driver moves the queue pair itself.
      if (!this.#iwarp) await this.#makeReadyToSend(terms);
      await this.#run((id) => {
        this.#id.stage = 'handshake';
        return this.#id.calls.accept(id, terms);
      });
    } catch (error) {
      throw explainEnded(this.#action, error as RdmaError, 'client');
    }
  }

  async #handle(event: CmEvent): Promise<void> {
    const type = nameOf(native().cmEvent, event.type);
    const handshake = this.#pending?.handshake;
    if (type === undefined) return; // advisory, such as the end of the time-wait period
    if (handshake === undefined) {
      if (type === 'disconnected' || type === 'rejected') this.#onPeerLeft();
    } else if (type === 'connectResponse') {
      const terms = this.#terms(handshake, event);
      this.privateData = event.privateData;
      this.#qp.setInitiatorDepth(terms.initiatorDepth);
      try {
        // The queue pair goes through INIT again, because that state grants remote access only now.
        await this.#makeReadyToSend(terms, { state: native().qpState.init });
        await this.#run((id) => native().establish(id));
      } catch (error) {
        throw explainEnded(this.#action, error as RdmaError, 'server');
      }
      this.#onEstablished();
    } else if (type === 'established') {
      // The read depths of an iWARP reply are of no use: siw and irdma give them one way round,
      // cxgb4 the other, and erdma not at all. Their servers allow what the request asked for.
      if (this.#request === undefined) this.privateData = event.privateData;
      this.#onEstablished();
    } else if (type === 'disconnected' && this.#request !== undefined && !this.#iwarp) {
      // Only a client that was connected disconnects, so its last handshake message was lost.
      this.#onEstablished();
      this.#onPeerLeft();
    } else {
      throw handshakeError(this.#action, event, this.#qp.device.quirks);
    }
  }

  #onEstablished(): void {
    if (this.#pending === undefined) return;
    const { handshake, established } = this.#pending;
    this.#pending = undefined;
    this.#id.stage = 'established';
    counts.connectionsOpened++;
    counts.connections++;
    this.#isCounted = true;
    established.resolve();
    if (this.#flushedInHandshake) return this.#onPeerLeft();
    this.#qp.advanceTo('connected');
    if (this.#qp.state === 'connected' && this.#qp.device.quirks.missesDataAfterHandshake) {
      this.#cancelFollowUps = sendFollowUps(this.#qp);
    }
    this.setKeepAlive(this.#keepAliveInterval ?? handshake.keepAlive);
  }

  /** Sets the keep-alive interval, which takes effect once the queue pair is connected. */
  setKeepAlive(interval: number): void {
    this.#keepAliveInterval = interval;
    if (this.#qp.state === 'connected') this.#keepAlive.setInterval(interval);
  }

  #onPeerLeft(): void {
    const qp = this.#qp;
    this.#peerDisconnected.resolve();
    const ended = (unfinished: string | undefined): RdmaError =>
      new RdmaError(
        'ERR_RDMA_DISCONNECTED',
        `The connection to ${this.#peer} ended${unfinished ? ` during the ${unfinished}` : ''}.`,
        { hint: this.#iwarp ? IWARP_ENDINGS : 'The peer may have closed it, or gone away.' },
      );
    qp.onPeerLeft(ended, this.#iwarp ? 0 : LATE_ACKNOWLEDGEMENT_MS);
  }

  onClosing(): void {
    if (this.#isCounted) counts.connections--;
    this.#pending?.established.reject(this.#qp.failure ?? this.#qp.closedError());
    this.#pending = undefined;
  }

  /** On iWARP the end of the connection flushes the queues, often before its event arrives. */
  onFlushed(): void {
    if (!this.#iwarp) this.#qp.destroy();
    else if (this.#pending === undefined) this.#onPeerLeft();
    else this.#flushedInHandshake = true; // The event will say how the handshake went.
  }

  /**
   * Called when the handshake's last message was lost, so that the first data packet must stand in
   * for that message.
   */
  onEarlyPacket(): void {
    if (this.#pending === undefined || this.#request === undefined) return;
    this.#run((id) => this.#id.calls.notifyEstablished(id)).catch(ignore);
  }

  disconnect(): Promise<void> {
    this.#keepAlive.setInterval(0);
    this.#cancelFollowUps();
    this.#expectsReply = this.#id.stage === 'established';
    return this.#id.rejectOrDisconnect();
  }

  /**
   * Makes an orderly close wait for the peer's reply, which follows the peer's last send. A message
   * can complete here before its acknowledgement has left. A queue pair in error never sends that
   * acknowledgement, and on iWARP it resets the connection.
   */
  async awaitPeer(): Promise<void> {
    if (this.#expectsReply)
      await within(2 * LATE_ACKNOWLEDGEMENT_MS, this.#peerDisconnected.promise);
  }

  async release(): Promise<void> {
    this.#id.onClosing = ignore;
    await Promise.all([this.#id.close(), this.#keepAlive.closed()]);
  }
}
