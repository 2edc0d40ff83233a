import { type Connection, RdmaError, type Stats } from '..';
import { defer, Task } from '../core/defer';
import { type Deliverer, deliverBeforeExit } from '../core/exit';
import { addressInfo } from '../core/ip';
import { now, setImmediate, setTimeout } from '../core/realm';
import { Deferred, within } from '../core/waiting';
import { bytesIn, type Done, type Reader, type StreamCarrier } from './carrier';
import { streamError } from './errors';
import type { Ending, OpenWire, StreamWire, WireOwner } from './wire';

/** Unless `noDelay` is set, a message this small waits for those before it to complete. */
const SMALL_MESSAGE_BYTES = 2048;
/** How long a closed socket may go on delivering what was written to it. */
const LINGER_MS = 5000;
/** How long the socket's 'close' event waits for that delivery. */
const CLOSE_WAIT_MS = 500;
const MIN_KEEP_ALIVE_MS = 1000;
/** Programs count on a kernel to take this much at once, whatever the peer is doing. */
const TCP_BUFFER_BYTES = 128 << 10;
/** How long a closed socket waits for room for the rest of its last write. */
const LAST_WRITE_MS = 250;

interface Write {
  chunks: Buffer[];
  index: number;
  offset: number;
  done: Done;
}

/**
 * A byte stream over a connection. Completions only update the counts of its wire. What follows
 * from them is done once for each batch, in `#service`.
 */
export class RdmaCarrier implements StreamCarrier, WireOwner, Deliverer {
  readonly transport = 'rdma';
  readonly fallbackReason = undefined;
  readonly local;
  readonly remote;

  readonly #conn: Connection;
  readonly #wire: StreamWire;

  #reader: Reader | undefined;
  #reading = false;
  #end: 'unseen' | 'waiting' | 'due' | 'delivered' = 'unseen';
  #write: Write | undefined;
  #noDelay = false;
  #referenced = true;
  #postedThisTick = false;
  #isDelivering = false;
  /** The endings that wait to be sent after the data. */
  readonly #endings: Ending[] = [];
  #onIdle: Done | undefined;
  #peer: 'open' | 'ended' | 'closed' = 'open';
  readonly #peerClosed = new Deferred();
  /** The peer's messages can arrive before the handshake ends. Closing then would fail the handshake, and lose its data. */
  #hasShakenHands = false;
  #failure: Error | undefined;
  #closing = false;
  /** What may yet be written to a peer that has closed. */
  #discardable = TCP_BUFFER_BYTES;
  #lastWriteDeadline = Infinity;

  /** Shakes hands on a connection from `resolve()` or a listener. */
  static async open(
    conn: Connection,
    openWire: OpenWire,
    signal?: AbortSignal,
  ): Promise<RdmaCarrier> {
    const carrier = new RdmaCarrier(conn, openWire);
    await carrier.#wire.shakeHands(signal);
    carrier.#hasShakenHands = true;
    carrier.#closeIfOver();
    deliverBeforeExit(carrier, conn.closed);
    return carrier;
  }

  private constructor(conn: Connection, openWire: OpenWire) {
    this.#conn = conn;
    this.local = addressInfo(conn.localAddress, conn.localPort);
    this.remote = addressInfo(conn.remoteAddress, conn.remotePort);
    this.#wire = openWire(this);
    void conn.closed.then((error) => this.#onClosed(error));
  }

  get unread(): number {
    return this.#wire.unread;
  }

  stats(): Stats {
    return this.#conn.stats();
  }

  attach(reader: Reader): void {
    this.#reader = reader;
    this.#schedule();
  }

  resume(): void {
    if (this.#reading === false) this.#setReading(true);
    if (this.#wire.unread > 0 || this.#peer !== 'open') this.#schedule();
  }

  pause(): void {
    this.#setReading(false);
  }

  pollForInput(): boolean {
    this.#conn.qp.poll();
    return this.#wire.unread > 0 || this.#peer !== 'open' || this.#failure !== undefined;
  }

  #setReading(reading: boolean): void {
    this.#reading = reading;
    this.#updateRef();
  }

  write(chunks: Buffer[], done: Done): void {
    const wire = this.#wire;
    if (wire.rewrite !== undefined) chunks = chunks.map((chunk) => wire.rewrite!(chunk));
    this.#write = { chunks, index: 0, offset: 0, done };
    // A tick's first write is posted at once. Later ones are gathered until the tick ends.
    this.#pump(!this.#postedThisTick);
    this.#postedThisTick = true;
    if (!this.#isDelivering) this.#schedule();
  }

  shutdown(done: Done): void {
    this.#sendLast('shutdown', done);
  }

  async close(): Promise<void> {
    this.#beginClosing();
    const idle = new Deferred();
    this.#sendLast('disconnect', () => idle.resolve());
    // On iWARP a send completes once TCP has it, so only the peer's closing shows that it arrived.
    const delivered = this.#conn.transport === 'iwarp' ? this.#peerClosed : idle;
    void within(LINGER_MS, delivered.promise).then(() => this.#conn.close({ timeout: 0 }));
    await within(CLOSE_WAIT_MS, this.#conn.closed);
  }

  /** TCP would have taken a modest write whole, so the rest of one still goes if the peer makes room. */
  #beginClosing(): void {
    if (this.#closing) return;
    this.#closing = true;
    const { chunks = [], index = 0, offset = 0 } = this.#write ?? {};
    const rest = chunks.slice(index).map((chunk, i) => (i === 0 ? chunk.subarray(offset) : chunk));
    const bytes = bytesIn(rest);
    this.#write = undefined;
    if (bytes === 0 || bytes > TCP_BUFFER_BYTES || !this.isListening) return;
    // A copy, since the program may reuse its memory once the socket has closed.
    this.#write = { chunks: [Buffer.concat(rest)], index: 0, offset: 0, done() {} };
    this.#lastWriteDeadline = now() + LAST_WRITE_MS;
    setTimeout(() => ((this.#write = undefined), this.#schedule()), LAST_WRITE_MS).unref();
  }

  async reset(): Promise<void> {
    this.#closing = true;
    this.#write = undefined;
    this.#conn.destroy();
    await within(CLOSE_WAIT_MS, this.#conn.closed);
  }

  /** As when a process with a TCP socket exits, the peer gets what was written, and then an end. */
  deliverAtExit(): boolean {
    const { qp, transport } = this.#conn;
    if (!this.#closing) this.#endings.push('disconnect');
    this.#beginClosing();
    this.#onIdle = undefined;
    if (now() > this.#lastWriteDeadline) this.#write = undefined;
    qp.poll();
    if (qp.state !== 'connected') return true;
    this.#pump(true);
    return transport !== 'iwarp' && this.#wire.inFlight === 0 && this.#endings.length === 0;
  }

  setNoDelay(noDelay: boolean): void {
    this.#noDelay = noDelay;
    this.#schedule();
  }

  setKeepAlive(enable: boolean, delay: number): void {
    this.#conn.setKeepAlive(enable && (delay === 0 || Math.max(delay, MIN_KEEP_ALIVE_MS)));
  }

  setRef(referenced: boolean): void {
    this.#referenced = referenced;
    this.#updateRef();
  }

  /** As in `node:net`, reading holds the process, and unfinished writes do whatever `unref()` says. */
  #updateRef(): void {
    const writing = this.#write !== undefined || this.#onIdle !== undefined || this.#wire.busy;
    if ((this.#referenced && this.#reading && this.#end !== 'delivered') || writing)
      this.#conn.ref();
    else this.#conn.unref();
  }

  get isListening(): boolean {
    return this.#failure === undefined && this.#peer !== 'closed';
  }

  onActivity(): void {
    this.#schedule();
  }

  /** Usually nothing waits for the room that a completion makes, and then no task is needed. */
  onSent(): void {
    const isWaiting = this.#write !== undefined || this.#onIdle !== undefined;
    if (isWaiting || this.#wire.gathered > 0 || this.#reader === undefined) return this.#schedule();
    this.#grant();
    this.#updateRef();
  }

  onPeerEnding(ending: Ending): void {
    this.#peer = ending === 'shutdown' ? 'ended' : 'closed';
    if (ending === 'shutdown') return;
    this.#peerClosed.resolve();
    this.#closeIfOver();
  }

  onFault(error: Error): void {
    this.#failure ??= error;
    if (this.#closing) this.#write = undefined;
    this.#closeIfOver();
    this.#schedule();
  }

  /** Closes the connection if the stream is over. Unread bytes stay readable in the ring. */
  #closeIfOver(): void {
    if (!this.#hasShakenHands) return;
    if (this.#failure !== undefined) this.#conn.destroy(this.#failure);
    else if (this.#peer === 'closed') void this.#conn.close({ timeout: 0 });
  }

  #onClosed(error: Error | undefined): void {
    const peerLeft = error === undefined || (error as RdmaError).code === 'ERR_RDMA_DISCONNECTED';
    // A peer that has ended its side, and has received every write, may leave. Later writes fail.
    const nothingLost = peerLeft && !this.#wire.busy;
    const hasEnded = this.#peer === 'ended' || (this.#peer === 'open' && !this.#wire.announcesEnd);
    if (hasEnded ? !nothingLost : this.#peer === 'open') {
      this.#failure ??=
        error ??
        new RdmaError('ERR_RDMA_DISCONNECTED', 'The peer went away without ending the stream.');
    }
    this.#peer = 'closed';
    this.#peerClosed.resolve();
    this.#schedule();
  }

  #sendLast(ending: Ending, onIdle: Done): void {
    this.#endings.push(ending);
    this.#onIdle = onIdle;
    this.#pump(true);
    this.#updateRef();
  }

  #schedule(): void {
    defer(this.#service);
  }

  readonly #service = new Task(() => {
    this.#postedThisTick = false;
    if (this.#reader === undefined && !this.#closing) return;
    try {
      this.#isDelivering = true;
      this.#deliver();
    } finally {
      this.#isDelivering = this.#postedThisTick = false;
      // Also after a handler has thrown, or the stream would stall.
      if (this.#reading && this.#wire.unread > 0 && !this.#closing) this.#schedule();
      this.#grant();
      this.#pump(true);
      this.#updateRef();
    }
  });

  #deliver(): void {
    const wire = this.#wire;
    const failed = this.#failure !== undefined;
    const memory = this.#reader?.memory;
    // What came before a failure is handed over at once, except into memory that may be in use.
    const forced = failed && memory === undefined;
    while ((this.#reading || forced) && wire.unread > 0 && !this.#closing) {
      const chunk = memory?.buffer ?? wire.newChunk();
      const length = wire.take(chunk);
      this.#grant();
      if (!this.#reader!.onData(chunk, length)) this.#reading = false;
    }
    if (this.#closing) return;
    if (failed) return this.#reader!.onError(streamError('read', this.#failure!));
    if (!this.#reading) wire.spill?.();
    else if (this.#peer !== 'open') this.#deliverEnd();
  }

  /** As on TCP, the ticks that the data has caused run first. node:http aborts a request otherwise. */
  #deliverEnd(): void {
    if (this.#end === 'unseen') {
      this.#end = 'waiting';
      setImmediate(() => ((this.#end = 'due'), this.#schedule()));
    } else if (this.#end === 'due') {
      this.#end = 'delivered';
      this.#reader!.onEnd();
    }
  }

  #grant(): void {
    if (this.#peer === 'open' && !this.#closing) this.#wire.grant();
  }

  /** Sends what there is room for. Callbacks come last, since they may write again. */
  #pump(mayPost: boolean): void {
    if (this.#failure !== undefined && !this.#closing) return;
    if (this.#peer === 'closed') return this.#writeToClosedPeer();
    const wire = this.#wire;
    const write = this.#write;
    const written = write !== undefined && this.#gather(write);
    if (written) this.#write = undefined;

    const small = !this.#noDelay && wire.inFlight > 0 && wire.gathered < SMALL_MESSAGE_BYTES;
    if (this.#endings.length > 0 || (mayPost && !small)) wire.post();
    if (this.#write === undefined && wire.gathered === 0) {
      while (this.#endings.length > 0 && wire.sendEnding(this.#endings[0])) this.#endings.shift();
    }

    if (written) write.done();
    if (wire.inFlight === 0 && this.#endings.length === 0) this.#reportIdle();
  }

  /** Copies the write into the ring. Returns true once all of the write is there. */
  #gather(write: Write): boolean {
    const { chunks, index, offset } = write;
    try {
      for (; write.index < chunks.length; write.index++, write.offset = 0) {
        write.offset = this.#wire.gather(chunks[write.index], write.offset);
        if (write.offset < chunks[write.index].length) break;
      }
    } catch (error) {
      this.onFault(error as Error);
    }
    if (write.index === chunks.length) return true;
    if (write.index !== index || write.offset !== offset) this.#reader!.onProgress();
    return false;
  }

  /**
   * TCP takes writes until the peer's reset comes back, and TLS and HTTP/2 count on that for their
   * last frames. So one iteration of the event loop may write a buffer's worth to a peer that has closed.
   */
  #writeToClosedPeer(): void {
    const write = this.#write;
    this.#write = undefined;
    if (write === undefined) return this.#reportIdle();
    const bytes = bytesIn(write.chunks);
    if (bytes <= this.#discardable) {
      this.#discardable -= bytes;
      setImmediate(() => (this.#discardable = 0));
      return write.done();
    }
    const cause = new RdmaError('ERR_RDMA_CLOSED', 'The peer has closed the stream.');
    write.done(streamError('write', cause, 'EPIPE'));
  }

  #reportIdle(): void {
    const onIdle = this.#onIdle;
    this.#onIdle = undefined;
    onIdle?.();
  }
}
