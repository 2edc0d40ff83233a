/**
 * Opens a session's bulk connection when a transfer needs one, and closes that connection when it
 * is idle.
 */
import { randomBytes, timingSafeEqual } from 'node:crypto';
import { connect, type Connection, listen, type QueuePairOptions } from '..';
import { clearInterval, clearTimeout, now, setInterval, setTimeout } from '../core/realm';
import { abortable, Deferred } from '../core/waiting';
import { LocalDomain } from '../verbs/local-domain';
import { BulkConnection } from './bulk-connection';
import type { Incoming } from './decoder';
import { encodeFields } from './fields';
import type { FrameWriter } from './frame-writer';
import type { RdmaPath } from './link';
import { Frame, MAX_SEGMENTS, protocolError } from './wire';

const TOKEN_BYTES = 16;
/**
 * Transfers wait this long for the bulk connection, and then use the session's stream of frames
 * instead.
 */
const PATIENCE_MS = 2000;
/**
 * After the bulk connection has failed to open, transfers use the stream of frames for this long.
 */
const RETRY_MS = 10_000;
const IDLE_MS = 2000;
/** How many earlier attempts may still be closing when a new attempt starts. */
const MAX_CLOSING = 2;

type Opener = (queuePair: QueuePairOptions, signal: AbortSignal) => Promise<Connection>;

/** The life of one bulk connection, from the first frame about it until it has closed. */
interface Attempt {
  readonly number: number;
  readonly stop: AbortController;
  /**
   * Resolves when the server has said that the client's first message has arrived on this
   * connection.
   */
  readonly confirmed: Deferred;
  connection?: BulkConnection;
}

/**
 * The server listens on a new port for each bulk connection, so that the connection reaches this
 * same thread even under `cluster`. A random token keeps other clients out.
 */
export class Bulk {
  /** The bulk connection, while it is ready for grants. */
  connection: BulkConnection | undefined;
  /** How many segments the peer can send at a time, or 0 if there can be no bulk connection. */
  maxSegments = 0;
  hasBeenOpen = false;

  readonly #path: RdmaPath | undefined;
  readonly #writer: FrameWriter;
  readonly #isClient: boolean;
  readonly #resume: () => void;
  readonly #running = new Set<Promise<void>>();
  #domain: LocalDomain | undefined;
  #attempt: Attempt | undefined;
  #lastNumber = 0;
  #isAsking = false;
  #patience: NodeJS.Timeout | undefined;
  #failedAt = -Infinity;

  constructor(
    path: RdmaPath | undefined,
    writer: FrameWriter,
    isClient: boolean,
    resume: () => void,
  ) {
    this.#path = path;
    this.#writer = writer;
    this.#isClient = isClient;
    this.#resume = resume;
  }

  /**
   * Starts to open the bulk connection if necessary. Returns whether the connection is open, or is
   * worth waiting for.
   */
  want(): boolean {
    if (this.connection !== undefined) return true;
    if (this.#attempt !== undefined || this.#isAsking) return this.#patience !== undefined;
    const mayTry = now() - this.#failedAt >= RETRY_MS && this.#running.size <= MAX_CLOSING;
    if (this.maxSegments === 0 || !mayTry) return false;
    this.#isAsking = this.#isClient;
    this.#bePatient();
    if (this.#isClient) this.#writer.write(Frame.BulkAsk);
    else this.#offer();
    return true;
  }

  onFrame(frame: Incoming): void {
    const { type, id } = frame;
    const isFromServer = type === Frame.BulkOffer || type === Frame.BulkReady;
    if (this.maxSegments === 0 || (type !== Frame.BulkLeave && isFromServer !== this.#isClient)) {
      throw protocolError(`it may not send a frame of type ${type}`);
    }
    const attempt = this.#attempt;
    if (type === Frame.BulkAsk) {
      if (attempt === undefined) this.#offer();
    } else if (type === Frame.BulkOffer) {
      if (attempt !== undefined) throw protocolError('it offered a second bulk connection');
      const token = Buffer.from(frame.fields.token ?? []);
      const port = frame.length;
      this.#start(id, (queuePair, signal) => this.#connect(port, token, queuePair, signal));
    } else if (attempt?.number !== id) {
      // The server could not even listen.
      if (type === Frame.BulkLeave && this.#isAsking && id > this.#lastNumber) this.#onFailed();
    } else if (type === Frame.BulkLeave) {
      this.#end(attempt);
    } else {
      if (attempt.connection === undefined) throw protocolError('it confirmed too early');
      attempt.confirmed.resolve();
      this.#onReady(attempt);
    }
  }

  /** Closes the bulk connection for good, and resolves when the kernel has released it. */
  async close(): Promise<void> {
    this.maxSegments = 0;
    clearTimeout(this.#patience);
    if (this.#attempt !== undefined) this.#end(this.#attempt);
    await Promise.all(this.#running);
    await this.#domain?.release();
  }

  #bePatient(): void {
    this.#patience ??= setTimeout(() => {
      this.#patience = undefined;
      this.#resume();
    }, PATIENCE_MS).unref();
  }

  #offer(): void {
    const number = this.#lastNumber + 1;
    this.#start(number, (queuePair, signal) => this.#accept(number, queuePair, signal));
  }

  #start(number: number, open: Opener): void {
    // A peer that makes one attempt after another must not pile up connections that are still
    // closing.
    const earlier = Promise.all(this.#running);
    if (this.#running.size > MAX_CLOSING) {
      if (this.#writer.isCongested)
        throw protocolError('it asks for one bulk connection after another');
      this.#onFailed();
      return this.#writer.write(Frame.BulkLeave, (this.#lastNumber = number));
    }
    const attempt = { number, stop: new AbortController(), confirmed: new Deferred() };
    this.#attempt = attempt;
    this.#lastNumber = number;
    this.#isAsking = false;
    this.#bePatient();
    const running = earlier
      .then(() => this.#run(attempt, open))
      .finally(() => this.#running.delete(running));
    this.#running.add(running);
  }

  async #run(attempt: Attempt, open: Opener): Promise<void> {
    const { conn: main, options, spin } = this.#path!;
    const { signal } = attempt.stop;
    let conn, nothing, idleTimer;
    const deadline = setTimeout(() => this.#leave(attempt), Math.min(options.timeout!, 2 ** 30));
    deadline.unref();
    try {
      const domain = (this.#domain ??= LocalDomain.acquire(main.pd.context));
      const pd = await domain.ready;
      nothing = await pd.allocateAsync(1);
      signal.throwIfAborted();
      conn = await open({ pd, maxSendWr: MAX_SEGMENTS, maxRecvWr: MAX_SEGMENTS, spin }, signal);
      conn.unref();
      const connection = new BulkConnection(attempt.number, conn, domain, nothing, this.#resume);
      attempt.connection = connection;
      // On iWARP the side that has connected must send first.
      const hello = nothing.slice(0, 0);
      if (this.#isClient) {
        await abortable(conn.send(hello), signal);
        await abortable(attempt.confirmed.promise, signal);
      } else {
        const heard = conn.recv(hello);
        await conn.accept({ signal: this.#forHandshake(signal) });
        await abortable(heard, signal);
        this.#writer.write(Frame.BulkReady, attempt.number);
        this.#onReady(attempt);
      }
      clearTimeout(deadline);
      let uses = 0;
      idleTimer = setInterval(() => {
        if (connection.uses === uses && !connection.isBusy) this.#leave(attempt);
        uses = connection.uses;
      }, IDLE_MS).unref();
      await abortable(conn.closed, signal);
    } catch {
      // The stream of frames can carry every transfer, so a failure here costs only speed.
    }
    clearTimeout(deadline);
    clearInterval(idleTimer);
    this.#leave(attempt);
    conn?.destroy();
    await conn?.closed;
    await nothing?.close();
  }

  async #accept(
    number: number,
    queuePair: QueuePairOptions,
    signal: AbortSignal,
  ): Promise<Connection> {
    const { conn, options } = this.#path!;
    const token = randomBytes(TOKEN_BYTES);
    const admit = ({ privateData }: { privateData: Buffer }): boolean =>
      privateData.length >= TOKEN_BYTES &&
      timingSafeEqual(privateData.subarray(0, TOKEN_BYTES), token);
    const listener = await listen({
      ...options,
      host: conn.localAddress,
      port: 0,
      queuePair,
      admit,
    });
    try {
      signal.throwIfAborted();
      listener.unref();
      this.#writer.write(Frame.BulkOffer, number, listener.address().port, encodeFields({ token }));
      return await listener.getRequest({ signal });
    } finally {
      await listener.close();
    }
  }

  #connect(
    port: number,
    privateData: Buffer,
    queuePair: QueuePairOptions,
    signal: AbortSignal,
  ): Promise<Connection> {
    const { conn, options } = this.#path!;
    const ends = { host: conn.remoteAddress, port, sourceAddress: conn.localAddress };
    return connect({
      ...options,
      ...ends,
      privateData,
      queuePair,
      signal: this.#forHandshake(signal),
    });
  }

  /** On iWARP a handshake gets no signal, because cutting a handshake short can make siw panic. */
  #forHandshake(signal: AbortSignal): AbortSignal | undefined {
    return this.#path!.conn.transport === 'iwarp' ? undefined : signal;
  }

  #onReady(attempt: Attempt): void {
    if (this.#attempt !== attempt) return;
    this.connection = attempt.connection;
    this.hasBeenOpen = true;
    this.#patience = void clearTimeout(this.#patience);
    this.#resume();
  }

  #leave(attempt: Attempt): void {
    if (this.#attempt !== attempt) return;
    this.#writer.write(Frame.BulkLeave, attempt.number);
    this.#end(attempt);
  }

  #end(attempt: Attempt): void {
    if (this.connection === undefined) this.#onFailed();
    this.connection?.discard();
    this.#attempt = this.connection = undefined;
    attempt.stop.abort();
    this.#resume();
  }

  #onFailed(): void {
    this.#failedAt = now();
    this.#isAsking = false;
    this.#patience = void clearTimeout(this.#patience);
  }
}
