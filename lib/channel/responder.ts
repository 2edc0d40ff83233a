import { AsyncResource } from 'node:async_hooks';
import { isUint8Array } from 'node:util/types';
import { type Linked, LinkedList } from '../core/linked-list';
import { asError } from '../core/thrown';
import type { Channel, RequestHandler } from './api';
import { encodeError, encodeReplyError } from './errors';
import type { IncomingTransfer } from './incoming-transfers';
import { type Memory, sourceOf } from './memory';
import { type Peer, tooLarge } from './peer';
import { Context } from './request-context';
import {
  costOf,
  Frame,
  MAX_INLINE_BYTES,
  MAX_REQUESTS,
  protocolError,
  REQUEST_WINDOW,
} from './wire';

/** Large requests are fetched while those unanswered have less in all. One larger goes beside them. */
const LARGE_REQUEST_BYTES = 64 << 20;
/** No handler starts while the replies that the peer has yet to fetch have more. */
const UNSENT_REPLY_BYTES = 256 << 20;
/** A reply counts for no more, so that a few huge ones hold nobody up. */
const MAX_COUNTED_REPLY_BYTES = UNSENT_REPLY_BYTES / 4;

const NO_HANDLER = encodeError('The peer has no onRequest handler.');
const CANCELLED = encodeError('The request was cancelled.');
const FAILED = encodeError("The peer's handler failed. The peer has the error.");

export interface Handling {
  readonly channel: Channel;
  readonly onRequest: RequestHandler | undefined;
  /** The async context in which handlers run. */
  readonly scope: AsyncResource;
  /** Takes an error that the peer is not shown. */
  onHandlerError(error: Error): void;
}

/** The large requests of one range of sizes. */
class Allowance {
  readonly unfetched = new LinkedList<Exchange>();
  bytes = 0;
}

class Exchange implements Linked<Exchange> {
  next: Exchange | undefined;
  previous: Exchange | undefined;
  data: Buffer | undefined;
  /** The answer, where no handler is to give one. */
  refusal: Buffer | undefined;
  transfer: IncomingTransfer | undefined;
  /** Set once its transfer has started. */
  allowance: Allowance | undefined;
  /** Set once its handler has started. */
  context: Context | undefined;

  constructor(
    readonly id: number,
    readonly size: number,
  ) {}
}

/** The peer's requests. Each gets one answer, and keeps its credit until its handler has ended. */
export class Responder {
  unanswered = 0;

  readonly #peer: Peer;
  readonly #handling: Handling;
  /** By id, all that are unanswered. */
  readonly #exchanges: (Exchange | undefined)[] = [];
  /** Those that have arrived or been refused, and wait for room for their answer. */
  readonly #ready = new LinkedList<Exchange>();
  readonly #allowances = [new Allowance(), new Allowance()];
  #credit = REQUEST_WINDOW;
  #unsentReplyBytes = 0;
  #isStopped = false;

  constructor(peer: Peer, handling: Handling) {
    this.#peer = peer;
    this.#handling = handling;
  }

  /** Whether a caller still waits for an answer. */
  get isBusy(): boolean {
    return this.#exchanges.some((each) => each !== undefined && each.refusal === undefined);
  }

  /** Without `payload`, it announces a transfer. */
  onRequest(id: number, size: number, payload: Buffer | undefined): void {
    if (id >= MAX_REQUESTS || this.#exchanges[id] !== undefined) {
      throw protocolError(`the id of request ${id} is in use, or too high`);
    }
    if ((this.#credit -= costOf(size)) < 0) throw protocolError('it sent a request without credit');
    const exchange = new Exchange(id, size);
    this.#exchanges[id] = exchange;
    this.unanswered++;
    this.#peer.stats.requestsReceived++;
    if (this.#handling.onRequest === undefined) exchange.refusal = NO_HANDLER;
    if (payload !== undefined) return this.#onArrived(exchange, payload);
    const { unfetched } = this.#allowances[Number(size > LARGE_REQUEST_BYTES)];
    unfetched.push(exchange);
    exchange.transfer = this.#peer.incoming.onAnnounced(size, {
      onEnd: (data, error) => {
        if (exchange.allowance === undefined) unfetched.remove(exchange);
        if (error !== undefined) this.#handling.onHandlerError(error);
        if (data === undefined) exchange.refusal ??= error === undefined ? CANCELLED : FAILED;
        this.#onArrived(exchange, data);
      },
    });
    if (exchange.refusal !== undefined) this.#peer.incoming.refuse(exchange.transfer);
  }

  /** One that is unknown has been answered meanwhile. */
  onCancel(id: number): void {
    const exchange = this.#exchanges.at(id);
    if (exchange !== undefined) this.#cancel(exchange);
  }

  /** Starts the handlers and the transfers that there is room for. */
  advance(): void {
    if (this.#ready.length > 0) this.#handling.scope.runInAsyncScope(this.#startHandlers, this);
    for (const allowance of this.#allowances) {
      for (let exchange; (exchange = allowance.unfetched.first) !== undefined;) {
        if (allowance.bytes > 0 && allowance.bytes + exchange.size > LARGE_REQUEST_BYTES) break;
        allowance.unfetched.remove(exchange);
        allowance.bytes += exchange.size;
        exchange.allowance = allowance;
        this.#peer.incoming.start(exchange.transfer!);
      }
    }
  }

  stop(error: Error): void {
    this.#isStopped = true;
    for (const each of this.#exchanges.splice(0))
      if (each?.context) Context.abort(each.context, error);
    this.unanswered = 0;
  }

  get #hasRoom(): boolean {
    const isBehind = this.#peer.writer.isCongested || this.#unsentReplyBytes > UNSENT_REPLY_BYTES;
    return !isBehind && !this.#isStopped;
  }

  #onArrived(exchange: Exchange, data: Buffer | undefined): void {
    exchange.data = data;
    if (data !== undefined) this.#peer.stats.bytesReceived += data.length;
    this.#ready.push(exchange);
  }

  #cancel(exchange: Exchange): void {
    exchange.refusal ??= CANCELLED;
    if (exchange.context === undefined) return;
    Context.abort(exchange.context, new DOMException('The caller gave up.', 'AbortError'));
  }

  #startHandlers(): void {
    for (let exchange; (exchange = this.#ready.first) !== undefined && this.#hasRoom;) {
      this.#ready.remove(exchange);
      if (exchange.refusal !== undefined) this.#reject(exchange, exchange.refusal);
      // A scope of its own, since a store that one handler enters must not reach the next.
      else new AsyncResource('RDMA_REQUEST').runInAsyncScope(this.#run, this, exchange);
    }
  }

  #run(exchange: Exchange): void {
    const { channel, onRequest } = this.#handling;
    const data = exchange.data!;
    exchange.data = undefined;
    exchange.context = new Context(channel);
    try {
      const result = onRequest!(data, exchange.context);
      if (isUint8Array(result) || typeof (result as PromiseLike<unknown>)?.then !== 'function') {
        return this.#reply(exchange, result);
      }
      Promise.resolve(result).then(
        (value) => this.#reply(exchange, value),
        (thrown) => this.#onThrown(exchange, thrown),
      );
    } catch (thrown) {
      this.#onThrown(exchange, thrown);
    }
  }

  #onThrown(exchange: Exchange, thrown: unknown): void {
    const meantForPeer = encodeReplyError(thrown);
    if (meantForPeer === undefined && !Context.isEchoOfAbort(exchange.context!, thrown)) {
      this.#handling.onHandlerError(asError(thrown, 'The handler'));
    }
    this.#reject(exchange, meantForPeer ?? FAILED);
  }

  #reply(exchange: Exchange, result: unknown): void {
    if (exchange.refusal !== undefined || this.#isStopped) return this.#reject(exchange, CANCELLED);
    const { writer, stats, maxMessageSize } = this.#peer;
    let source;
    try {
      source = sourceOf("The handler's result", result ?? '');
    } catch (thrown) {
      return this.#onThrown(exchange, thrown);
    }
    const size = source.bytes.length;
    if (size > MAX_INLINE_BYTES && size <= maxMessageSize) return this.#announce(exchange, source);
    source.slice?.release();
    if (size > maxMessageSize) {
      const error = tooLarge('reply', size, maxMessageSize);
      this.#handling.onHandlerError(error);
      return this.#reject(exchange, encodeError(error.message));
    }
    stats.bytesSent += size;
    writer.write(Frame.Reply, exchange.id, size, source.bytes);
    this.#forget(exchange);
    Context.finish(exchange.context!);
  }

  #announce(exchange: Exchange, source: Memory): void {
    const size = source.bytes.length;
    const counted = Math.min(size, MAX_COUNTED_REPLY_BYTES);
    this.#unsentReplyBytes += counted;
    this.#peer.outgoing.announce(
      Frame.Reply,
      exchange.id,
      { source, size },
      {
        onEnd: (isComplete) => {
          if (isComplete) this.#peer.stats.bytesSent += size;
          else this.#cancel(exchange);
          this.#unsentReplyBytes -= counted;
          this.#forget(exchange);
        },
        onRelease() {
          source.slice?.release();
          Context.finish(exchange.context!);
        },
      },
    );
  }

  #reject(exchange: Exchange, bytes: Buffer): void {
    if (!this.#isStopped) this.#peer.writer.write(Frame.Error, exchange.id, bytes.length, bytes);
    this.#forget(exchange);
    if (exchange.context !== undefined) Context.finish(exchange.context);
  }

  #forget({ id, size, allowance }: Exchange): void {
    if (this.#isStopped) return;
    this.#exchanges[id] = undefined;
    this.unanswered--;
    this.#credit += costOf(size);
    if (allowance !== undefined) allowance.bytes -= size;
  }
}
