/**
 * Finds the program's handler for a method, and tells whether the running code is inside a handler.
 */
import { optionsObject, wrongType } from '../core/arguments';
import { checkMethod } from './call-options';

/** Gives the handler for a method, if there is one. */
export type Handlers<Handler> = (method: string | undefined) => Handler | undefined;

export function checkHandlers<Handler extends (...values: never[]) => unknown>(
  name: string,
  given: Handler | Record<string, Handler> | undefined,
): Handlers<Handler> | undefined {
  if (given === undefined) return undefined;
  if (typeof given === 'function') return () => given;
  if (typeof given !== 'object')
    throw wrongType(name, 'a function, or an object of functions', given);
  const byMethod = new Map<string | undefined, Handler>();
  for (const [method, handler] of Object.entries(optionsObject(name, given))) {
    if (typeof handler !== 'function') throw wrongType(`${name}.${method}`, 'a function', handler);
    byMethod.set(checkMethod(method), handler.bind(given) as Handler);
  }
  if (byMethod.size === 0 && Object.getPrototypeOf(Object.getPrototypeOf(given) ?? {}) !== null) {
    throw wrongType(name, 'an object whose own properties are the functions', given);
  }
  return (method) => byMethod.get(method);
}

export const handlerCalls = { depth: 0 };

export interface Awaiter<Call> {
  onResolved(call: Call, value: unknown): void;
  onRejected(call: Call, thrown: unknown): void;
}

/**
 * Awaits a handler's result. `isInsideHandler` looks for this function's name in the stack trace.
 */
export async function awaitChannelHandler<Call>(
  result: unknown,
  awaiter: Awaiter<Call>,
  call: Call,
): Promise<void> {
  let value;
  try {
    value = await result;
  } catch (thrown) {
    return awaiter.onRejected(call, thrown);
  }
  awaiter.onResolved(call, value);
}

/**
 * Reads the stack trace, which V8 continues through the functions that await the running one.
 * AsyncLocalStorage could give the answer too, but on Node 20 and 22 it slows down every promise of
 * the process.
 */
function isInsideHandler(): boolean {
  if (handlerCalls.depth > 0) return true;
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', 200);
  const { stack } = new Error();
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return String(stack).includes(awaitChannelHandler.name);
}

/**
 * A close waits for the running handlers, so a handler that awaited the close would wait for
 * itself. Inside a handler, the result therefore resolves at once.
 */
export function unlessInsideHandler(closing: Promise<void>): Promise<void> {
  if (!isInsideHandler()) return closing;
  // If the options were wrong, `closing` has already rejected, and so wins the race.
  return Promise.race([closing, Promise.resolve()]);
}
