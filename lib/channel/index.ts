/// <reference lib="esnext.disposable" preserve="true" />
import type { MemoryPool } from '..';
import { type PublicClass, publicClass } from '../core/public-class';
import { createHostPool } from '../verbs/local-domain';
import type * as api from './api';
import { Balancer as BalancerClass } from './balancer';
import { Channel as ChannelClass } from './channel';
import { ChannelServer as ChannelServerClass } from './server';

export type * from './api';
export { createBalancer } from './balancer';
export { connectChannel } from './connect';
export { ReplyError, type ReplyErrorOptions } from './errors';
export { listenChannels } from './server';

/**
 * Creates a pool of `bytes` bytes, whose slices channels move with no copy. On a machine with no
 * RDMA device, the pool is plain memory.
 */
export function createPool(options: { bytes: number }): MemoryPool {
  return createHostPool(options);
}

export type Channel = api.Channel;
export const Channel: PublicClass<Channel> = publicClass(ChannelClass, 'connectChannel()');
export type ChannelServer = api.ChannelServer;
export const ChannelServer: PublicClass<ChannelServer> = publicClass(
  ChannelServerClass,
  'listenChannels()',
);
export type Balancer = api.Balancer;
export const Balancer: PublicClass<Balancer> = publicClass(BalancerClass, 'createBalancer()');
