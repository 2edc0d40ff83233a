import { RdmaError } from '..';
import { type Linked, LinkedList } from '../core/linked-list';
import { setTimeout } from '../core/realm';
import type { Incoming } from './decoder';
import type { IncomingTransfer } from './incoming-transfers';
import type { Claim } from './limits';
import type { Letter, Mailbox } from './mailbox';
import type { Peer } from './peer';
import { costOf, Frame, protocolError } from './wire';

const MAX_WINDOW = 1 << 20;
/**
 * A large message is fetched only if the unread ones then total at most this size, or if it is the
 * only one.
 */
const LARGE_UNREAD_BYTES = 32 << 20;
/**
 * The sender is told after this long that its messages were read, unless the news can go with an
 * earlier frame.
 */
const CONFIRM_DELAY_MS = 5;
/**
 * Messages that are still unread this long after the connection has ended no longer count against
 * the limits.
 */
const LINGER_MS = 10_000;

class Arrival implements Letter, Linked<Arrival> {
  next: Arrival | undefined;
  previous: Arrival | undefined;
  /**
   * The data is undefined while the message is on its way, and if the sender has withdrawn the
   * message.
   */
  data!: Buffer;
  transfer: IncomingTransfer | undefined;
  claim: Claim | undefined;

  constructor(
    readonly inbox: Inbox,
    readonly number: number,
    readonly cost: number,
    readonly isLarge: boolean,
  ) {}

  onTaken(): void {
    this.inbox.onTaken(this);
  }
}

/** The peer's one-way messages on one connection, on their way to the mailbox. */
export class Inbox {
  readonly #peer: Peer;
  readonly #mailbox: Mailbox;
  /**
   * The messages that must wait for their turn: the oldest large message that is not yet whole, and
   * all after it.
   */
  readonly #arrivals = new LinkedList<Arrival>();
  readonly #unfetched = new Set<Arrival>();
  readonly #claimed = new Set<Arrival>();
  /** The credit that the peer still has, and the credit that the waiting arrivals have taken. */
  #credit = 0;
  #arrivingCost = 0;
  #fetchingBytes = 0;
  #nextNumber = 0;
  /**
   * How many messages the reader has taken or skipped, and how many of those the peer has been told
   * of.
   */
  #taken = 0;
  #told = 0;
  #isOpen = false;
  #awaitsTimer = false;
  #isDue = false;
  /** Once one message has been declined, no later one is taken. */
  #isDeclining = false;

  constructor(peer: Peer, mailbox: Mailbox) {
    this.#peer = peer;
    this.#mailbox = mailbox;
  }

  /** Whether a message has been announced, and has not reached the mailbox. */
  get isBusy(): boolean {
    return this.#arrivals.length > 0;
  }

  get hasUnfetched(): boolean {
    return this.#unfetched.size > 0 && this.#mailbox.readers > 0;
  }

  /**
   * Gives the peer its first credit. The caller waits until no earlier connection can still deliver
   * a message.
   */
  open(): void {
    this.#isOpen = this.#isDue = true;
    this.#mailbox.onReader = () => this.#unfetched.size > 0 && this.#peer.resume();
    this.#peer.resume();
  }

  /**
   * Drops the waiting arrivals, so that no reader gets a message which came after one that was cut
   * short.
   */
  stop(): void {
    this.#isOpen = false;
    for (const arrival of this.#arrivals.toArray()) this.#drop(arrival);
    if (this.#claimed.size === 0) return;
    const releaseAll = (): void => this.#claimed.forEach((arrival) => this.#release(arrival));
    if (this.#mailbox.readers === 0) releaseAll();
    else setTimeout(releaseAll, LINGER_MS).unref();
  }

  onMessage(frame: Incoming): void {
    const { incoming } = this.#peer;
    const cost = costOf(frame.fieldsBytes + frame.payloadBytes);
    if ((this.#credit -= cost) < 0) throw protocolError('it sent a message without credit');
    const arrival = new Arrival(this, this.#nextNumber++, cost, !frame.hasPayload);
    if (this.#isDeclining) {
      if (arrival.isLarge) incoming.decline(incoming.onAnnounced(frame, { onEnd() {} }));
      return;
    }
    if (!arrival.isLarge) arrival.data = frame.take();
    if (!arrival.isLarge && this.#arrivals.length === 0) return this.#deliver(arrival);
    this.#arrivals.push(arrival);
    this.#arrivingCost += cost;
    if (!arrival.isLarge) return;
    this.#unfetched.add(arrival);
    arrival.transfer = incoming.onAnnounced(frame, {
      onEnd: (memory, error) => {
        if (memory !== undefined) arrival.data = memory.views(memory.size) as Buffer;
        this.#unfetched.delete(arrival);
        // Failing the channel keeps a message that could not be stored from being skipped in
        // silence.
        if (error !== undefined) this.#peer.destroy(error);
        else this.#deliverInOrder();
      },
    });
  }

  /**
   * Gives credit, and starts transfers. During a close, the call also declines the messages that
   * there is no room for.
   */
  advance(isClosing: boolean): void {
    if (!this.#isOpen) return;
    this.giveCredit();
    if (this.#unfetched.size === 0) return;
    for (const arrival of this.#unfetched) if (!this.#fetch(arrival)) break;
    const [homeless] = this.#unfetched;
    if (isClosing && homeless !== undefined) this.#declineFrom(homeless);
  }

  onTaken(arrival: Arrival): void {
    this.#taken = arrival.number + 1;
    this.#release(arrival);
    if (arrival.isLarge || this.#credit < this.#peer.share.limits.window(MAX_WINDOW) * 0.75) {
      this.#peer.resume();
    }
    if (!this.#awaitsTimer) setTimeout(this.#onTimer, CONFIRM_DELAY_MS).unref();
    this.#awaitsTimer = true;
  }

  readonly #onTimer = (): void => {
    this.#awaitsTimer = false;
    this.#isDue = true;
    this.#peer.resume();
  };

  giveCredit(): void {
    if (!this.#isOpen) return;
    const { writer, share } = this.#peer;
    const window = share.limits.window(MAX_WINDOW);
    const owed = Math.max(window - this.#credit - this.#arrivingCost - this.#mailbox.cost, 0);
    const hasNews = this.#taken > this.#told;
    const isDue = this.#isDue || (hasNews && writer.hasUnflushed);
    this.#isDue = false;
    if (owed < window / 4 && !(isDue && (hasNews || owed > 0))) return;
    writer.write(Frame.MessageCredit, (this.#told = this.#taken) >>> 0, owed);
    this.#credit += owed;
  }

  /** Starts to fetch a large message. Returns false if the message must wait. */
  #fetch(arrival: Arrival): boolean {
    const { size } = arrival.transfer!;
    const held = this.#fetchingBytes + this.#mailbox.largeBytes;
    if (this.#mailbox.readers === 0 || (held > 0 && held + size > LARGE_UNREAD_BYTES)) return false;
    arrival.claim = this.#peer.share.claim(size);
    if (arrival.claim === undefined) return false;
    this.#unfetched.delete(arrival);
    this.#claimed.add(arrival);
    this.#fetchingBytes += size;
    this.#peer.incoming.start(arrival.transfer!);
    return true;
  }

  #declineFrom(first: Arrival): void {
    const all = this.#arrivals.toArray();
    const declined = all.slice(all.indexOf(first));
    this.#isDeclining = true;
    this.#peer.writer.write(Frame.Cutoff, first.number >>> 0);
    for (const arrival of declined) this.#drop(arrival);
    for (const { transfer } of declined) if (transfer) this.#peer.incoming.decline(transfer);
    const message = 'The channel was closed before it had room for all the messages of its peer.';
    const hint = 'Read its messages until the loop ends.';
    this.#peer.noteCutOff(new RdmaError('ERR_RDMA_CLOSED', message, { hint }));
  }

  #deliver(arrival: Arrival): void {
    this.#peer.stats.messagesReceived++;
    this.#peer.stats.bytesReceived += arrival.data.length;
    this.#mailbox.push(arrival);
  }

  #deliverInOrder(): void {
    for (let first; (first = this.#arrivals.first) && first.transfer?.isOver !== false;) {
      if (first.data === undefined) {
        this.#drop(first);
      } else {
        this.#remove(first);
        this.#deliver(first);
      }
    }
  }

  #remove(arrival: Arrival): void {
    this.#arrivals.remove(arrival);
    this.#unfetched.delete(arrival);
    this.#arrivingCost -= arrival.cost;
    this.#fetchingBytes -= arrival.claim?.bytes ?? 0;
  }

  #drop(arrival: Arrival): void {
    this.#remove(arrival);
    this.#release(arrival);
    this.#isDue = true;
  }

  #release(arrival: Arrival): void {
    if (arrival.isLarge && this.#claimed.delete(arrival)) this.#peer.share.release(arrival.claim!);
  }
}
