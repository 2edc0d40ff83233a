import { AsyncResource } from 'node:async_hooks';
import { isUint8Array } from 'node:util/types';
import { type MemoryPool, RdmaError } from '..';
import { LinkedList } from '../core/linked-list';
import { clearTimeout, now, setTimeout } from '../core/realm';
import { asError } from '../core/thrown';
import type { Channel, RequestHandler, StreamHandler } from './api';
import type { Incoming } from './decoder';
import { EXPIRED, type Failure, failureMeantForPeer, failureOf } from './errors';
import { Exchange } from './exchange';
import { encodeFields } from './fields';
import { withFlags } from './frame-writer';
import { type Awaiter, awaitChannelHandler, handlerCalls, type Handlers } from './handlers';
import { LargeRequests } from './large-requests';
import { Memory, sizeOf, sourceOf } from './memory';
import { NO_BYTES } from './operation';
import { OutgoingTransfers } from './outgoing-transfers';
import { type Peer, tooLarge } from './peer';
import { Context, isEchoOf } from './request-context';
import { CUT_SHORT, HandlerStream } from './stream';
import { StreamFlow } from './stream-flow';
import { isTraced, traceEnd, traceStart } from './tracing';
import { costOf, Flag, Frame, MAX_REQUESTS, MIN_WINDOW, protocolError } from './wire';

/**
 * `pipeline()` and `for await` destroy a stream before its handler throws. So a failed stream waits
 * this long for the handler's own error, which may be meant for the caller.
 */
const EXPLAIN_MS = 1000;

/**
 * The most credit for requests whose handlers have not started. With a round trip of 1 ms, this
 * window carries 2 GB a second.
 */
const MAX_WINDOW = 2 << 20;

const CANCELLED = failureOf('The request was cancelled.');
const FAILED = failureOf("The peer's handler failed. The peer has the error.");
const CLOSING = failureOf('The peer stopped this call because it is closing.', 'CLOSING');
const OVERLOADED = failureOf('The peer has no memory left for this call.', 'OVERLOADED');
const TOO_LATE = failureOf('The request had no time left when its turn came.', EXPIRED);

export interface Handling {
  readonly channel: Channel;
  readonly onRequest: Handlers<RequestHandler> | undefined;
  readonly onStream: Handlers<StreamHandler> | undefined;
  readonly pool: MemoryPool | undefined;
  /** The async context in which handlers run. */
  readonly scope: AsyncResource;
  /** Reports a handler's error that the peer is not shown. */
  onHandlerError(error: Error, method: string | undefined): void;
}

/**
 * Serves the peer's requests and streams. Each gets exactly one answer, and its credit is returned
 * when its turn comes.
 */
export class Responder implements Awaiter<Exchange> {
  unanswered = 0;
  /** How many replies the peer has yet to fetch. */
  unfetchedReplies = 0;
  readonly large: LargeRequests;

  readonly #peer: Peer;
  readonly #handling: Handling;
  /** The unanswered exchanges, indexed by id. */
  readonly #exchanges: (Exchange | undefined)[] = [];
  /** The exchanges that have fully arrived or been refused, and that wait for their turn. */
  readonly #ready = new LinkedList<Exchange>();
  /** The credit that the peer still has, and the credit that the waiting requests have taken. */
  #credit = 0;
  #waitingCost = 0;
  /** The reason that each handler's `closing` signal gets, once a close has begun. */
  #closing: Error | undefined;
  #isStopped = false;

  constructor(peer: Peer, handling: Handling) {
    this.#peer = peer;
    this.#handling = handling;
    this.large = new LargeRequests(peer, handling.pool, (exchange, error) => {
      if (error !== undefined) handling.onHandlerError(error, exchange.fields.method);
      if (exchange.data === undefined)
        exchange.refusal ??= error === undefined ? CANCELLED : FAILED;
      this.#onArrived(exchange);
      peer.resume();
    });
  }

  /** Whether a caller still waits for an answer. */
  get isBusy(): boolean {
    return this.#exchanges.some((each) => each !== undefined && each.refusal === undefined);
  }

  /** Takes a Request or an Open frame. */
  onRequest(frame: Incoming): void {
    const { id } = frame;
    if (id >= MAX_REQUESTS || this.#exchanges[id] !== undefined) {
      throw protocolError(`the id of request ${id} is in use, or too high`);
    }
    const cost = costOf(frame.fieldsBytes + frame.payloadBytes);
    if ((this.#credit -= cost) < 0) throw protocolError('it sent a request without credit');
    const fields = frame.fields;
    const exchange = (this.#exchanges[id] = new Exchange(id, cost, fields));
    this.#waitingCost += cost;
    this.unanswered++;
    this.#peer.stats.requestsReceived++;
    if (fields.clock !== undefined) exchange.checks = this.#peer.pings.noteClock(fields.clock);
    const isStream = frame.type === Frame.Open;
    const handlers = isStream ? this.#handling.onStream : this.#handling.onRequest;
    exchange.handler = handlers?.(fields.method);
    if (exchange.handler === undefined)
      exchange.refusal = noHandler(isStream, !handlers, fields.method);
    if (isStream) (exchange.flow = new StreamFlow(true)).attach(this.#peer, id);
    else if (frame.hasPayload) exchange.data = frame.take();
    else return this.large.onAnnounced(exchange, frame);
    this.#onArrived(exchange);
  }

  flowOf(id: number): StreamFlow | undefined {
    return this.#exchanges.at(id)?.flow;
  }

  /** Ignores an unknown id, because that call has been answered meanwhile. */
  onCancel(id: number): void {
    const exchange = this.#exchanges.at(id);
    if (exchange !== undefined) this.#cancel(exchange, gaveUp);
  }

  giveCredit(): void {
    const window = this.#peer.share.limits.window(MAX_WINDOW);
    const owed = window - this.#credit - this.#waitingCost;
    if (owed <= 0 || (owed < window / 4 && this.#credit >= MIN_WINDOW)) return;
    this.#peer.writer.write(Frame.RequestCredit, 0, owed);
    this.#credit += owed;
  }

  /** Starts the handlers that there is room for. */
  advance(): boolean {
    if (this.#ready.length > 0) this.#handling.scope.runInAsyncScope(this.#startHandlers, this);
    return false;
  }

  onClosing(reason: Error): void {
    if (this.#closing !== undefined) return;
    this.#closing = reason;
    for (const each of this.#exchanges) if (each?.context) Context.close(each.context, reason);
  }

  stop(error: Error): void {
    this.#isStopped = true;
    this.onClosing(error);
    for (const each of this.#ready.toArray()) this.#onArrived((this.#ready.remove(each), each));
    for (const each of this.#exchanges.splice(0)) if (each) this.#cancel(each, () => error);
    this.unanswered = 0;
  }

  onResolved(exchange: Exchange, value: unknown): void {
    this.#onHandlerSettled(exchange);
    if (exchange.stream !== undefined) this.#onStreamHandlerDone(exchange, true);
    else this.#reply(exchange, value, true);
  }

  #onStreamHandlerDone(exchange: Exchange, isResolved: boolean): void {
    exchange.failStream?.();
    HandlerStream.onHandlerDone(exchange.stream!, isResolved);
  }

  onRejected(exchange: Exchange, thrown: unknown): void {
    this.#onHandlerSettled(exchange);
    this.#onThrown(exchange, thrown);
  }

  #onArrived(exchange: Exchange): void {
    if (this.#isStopped) return this.large.release(exchange);
    if (exchange.data !== undefined) this.#peer.stats.bytesReceived += exchange.data.length;
    // A refused request no longer needs its memory, and other requests may be waiting for that
    // memory.
    if (exchange.refusal !== undefined) this.large.release(exchange);
    this.#ready.push(exchange);
  }

  #cancel(exchange: Exchange, reasonOf: () => Error): void {
    exchange.refusal ??= CANCELLED;
    if (exchange.context === undefined) return exchange.flow?.detach();
    const reason = reasonOf();
    Context.abort(exchange.context, reason);
    exchange.stream?.destroy(reason);
  }

  #startHandlers(): void {
    const { writer, share, pings } = this.#peer;
    for (let exchange; (exchange = this.#ready.first) !== undefined && !writer.isCongested;) {
      if (exchange.checks > pings.checks) return;
      const { timeLeft, clock } = exchange.fields;
      let deadline;
      if (timeLeft !== undefined) {
        deadline = timeLeft + (clock === undefined ? now() : pings.localTime(clock));
        if (deadline <= now()) exchange.refusal ??= TOO_LATE;
      }
      if (exchange.flow !== undefined && !share.hasRoomForStream) exchange.refusal ??= OVERLOADED;
      if (exchange.refusal === undefined && !share.mayStart()) return;
      this.#ready.remove(exchange);
      this.#waitingCost -= exchange.cost;
      if (exchange.refusal !== undefined) {
        this.#reject(exchange, exchange.refusal);
        continue;
      }
      exchange.context = new Context(this.#handling.channel, exchange.fields, deadline);
      if (this.#closing !== undefined) Context.close(exchange.context, this.#closing);
      // Each handler gets its own scope, so that an async store which one handler enters does not
      // reach the next.
      new AsyncResource('RDMA_REQUEST').runInAsyncScope(
        isTraced() ? this.#trace : this.#run,
        this,
        exchange,
      );
    }
  }

  #trace(exchange: Exchange): void {
    const { channel, method, headers } = exchange.context!;
    exchange.trace = { channel, side: 'handler', method, headers, error: undefined };
    traceStart(exchange.trace, () => this.#run(exchange));
  }

  #run(exchange: Exchange): void {
    const input = exchange.flow === undefined ? exchange.data! : this.#openStream(exchange);
    const handler = exchange.handler as (input: unknown, context: unknown) => unknown;
    let result, isAsync;
    exchange.data = undefined;
    handlerCalls.depth++;
    try {
      result = handler(input, exchange.context);
      isAsync =
        !isUint8Array(result) && typeof (result as PromiseLike<unknown>)?.then === 'function';
    } catch (thrown) {
      return this.#onThrown(exchange, thrown);
    } finally {
      handlerCalls.depth--;
    }
    if (isAsync) {
      const { share } = this.#peer;
      this.#count(exchange, 1);
      exchange.guessedAt = share.limits.tick;
      exchange.guess = share.addGuess(exchange.stream !== undefined);
      void awaitChannelHandler(result, this, exchange);
    } else if (exchange.stream !== undefined) {
      this.#onStreamHandlerDone(exchange, false);
    } else {
      this.#reply(exchange, result, false);
    }
  }

  /** Creates the handler's stream, which counts as one running request until it has closed. */
  #openStream(exchange: Exchange): HandlerStream {
    const { share } = this.#peer;
    share.limits.running++;
    share.hold(exchange.cost);
    return (exchange.stream = new HandlerStream(exchange.flow!, (error) => {
      share.limits.running--;
      share.hold(-exchange.cost);
      if (error === null) return this.#reply(exchange, NO_BYTES, false);
      const mayExplain = HandlerStream.isHandlerRunning(exchange.stream!) && !exchange.refusal;
      if (!mayExplain || failureMeantForPeer(error)) return this.#failStream(exchange, error);
      const timer = setTimeout(() => exchange.failStream!(error), EXPLAIN_MS).unref();
      exchange.failStream = (reason = error) => {
        clearTimeout(timer);
        exchange.failStream = undefined;
        this.#failStream(exchange, reason);
      };
    }));
  }

  #failStream(exchange: Exchange, error: Error): void {
    const isCutShort = error instanceof RdmaError && error.message === CUT_SHORT;
    const failure = isCutShort ? failureOf(CUT_SHORT) : this.#failureFor(exchange, error);
    this.#reject(exchange, failure, error);
  }

  #count(exchange: Exchange, sign: 1 | -1): void {
    if (exchange.stream !== undefined) return;
    this.#peer.share.limits.running += sign;
    this.#peer.share.hold(sign * exchange.cost);
  }

  #onHandlerSettled(exchange: Exchange): void {
    this.#peer.share.dropGuess(exchange.guess, exchange.guessedAt);
    this.#count(exchange, -1);
  }

  #onThrown(exchange: Exchange, thrown: unknown): void {
    const { stream } = exchange;
    if (stream === undefined) {
      const error = exchange.trace && asError(thrown, 'The handler');
      this.#reject(exchange, this.#failureFor(exchange, thrown), error);
    } else if (!stream.destroyed) {
      stream.destroy(asError(thrown, 'The handler'));
      exchange.failStream?.();
    } else if (exchange.failStream !== undefined) {
      exchange.failStream(asError(thrown, 'The handler'));
    } else if (thrown !== stream.errored && exchange.refusal === undefined) {
      this.#failureFor(exchange, thrown);
    }
  }

  /**
   * Returns what to tell the peer about a thrown value. An error that the peer must not see is
   * reported on this side.
   */
  #failureFor(exchange: Exchange, thrown: unknown): Failure {
    const meantForPeer = failureMeantForPeer(thrown);
    const isEcho =
      Context.isEchoOfAbort(exchange.context!, thrown) || isEchoOf(this.#closing, thrown);
    if (meantForPeer === undefined && !isEcho) {
      this.#handling.onHandlerError(asError(thrown, 'The handler'), exchange.fields.method);
    }
    return meantForPeer ?? (isEchoOf(this.#closing, thrown) ? CLOSING : FAILED);
  }

  #reply(exchange: Exchange, result: unknown, isAsync: boolean): void {
    if (exchange.refusal !== undefined || this.#isStopped) return this.#reject(exchange, CANCELLED);
    const { writer, stats, share, maxMessageSize } = this.#peer;
    const { slice } = exchange;
    let source;
    try {
      // If the handler returns a request that arrived in the pool, the reply is sent from that
      // slice with no copy.
      source = sourceOf(
        "The handler's result",
        slice && result === slice.buffer ? slice : (result ?? NO_BYTES),
      );
    } catch (thrown) {
      return this.#onThrown(exchange, thrown);
    }
    const size = sizeOf(source);
    if (isAsync) share.limits.noteReply(share.weigh(size));
    if (size > maxMessageSize) {
      if (source instanceof Memory) source.release();
      const error = tooLarge('reply', size, maxMessageSize);
      this.#handling.onHandlerError(error, exchange.fields.method);
      return this.#reject(exchange, failureOf(error.message), error);
    }
    if (source instanceof Memory) return this.#announce(exchange, source);
    stats.bytesSent += size;
    writer.write(Frame.Reply, exchange.id, 0, undefined, source);
    this.#forget(exchange);
    this.#finish(exchange, undefined);
  }

  #announce(exchange: Exchange, source: Memory): void {
    const { share, outgoing, stats } = this.#peer;
    const weight = share.weigh(source.size);
    if (share.limits.cannotKeep(source)) {
      source.release();
      const error = new RdmaError(
        'ERR_RDMA_BUDGET',
        'A reply was dropped, since unsent replies would use up the memory.',
        { hint: 'Lower maxConcurrentRequests.' },
      );
      this.#handling.onHandlerError(error, exchange.fields.method);
      return this.#reject(exchange, OVERLOADED, error);
    }
    share.hold(weight);
    this.unfetchedReplies++;
    outgoing.announce(Frame.Reply, exchange.id, OutgoingTransfers.fieldsFor(source), source, {
      onEnd: (isComplete) => {
        if (isComplete) stats.bytesSent += source.size;
        else this.#cancel(exchange, gaveUp);
        this.unfetchedReplies--;
        this.#forget(exchange);
      },
      onRelease: () => {
        share.hold(-weight);
        source.release();
        this.#finish(exchange, undefined);
      },
    });
  }

  #reject(exchange: Exchange, { text, code }: Failure, error?: Error): void {
    const type = withFlags(Frame.Error, exchange.context === undefined ? Flag.Unstarted : 0);
    const fields = code === undefined ? undefined : encodeFields({ code });
    if (!this.#isStopped) this.#peer.writer.write(type, exchange.id, 0, fields, text);
    exchange.flow?.detach();
    this.#forget(exchange);
    this.#finish(exchange, error);
  }

  #forget({ id }: Exchange): void {
    if (this.#isStopped) return;
    this.#exchanges[id] = undefined;
    this.unanswered--;
  }

  #finish(exchange: Exchange, error: Error | undefined): void {
    if (exchange.transfer !== undefined) this.large.release(exchange);
    if (exchange.context !== undefined) Context.finish(exchange.context);
    if (exchange.trace === undefined) return;
    const { signal } = exchange.context!;
    traceEnd(exchange.trace, error ?? (signal.reason as Error | undefined));
  }
}

function gaveUp(): Error {
  return new DOMException('The caller gave up.', 'AbortError');
}

function noHandler(isStream: boolean, hasNone: boolean, method: string | undefined): Failure {
  const option = isStream ? 'onStream' : 'onRequest';
  if (hasNone && method === undefined) return failureOf(`The peer has no ${option} handler.`);
  const which = method === undefined ? 'a call with no method' : `the method '${method}'`;
  return failureOf(`The peer's ${option} has no handler for ${which}.`, 'UNKNOWN_METHOD');
}
