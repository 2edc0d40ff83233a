import { now, queueMicrotask } from '../core/realm';
import { isError } from '../core/thrown';
import type { Channel, RequestContext } from './api';
import type { Fields } from './fields';

/**
 * A signal that is created on demand, because an AbortSignal costs more than a whole small call.
 */
class LazySignal {
  reason: Error | undefined;

  #controller: AbortController | undefined;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.reason !== undefined) this.#controller.abort(this.reason);
    return this.#controller.signal;
  }

  /** The listeners run in a microtask, because they could call back into half-updated state. */
  abort(reason: Error): void {
    this.reason ??= reason;
    if (this.#controller !== undefined) queueMicrotask(() => this.signal);
  }
}

/** Whether a handler has thrown only because a signal with this `reason` told it to stop. */
export function isEchoOf(reason: Error | undefined, thrown: unknown): boolean {
  if (reason === undefined) return false;
  if (thrown === reason) return true;
  return isError(thrown) && Object.getOwnPropertyDescriptor(thrown, 'cause')?.value === reason;
}

export class Context implements RequestContext {
  readonly channel: Channel;
  readonly method: string | undefined;

  /** When the caller's timeout ends, on the clock of `now`. */
  readonly #deadline: number | undefined;
  #headers: Record<string, string> | undefined;
  #abort: LazySignal | undefined;
  /**
   * Each call has its own `closing` signal, so that the listeners of many long polls do not pile up
   * on one signal.
   */
  #closing: LazySignal | undefined;
  #finished: Promise<void> | undefined;
  #onFinished: (() => void) | undefined;
  #isFinished = false;

  constructor(channel: Channel, fields: Fields, deadline: number | undefined) {
    this.channel = channel;
    this.method = fields.method;
    this.#headers = fields.headers;
    this.#deadline = deadline;
  }

  get headers(): Record<string, string> {
    return (this.#headers ??= {});
  }

  get deadline(): number | undefined {
    // eslint-disable-next-line no-restricted-globals -- the handler compares it with its own Date
    return this.#deadline && Math.round(Date.now() + this.#deadline - now());
  }

  get closing(): AbortSignal {
    return (this.#closing ??= new LazySignal()).signal;
  }

  get signal(): AbortSignal {
    return (this.#abort ??= new LazySignal()).signal;
  }

  get finished(): Promise<void> {
    return (this.#finished ??= new Promise((resolve) => {
      if (this.#isFinished) resolve();
      else this.#onFinished = resolve;
    }));
  }

  static abort(context: Context, reason: Error): void {
    (context.#abort ??= new LazySignal()).abort(reason);
  }

  static close(context: Context, reason: Error): void {
    (context.#closing ??= new LazySignal()).abort(reason);
  }

  static isEchoOfAbort(context: Context, thrown: unknown): boolean {
    return isEchoOf(context.#abort?.reason, thrown);
  }

  static finish(context: Context): void {
    context.#isFinished = true;
    context.#onFinished?.();
  }
}
