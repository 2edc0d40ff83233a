// Gives each call of a channel an OpenTelemetry span on both sides, in one trace.
import { subscribe } from 'node:diagnostics_channel';
import {
  context,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  trace,
} from '@opentelemetry/api';
import type { CallTrace, RequestContext } from 'node-rdma/channel';

const spans = new WeakMap<CallTrace, Span>();

subscribe('node-rdma:call:start', (message) => {
  const call = message as CallTrace;
  const isCaller = call.side === 'caller';
  const parent = isCaller ? context.active() : propagation.extract(ROOT_CONTEXT, call.headers);
  const kind = isCaller ? SpanKind.CLIENT : SpanKind.SERVER;
  const span = trace.getTracer('node-rdma').startSpan(call.method ?? 'call', { kind }, parent);
  spans.set(call, span);
  // On the caller's side, these headers are sent to the peer. On the handler's side, `traced` reads
  // them.
  propagation.inject(trace.setSpan(parent, span), call.headers);
});

subscribe('node-rdma:call:end', (message) => {
  const call = message as CallTrace;
  const span = spans.get(call);
  if (call.error) span?.setStatus({ code: SpanStatusCode.ERROR, message: call.error.message });
  span?.end();
});

/**
 * Wraps a handler, so that the spans of the handler's own work become children of the call's span.
 */
export function traced<Input, Result>(
  handler: (input: Input, call: RequestContext) => Result,
): typeof handler {
  return (input, call) =>
    context.with(propagation.extract(ROOT_CONTEXT, call.headers), () => handler(input, call));
}
