/**
 * The two ends of a stream, each a Node Duplex. A stream is a call that carries bytes both ways
 * until it is answered.
 */
import { Duplex } from 'node:stream';
import { RdmaError } from '..';
import { duration, options } from '../core/arguments';
import { nextTick } from '../core/realm';
import { AbortError, checkSignal } from '../core/waiting';
import type { StreamOptions } from './api';
import { fieldsOf, STREAM_KEYS } from './call-options';
import { warnOf } from './errors';
import { NO_BYTES, Operation } from './operation';
import { StreamFlow } from './stream-flow';

const HIGH_WATER_BYTES = 64 << 10;

type Callback = (error?: Error | null) => void;

abstract class ChannelStream extends Duplex {
  readonly #flow: StreamFlow;

  constructor(flow: StreamFlow) {
    // With autoDestroy, a `for await` loop would destroy the stream before its answer is written.
    // The read buffer is minimal, because the flow buffers the chunks, where the limits count them.
    super({
      autoDestroy: false,
      readableHighWaterMark: 1,
      writableHighWaterMark: HIGH_WATER_BYTES,
    });
    this.#flow = flow;
    flow.reader = this;
  }

  override _read(): void {
    this.#flow.read();
  }

  override _writev(chunks: { chunk: Buffer }[], callback: Callback): void {
    this.pendingWrite = callback;
    this.#flow.write(
      chunks.map(({ chunk }) => chunk),
      () => this.endWrite(),
    );
  }

  override _final(callback: Callback): void {
    this.pendingWrite = callback;
    this.#flow.end(() => this.endWrite());
  }

  override _destroy(error: Error | null, callback: Callback): void {
    this.#flow.detach();
    this.onDestroyed(error);
    this.endWrite(error ?? destroyedError());
    callback(error);
  }

  protected pendingWrite: Callback | undefined;

  protected endWrite(error?: Error): void {
    const callback = this.pendingWrite;
    this.pendingWrite = undefined;
    callback?.(error);
  }

  protected abstract onDestroyed(error: Error | null): void;
}

/**
 * The end that `openStream()` returns. This end closes when the handler has finished and every byte
 * has been read.
 */
class CallerStream extends ChannelStream {
  readonly #call: Operation;
  readonly #flow: StreamFlow;
  #isAnswered = false;

  constructor(call: Operation) {
    const flow = (call.flow = new StreamFlow(false));
    super(flow);
    this.#call = call;
    this.#flow = flow;
    this.on('end', () => this.#closeIfDone()).on('finish', () => this.#closeIfDone());
    call.promise.then(
      () => this.#onAnswered(),
      (error: Error) => this.#onFailed(error),
    );
  }

  override _writev(chunks: { chunk: Buffer }[], callback: Callback): void {
    if (this.#isAnswered) this.destroy(unreadError());
    if (this.#isAnswered) callback(this.errored);
    else super._writev(chunks, callback);
  }

  override _final(callback: Callback): void {
    if (this.#isAnswered) callback();
    else super._final(callback);
  }

  protected onDestroyed(error: Error | null): void {
    if (!this.#call.isOver) this.#call.onAbort(error ?? destroyedError());
  }

  /** A loop that has read to the end no longer listens for errors, and must not be left to crash. */
  #onFailed(error: Error): void {
    if (this.readableEnded && this.writableEnded && this.listenerCount('error') === 0) {
      const isRemote = (error as RdmaError).code === 'ERR_RDMA_REMOTE';
      this.on('error', () => isRemote && warnOf("A stream's handler", error));
    }
    this.destroy(error);
  }

  #onAnswered(): void {
    this.#isAnswered = true;
    if (this.#flow.hasUnsent) return void this.destroy(unreadError());
    if (!this.#flow.hasPeerEnded) return void this.destroy(cutShortError());
    this.endWrite();
    this.#flow.deliver();
    this.#closeIfDone();
  }

  #closeIfDone(): void {
    if (!this.#isAnswered || !this.readableEnded) return;
    if (this.writableFinished) this.destroy();
    else if (!this.writableEnded) this.end();
  }
}

/** The end that `onStream` gets. */
export class HandlerStream extends ChannelStream {
  readonly #flow: StreamFlow;
  readonly #onEnd: (error: Error | null) => void;
  #handler: 'running' | 'returned' | 'resolved' = 'running';
  #sources = 0;

  /**
   * `onEnd` is called once. It gets no error if this side has written everything that it meant to.
   */
  constructor(flow: StreamFlow, onEnd: (error: Error | null) => void) {
    super(flow);
    this.#flow = flow;
    this.#onEnd = onEnd;
    // A client that leaves must not crash the server.
    this.on('error', () => {});
    this.on('end', () => this.#closeIfDone()).on('finish', () => this.#closeIfDone());
    this.on('pipe', () => this.#sources++);
    // On a tick, because the end of one source may bring the next.
    this.on('unpipe', () => nextTick(() => (this.#sources--, this.#closeIfDone())));
  }

  /**
   * Notes that the handler has finished. `isResolved` is true if the handler returned a promise,
   * which has now resolved.
   */
  static onHandlerDone(stream: HandlerStream, isResolved: boolean): void {
    stream.#handler = isResolved ? 'resolved' : 'returned';
    stream.#closeIfDone();
  }

  static isHandlerRunning(stream: HandlerStream): boolean {
    return stream.#handler === 'running';
  }

  protected onDestroyed(error: Error | null): void {
    this.#onEnd(error ?? (this.#flow.hasEnded ? null : cutShortError()));
  }

  #closeIfDone(): void {
    if (this.#handler === 'running' || this.destroyed) return;
    const isResolved = this.#handler === 'resolved';
    const hasNoReader = isResolved && this.readableFlowing === null;
    if (this.writableFinished && (this.readableEnded || hasNoReader)) this.destroy();
    else if (isResolved && this.readableEnded && !this.writableEnded && this.#sources === 0)
      this.end();
  }
}

/**
 * Checks the options, and returns a stream and its call. The caller must then submit the call to a
 * channel.
 */
export function createStream(given: StreamOptions | undefined): [Duplex, Operation] {
  const checked = options('options', given, STREAM_KEYS);
  const timeout = duration('timeout', checked.timeout, Infinity);
  const signal = checkSignal(checked.signal);
  const call = new Operation('stream', NO_BYTES);
  call.fields = fieldsOf(checked);
  const stream = new CallerStream(call);
  if (signal?.aborted) call.fail(new AbortError(signal));
  else call.limitBy(signal, timeout);
  return [stream, call];
}

function destroyedError(): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', 'The stream was destroyed.');
}

export const CUT_SHORT = 'The handler destroyed the stream before its end.';

function cutShortError(): RdmaError {
  return new RdmaError('ERR_RDMA_REMOTE', CUT_SHORT);
}

function unreadError(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_CLOSED',
    'The handler has ended, and reads no more of the stream.',
  );
}
