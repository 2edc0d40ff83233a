/// <reference lib="esnext.disposable" preserve="true" />
import { type PublicClass, publicClass } from '../core/public-class';
import type * as api from './api';
import { Channel as ChannelClass } from './channel';
import { ChannelServer as ChannelServerClass } from './server';

export type * from './api';
export { connectChannel } from './connect';
export { ReplyError, type ReplyErrorOptions } from './errors';
export { listenChannels } from './server';

export type Channel = api.Channel;
export const Channel: PublicClass<Channel> = publicClass(ChannelClass, 'connectChannel()');
export type ChannelServer = api.ChannelServer;
export const ChannelServer: PublicClass<ChannelServer> = publicClass(
  ChannelServerClass,
  'listenChannels()',
);
