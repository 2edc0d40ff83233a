/** Publishes the start and the end of each call, while anything subscribes. */
import { channels } from '../core/diagnostics';
import { queueMicrotask } from '../core/realm';
import type { CallTrace, Channel } from './api';
import { checkHeaders } from './call-options';
import type { Operation } from './operation';

export function isTraced(): boolean {
  return channels.callStart.hasSubscribers || channels.callEnd.hasSubscribers;
}

/** Calls `run` within the stores that are bound to the start's channel. */
export function traceStart<T>(trace: CallTrace, run: () => T): T {
  return channels.callStart.runStores<unknown, [], T>(trace, run);
}

/** Publishes in a microtask, because a subscriber could call back into half-updated state. */
export function traceEnd(trace: CallTrace, error: Error | undefined): void {
  trace.error = error;
  queueMicrotask(() => channels.callEnd.publish(trace));
}

/** A subscriber may add headers, which then go with the call. */
export function traceCaller(channel: Channel, call: Operation): void {
  const { method, headers = {} } = call.fields ?? {};
  const trace: CallTrace = { channel, side: 'caller', method, headers, error: undefined };
  call.onSettled = (error) => traceEnd(trace, error);
  traceStart(trace, () => {});
  try {
    call.fields = { method, headers: checkHeaders(trace.headers) };
  } catch (error) {
    call.fail(error as Error);
  }
}
