/// <reference lib="esnext.disposable" preserve="true" />
export { isSimulated } from './controls';
export { type FailingCall, failNext, type FailureOptions } from './failures';
export { assertNoLeaks, type LeakOptions, type OpenObjects, openObjects } from './leaks';
export { configure, reset, simulatedAddress, type SimulatorOptions } from './settings';
export { vanish, type VanishedPeer } from './vanish';
