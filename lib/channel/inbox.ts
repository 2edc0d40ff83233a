import { AsyncQueue } from '../core/async-queue';
import { type Linked, LinkedList } from '../core/linked-list';
import type { IncomingTransfer } from './incoming-transfers';
import type { Peer } from './peer';
import { costOf, Frame, MAX_INLINE_BYTES, MESSAGE_WINDOW, protocolError } from './wire';

/** Large messages are fetched while those unread have less in all, or there is none. */
const LARGE_UNREAD_BYTES = 32 << 20;
const CREDIT_WORTH_A_FRAME = MESSAGE_WINDOW / 4;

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
  readonly #unread = new AsyncQueue<Buffer>();
  /** From the oldest large message that is not yet whole. */
  readonly #arrivals = new LinkedList<Arrival>();
  readonly #unfetched = new Set<Arrival>();
  #peer: Peer | undefined;
  #onFailure: ((error: Error) => void) | undefined;
  /** The parts of the window that the peer has, and that it has yet to be given. */
  #credit = 0;
  #owed = MESSAGE_WINDOW;
  #largeBytes = 0;

  get unread(): number {
    return this.#unread.length;
  }

  /** `onFailure` is called if there is no memory for a message, which must not pass as a gap. */
  attach(peer: Peer, onFailure: (error: Error) => void): void {
    this.#peer = peer;
    this.#onFailure = onFailure;
  }

  /** Readers get no message that came after one which was cut short. */
  detach(): void {
    this.#peer = undefined;
    for (const arrival of this.#arrivals.toArray()) this.#drop(arrival);
    this.#unfetched.clear();
    this.#owed += this.#credit;
    this.#credit = 0;
  }

  end(error: Error | undefined): void {
    this.#unread.end(error);
  }

  iterator(signal: AbortSignal | undefined): AsyncIterableIterator<Buffer> {
    const messages = this.#unread.iterator(signal);
    const iterator: AsyncIterableIterator<Buffer> = {
      ...messages,
      [Symbol.asyncIterator]: () => iterator,
      next: () => messages.next().then(this.#onTaken),
    };
    return iterator;
  }

  /** Without `payload`, it announces a transfer. */
  onMessage(size: number, payload: Buffer | undefined): void {
    if (costOf(size) > this.#credit) throw protocolError('it sent a message without credit');
    this.#credit -= costOf(size);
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
    if (this.#owesCredit && !writer.isCongested) {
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
    if (isClosing) for (const { transfer } of this.#unfetched) incoming.refuse(transfer!);
  }

  get #owesCredit(): boolean {
    return this.#owed >= CREDIT_WORTH_A_FRAME;
  }

  #deliver(data: Buffer): void {
    this.#peer!.stats.messagesReceived++;
    this.#peer!.stats.bytesReceived += data.length;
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

  readonly #onTaken = (result: IteratorResult<Buffer>): IteratorResult<Buffer> => {
    if (result.done) return result;
    const { length } = result.value;
    this.#owed += costOf(length);
    if (length > MAX_INLINE_BYTES) this.#largeBytes -= length;
    if (this.#owesCredit || length > MAX_INLINE_BYTES) this.#peer?.resume();
    return result;
  };
}
