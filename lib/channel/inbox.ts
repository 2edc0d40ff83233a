import { RdmaError } from '..';
import { AsyncQueue } from '../core/async-queue';
import { type Linked, LinkedList } from '../core/linked-list';
import { setTimeout } from '../core/realm';
import type { IncomingTransfer } from './incoming-transfers';
import type { Peer } from './peer';
import { costOf, Frame, MAX_INLINE_BYTES, MESSAGE_WINDOW, protocolError } from './wire';

/** Large messages are fetched while those unread have less in all, or there is none. */
const LARGE_UNREAD_BYTES = 32 << 20;
const CREDIT_WORTH_A_FRAME = MESSAGE_WINDOW / 4;
/** Less credit goes back after this long, since it tells the sender that its messages were read. */
const CREDIT_DELAY_MS = 5;

interface Arrival extends Linked<Arrival> {
  readonly size: number;
  /** Undefined while it is on its way, and if it was withdrawn. */
  data: Buffer | undefined;
  transfer: IncomingTransfer | undefined;
  isCounted: boolean;
}

/**
 * The peer's one-way messages, on their way to readers. It outlives a connection, and what is unread
 * counts against the next one's window.
 */
export class Inbox {
  /** An error stands for messages that a connection lost before the next one began. */
  readonly #unread = new AsyncQueue<Buffer | RdmaError>();
  /** From the oldest large message that is not yet whole. */
  readonly #arrivals = new LinkedList<Arrival>();
  readonly #unfetched = new Set<Arrival>();
  #peer: Peer | undefined;
  #onFailure: ((error: Error) => void) | undefined;
  /** The parts of the window that the peer has, and that it has yet to be given. */
  #credit = 0;
  #owed = MESSAGE_WINDOW;
  #largeBytes = 0;
  #unreadCount = 0;
  #awaitsTimer = false;
  #isCreditDue = false;
  /** Once one message has been refused, no later one is taken. */
  #isRefusing = false;

  get unread(): number {
    return this.#unreadCount;
  }

  /** Whether a message has been announced, and has not reached the readers' queue. */
  get isBusy(): boolean {
    return this.#arrivals.length > 0;
  }

  /** `onFailure` is called if there is no memory for a message, which must not pass as a gap. */
  attach(peer: Peer, onFailure: (error: Error) => void): void {
    this.#peer = peer;
    this.#onFailure = onFailure;
    this.#isCreditDue = true;
  }

  /** Readers get no message that came after one which was cut short. */
  detach(): void {
    this.#peer = undefined;
    for (const arrival of this.#arrivals.toArray()) this.#drop(arrival);
    this.#unfetched.clear();
    this.#owed += this.#credit;
    this.#credit = 0;
  }

  /** The reader that comes to this point gets `error`, and so cannot take what follows for the next. */
  markGap(error: RdmaError): void {
    this.#unread.push(error);
  }

  end(error: Error | undefined): void {
    this.#unread.end(error);
  }

  iterator(signal: AbortSignal | undefined): AsyncIterableIterator<Buffer> {
    const messages = this.#unread.iterator(signal);
    const iterator: AsyncIterableIterator<Buffer> = {
      ...(messages as AsyncIterableIterator<Buffer>),
      [Symbol.asyncIterator]: () => iterator,
      next: () => messages.next().then(this.#onTaken),
    };
    return iterator;
  }

  /** Without `payload`, it announces a transfer. */
  onMessage(size: number, payload: Buffer | undefined): void {
    if (costOf(size) > this.#credit) throw protocolError('it sent a message without credit');
    this.#credit -= costOf(size);
    if (this.#isRefusing) return this.#turnAway(size);
    if (payload !== undefined && this.#arrivals.length === 0) return this.#deliver(payload);
    const links = { next: undefined, previous: undefined };
    const arrival: Arrival = {
      size,
      data: payload,
      transfer: undefined,
      isCounted: false,
      ...links,
    };
    this.#arrivals.push(arrival);
    if (payload !== undefined) return;
    this.#unfetched.add(arrival);
    arrival.transfer = this.#peer!.incoming.onAnnounced(size, {
      onEnd: (data, error) => {
        arrival.data = data;
        this.#unfetched.delete(arrival);
        if (error !== undefined) this.#onFailure!(error);
        else this.#deliverInOrder();
      },
    });
  }

  /** Gives credit, and starts transfers. Once closing, it refuses those that it has no room for. */
  advance(isClosing: boolean): void {
    const { writer, incoming } = this.#peer!;
    const isDue = this.#owesCredit || (this.#owed > 0 && (this.#isCreditDue || !writer.isEmpty));
    if (isDue && !writer.isCongested) {
      this.#isCreditDue = false;
      writer.write(Frame.Credit, 0, this.#owed);
      this.#credit += this.#owed;
      this.#owed = 0;
    }
    if (this.#unfetched.size === 0) return;
    for (const arrival of this.#unfetched) {
      if (this.#largeBytes > 0 && this.#largeBytes + arrival.size > LARGE_UNREAD_BYTES) break;
      this.#unfetched.delete(arrival);
      this.#largeBytes += arrival.size;
      arrival.isCounted = true;
      incoming.start(arrival.transfer!);
    }
    const [homeless] = this.#unfetched;
    if (isClosing && homeless !== undefined) this.#refuseFrom(homeless);
  }

  #refuseFrom(first: Arrival): void {
    const peer = this.#peer!;
    const all = this.#arrivals.toArray();
    const refused = all.slice(all.indexOf(first));
    this.#isRefusing = true;
    for (const arrival of refused) this.#drop(arrival);
    for (const { transfer } of refused) if (transfer) peer.incoming.refuse(transfer);
    const message = 'The channel was closed before it had room for all the messages of its peer.';
    const hint = 'Read its messages until the loop ends.';
    peer.noteCutOff(new RdmaError('ERR_RDMA_CLOSED', message, { hint }));
  }

  #turnAway(size: number): void {
    const { incoming } = this.#peer!;
    this.#owed += costOf(size);
    if (size > MAX_INLINE_BYTES) incoming.refuse(incoming.onAnnounced(size, { onEnd() {} }));
  }

  get #owesCredit(): boolean {
    return this.#owed >= CREDIT_WORTH_A_FRAME;
  }

  #deliver(data: Buffer): void {
    this.#peer!.stats.messagesReceived++;
    this.#peer!.stats.bytesReceived += data.length;
    this.#unreadCount++;
    this.#unread.push(data);
  }

  #deliverInOrder(): void {
    for (let first; (first = this.#arrivals.first) && first.transfer?.isOver !== false;) {
      if (first.data === undefined) {
        this.#drop(first);
      } else {
        this.#arrivals.remove(first);
        this.#deliver(first.data);
      }
    }
  }

  #drop(arrival: Arrival): void {
    this.#arrivals.remove(arrival);
    this.#owed += costOf(arrival.size);
    if (arrival.isCounted) this.#largeBytes -= arrival.size;
  }

  readonly #onTaken = (result: IteratorResult<Buffer | RdmaError>): IteratorResult<Buffer> => {
    if (result.done) return result;
    if (result.value instanceof RdmaError) throw result.value;
    const { length } = result.value;
    this.#unreadCount--;
    this.#owed += costOf(length);
    if (length > MAX_INLINE_BYTES) this.#largeBytes -= length;
    if (this.#owesCredit || length > MAX_INLINE_BYTES) this.#peer?.resume();
    if (!this.#awaitsTimer) setTimeout(this.#onCreditDue, CREDIT_DELAY_MS).unref();
    this.#awaitsTimer = true;
    return result as IteratorResult<Buffer>;
  };

  readonly #onCreditDue = (): void => {
    this.#awaitsTimer = false;
    this.#isCreditDue = true;
    this.#peer?.resume();
  };
}
