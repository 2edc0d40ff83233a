import { queueMicrotask } from '../core/realm';
import { isError } from '../core/thrown';
import type { Channel, RequestContext } from './api';

/** The parts are made on demand: an AbortSignal costs more than a whole small call. */
export class Context implements RequestContext {
  readonly channel: Channel;

  #controller: AbortController | undefined;
  #reason: Error | undefined;
  #finished: Promise<void> | undefined;
  #onFinished: (() => void) | undefined;
  #isFinished = false;

  constructor(channel: Channel) {
    this.channel = channel;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#reason !== undefined) this.#controller.abort(this.#reason);
    return this.#controller.signal;
  }

  get finished(): Promise<void> {
    return (this.#finished ??= new Promise((resolve) => {
      if (this.#isFinished) resolve();
      else this.#onFinished = resolve;
    }));
  }

  /** Listeners run later, since they could call back into what is half done. */
  static abort(context: Context, reason: Error): void {
    context.#reason ??= reason;
    if (context.#controller !== undefined) queueMicrotask(() => context.signal);
  }

  /** Whether a handler has thrown only because its signal told it to stop. */
  static isEchoOfAbort(context: Context, thrown: unknown): boolean {
    const reason = context.#reason;
    if (reason === undefined || !isError(thrown)) return false;
    return thrown === reason || Object.getOwnPropertyDescriptor(thrown, 'cause')?.value === reason;
  }

  static finish(context: Context): void {
    context.#isFinished = true;
    context.#onFinished?.();
  }
}
