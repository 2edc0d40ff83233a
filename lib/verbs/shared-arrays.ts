import type { Addon } from '../binding';
import { native } from '../core/native';

/** The memory through which the data path crosses to C++, with the layouts that C++ exports. */
export class SharedArrays {
  readonly addon: Addon = native();
  readonly words = new Int32Array(this.addon.sharedArrays);
  readonly doubles = new Float64Array(this.addon.sharedArrays);
  // Copies have a fixed shape, which V8 reads faster than an object built through N-API.
  readonly request = { ...this.addon.requestLayout };
  readonly segment = { ...this.addon.segmentLayout };
  readonly completion = { ...this.addon.completionLayout };
  readonly opcodes = { ...this.addon.requestOpcode };
  readonly withImmediate = this.addon.completionFlag.withImmediate;
  readonly woken = this.addon.wokenLayout.start;
  readonly batchSize = this.addon.limits.batchSize;
  /* eslint-disable @typescript-eslint/unbound-method -- native functions use no receiver */
  readonly postSend = this.addon.postSend;
  readonly poll = this.addon.poll;
  /* eslint-enable @typescript-eslint/unbound-method */
}

let shared: SharedArrays | undefined;

export function sharedArrays(): SharedArrays {
  return (shared ??= new SharedArrays());
}
