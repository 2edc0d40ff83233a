/**
 * The memory through which the data path crosses to C++, with the layouts that C++ exports.
 *
 * Speed rests on V8 treating all of it as constant. That holds while each property is written once,
 * and each module reads it through a `const shared = sharedArrays()` of its own.
 */
import type { Addon, FastCall, Handle } from './addon';

// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- it defines the type
function describe(addon: Addon) {
  return {
    words: new Int32Array(addon.sharedArrays),
    doubles: new Float64Array(addon.sharedArrays),
    longs: new BigUint64Array(addon.sharedArrays),
    call: { ...addon.callLayout },
    request: { ...addon.requestLayout },
    shift: { ...addon.controlShift },
    segment: { ...addon.segmentLayout },
    completion: { ...addon.completionLayout },
    opcodes: { ...addon.requestOpcode },
    sendFlag: { ...addon.sendFlag },
    completionFlag: { ...addon.completionFlag },
    woken: addon.wokenLayout.start,
    batchSize: addon.limits.batchSize,
    indexMask: addon.limits.indexMask,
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
  if ('words' in shared) return;
  // Object.assign would turn an object with this many properties into a hash table.
  Object.defineProperties(shared, Object.getOwnPropertyDescriptors(describe(addon)));
}

/** Returns a count, or a negated errno. */
export function callNative(nativeCall: FastCall, handle: Handle, count: number): number {
  const { words, call } = shared;
  words[call.handle] = handle;
  words[call.count] = count;
  nativeCall();
  return words[call.result];
}
