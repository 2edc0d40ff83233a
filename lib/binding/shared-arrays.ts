/**
 * The memory through which the data path crosses to C++, and the calls that use it.
 *
 * Speed rests on V8 treating all of it as constant. That holds while each property is written once,
 * and each module reads it through a `const shared = sharedArrays()` of its own.
 */
import type { Addon, FastCall, Handle } from './addon';
import { Call } from './layouts';

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- it defines the type
function describe(addon: Addon) {
  return {
    words: new Int32Array(addon.sharedArrays),
    postSend: addon.postSend,
    postReceive: addon.postReceive,
    poll: addon.poll,
    arm: addon.arm,
    yieldProcessor: addon.yieldProcessor,
    readCompletionEvents: addon.readCompletionEvents,
  };
}

type SharedArrays = ReturnType<typeof describe>;

class Unfilled {}
const shared = new Unfilled() as SharedArrays;

/** It is empty until `fillSharedArrays`, since importing must not load the addon. */
export function sharedArrays(): Readonly<SharedArrays> {
  return shared;
}

export function fillSharedArrays(addon: Addon): void {
  if (!('words' in shared)) Object.assign(shared, describe(addon));
}

/** Returns a count, or a negated errno. */
export function callNative(nativeCall: FastCall, handle: Handle, count: number): number {
  const { words } = shared;
  words[Call.Handle] = handle;
  words[Call.Count] = count;
  nativeCall();
  return words[Call.Result];
}
