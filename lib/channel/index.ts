/// <reference lib="esnext.disposable" preserve="true" />
export type * from './api';
export { connectChannel } from './connect';
export { listenChannels } from './server';
